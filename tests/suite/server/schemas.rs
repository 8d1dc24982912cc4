//! Published schemas load in every host.

use std::collections::BTreeMap;

use mcplane::{Era, Route, Router, prelude::*, protocol::Tool, testing};
use serde_json::{Value, json};

use crate::{assert_says, serving};

async fn published(routes: impl Into<Router>, era: Era) -> Value {
    let (client, _) = testing::connect(&serving(routes).build().unwrap(), era).await;
    json!(client.list_tools().await.unwrap()[0])
}

async fn input<A: serde::de::DeserializeOwned + JsonSchema + Send + 'static>() -> Value {
    let route = Route::tool(Tool::named("t"), async |_, _: A| ());
    published(route, Era::Modern).await["inputSchema"].take()
}

/// Declares types that exist for their schemas.
macro_rules! described {
    ($($item:item)*) => {$(#[derive(Deserialize, Serialize, JsonSchema)] $item)*};
}

described! {
    struct Filter { status: String }
    /// The direction.
    enum Order {
        /// Smallest first.
        Asc,
        /// Largest first.
        Desc,
    }
    struct Tree { children: Vec<Tree> }
}

#[tokio::test]
async fn references_are_inlined_and_fields_keep_their_order() {
    described! { struct Args { zebra: Filter, apple: Option<Filter> } }
    let filter = json!({
        "type": "object",
        "properties": { "status": { "type": "string" } },
        "required": ["status"],
        "additionalProperties": false,
    });
    let schema = input::<Args>().await;
    let expected = json!({ "zebra": filter, "apple": filter });
    assert_eq!(
        schema,
        json!({ "type": "object", "properties": expected, "required": ["zebra"], "additionalProperties": false })
    );
    assert!(schema["properties"].as_object().unwrap().keys().eq(["zebra", "apple"]));
}

#[tokio::test]
async fn only_a_recursive_type_keeps_a_reference_and_never_at_the_root() {
    described! { struct Args { tree: Tree } }
    for schema in [input::<Args>().await, input::<Tree>().await] {
        assert!(schema.get("$ref").is_none() && schema["type"] == "object", "{schema}");
        assert!(schema.to_string().contains("$ref"));
        jsonschema::validator_for(&schema).unwrap();
    }
}

#[tokio::test]
async fn number_formats_go_and_a_property_called_format_stays() {
    described! { struct Args { width: u32, ratio: f32, format: String } }
    let expected = json!({
        "width": { "type": "integer", "minimum": 0 },
        "ratio": { "type": "number" },
        "format": { "type": "string" },
    });
    assert_eq!(input::<Args>().await["properties"], expected);
}

#[tokio::test]
async fn an_optional_field_has_one_type_and_no_null() {
    described! { struct Args { #[serde(default)] tags: Option<Vec<String>>, order: Option<Order> } }
    let schema = input::<Args>().await;
    assert_eq!(
        schema["properties"]["tags"],
        json!({ "type": "array", "items": { "type": "string" } })
    );
    assert_eq!(schema["properties"]["order"]["enum"], json!(["Asc", "Desc"]));
    assert!(!schema.to_string().contains("null") && schema.get("required").is_none(), "{schema}");
}

#[tokio::test]
async fn a_free_form_field_names_its_types() {
    described! { struct Args { extra: Value, list: Vec<Value>, map: BTreeMap<String, Value> } }
    let fields = input::<Args>().await["properties"].take();
    for free in [&fields["extra"], &fields["list"]["items"]] {
        let kinds = free["anyOf"].as_array().unwrap().iter().map(|kind| &kind["type"]);
        assert!(kinds.eq(["string", "number", "boolean", "object", "array"].iter()));
    }
    assert_eq!(fields["map"], json!({ "type": "object" }));
}

#[tokio::test]
async fn documented_variants_are_a_plain_enum() {
    described! { struct Args { order: Order } }
    let description = "The direction.\n- Asc: Smallest first.\n- Desc: Largest first.";
    let expected = json!({ "type": "string", "enum": ["Asc", "Desc"], "description": description });
    assert_eq!(input::<Args>().await["properties"]["order"], expected);
}

#[tokio::test]
async fn no_arguments_still_publishes_properties_and_no_dialect() {
    assert_eq!(
        input::<()>().await,
        json!({ "type": "object", "properties": {}, "additionalProperties": false })
    );
}

#[tokio::test]
async fn a_tuple_uses_keywords_that_both_dialects_have() {
    described! { struct Args { point: (f64, f64) } }
    let expected =
        json!({ "type": "array", "items": { "type": "number" }, "minItems": 2, "maxItems": 2 });
    assert_eq!(input::<Args>().await["properties"]["point"], expected);
}

#[test]
fn a_union_at_the_root_is_refused_with_advice() {
    described! { enum Lookup { ById { id: u32 }, ByName { name: String } } }
    let route = Route::tool(Tool::named("find"), async |_, _: Lookup| ());
    assert_says(
        serving(route).build().unwrap_err(),
        &["tool `find`", "union at the root", "named parameter"],
    );
}

#[tokio::test]
async fn an_output_schema_follows_serialisation() {
    #[derive(Serialize, JsonSchema)]
    struct Report {
        #[serde(rename(serialize = "n"))]
        count: u8,
        note: Option<String>,
    }
    let route = Route::tool(Tool::named("t"), async |_, ()| Json(Report { count: 1, note: None }));
    let schema = published(route, Era::Legacy).await["outputSchema"].take();
    assert_eq!(schema["required"], json!(["n", "note"]));
    assert!(jsonschema::is_valid(&schema, &json!({ "n": 1, "note": null })));
}

#[tokio::test]
async fn legacy_peers_get_other_outputs_wrapped_with_their_references_moved() {
    #[tool]
    async fn forest() -> Json<Vec<Tree>> {
        Json(vec![Tree { children: vec![Tree { children: Vec::new() }] }])
    }
    let trees = json!([{ "children": [{ "children": [] }] }]);
    for (era, expected) in [(Era::Legacy, json!({ "result": trees })), (Era::Modern, trees.clone())]
    {
        let (client, _) = testing::connect(&serving(routes![forest]).build().unwrap(), era).await;
        let schema = json!(client.list_tools().await.unwrap()[0].output_schema);
        assert_eq!(
            client.call_tool("forest", ()).await.unwrap().structured_content.unwrap(),
            expected
        );
        assert!(jsonschema::is_valid(&schema, &expected));
        assert!(!jsonschema::is_valid(&schema, &json!({ "result": [{ "children": [7] }] })));
        assert_eq!(client.call::<Value>("forest", ()).await.unwrap(), trees);
    }
}

fn hand_written(schema: &Value) -> Route {
    let tool = Tool::new("t", schema.as_object().unwrap().clone());
    Route::tool_with_schema(tool, async |_, arguments: Value| arguments.to_string())
}

#[tokio::test]
async fn a_hand_written_schema_is_published_as_it_is_and_enforced() {
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": { "port": { "type": "integer", "format": "uint16", "minimum": 1 } },
        "properties": { "port": { "$ref": "#/$defs/port" }, "any": true },
    });
    let listed = published(hand_written(&schema), Era::Modern).await;
    assert_eq!(listed["inputSchema"].to_string(), schema.to_string());
    testing::both_eras(
        || serving(hand_written(&schema)),
        async |client, _| {
            assert_eq!(
                client.call::<Value>("t", json!({ "port": "80", "x": 1 })).await.unwrap(),
                json!({ "port": 80, "x": 1 })
            );
            assert_says(
                client.call_tool("t", json!({ "port": 0 })).await.unwrap().text(),
                &["`port`"],
            );
        },
    )
    .await;
}

#[test]
fn a_schema_that_cannot_be_enforced_is_refused() {
    let remote =
        json!({ "type": "object", "properties": { "a": { "$ref": "urn:example:elsewhere" } } });
    assert_says(
        serving(hand_written(&remote)).build().unwrap_err(),
        &["cannot be enforced", "elsewhere"],
    );
    assert_says(
        serving(hand_written(&json!({ "type": "array" }))).build().unwrap_err(),
        &["\"object\""],
    );
}

#[test]
fn a_header_on_anything_but_a_plain_value_is_refused() {
    #[tool]
    async fn weigh(#[param(header = "Mass")] _mass: f64) {}
    assert_says(
        serving(routes![weigh]).build().unwrap_err(),
        &["\"Mass\" must be on a string, an integer or a boolean"],
    );
}

#[tokio::test]
async fn an_integer_too_large_for_json_is_not_rounded() {
    #[tool]
    async fn huge() -> Json<u128> {
        Json(u128::MAX)
    }
    testing::both_eras(
        || serving(routes![huge]),
        async |client, _| assert!(client.call_tool("huge", ()).await.unwrap().failed()),
    )
    .await;
}

#[tokio::test]
async fn a_result_that_breaks_its_own_schema_is_not_sent() {
    #[tool]
    async fn ratio() -> Json<f64> {
        Json(f64::NAN)
    }
    testing::both_eras(
        || serving(routes![ratio]),
        async |client, _| {
            let result = client.call_tool("ratio", ()).await.unwrap();
            assert!(result.failed() && result.structured_content.is_none());
        },
    )
    .await;
}

/// Parameters with no attributes are read by shared code, and any attribute brings the derives in.
#[tokio::test]
async fn plain_parameters_are_described_and_read_as_the_derives_do_it() {
    /// A tree.
    #[derive(Debug, Deserialize, JsonSchema)]
    #[expect(dead_code, reason = "it is printed")]
    struct Tree {
        #[serde(alias = "kids")]
        children: Vec<Tree>,
    }
    type Perhaps = Option<u8>;
    type Twice = Option<Option<u8>>;
    macro_rules! tool {
        ($name:ident $(, $option:ident = $value:tt)?) => {
            #[tool($($option = $value)?)]
            async fn $name(
                /// Two lines,
                ///   one indented.
                r#type: String,
                /// Its own words.
                tree: Option<Tree>,
                perhaps: Perhaps,
                twice: Twice,
                boxed: Box<Option<u8>>,
                /** Anything. */ free: Value,
                days: Vec<chrono::NaiveDate>,
            ) -> String {
                format!("{:?}", (r#type, tree, perhaps, twice, boxed, free, days))
            }
        };
    }
    tool!(plain);
    tool!(derived, rename_all = "snake_case");
    let server = Server::builder("twins", "1").mount(routes![plain, derived]).build().unwrap();
    let mut wire = mcplane_tests::wire::Wire::to(&server);
    let list = wire.ask(&mcplane_tests::wire::modern(1, "tools/list", json!({}))).await;
    let schemas = [0, 1].map(|at| list["result"]["tools"][at]["inputSchema"].to_string());
    assert!(schemas[0] == schemas[1] && schemas[0].contains("one indented"), "{schemas:#?}");
    for (arguments, expected) in [
        (json!({ "type": "a", "free": 1, "days": [] }), "None, None, None, None"),
        (json!({ "days": [], "free": [], "type": "a", "twice": null, "perhaps": "7" }), "Some(7)"),
        (json!({ "type": "a", "free": 1, "days": [], "tree": { "kids": [] } }), "children"),
        (json!({ "type": "a", "free": 1, "days": ["2026-02-30"] }), "days[0]"),
        (json!({ "free": 1, "days": [], "other": 1 }), "other"),
    ] {
        let plain = wire.ask(&mcplane_tests::wire::call(2, "plain", arguments.clone())).await;
        assert_eq!(plain, wire.ask(&mcplane_tests::wire::call(2, "derived", arguments)).await);
        assert!(mcplane_tests::wire::text(&plain).contains(expected), "{plain}");
    }
}
