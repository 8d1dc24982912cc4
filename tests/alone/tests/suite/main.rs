//! In the workspace, the host turns on `preserve_order` and `float_roundtrip` for every crate. So CI also
//! runs this package alone, where `serde_json` has neither.

mod business_types;
mod numbers;
mod order;

use mcplane::{Era, Router, Server, client::Client, testing};
use serde_json::value::RawValue;

fn server(routes: impl Into<Router>) -> Server {
    Server::builder("test", "1.0.0").mount(routes.into()).build().unwrap()
}

async fn client(routes: impl Into<Router>) -> Client {
    testing::connect(&server(routes), Era::Modern).await.0
}

fn raw(json: &str) -> Box<RawValue> {
    RawValue::from_string(json.to_owned()).unwrap()
}

/// The text of the result of a router's only tool, for arguments that are sent as they are written.
async fn answer(routes: impl Into<Router>, arguments: &str) -> String {
    let client = client(routes).await;
    let tool = &client.list_tools().await.unwrap()[0].name;
    client.call_tool(tool, raw(arguments)).await.unwrap().text()
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
