//! Derives the exact schema of a Rust type.

use mcplane_core::{schema::children, types::JsonObject};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::reading;

/// Gives the schema of one type. It keeps the code that is generic in that type small.
pub(crate) type Source = fn(SchemaGenerator) -> Schema;

pub(crate) fn source<T: JsonSchema>() -> Source {
    SchemaGenerator::into_root_schema_for::<T>
}

/// The type of a handler's arguments.
#[derive(Clone, Copy)]
pub(crate) struct Input {
    source: Source,
    probed: reading::Probed,
}

impl Input {
    pub fn of<T: JsonSchema + DeserializeOwned>() -> Self {
        Self { source: source::<T>(), probed: reading::probed::<T> }
    }
}

/// The schema with references inlined, unless they are recursive.
pub(super) fn generate(source: Source, mut settings: SchemaSettings) -> Value {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    let mut schema = source(settings.into_generator()).to_value();
    if let Value::Object(root) = &mut schema {
        // It is the name of a Rust type.
        root.shift_remove("title");
    }
    schema
}

/// The schema of a handler's arguments. Unless `open`, its objects refuse unknown members.
pub(crate) fn input(Input { source, probed }: Input, open: bool) -> Result<Value, String> {
    let mut schema = generate(source, SchemaSettings::draft2020_12().for_deserialize());
    if schema["type"] == "null" {
        schema = json!({ "type": "object" });
    }
    if ["oneOf", "anyOf", "allOf"].iter().any(|union| schema.get(union).is_some()) {
        return Err("its arguments are an enum or flatten one, and model APIs refuse a union at the root of a \
                    schema. Make the enum one named parameter, or use a struct of `Option` fields"
            .into());
    }
    let Some(root) =
        schema.as_object_mut().filter(|root| root.get("type") == Some(&json!("object")))
    else {
        return Err("its arguments must be a struct with named fields".into());
    };
    root.shift_remove("description");
    root.entry("properties").or_insert_with(|| json!({}));
    reading::annotate(root, probed);
    upward(&mut schema, &mut collapse_enum);
    if !open {
        // A definition is a part of a larger object only where its reference has company.
        let mut shares_definitions = false;
        upward(&mut schema, &mut |it| {
            shares_definitions |= it.contains_key("$ref") && it.contains_key("properties")
        });
        close(&mut schema, false, shares_definitions);
    }
    Ok(schema)
}

/// The schema of a value as it is serialised.
pub(crate) fn output(source: Source) -> Value {
    let mut schema = generate(source, SchemaSettings::draft2020_12().for_serialize());
    upward(&mut schema, &mut collapse_enum);
    if schema["type"] == "object" && schema.get("properties").is_none() {
        schema["properties"] = json!({});
    }
    schema
}

/// The values of a union of string constants, each with the schema that it came from.
pub(super) fn choices(variants: &[Value]) -> Option<Vec<(&str, &Value)>> {
    let mut choices = Vec::new();
    for variant in variants.iter().filter(|variant| !is_null(variant)) {
        let values = match variant.get("const") {
            Some(only) => std::slice::from_ref(only),
            None => variant.get("enum")?.as_array()?,
        };
        for value in values {
            choices.push((value.as_str()?, variant));
        }
    }
    Some(choices)
}

/// Turns the union that documented unit variants make into an `enum`, and keeps their docs.
fn collapse_enum(schema: &mut JsonObject) {
    let Some(variants) = schema.get("oneOf").and_then(Value::as_array).cloned() else { return };
    let Some(choices) = choices(&variants) else { return };
    let mut values: Vec<Value> = choices.iter().map(|(value, _)| (*value).into()).collect();
    let mut kind = json!("string");
    if variants.iter().any(is_null) {
        values.push(Value::Null);
        kind = json!(["string", "null"]);
    }
    schema.shift_remove("oneOf");
    schema.insert("type".into(), kind);
    schema.insert("enum".into(), values.into());
    let notes = choices.iter().filter_map(|(value, variant)| {
        Some(format!("- {value}: {}", variant.get("description")?.as_str()?))
    });
    let own = schema.get("description").and_then(Value::as_str).map(str::to_owned);
    let description = own.into_iter().chain(notes).collect::<Vec<_>>().join("\n");
    if !description.is_empty() {
        schema.insert("description".into(), description.into());
    }
}

/// Refuses unknown members in every object. A `shared` schema describes only a
/// part of its object.
fn close(schema: &mut Value, shared: bool, shares_definitions: bool) {
    let Value::Object(schema) = schema else { return };
    let count = |keywords: &[&str]| keywords.iter().filter(|k| schema.contains_key(**k)).count();
    let parts = count(&["properties", "allOf", "anyOf", "oneOf", "$ref"]);
    let open = count(&["additionalProperties", "unevaluatedProperties", "patternProperties"]) > 0;
    if schema.contains_key("properties") && !shared && !open {
        let keyword = if parts == 1 { "additionalProperties" } else { "unevaluatedProperties" };
        schema.insert(keyword.into(), false.into());
    }
    children(schema, &mut |keyword, _, child| {
        let shared = match keyword {
            "anyOf" | "oneOf" => shared || parts > 1,
            "$defs" | "definitions" => shares_definitions,
            _ => matches!(keyword, "allOf" | "not" | "if" | "then" | "else"),
        };
        close(child, shared, shares_definitions);
    });
}

/// Calls `visit` with every object schema, the innermost first.
pub(super) fn upward(schema: &mut Value, visit: &mut dyn FnMut(&mut JsonObject)) {
    if let Value::Object(schema) = schema {
        children(schema, &mut |_, _, child| upward(child, visit));
        visit(schema);
    }
}

/// Whether a schema admits null and nothing else.
pub(super) fn is_null(schema: &Value) -> bool {
    schema["type"] == "null" || schema.get("const") == Some(&Value::Null)
}
