//! Schemas in each provider's dialect.

use mcplane::host::model::Dialect;
use serde_json::{Value, json};

fn fit(dialect: Dialect, schema: &Value) -> Value {
    json!(dialect.schema(schema.as_object().unwrap()))
}

#[test]
fn each_dialect_keeps_what_it_can_and_describes_the_rest() {
    let schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#", "type": "object", "required": ["size"],
        "properties": { "size": { "$ref": "#/definitions/size" }, "pattern": { "type": ["string", "null"], "pattern": "a" } },
        "definitions": { "size": { "type": "integer", "minimum": 1 } },
    });
    let (size, text) = (
        json!({ "type": "integer", "minimum": 1 }),
        json!({ "type": ["string", "null"], "description": "(pattern: \"a\")" }),
    );
    assert_eq!(
        fit(Dialect::Plain, &schema),
        json!({ "type": "object", "required": ["size"], "properties": { "size": size, "pattern": text } })
    );
    assert_eq!(
        fit(Dialect::AnthropicStrict, &schema),
        json!({ "type": "object", "required": ["size"], "additionalProperties": false,
            "properties": { "size": { "type": "integer", "description": "(minimum: 1)" }, "pattern": text } })
    );
    assert_eq!(
        fit(Dialect::OpenAiStrict, &schema),
        json!({ "type": "object", "required": ["size", "pattern"], "additionalProperties": false,
            "properties": { "size": size, "pattern": { "anyOf": [text, { "type": "null" }] } } })
    );
    assert_eq!(
        fit(Dialect::Gemini, &schema)["properties"],
        json!({ "size": size, "pattern": { "type": "string", "pattern": "a" } })
    );
}

#[test]
fn the_root_is_always_a_plain_object() {
    assert_eq!(
        fit(Dialect::Plain, &json!({ "type": "object" })),
        json!({ "type": "object", "properties": {} })
    );
    let branch = |name: &str| json!({ "properties": { "kind": true, name: { "type": "array" } }, "required": ["kind", name] });
    let list = json!({ "type": "array", "items": {} });
    assert_eq!(
        fit(Dialect::Plain, &json!({ "oneOf": [branch("ids"), branch("names")] })),
        json!({ "type": "object", "properties": { "kind": {}, "ids": list, "names": list }, "required": ["kind"] })
    );
}

#[test]
fn what_a_strict_mode_cannot_say_is_not_sent_as_strict() {
    let tree = json!({ "type": "object", "properties": { "left": { "$ref": "#/$defs/tree" }, "right": { "$ref": "#/$defs/tree" } } });
    let recursive = json!({ "$ref": "#/$defs/tree", "$defs": { "tree": tree } });
    let map = json!({ "type": "object", "properties": { "labels": { "type": "object", "additionalProperties": { "type": "string" } } } });
    for schema in [&recursive, &map] {
        assert_eq!(
            [fit(Dialect::AnthropicStrict, schema), fit(Dialect::OpenAiStrict, schema)],
            [Value::Null, Value::Null]
        );
        assert!(jsonschema::validator_for(&fit(Dialect::Plain, schema)).is_ok());
        assert!(!fit(Dialect::Gemini, schema).to_string().contains('$'));
    }
}

#[test]
fn references_that_double_at_each_level_stay_bounded() {
    let level = |n: usize| {
        (
            n.to_string(),
            json!({ "type": "object", "properties": { "a": { "$ref": format!("#/$defs/{}", n + 1) }, "b": { "$ref": format!("#/$defs/{}", n + 1) } } }),
        )
    };
    let bomb = json!({ "$ref": "#/$defs/0", "$defs": (0..60).map(level).collect::<Value>() });
    assert!(fit(Dialect::Plain, &bomb).to_string().len() < 1 << 20);
    let union: Value =
        (0..20_000).map(|n| json!({ "properties": { "kind": { "const": n } } })).collect();
    assert_eq!(
        fit(Dialect::Plain, &json!({ "anyOf": union }))["properties"]["kind"]["anyOf"]
            .as_array()
            .unwrap()
            .len(),
        20_000
    );
}
