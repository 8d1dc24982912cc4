//! Visits the schemas inside a schema.

use mcplane_core::types::JsonObject;
use serde_json::Value;

/// Calls `visit` with each direct subschema, and the keyword that it stands under.
pub(super) fn children(schema: &mut JsonObject, visit: &mut dyn FnMut(&str, &mut Value)) {
    for (keyword, value) in schema {
        match (keyword.as_str(), value) {
            ("properties" | "patternProperties" | "$defs", Value::Object(named)) => {
                named.values_mut().for_each(|child| visit(keyword, child));
            }
            ("allOf" | "anyOf" | "oneOf" | "prefixItems", Value::Array(list)) => {
                list.iter_mut().for_each(|child| visit(keyword, child));
            }
            (
                "items"
                | "additionalProperties"
                | "unevaluatedProperties"
                | "propertyNames"
                | "contains"
                | "not"
                | "if"
                | "then"
                | "else",
                child,
            ) => visit(keyword, child),
            _ => {}
        }
    }
}

/// Calls `visit` with every object schema, the innermost first.
pub(super) fn upward(schema: &mut Value, visit: &mut dyn FnMut(&mut JsonObject)) {
    if let Value::Object(schema) = schema {
        children(schema, &mut |_, child| upward(child, visit));
        visit(schema);
    }
}

/// Whether a schema admits null and nothing else.
pub(super) fn is_null(schema: &Value) -> bool {
    schema["type"] == "null" || schema.get("const") == Some(&Value::Null)
}
