//! The types and attributes of serde work in a tool's parameters as an author expects.

use chrono::NaiveDate;
use mcplane::{Era, prelude::*, testing};
use mcplane_tests::{
    http::{self, Site},
    wire,
};
use serde::Deserializer;
use serde_json::{Value, json};

use crate::{assert_says, serving};

/// The text of the result of one call of a router's only tool.
async fn answer(routes: Router, arguments: Value) -> String {
    let (client, _) = testing::connect(&serving(routes).build().unwrap(), Era::Modern).await;
    client.call_tool(&client.list_tools().await.unwrap()[0].name, arguments).await.unwrap().text()
}

async fn schema(routes: Router) -> Value {
    let (client, _) = testing::connect(&serving(routes).build().unwrap(), Era::Modern).await;
    json!(client.list_tools().await.unwrap()[0].input_schema)
}

fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    value: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(value).map(Some)
}

fn five() -> Option<u8> {
    Some(5)
}

#[derive(Debug, Deserialize, JsonSchema)]
struct Patch {
    #[serde(default, deserialize_with = "present")]
    due: Option<Option<NaiveDate>>,
}

#[tool]
async fn update(
    #[serde(default, deserialize_with = "present")] assignee: Option<Option<String>>,
    short: Option<Option<u8>>,
    plain: Option<String>,
    #[serde(default = "five")] size: Option<u8>,
    #[serde(default)] patches: Vec<Patch>,
) -> String {
    format!("{assignee:?} {short:?} {plain:?} {size:?} {:?}", patches.first().map(|it| it.due))
}

#[tool]
async fn update_flat(#[serde(flatten)] patch: Patch) -> String {
    format!("{:?}", patch.due)
}

#[tokio::test]
async fn null_clears_a_double_option_and_is_absent_for_a_plain_one() {
    let nulls = json!({ "assignee": null, "short": null, "plain": null, "size": null, "patches": [{ "due": null }] });
    assert_eq!(
        answer(routes![update], nulls).await,
        "Some(None) Some(None) None Some(5) Some(Some(None))"
    );
    assert_eq!(
        answer(routes![update], json!({ "patches": [{}] })).await,
        "None None None Some(5) Some(None)"
    );
    assert_eq!(
        answer(routes![update], json!({ "assignee": "a", "short": "1" })).await,
        r#"Some(Some("a")) Some(Some(1)) None Some(5) None"#
    );
    assert_eq!(answer(routes![update_flat], json!({ "due": null })).await, "Some(None)");

    assert_eq!(
        schema(routes![update_flat]).await["properties"]["due"]["type"],
        json!(["string", "null"])
    );

    let schema = schema(routes![update]).await;
    let fields = &schema["properties"];
    assert_eq!(
        (&fields["assignee"], &fields["plain"]),
        (&json!({ "type": ["string", "null"] }), &json!({ "type": "string" }))
    );
    assert_eq!(fields["patches"]["items"]["properties"]["due"]["type"], json!(["string", "null"]));
    assert!(
        schema.get("required").is_none() && !schema.to_string().contains("x-mcplane"),
        "{schema}"
    );
}

#[derive(Debug, Deserialize, JsonSchema)]
enum Order {
    #[serde(alias = "asc")]
    Ascending,
    Descending,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "it is only printed")]
enum Filter {
    #[serde(alias = "all")]
    And(Vec<Filter>),
    Or(Vec<Filter>),
    Not(Box<Filter>),
    Equals {
        #[serde(alias = "key")]
        field: String,
        value: i64,
    },
    Everything,
}

#[tool]
async fn search(
    #[serde(alias = "q", alias = "zzz")]
    #[schemars(length(min = 2))]
    #[param(header = "Query")]
    query: String,
    order: Option<Order>,
    filter: Option<Filter>,
) -> String {
    format!("{query} {order:?} {filter:?}")
}

