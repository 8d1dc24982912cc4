//! Routers, state, paging, and routes that come and go.

use std::sync::Arc;

use mcplane::{
    Era, Limits, Route,
    prelude::*,
    protocol::{Change, Tool},
    testing,
};
use mcplane_tests::wire::{self, Wire};
use serde_json::json;

use crate::{assert_says, serving};

trait Greeter: Send + Sync {
    fn greeting(&self) -> String;
}

impl Greeter for &'static str {
    fn greeting(&self) -> String {
        self.to_string()
    }
}

#[tool]
async fn hello(greeter: &dyn Greeter) -> String {
    greeter.greeting()
}

#[prompt]
async fn draft() -> &'static str {
    "Draft."
}

#[resource("app://notes/{id}")]
async fn notes(id: String) -> String {
    id
}

fn numbered(number: usize) -> Route {
    Route::tool(Tool::named(format!("t{number}")), move |_, ()| async move { number })
}

#[tokio::test]
async fn nesting_prefixes_names_and_keeps_uris() {
    let routes = || {
        Router::new().merge(numbered(1)).nest("a", routes![draft, notes].nest("b", routes![hello]))
    };
    testing::both_eras(
        || serving(routes()).state::<Arc<dyn Greeter>>(Arc::new("Hi")),
        async |client, _| {
            assert!(
                client
                    .list_tools()
                    .await
                    .unwrap()
                    .iter()
                    .map(|tool| &tool.name)
                    .eq(["t1", "a_b_hello"])
            );
            assert_eq!(client.call::<String>("a_b_hello", ()).await.unwrap(), "Hi");
            assert_eq!(client.list_prompts().await.unwrap()[0].name, "a_draft");
            assert_eq!(client.read_resource("app://notes/1").await.unwrap().text(), "1");
        },
    )
    .await;
}

#[test]
fn build_names_every_duplicate_and_missing_state() {
    let error =
        serving(routes![hello, draft, draft, notes]).mount(routes![notes]).build().unwrap_err();
    let phrases = [
        "tool `hello`",
        "dyn suite::server::routing::Greeter",
        "prompt `draft`: it is mounted twice",
        "app://notes/{id}",
    ];
    assert_says(error, &phrases);
    assert_says(
        serving(Router::new().nest("a b", numbered(1))).build().unwrap_err(),
        &["a b_t1", "ASCII letters"],
    );
}

#[tokio::test]
async fn routes_come_and_go_while_serving_and_clients_are_told() {
    for era in [Era::Modern, Era::Legacy] {
        let server = serving(routes![]).dynamic().build().unwrap();
        let (client, _) = testing::connect(&server, era).await;
        let mut changes =
            client.subscribe([Change::Tools, Change::Prompts, Change::Resources]).await.unwrap();
        let mut expect = async |change| {
            assert_eq!(wire::bounded(changes.next()).await.unwrap().unwrap(), change)
        };

        server.add(numbered(1)).unwrap();
        expect(Change::Tools).await;
        assert_eq!(client.call::<usize>("t1", ()).await.unwrap(), 1);
        assert!(server.add(Router::from_iter([numbered(2), numbered(1)])).is_err());
        assert_eq!(client.list_tools().await.unwrap().len(), 1);
        server.add(routes![draft]).unwrap();
        expect(Change::Prompts).await;
        server.add(routes![notes]).unwrap();
        expect(Change::Resources).await;

        assert!(server.remove_tool("t1") && !server.remove_tool("t1"));
        expect(Change::Tools).await;
        assert!(server.remove_prompt("draft"));
        expect(Change::Prompts).await;
        assert!(server.remove_resource("app://notes/{id}"));
        expect(Change::Resources).await;
        assert_eq!(client.call_tool("t1", ()).await.unwrap_err().code(), Some(-32602));
        assert!(client.read_resource("app://notes/1").await.is_err());
    }
}

#[tokio::test]
async fn pages_keep_their_order_through_changes_and_the_last_has_no_cursor() {
    let server = serving(Router::from_iter([9, 3, 7, 1].map(numbered)))
        .limits(Limits::default().page_size(2));
    let server = server.build().unwrap();
    let mut wire = Wire::to(&server);
    let first = wire.ask(&wire::modern(1, "tools/list", json!({}))).await["result"].take();
    assert_eq!([&first["tools"][0]["name"], &first["tools"][1]["name"]], ["t9", "t3"]);
    server.remove_tool("t9");
    let last = wire
        .ask(&wire::modern(2, "tools/list", json!({ "cursor": first["nextCursor"] })))
        .await["result"]
        .take();
    assert_eq!([&last["tools"][0]["name"], &last["tools"][1]["name"]], ["t7", "t1"]);
    assert!(last.get("nextCursor").is_none());
    for cursor in [json!(""), json!("p1.1"), json!("고"), json!(2)] {
        assert_eq!(
            wire.ask(&wire::modern(3, "tools/list", json!({ "cursor": cursor }))).await["error"]["code"],
            -32602
        );
    }
}
