//! Tools in the form that each provider takes, and their arguments on the way back.

use mcplane::{
    Route, Server,
    host::model::{Api, Dialect, Message, Reply, Request, ToolCall, ToolResult, Translation},
    protocol::{CallToolResult, Tool},
};
use serde_json::{Value, json};

use super::provider::{TARGETS, check_tools, items, members, tools_of};
use crate::assert_says;

pub(super) fn tool(name: &str, schema: Value) -> Tool {
    Tool::new(name, schema.as_object().unwrap().clone())
}

pub(super) fn offering(tools: impl IntoIterator<Item = Tool>) -> Request {
    let mut request = Request::new([Message::user("Hi")]);
    request.tools = tools.into_iter().collect();
    request
}

/// The call that the server gets when the model calls the tool at `place`.
fn called(translation: &Translation, place: usize, arguments: impl ToString) -> ToolCall {
    let call = ToolCall::new("1", tools_of(&translation.body)[place].0, arguments);
    translation.restore(Reply::new("").call(call)).calls.remove(0)
}

fn awkward_properties() -> Vec<Value> {
    let text = json!({ "type": "string" });
    vec![
        json!({ "type": "string", "pattern": r"^(?!\.)[a-z.]+$" }),
        json!({ "type": "string", "pattern": r"^(a)\1(?<=a)$" }),
        json!({ "type": "string", "pattern": r"^[\p{L}]+$" }),
        json!({ "type": "string", "pattern": "(?i)^a$" }),
        json!({ "type": "object", "patternProperties": { "^(?!x)": text }, "additionalProperties": false }),
        json!({ "type": "object", "propertyNames": { "pattern": "^(?=a).*$" } }),
        json!({ "type": "object", "properties": { "$top": text, "_top": text, "a[]": text, "名": text, "字": text, "": text, "1-a": text, "n".repeat(70): text }, "required": ["$top"] }),
        json!({ "type": "number", "minimum": 0, "exclusiveMinimum": true, "exclusiveMaximum": false }),
        json!({ "type": "array", "items": [text, { "type": "integer" }], "additionalItems": false }),
        json!({ "type": "String", "required": true, "description": 7, "maxLength": "9", "examples": "a" }),
        json!({ "type": "any", "enum": [], "anyOf": [] }),
        json!({ "type": ["array", "object", "null"], "properties": { "a": text }, "description": "Either." }),
        json!({ "type": ["string", "null"], "enum": ["a", "", null] }),
        json!({ "type": "string", "anyOf": [{ "format": "date" }, { "const": "now" }] }),
        json!({ "properties": { "a": text }, "oneOf": [{ "required": ["a"] }, { "required": ["b"] }] }),
        json!({ "allOf": [{ "properties": { "a": text } }, { "properties": { "b": text } }] }),
        json!({ "type": "object", "properties": { "a": text }, "required": ["a", "a", "gone"] }),
        json!({ "enum": [1, 2] }),
        json!({ "enum": [{ "a": 1 }, [2]], "type": "object", "additionalProperties": false }),
        json!({ "enum": (0..1001).map(|it| it.to_string()).collect::<Value>() }),
        json!({ "$ref": "#/$defs/gone" }),
        json!({ "$ref": "other.json" }),
        json!({ "$ref": "#" }),
        json!({ "$ref": "#/$defs/a%20tree" }),
        json!({ "$ref": "#/$defs/loop" }),
        (0..100).fold(text, |inner, _| json!({ "type": "array", "items": inner })),
        json!(true),
        json!(false),
        json!("string"),
    ]
}

fn with_definitions(property: Value) -> Value {
    let tree = json!({ "type": "object", "properties": { "$id": { "type": "string", "pattern": "^(?!a).$" }, "next": { "$ref": "#/$defs/a%20tree" } } });
    json!({ "type": "object", "properties": { "it": property }, "$defs": { "a tree": tree, "loop": { "$ref": "#/$defs/loop" } } })
}

