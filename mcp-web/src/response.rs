//! Reads responses within a bound, and says why there was none.

use std::error::Error;

use mcplane_core::json;
use reqwest::{Response, header};

/// The root cause of a failure. It leaves out the URL, whose query may hold a secret.
pub fn cause(error: reqwest::Error) -> String {
    let error = error.without_url();
    let root = std::iter::successors(Some::<&dyn Error>(&error), |&error| error.source()).last();
    json::printable(&root.unwrap_or(&error).to_string())
}

/// Whether the body is an event stream.
pub fn is_events(response: &Response) -> bool {
    let kind = response.headers().get(header::CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
    kind.is_some_and(|kind| kind.trim_start().to_ascii_lowercase().starts_with("text/event-stream"))
}

/// The body, or as much of it as is just over `limit`.
pub async fn body(mut response: Response, limit: usize) -> reqwest::Result<Vec<u8>> {
    let mut body = Vec::new();
    while body.len() <= limit
        && let Some(chunk) = response.chunk().await?
    {
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}
