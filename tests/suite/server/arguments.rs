//! Arguments are converted where nothing is lost, and otherwise refused with every reason.

use mcplane::prelude::*;
use mcplane_tests::wire::{self, Wire};
use serde_json::{Value, json};

use crate::{assert_says, serving};

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
struct Filter {
    #[schemars(length(min = 2))]
    tags: Vec<u8>,
    open: Option<bool>,
}

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Shape {
    Circle { radius: u32 },
    Square { side: u32 },
}

fn first_page() -> u32 {
    1
}

#[tool]
async fn search(
    query: String,
    #[serde(default = "first_page")] page: u32,
    limit: Option<u64>,
    filter: Option<Filter>,
    shape: Option<Shape>,
    address: Option<std::net::IpAddr>,
) -> Json<Value> {
    Json(json!([query, page, limit, filter, shape, address]))
}

#[tool(allow_unknown)]
async fn lenient() {}

async fn respond(params: Value) -> Value {
    let server = serving(routes![search, lenient]).build().unwrap();
    Wire::to(&server).ask(&wire::modern(1, "tools/call", params)).await
}

async fn accepted(arguments: Value) -> Value {
    let mut response = respond(json!({ "name": "search", "arguments": arguments })).await;
    assert!(response["result"].get("isError").is_none(), "{response}");
    response["result"]["structuredContent"].take()
}

async fn refused(arguments: Value) -> String {
    let response = respond(json!({ "name": "search", "arguments": arguments })).await;
    assert_eq!(response["result"]["isError"], true, "{response}");
    wire::text(&response).to_owned()
}