#[test]
fn no_one_schema_fails_a_request() {
    for (api, dialect) in TARGETS {
        for property in awkward_properties() {
            let root = property.is_object().then(|| tool("root", property.clone()));
            let tools = [tool("inner", with_definitions(property))].into_iter().chain(root);
            let request = offering(tools);
            let body = api.translate("m", &request, dialect).body;
            assert_eq!(check_tools(api, dialect, &body), Ok(()), "{api:?} {dialect:?}");
            assert_eq!(tools_of(&body).len(), request.tools.len());
        }
    }
    let shown = |property| {
        json!(Dialect::Plain.schema(with_definitions(property).as_object().unwrap()))["properties"]
            ["it"]
            .take()
    };
    assert_says(&shown(awkward_properties().remove(0))["description"], &["(?!"]);
    assert_eq!(
        shown(awkward_properties().remove(7)),
        json!({ "type": "number", "exclusiveMinimum": 0 })
    );
    assert_eq!(shown(json!({ "pattern": r"^[(?=]\d+(?:a|b)$" }))["pattern"], r"^[(?=]\d+(?:a|b)$");
}

#[test]
fn any_mixture_of_awkward_schemas_is_accepted() {
    fn mixed(random: &mut fastrand::Rng, parts: &[Value], depth: usize) -> Value {
        let mut schema = random.choice(parts).unwrap().clone();
        for _ in 0..if schema.is_object() { random.usize(..=depth) } else { 0 } {
            let [a, b] = [(); 2].map(|()| mixed(random, parts, depth - 1));
            let (keyword, value) = match random.u8(..6) {
                0 => ("anyOf", json!([a, b])),
                1 => ("oneOf", json!([a, { "type": "null" }])),
                2 => ("allOf", json!([a])),
                3 => ("items", a),
                4 => ("additionalProperties", a),
                _ => ("properties", json!({ "$a": a, "b": b })),
            };
            schema[keyword] = value;
        }
        schema
    }
    let mut parts = awkward_properties();
    parts.retain(|it| it.to_string().len() < 1000);
    parts.extend([json!({}), json!({ "type": "object" }), json!({ "type": "integer" })]);
    let mut random = fastrand::Rng::with_seed(16);
    for (api, dialect) in TARGETS.repeat(100) {
        let schema = with_definitions(mixed(&mut random, &parts, 2));
        let body = api.translate("m", &offering([tool("t", schema.clone())]), dialect).body;
        assert_eq!(check_tools(api, dialect, &body), Ok(()), "{dialect:?} {schema}");
    }
}

#[test]
fn names_are_translated_both_ways_and_a_maps_keys_are_left_alone() {
    let schema = json!({ "type": "object", "required": ["$top"], "properties": {
        "$top": { "type": "integer" },
        "labels": { "type": "object", "additionalProperties": { "type": "string" } },
        "filters": { "type": "array", "items": { "$ref": "#/$defs/filter" } },
    }, "$defs": { "filter": { "type": "object", "properties": { "$not": { "$ref": "#/$defs/filter" } } } } });
    let written = r#"{"_top":20000000000000000001,"labels":{"_top":"a","$not":"b"},"filters":[{"_not":{"_not":{}}}]}"#;
    let declared = r#"{"$top":20000000000000000001,"labels":{"_top":"a","$not":"b"},"filters":[{"$not":{"$not":{}}}]}"#;
    for (api, dialect) in TARGETS {
        let mut request =
            offering([tool("a.b", schema.clone()), Tool::named("a_b"), Tool::named("9/é")]);
        let translation = api.translate("m", &request, dialect);
        assert_eq!(check_tools(api, dialect, &translation.body), Ok(()));
        let (shown_name, shown, _) = tools_of(&translation.body)[0];
        assert_eq!(shown["required"], json!(["_top"]));
        assert_eq!([1, 2].map(|at| called(&translation, at, "{}").name), ["a_b", "9/é"]);
        let call = called(&translation, 0, written);
        assert_eq!((&*call.name, &*call.arguments), ("a.b", declared));

        request.messages.push(Message::Assistant(Reply::new("").call(call)));
        request
            .messages
            .push(Message::Results(vec![ToolResult::new("1", CallToolResult::error("No."))]));
        let body = api.translate("m", &request, dialect).body;
        let history = body.get("messages").unwrap_or(&body["input"]).to_string();
        assert!(
            history.contains(shown_name) && history.contains("_not") && !history.contains("$top"),
            "{history}"
        );
    }
}

