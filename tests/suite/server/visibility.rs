//! A rule on one name or URI holds wherever that item can show.

use mcplane::{
    Caller, Item, Request, Response,
    middleware::Next,
    prelude::*,
    protocol::{Change, CompleteParams, PartialArgument, Reference, Resource},
    source::{Claims, Cursor, Definition, Kind, Page, Source},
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

#[derive(Deserialize, JsonSchema)]
enum Shelf {
    Open,
    #[serde(alias = "classified")]
    Secret,
}

#[resource("shelf://{shelf}")]
async fn shelf(shelf: Shelf) -> String {
    matches!(shelf, Shelf::Secret).to_string()
}

#[tokio::test]
async fn an_alias_does_not_get_past_a_rule() {
    let server =
        || serving(routes![shelf]).visibility(|it, _| it.target() != Some("shelf://Secret"));
    testing::both_eras(server, async |client, _| {
        assert!(client.read_resource("shelf://Open").await.is_ok());
        assert!(client.read_resource("shelf://classified").await.is_err());
    })
    .await;
}

async fn as_guest(mut request: Request, next: Next) -> Result<Response> {
    request.insert(Caller::new("guest"));
    next.run(request).await
}

async fn docs() -> Vec<Resource> {
    ["doc://open", "doc://secret"].map(|uri| Resource::new(uri, "doc")).into()
}

#[resource("doc://{name}", list = docs)]
async fn doc(name: String) -> String {
    name
}

#[resource("doc://secret", scopes = ["admin"])]
async fn secret_doc() -> &'static str {
    "secret"
}

#[tokio::test]
async fn a_template_neither_lists_nor_serves_a_fixed_resource_that_has_scopes() {
    let server = || serving(routes![doc, secret_doc]).middleware(as_guest);
    testing::both_eras(server, async |client, _| {
        let listed = client.list_resources().await.unwrap();
        assert_eq!(Vec::from_iter(listed.iter().map(|it| &*it.uri)), ["doc://open"]);
        assert!(client.read_resource("doc://%6Fpen").await.is_ok());
        for uri in ["doc://secret", "doc://%73ecret"] {
            assert_eq!(client.read_resource(uri).await.unwrap_err().code(), Some(-31001), "{uri}");
        }
    })
    .await;
}

/// Lists two people, of whom one needs a scope, and would serve any.
struct People;

impl Source for People {
    fn claims(&self) -> Claims {
        Claims::new("people").resources(["person://*"])
    }

    async fn list(&self, _: &Context, _: Kind, _: Cursor) -> Result<Page<Definition>> {
        let person = |uri| Definition::from(Resource::new(uri, "person"));
        Ok(Page::new([person("person://1"), person("person://2").scopes(["hr"])]))
    }

    async fn read_resource(&self, _: Context, uri: &str) -> Result<Response> {
        Response::resource(uri.to_owned())
    }
}

#[tokio::test]
async fn the_scopes_in_a_sources_list_and_on_its_router_guard_its_reads() {
    for (scopes, expected) in [
        (vec![], [None, Some(-31001), Some(-32602), Some(-32602)]),
        // The caller must not learn who exists.
        (vec!["staff"], [Some(-31001); 4]),
    ] {
        let server = serving(Router::from(People).scopes(scopes)).middleware(as_guest);
        let (client, _) = testing::connect(&server.build().unwrap(), mcplane::Era::Modern).await;
        for (id, code) in ["1", "2", "%32", "3"].into_iter().zip(expected) {
            let read = client.read_resource(&format!("person://{id}")).await;
            assert_eq!(read.err().and_then(|error| error.code()), code, "{id}");
        }
    }
}
