//! Visits the schemas inside a schema.

use mcplane_core::{schema::children, types::JsonObject};
use serde_json::Value;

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
