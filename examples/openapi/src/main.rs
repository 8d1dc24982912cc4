//! An HTTP API as tools, beside a tool of your own.
//!
//! Try it with `mcplane list -- cargo run -q -p openapi`. The API is a small one in this process, which
//! stands for yours.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    extract::{Path, State},
    http::StatusCode,
    routing::get,
};
use mcplane::{
    openapi::{OpenApi, Operations},
    prelude::*,
};

/// Count the words of a text.
#[tool(read_only)]
async fn count_words(text: String) -> usize {
    text.split_whitespace().count()
}

async fn server(base_url: &str) -> anyhow::Result<Server> {
    let notes = OpenApi::text(include_str!("notes.yaml"))
        .base_url(base_url)
        .exclude(Operations::new().method("DELETE"))
        .rename("readNote", "read_note")
        .rename("putNote", "write_note")
        .describe("putNote", "Write a note in Markdown. It replaces any note with the same title.")
        .load()
        .await?;
    Ok(Server::builder("notes", "1.0.0").mount(notes).mount(routes![count_words]).build()?)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    Ok(server(&start_api().await?).await?.serve_stdio().await?)
}

/// Starts the API that `notes.yaml` describes, and gives its URL.
async fn start_api() -> anyhow::Result<String> {
    type Notes = State<Arc<Mutex<HashMap<String, String>>>>;
    let note = get(async |notes: Notes, Path(title): Path<String>| {
        notes
            .lock()
            .unwrap()
            .get(&title)
            .cloned()
            .ok_or((StatusCode::NOT_FOUND, "There is no such note."))
    })
    .put(async |notes: Notes, Path(title): Path<String>, text: String| {
        notes.lock().unwrap().insert(title, text);
    })
    .delete(async |notes: Notes, Path(title): Path<String>| {
        notes.lock().unwrap().remove(&title);
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}", listener.local_addr()?);
    let app = axum::Router::new().route("/notes/{title}", note).with_state(Arc::default());
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}

#[tokio::test]
async fn a_note_is_written_and_read_and_cannot_be_deleted() {
    use mcplane::{Era, serde_json::json};

    let server = server(&start_api().await.unwrap()).await.unwrap();
    for era in [Era::Legacy, Era::Modern] {
        let (client, _) = mcplane::testing::connect(&server, era).await;
        let tools = client.list_tools().await.unwrap();
        assert_eq!(
            Vec::from_iter(tools.iter().map(|it| &*it.name)),
            ["count_words", "read_note", "write_note"]
        );
        client
            .call::<()>("write_note", json!({ "title": "to do/today", "body": "Rest." }))
            .await
            .unwrap();
        let read = |title| client.call::<String>("read_note", json!({ "title": title }));
        assert_eq!(read("to do/today").await.unwrap(), "Rest.");
        assert!(read("other").await.unwrap_err().to_string().contains("HTTP 404"));
    }
}