#[tokio::test]
async fn strings_become_what_the_schema_wants_and_a_string_field_stays() {
    let arguments =
        json!({ "query": "7", "page": "7", "filter": r#"{"tags":"[1,\"2\"]","open":"true"}"# });
    assert_eq!(
        accepted(arguments).await,
        json!(["7", 7, null, { "tags": [1, 2], "open": true }, null, null])
    );
    let in_union =
        accepted(json!({ "query": "", "shape": { "kind": "square", "side": "3" } })).await;
    assert_eq!(in_union[4], json!({ "kind": "square", "side": 3 }));
}

#[tokio::test]
async fn a_whole_float_is_an_integer_and_large_integers_stay_exact() {
    assert_eq!(accepted(json!({ "query": "", "limit": 20.0 })).await[2], 20);
    assert_eq!(accepted(json!({ "query": "", "limit": u64::MAX })).await[2], u64::MAX);
    assert_eq!(
        accepted(json!({ "query": "", "limit": "9007199254740993" })).await[2],
        9007199254740993_u64
    );
}

#[tokio::test]
async fn nothing_is_converted_at_a_loss() {
    for limit in [
        json!(20.5),
        json!("20.5"),
        json!("007"),
        json!(9007199254740993.0),
        json!(true),
        json!(""),
    ] {
        assert_says(refused(json!({ "query": "", "limit": limit })).await, &["`limit`"]);
    }
    assert_says(refused(json!({ "query": 7 })).await, &["`query`: expected string, got 7"]);
}

#[tokio::test]
async fn null_for_an_optional_field_means_absent() {
    let arguments = json!({ "query": "a", "page": null, "limit": null, "filter": null });
    assert_eq!(accepted(arguments).await, json!(["a", 1, null, null, null, null]));
    assert_says(refused(json!({ "query": null })).await, &["`query`: expected string, got null"]);
}

#[tokio::test]
async fn null_or_missing_arguments_are_an_empty_object() {
    for params in [json!({ "name": "lenient" }), json!({ "name": "lenient", "arguments": null })] {
        assert_eq!(respond(params).await["result"]["content"], json!([]));
    }
    assert_says(wire::text(&respond(json!({ "name": "search" })).await), &["`query`: missing"]);
}

#[tokio::test]
async fn every_wrong_field_is_named_with_its_path_and_what_was_expected() {
    let arguments = json!({
        "page": 5_000_000_000_u64,
        "filter": { "tags": [256], "open": "hunter2" },
        "shape": { "kind": "circle", "radius": -1 },
        "limt": 3,
    });
    let expected = "Invalid arguments:
- `query`: missing; expected string
- `page`: expected at most 4294967295, got 5000000000
- `filter.tags[0]`: expected at most 255, got 256
- `filter.tags`: expected at least 2 items
- `filter.open`: expected boolean, got a string
- `shape.radius`: expected at least 0, got -1
- `limt`: unknown; did you mean `limit`?";
    assert_eq!(refused(arguments).await, expected);
}

#[tokio::test]
async fn a_string_that_breaks_its_format_is_named_too() {
    assert_says(
        refused(json!({ "query": "", "address": "nowhere" })).await,
        &["`address`", "expected an IP address"],
    );
    assert_says(
        refused(json!({ "query": "", "filter": [[1, 2], true] })).await,
        &["`filter`: expected object"],
    );
    assert_says(
        refused(json!({ "query": "", "shape": { "kind": "oval" } })).await,
        &["\"circle\"", "\"square\""],
    );
}

#[tokio::test]
async fn an_unknown_member_is_refused_at_any_depth_unless_the_tool_opts_out() {
    let nested = json!({ "query": "", "filter": { "tags": [1, 2], "opne": true } });
    assert_says(refused(nested).await, &["`filter.opne`: unknown; did you mean `open`?"]);
    let response = respond(json!({ "name": "lenient", "arguments": { "anything": 1 } })).await;
    assert!(response["result"].get("isError").is_none(), "{response}");
}

#[tokio::test]
async fn an_unknown_tool_or_a_broken_envelope_is_a_protocol_error() {
    let unknown = respond(json!({ "name": "serch" })).await;
    assert_eq!(unknown["error"]["code"], -32602);
    assert_says(&unknown["error"]["message"], &["did you mean", "search"]);
    for params in [json!({}), json!({ "name": 7 }), json!({ "name": "search", "arguments": [] })] {
        assert_eq!(respond(params).await["error"]["code"], -32602);
    }
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
struct Tree {
    #[serde(default)]
    kids: Vec<Tree>,
}

#[derive(Debug, Deserialize, Serialize, JsonSchema)]
struct Labelled {
    label: String,
    #[serde(flatten)]
    shape: Shape,
}

fn thirty() -> Option<u32> {
    Some(30)
}

#[tool]
async fn odd(
    tree: Option<Tree>,
    labelled: Option<Labelled>,
    #[serde(default = "thirty")] days: Option<u32>,
    ratio: Option<f32>,
    counts: Option<std::collections::HashMap<u32, u8>>,
) -> Json<Value> {
    Json(json!([days, tree, labelled, ratio, counts]))
}

#[tokio::test]
async fn recursive_flattened_and_defaulted_types_lose_nothing_either() {
    mcplane::testing::both_eras(|| serving(routes![odd]), async |client, _| {
        let labelled = json!({ "label": "a", "kind": "circle", "radius": 1 });
        let echoed: Value = client.call("odd", json!({ "days": null, "labelled": labelled })).await.unwrap();
        assert_eq!(echoed, json!([30, null, labelled, null, null]));
        for (arguments, phrase) in [
            (json!({ "tree": { "kids": [{ "kidz": [] }] } }), "`tree.kids[0].kidz`: unknown"),
            (json!({ "labelled": { "label": "a", "kind": "circle", "radius": 1, "side": 2 } }), "`labelled.side`: unknown"),
            (json!({ "ratio": 1e300 }), "`ratio`: expected a number that a 32-bit float holds"),
            (json!({ "counts": { "x": 1 } }), "expected a name that matches"),
        ] {
            assert_says(client.call::<Value>("odd", arguments).await.unwrap_err(), &[phrase]);
        }
    })
    .await;
}
