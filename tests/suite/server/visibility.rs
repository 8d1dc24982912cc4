//! A rule on one name or URI holds wherever that item can show.

use mcplane::{
    Item,
    prelude::*,
    protocol::{Change, CompleteParams, PartialArgument, Reference, Resource},
    testing,
};
use serde_json::json;

use crate::serving;

async fn records() -> Vec<Resource> {
    (1..=3).map(|id| Resource::new(format!("record://{id}"), "record")).collect()
}

#[resource("record://{id}{?full}", list = records)]
async fn record(id: u32, full: Option<bool>) -> String {
    format!("Record {id}, {full:?}")
}

#[resource("file://{name}")]
async fn file(name: String) -> String {
    name
}

#[resource("fixed://secret")]
async fn fixed() -> &'static str {
    "secret"
}

#[prompt]
async fn embed(uri: String) -> Message {
    Message::resource(uri)
}

#[prompt]
async fn secret_prompt(long: bool) -> String {
    long.to_string()
}

#[tool]
async fn secret_tool() {}

#[tokio::test]
async fn a_rule_on_the_target_holds_for_lists_reads_embedding_watching_and_hints() {
    const HIDDEN: [&str; 5] =
        ["record://2", "file://salary", "fixed://secret", "secret_tool", "secret_prompt"];
    let server = || {
        serving(routes![record, file, fixed, embed, secret_prompt, secret_tool])
            .visibility(|request, _| !request.target().is_some_and(|it| HIDDEN.contains(&it)))
    };
    testing::both_eras(server, async |client, _| {
        let uses = async |uri: &str| {
            let watching = client.subscribe([Change::Resource(uri.into())]).await;
            [
                client.read_resource(uri).await.is_ok(),
                client.get_prompt("embed", json!({ "uri": uri })).await.is_ok(),
                watching.is_ok_and(|it| !it.granted().is_empty()),
            ]
        };
        for uri in [
            "record://2",
            "record://%32",
            "record://002",
            "record://2.0",
            "record://2?",
            "file://s%61lary",
            "fixed://secret",
        ] {
            assert_eq!(uses(uri).await, [false; 3], "{uri}");
        }
        for uri in ["record://1", "record://03?full=true", "file://a%40b"] {
            assert_eq!(uses(uri).await, [true; 3], "{uri}");
        }
        let listed = client.list_resources().await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|it| &*it.uri)), ["record://1", "record://3"]);
        assert_eq!(client.list_resource_templates().await.unwrap().len(), 2);

        assert!(
            client.list_tools().await.unwrap().is_empty()
                && client.list_prompts().await.unwrap().len() == 1
        );
        assert!(
            !client
                .call_tool("secret_tol", ())
                .await
                .unwrap_err()
                .to_string()
                .contains("secret_tool")
        );
        let params = CompleteParams::new(
            Reference::prompt("secret_prompt"),
            PartialArgument::new("long", ""),
        );
        assert_eq!(client.complete(params).await.unwrap_err().code(), Some(-32602));
    })
    .await;
}

#[tokio::test]
async fn a_rule_that_allows_a_template_allows_its_instances() {
    let server = || {
        serving(routes![record, file])
            .visibility(|_, item| matches!(item, Item::Template(it) if it.name == "record"))
    };
    testing::both_eras(server, async |client, _| {
        assert_eq!(client.list_resources().await.unwrap().len(), 3);
        assert!(
            client.read_resource("record://2").await.is_ok()
                && client.read_resource("file://a").await.is_err()
        );
    })
    .await;
}
