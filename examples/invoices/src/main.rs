//! Serves stdio, or HTTP for those to whom an issuer gives a token: `invoices https://id.example.com`.

use mcplane::{
    ServeError,
    auth::{Auth, Jwt},
};

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    let Some(issuer) = std::env::args().nth(1) else {
        return invoices::server().build()?.serve_stdio().await;
    };
    let auth = Auth::new("http://127.0.0.1:8080/mcp", Jwt::new(issuer));
    invoices::server().auth(auth).build()?.serve_http("127.0.0.1:8080").await
}
