//! The endpoint and its well-known metadata as a router for an axum app.

use axum::{Router, extract::Request, routing::any};

use super::message::response::Refusal;
use crate::Server;

impl Server {
    /// Makes an axum router that has the MCP endpoint at `path`. If the server has authorization,
    /// the router also has the metadata that tells clients where to log in. Merge it into your app,
    /// and do not nest it, because clients look for the metadata at the root.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use axum::routing::get;
    /// use mcplane::{Server, client::Client};
    ///
    /// let server = Server::builder("board", "1.0.0").build()?;
    /// let app = axum::Router::new().route("/", get("Welcome.")).merge(server.axum_router("/mcp"));
    ///
    /// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    /// let url = format!("http://{}/mcp", listener.local_addr()?);
    /// tokio::spawn(async { axum::serve(listener, app).await });
    /// let client = Client::builder("app", "1.0.0").connect_http(url).await?;
    /// assert_eq!(client.server_info().unwrap().name, "board");
    /// # Ok(()) }
    /// ```
    ///
    /// All that [`http`](Self::http) says of `Host` and of shutting down holds here too.
    ///
    /// # Panics
    ///
    /// If `path` does not start with `/`, as axum does.
    pub fn axum_router<S: Clone + Send + Sync + 'static>(&self, path: &str) -> Router<S> {
        let (service, bare) = (self.http(), path.trim_end_matches('/'));
        let mut router = Router::new().route_service(&format!("{bare}/"), service.clone());
        if !bare.is_empty() {
            router = router.route_service(bare, service.clone());
        }
        let document = any(move |request: Request| async move {
            let refusal = || Refusal::new(http::StatusCode::BAD_REQUEST, "This metadata takes GET");
            service.document(&request.into_parts().0).unwrap_or_else(|| refusal().into())
        });
        self.metadata_paths(bare)
            .iter()
            .fold(router, |router, path| router.route(path, document.clone()))
    }

    /// Only an endpoint at the usual path also takes the metadata's short path, so that one app can
    /// have several servers.
    #[cfg(feature = "auth")]
    fn metadata_paths(&self, endpoint: &str) -> std::collections::BTreeSet<String> {
        let url = self.endpoint().auth.as_ref().and_then(|auth| auth.metadata_url());
        let short = format!("/.well-known/{}", mcplane_web::oauth::RESOURCE_METADATA);
        let short = url.as_ref().filter(|_| endpoint == "/mcp").map(|_| short);
        url.map(|url| url.path().to_owned()).into_iter().chain(short).collect()
    }

    #[cfg(not(feature = "auth"))]
    fn metadata_paths(&self, _: &str) -> [String; 0] {
        []
    }
}
