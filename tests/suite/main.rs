//! mcplane's behaviour, as a user of its public API sees it.

mod apps;
mod auth;
mod client;
mod code;
mod conformance;
mod design;
mod example;
mod host;
mod http;
mod interop;
mod login;
mod openapi;
mod overload;
mod project;
mod replicas;
mod resume;
mod search;
mod server;
mod skills;
mod spec;
mod tasks;

/// The binary that serves the sampler.
const SAMPLER: &str = env!("CARGO_BIN_EXE_sampler");

/// Asserts that a text holds each of some phrases.
#[track_caller]
fn assert_says(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

fn serving(routes: impl Into<mcplane::Router>) -> mcplane::ServerBuilder {
    mcplane::Server::builder("test", "1").mount(routes)
}

/// Lets a request say in `_meta` whose it is, as credentials would.
fn with_callers(server: mcplane::ServerBuilder) -> mcplane::ServerBuilder {
    server.middleware(async |mut request: mcplane::Request, next: mcplane::middleware::Next| {
        if let Some(serde_json::Value::String(name)) = request.meta("caller") {
            request.insert(mcplane::Caller::new(name));
        }
        next.run(request).await
    })
}

/// Joins `client` to `server` in memory.
async fn join(
    client: mcplane::client::ClientBuilder,
    server: &mcplane::Server,
) -> mcplane::client::Client {
    let (ours, theirs) = mcplane::transport::Memory::pair();
    tokio::spawn(server.serve(theirs));
    client.connect(ours).await.unwrap()
}

fn client() -> mcplane::client::ClientBuilder {
    mcplane::client::Client::builder("test", "1")
}

/// Sends this thread's logs to `subscriber`.
fn log_to(
    subscriber: impl tracing::Subscriber + Send + Sync + 'static,
) -> tracing::subscriber::DefaultGuard {
    // While `tracing` knows only one subscriber, a thread that has none can turn an event off for all threads.
    static SECOND: std::sync::OnceLock<tracing::Dispatch> = std::sync::OnceLock::new();
    SECOND.get_or_init(|| tracing::Dispatch::new(tracing::subscriber::NoSubscriber::new()));
    tracing::subscriber::set_default(subscriber)
}
