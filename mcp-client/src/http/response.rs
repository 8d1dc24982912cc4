//! Reads HTTP responses within a bound, and says what went wrong with one.

use mcplane_core::{json, types::RpcError};
use reqwest::{Response, header};

use crate::{
    ClientError,
    error::{Result, unreachable},
};

/// The body, or as much of it as is just over `limit`.
pub(super) async fn body(response: Response, limit: usize) -> Result<Vec<u8>> {
    mcplane_web::body(response, limit).await.map_err(unreachable)
}

/// The error of a JSON-RPC response, whatever its id.
pub(super) fn rpc_error(body: &[u8]) -> Option<Box<RpcError>> {
    serde_json::from_str(json::member(str::from_utf8(body).ok()?, "error")?).ok()
}

/// The error that a response without success stands for.
pub(super) async fn refusal(response: Response) -> ClientError {
    const READ: usize = 64 << 10;
    let status = response.status().as_u16();
    if response.status().is_redirection() {
        let location =
            response.headers().get(header::LOCATION).and_then(|location| location.to_str().ok());
        let location =
            json::quote(location.unwrap_or_default().split(['?', '#']).next().unwrap_or_default());
        let message = format!(
            "it redirects to {location}. Only 307 and 308 within one origin are followed; if you trust that address, connect to it"
        );
        return ClientError::Http { status, message };
    }
    let body = body(response, READ).await.unwrap_or_default();
    match rpc_error(&body) {
        Some(error) if matches!(status, 400 | 404) => ClientError::Rpc(error),
        Some(error) => ClientError::Http { status, message: error.message },
        None => ClientError::Http {
            status,
            message: String::from_utf8_lossy(&body).trim().chars().take(200).collect(),
        },
    }
}