#[tokio::test]
async fn an_alias_is_accepted_at_any_depth_and_checked_like_its_real_name() {
    let filter =
        json!({ "all": [{ "Not": { "all": [{ "Equals": { "key": "a", "value": 1 } }] } }] });
    assert_eq!(
        answer(routes![search], json!({ "q": "ab", "order": "asc", "filter": filter })).await,
        r#"ab Some(Ascending) Some(And([Not(And([Equals { field: "a", value: 1 }]))]))"#
    );
    assert_says(
        answer(routes![search], json!({ "zzz": "a" })).await,
        &["`query`: expected at least 2"],
    );
    assert_says(
        answer(routes![search], json!({ "q": "ab", "query": "cd" })).await,
        &["`q`: is another name for `query`"],
    );
    assert!(!schema(routes![search]).await.to_string().contains("zzz"));

    let (site, call) =
        (Site::new(serving(routes![search])).await, wire::call(1, "search", json!({ "q": "ab" })));
    assert_eq!(http::send(site.post(&call)).await.1["error"]["code"], -32020);
    assert_eq!(http::send(site.post(&call).header("mcp-param-query", "ab")).await.0, 200);
}

#[derive(Debug, Deserialize, JsonSchema)]
#[expect(dead_code, reason = "it is only printed")]
struct Paging {
    #[serde(alias = "n")]
    #[schemars(range(max = 50))]
    limit: u8,
    #[serde(alias = "sort")]
    order: Option<Order>,
    #[serde(default)]
    cursor: Option<String>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "do")]
#[expect(dead_code, reason = "it is only printed")]
enum Edit {
    #[serde(alias = "Give")]
    Assign {
        #[serde(alias = "who", default, deserialize_with = "present")]
        #[schemars(extend("x-mcplane-keeps-null" = true), length(min = 2))]
        to: Option<Option<String>>,
    },
    #[serde(alias = "Find")]
    Search {
        filter: Filter,
        #[serde(flatten)]
        paging: Paging,
    },
}

#[tool]
async fn edit(#[serde(flatten)] paging: Paging, #[serde(default)] edits: Vec<Edit>) -> String {
    format!("{} {:?} {edits:?}", paging.limit, paging.order)
}

#[tool(allow_unknown)]
async fn edit_openly(edit: Edit) -> String {
    format!("{edit:?}")
}

#[tokio::test]
async fn the_aliases_of_a_flattened_parameter_are_checked_like_their_real_names() {
    assert_eq!(
        answer(routes![edit], json!({ "n": "5", "sort": "asc" })).await,
        "5 Some(Ascending) []"
    );
    assert_says(answer(routes![edit], json!({ "n": 51 })).await, &["`limit`: expected at most 50"]);
}

#[tokio::test]
async fn an_alias_inside_a_tagged_enum_is_an_unknown_name() {
    let assign = json!({ "do": "Assign", "who": "x" });
    let refusal = answer(routes![edit], json!({ "n": 1, "edits": [assign] })).await;
    assert_says(refusal, &["`edits[0].who`: unknown"]);
    // Its type would take it, though it breaks the rule of its real name.
    assert_eq!(
        answer(routes![edit_openly], json!({ "edit": assign })).await,
        "Assign { to: None }"
    );
}

#[tokio::test]
async fn null_holds_inside_a_tagged_enum() {
    let arguments = json!({ "limit": 1, "edits": [{ "to": null, "do": "Assign" }] });
    assert_eq!(answer(routes![edit], arguments).await, "1 None [Assign { to: Some(None) }]");

    let schema = schema(routes![edit]).await;
    let assign = &schema["properties"]["edits"]["items"]["oneOf"][0];
    assert_eq!(assign["properties"]["to"]["type"], json!(["string", "null"]));
    assert_eq!(schema["properties"]["cursor"]["type"], "string");
    assert!(!schema.to_string().contains("x-mcplane"), "{schema}");
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(tag = "op", rename_all = "lowercase")]
#[expect(dead_code, reason = "it is only read")]
enum Tagged {
    And { of: Vec<Tagged> },
    Or { of: Vec<Tagged> },
    Before { title: String, day: NaiveDate },
}

#[tool]
async fn query(filter: Tagged) -> String {
    format!("{filter:?}")
}

