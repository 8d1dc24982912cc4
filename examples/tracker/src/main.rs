//! An issue tracker on SQLite, which uses what lies beneath the macros.
//!
//! | File | Shows |
//! |---|---|
//! | `issues.rs` | `#[router]`, a lister with a cursor, `approve`, a form with a date, a task's progress |
//! | `sources.rs` | A source whose tools are rows, and one that wraps a router |
//! | `extension.rs` | An extension with methods, notifications and middleware of its own |
//! | This one | Mapping errors, hiding one resource, changing any result, and serving in an axum app |
//!
//! `cargo run -p tracker -- tracker.db` serves stdio, and `--http 127.0.0.1:8080` serves HTTP.

mod db;
mod extension;
mod issues;
mod sources;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::Context as _;
use clap::Parser;
use mcplane::{
    Caller, Request, Response, ServerBuilder, auth::ApiKeys, middleware::Next, prelude::*,
};

use crate::{
    db::{Db, DbError},
    issues::Issues,
    sources::{ReadOnly, SavedSearches, save_search},
};

#[derive(Parser)]
struct Options {
    /// The SQLite file, which is made if it does not exist.
    database: PathBuf,
    /// Serve HTTP at this address, to callers who have the key in TRACKER_KEY.
    #[arg(long)]
    http: Option<SocketAddr>,
    /// Keep the text of this issue from every client.
    #[arg(long, value_name = "ID")]
    embargo: Vec<i64>,
    /// Offer no tool that changes anything.
    #[arg(long)]
    read_only: bool,
}

fn server(db: Arc<Db>, options: &Options) -> ServerBuilder {
    let mut routes = Issues(db.clone())
        .into_router()
        .merge(routes![save_search])
        .nest("search", SavedSearches(db.clone()));
    if options.read_only {
        routes = routes.wrap(ReadOnly);
    }
    let embargoed: Vec<_> = options.embargo.iter().copied().map(issues::uri).collect();
    Server::builder("tracker", env!("CARGO_PKG_VERSION"))
        .state(db)
        .mount(routes)
        .mount(extension::router())
        .visibility(move |request, _| !embargoed.iter().any(|uri| request.target() == Some(uri)))
        .middleware(say_time_taken)
        .map_error(|error: &DbError| match error {
            DbError::NoIssue(_) => Error::not_found(error.to_string()),
            DbError::Failed(_) => Error::internal(error.to_string()),
        })
}

/// Adds a member to the `_meta` of every result.
async fn say_time_taken(request: Request, next: Next) -> Result<Response> {
    let start = std::time::Instant::now();
    let response = next.run(request).await?;
    let Some(result) = response.result() else { return Ok(response) };
    let mut result = mcplane::serde_json::Value::from(result);
    result["_meta"]["com.example/seconds"] = start.elapsed().as_secs_f64().into();
    Response::from_result(result)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let path = &options.database;
    let db = Db::open(path).await.with_context(|| format!("{path:?} cannot be opened"))?;
    let server = server(Arc::new(db), &options);
    let Some(address) = options.http else { return Ok(server.build()?.serve_stdio().await?) };

    let key = std::env::var("TRACKER_KEY").context("--http needs a key in TRACKER_KEY")?;
    let server = server.auth(ApiKeys::new().key(&key, Caller::new("team"))).build()?;
    let app = server.axum_router("/mcp").route("/health", axum::routing::get(async || "ok"));
    let shutdown = async move {
        let _ = tokio::signal::ctrl_c().await;
        server.http().shutdown().await;
    };
    let listener = tokio::net::TcpListener::bind(address).await?;
    Ok(axum::serve(listener, app).with_graceful_shutdown(shutdown).await?)
}