#[test]
fn a_null_that_strict_mode_forces_is_left_out_unless_the_tool_allows_it() {
    let row = json!({ "type": "object", "properties": { "note": { "type": "string" } } });
    let schema = json!({ "type": "object", "properties": { "size": { "type": "integer" }, "owner": { "type": ["string", "null"] }, "rows": { "type": "array", "items": row } } });
    let (request, written) =
        (offering([tool("t", schema)]), r#"{"size":null,"owner":null,"rows":[{"note":null}]}"#);
    let restored =
        |dialect| called(&Api::OpenAiChat.translate("m", &request, dialect), 0, written).arguments;
    assert_eq!(restored(Dialect::OpenAiStrict), r#"{"owner":null,"rows":[{}]}"#);
    assert_eq!(restored(Dialect::Plain), written);
}

#[test]
fn each_providers_counts_are_kept_with_advice_to_search() {
    let many = |count: usize, properties: Value| {
        offering((0..count).map(|at| {
            tool(&format!("t{at}"), json!({ "type": "object", "properties": properties }))
        }))
    };
    for (api, dialect, count, shown) in [
        (Api::OpenAiChat, Dialect::Plain, 128, 128),
        (Api::OpenAiChat, Dialect::Plain, 141, 128),
        (Api::OpenAiChat, Dialect::Gemini, 600, 512),
        (Api::Anthropic, Dialect::Plain, 600, 600),
    ] {
        let translation = api.translate("m", &many(count, json!({})), dialect);
        assert_eq!(tools_of(&translation.body).len(), shown);
        assert_eq!(translation.warnings.len(), usize::from(shown < count));
        translation
            .warnings
            .iter()
            .for_each(|it| assert_says(it, &[&format!("{} more", count - shown), "searches"]));
    }

    let (text, union) = (json!({ "type": "string" }), json!({ "type": ["string", "integer"] }));
    for (properties, strict) in
        [(json!({}), 20), (json!({ "a": text, "b": text }), 12), (json!({ "a": union }), 16)]
    {
        let (request, dialect) = (many(30, properties), Dialect::AnthropicStrict);
        for body in [
            Api::Anthropic.translate("m", &request, dialect).body,
            Api::Anthropic.request("m", &request, dialect),
        ] {
            let tools = tools_of(&body);
            assert_eq!((tools.len(), tools.iter().filter(|it| it.2).count()), (30, strict));
        }
    }

    let request = offering([
        Tool::named("a"),
        Tool::named("a"),
        Tool::named("b").description("b".repeat(600_000)),
    ]);
    let translation = Api::Anthropic.translate("m", &request, Dialect::Plain);
    assert_eq!(tools_of(&translation.body).len(), 1);
    assert_says(
        translation.warnings.join("\n"),
        &["an earlier tool has its name", "\"b\" is left out"],
    );
}

#[tokio::test]
async fn check_reports_what_a_provider_would_refuse() {
    let findings = async |properties: Value, count: usize| {
        let mut server = Server::builder("odd", "1");
        for at in 0..count {
            let tool =
                tool(&format!("t{at}"), json!({ "type": "object", "properties": properties }));
            server = server
                .mount(Route::tool_with_schema(tool.description("Does it."), async |_, ()| ()));
        }
        let (client_end, server_end) = mcplane::transport::Memory::pair();
        tokio::spawn(server.build().unwrap().serve(server_end));
        let client =
            mcplane::client::Client::builder("test", "1").connect(client_end).await.unwrap();
        let problems = mcplane_host::problems(&client).await.unwrap().into_iter();
        let grave = problems.filter(|it| it.code.severity() > mcplane_host::Severity::Note);
        Vec::from_iter(grave.map(|it| format!("{}: {}", it.finding.place, it.finding.what)))
    };
    let text = |pattern: &str| json!({ "type": "string", "pattern": pattern });
    assert_eq!(findings(json!({ "a": text("^[a-z]+$") }), 128).await, [""; 0]);
    for (properties, count, expected) in [
        (
            json!({ "a": text("^(?!b).$") }),
            1,
            "inputSchema.a: OpenAI or Gemini refuses the pattern",
        ),
        (json!({ "a": text("b") }), 1, "not anchored"),
        (json!({ "$top": text("^a$") }), 1, "Anthropic refuses the property name \"$top\""),
        (json!({ "a-b": text("^a$") }), 1, "Gemini refuses the property name \"a-b\""),
        (json!({}), 141, "there are 141, and OpenAI's Chat Completions API takes 128"),
    ] {
        let found = findings(properties, count).await;
        assert!(found.len() == 1 && found[0].contains(expected), "{found:?}");
    }
}

/// Arguments that a model could write for `schema`. `pick` chooses among branches, and whether
/// optional properties are given.
fn example(schema: &Value, root: &Value, pick: usize, depth: usize) -> Value {
    let choose = |all: &[Value]| all[pick % all.len()].clone();
    if let Some(reference) = schema["$ref"].as_str() {
        return example(root.pointer(&reference[1..]).unwrap(), root, pick, depth);
    }
    if let Some(branches) = schema["anyOf"].as_array().or(schema["oneOf"].as_array()) {
        return example(&choose(branches), root, pick, depth);
    }
    if let Some(value) =
        schema.get("const").cloned().or(schema["enum"].as_array().map(|it| choose(it)))
    {
        return value;
    }
    let kind = schema["type"].as_array().map_or(schema["type"].clone(), |it| choose(it));
    match kind.as_str() {
        Some("object") => {
            let is_given = |name: &String| {
                (pick == 0 && depth < 8) || items(&schema["required"]).contains(&json!(name))
            };
            let given = members(&schema["properties"]).filter(|(name, _)| is_given(name));
            given.map(|(name, it)| (name.clone(), example(it, root, pick, depth + 1))).collect()
        }
        Some("array") => json!([example(&schema["items"], root, pick, depth + 1)]),
        Some("integer" | "number") => json!(1),
        Some("boolean") => json!(true),
        Some("null") => Value::Null,
        _ => json!("text"),
    }
}

/// `schema` without the bounds on single values, which `example` does not try to meet. With
/// `prefix` before the name of each property.
fn shape(schema: &Value, prefix: &str) -> Value {
    let bounds = [
        "format",
        "pattern",
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "exclusiveMaximum",
        "minLength",
        "maxLength",
        "minItems",
        "$schema",
    ];
    let member = |(keyword, value): (&String, &Value)| {
        let named = |lead: &str| {
            members(value).map(|(name, it)| (format!("{lead}{name}"), shape(it, prefix))).collect()
        };
        let value = match keyword.as_str() {
            "properties" => named(prefix),
            "$defs" => named(""),
            "required" => {
                items(value).iter().map(|it| format!("{prefix}{}", it.as_str().unwrap())).collect()
            }
            "anyOf" | "oneOf" => items(value).iter().map(|it| shape(it, prefix)).collect(),
            "items" | "additionalProperties" => shape(value, prefix),
            "$ref" => json!(
                value.as_str().unwrap().replace("/properties/", &format!("/properties/{prefix}"))
            ),
            _ => value.clone(),
        };
        (keyword.replace("oneOf", "anyOf"), value)
    };
    match schema.is_object() {
        true => {
            members(schema).filter(|(it, _)| !bounds.contains(&it.as_str())).map(member).collect()
        }
        false => schema.clone(),
    }
}

fn real_tools() -> Vec<Vec<Tool>> {
    let data = std::path::Path::new(&std::env::var("MCP_SCHEMA_DIR").unwrap()).join("../data");
    let read =
        |path: std::path::PathBuf| std::fs::read_to_string(path).unwrap().parse::<Value>().unwrap();
    let catalogs =
        std::fs::read_dir(data.join("catalogs")).unwrap().map(|it| read(it.unwrap().path()));
    let benchmark = read(data.join("livemcpbench/servers.json"));
    let lists = catalogs.chain(members(&benchmark).map(|(_, server)| server.clone()));
    let mut servers: Vec<Vec<Tool>> =
        lists.map(|it| serde_json::from_value(it["tools"].clone()).unwrap()).collect();
    let described = read(data.join("toole/tools.json"));
    let described: Vec<_> = members(&described)
        .map(|(name, it)| Tool::named(name).description(it.as_str().unwrap()))
        .collect();
    servers.extend(described.chunks(100).map(Vec::from));
    servers
}

#[test]
#[ignore = "needs the real catalogs beside MCP_SCHEMA_DIR"]
fn every_real_tool_is_accepted_and_its_arguments_map_back() {
    let (servers, mut faults) = (real_tools(), Vec::new());
    assert_eq!(servers.concat().len(), 963);
    for (api, dialect) in TARGETS {
        let all = api.translate("m", &offering(servers.concat()), dialect);
        assert_eq!(check_tools(api, dialect, &all.body), Ok(()));
        // No real property has a name that is refused, so each tool is also tried with such names.
        for (tools, prefix) in servers.iter().flat_map(|it| [(it, ""), (it, "$")]) {
            let declared = |it: &Tool| shape(&json!(it.input_schema), prefix);
            let renamed = tools.iter().map(|it| {
                if prefix.is_empty() { it.clone() } else { tool(&it.name, declared(it)) }
            });
            let translation = api.translate("m", &offering(renamed), dialect);
            assert_eq!(
                (check_tools(api, dialect, &translation.body), &translation.warnings),
                (Ok(()), &vec![])
            );
            for (at, (_, shown, _)) in tools_of(&translation.body).into_iter().enumerate() {
                let judge = jsonschema::validator_for(&declared(&tools[at])).unwrap();
                for pick in 0..3 {
                    let call = called(&translation, at, example(shown, shown, pick, 0));
                    let arguments = json!(call.parse().unwrap());
                    assert_eq!(call.name, tools[at].name);
                    let is_restored = prefix.is_empty()
                        || members(&arguments).all(|(name, _)| name.starts_with('$'));
                    if !is_restored || !judge.is_valid(&arguments) {
                        faults.push(format!(
                            "{dialect:?} {}: {:?}",
                            call.name,
                            judge.validate(&arguments).map_err(|it| it.to_string())
                        ));
                    }
                }
            }
        }
    }
    // Gemini takes neither recursion nor an empty choice, so it is shown a wider schema for these.
    let widened = [
        "get-bbc-news",
        "generate_fishbone_diagram",
        "generate_mind_map",
        "generate_organization_chart",
        "generate_treemap_chart",
    ];
    let expected = widened.map(|name| [format!("Gemini {name}"), format!("Gemini {name}")]);
    let mut found: Vec<_> = faults.iter().filter_map(|it| it.split(':').next()).collect();
    found.sort_by_key(|it| expected.iter().position(|pair| pair[0] == *it));
    assert_eq!(found, expected.concat(), "{faults:#?}");
}