#[tokio::test]
async fn a_typo_deep_in_a_recursive_enum_is_named_with_its_path() {
    let deep = |leaf| json!({ "query": "ab", "filter": { "And": ["Everything", { "Or": [{ "Not": leaf }] }] } });
    for (leaf, problem) in [
        (
            json!({ "Equls": { "field": "a", "value": 1 } }),
            "`filter.And[1].Or[0].Not.Equls`: unknown; did you mean `Equals`?",
        ),
        (
            json!({ "Equals": { "field": "a", "value": 1, "valeu": 1 } }),
            "`filter.And[1].Or[0].Not.Equals.valeu`: unknown; did you mean `value`?",
        ),
        (
            json!({ "Xyz": 1 }),
            "`filter.And[1].Or[0].Not.Xyz`: unknown; the known ones are `And`, `Or`, `Not`, `Equals`",
        ),
    ] {
        assert_eq!(
            answer(routes![search], deep(leaf)).await,
            format!("Invalid arguments:\n- {problem}")
        );
    }
    // Each level has two variants of one shape, and its tag comes last.
    let deep = |leaf| json!({ "filter": (0..30).fold(leaf, |inner, _| json!({ "of": [inner], "op": "or" })) });
    let path = format!("filter{}", ".of[0]".repeat(30));
    for (leaf, problem) in [
        (
            json!({ "op": "befor" }),
            r#".op`: expected one of "and", "or", "before"; did you mean "before"?"#,
        ),
        (
            json!({ "op": "before", "title": "a" }),
            ".day`: missing; expected a date such as 2026-12-31",
        ),
        (
            json!({ "op": "before", "title": "a", "day": "soon" }),
            ".day`: expected a date such as 2026-12-31",
        ),
    ] {
        assert_eq!(
            answer(routes![query], deep(leaf)).await,
            format!("Invalid arguments:\n- `{path}{problem}")
        );
    }
}

#[derive(Deserialize, JsonSchema)]
struct Period {
    label: String,
    from: NaiveDate,
    until: NaiveDate,
}

#[tool]
async fn report(made: NaiveDate, #[serde(flatten)] period: Period) -> String {
    format!("{made} {} {} {}", period.label, period.from, period.until)
}

#[tokio::test]
async fn a_bad_date_in_a_flattened_struct_is_named() {
    for field in ["made", "from", "until"] {
        let mut arguments = json!({ "label": "soon", "from": "2026-01-01", "until": "2026-01-02", "made": "2026-01-03" });
        arguments[field] = json!("soon");
        assert_says(
            answer(routes![report], arguments).await,
            &[&format!("- `{field}`: expected a date")],
        );
    }
}

mod shadowing {
    use mcplane::prelude::*;

    /// It has the name of a crate.
    #[tool]
    pub async fn chrono(#[schemars(length(min = 2))] text: std::sync::Arc<str>) -> usize {
        text.len()
    }

    #[tool]
    pub async fn drop() {}

    pub fn all() -> Router {
        routes![chrono, drop]
    }
}

#[tokio::test]
async fn a_tool_may_shadow_an_outer_name_and_take_an_arc_that_serde_can_read() {
    assert_eq!(answer(shadowing::all(), json!({ "text": "abc" })).await, "3");
    assert_eq!(
        schema(routes![shadowing::chrono]).await["properties"],
        json!({ "text": { "type": "string", "minLength": 2 } })
    );
    assert_says(answer(routes![self::shadowing::chrono], json!({})).await, &["`text`: missing"]);
}

fn as_it_is<'de, D: Deserializer<'de>>(value: D) -> Result<Option<u8>, D::Error> {
    Option::deserialize(value)
}

#[tool]
async fn sized(
    #[serde(default = "five", deserialize_with = "as_it_is")] size: Option<u8>,
) -> String {
    format!("{size:?}")
}

#[tokio::test]
async fn null_gives_a_plain_option_its_default_though_it_has_a_reader_of_its_own() {
    assert_eq!(answer(routes![sized], json!({ "size": null })).await, "Some(5)");
    assert_eq!(schema(routes![sized]).await["properties"]["size"]["type"], "integer");
}
