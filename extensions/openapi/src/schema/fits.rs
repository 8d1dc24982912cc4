//! Finds the arguments that no value fits, such as an object that must contain itself.

use std::collections::HashSet;

use mcplane_core::types::JsonObject;
use mcplane_schema::Keywords;
use serde_json::Value;

/// Whether some value may fit `schema`, if one fits each definition that is `possible`.
fn is_possible(schema: &Value, possible: &HashSet<&str>) -> bool {
    if *schema == false || schema["not"].as_object().is_some_and(JsonObject::is_empty) {
        return false;
    }
    let is_possible = |inner: &Value| is_possible(inner, possible);
    let has_value_of = |kind| match kind {
        "object" => schema.required().all(|name| is_possible(&schema["properties"][name])),
        "array" => schema["minItems"].as_u64() < Some(1) || is_possible(&schema["items"]),
        _ => true,
    };
    let has_choice = |branches: &[Value]| branches.is_empty() || branches.iter().any(is_possible);
    let definition = schema.reference().and_then(|it| it.strip_prefix("#/$defs/"));
    definition.is_none_or(|name| possible.contains(name))
        && has_choice(schema.list("anyOf"))
        && (schema["type"].is_null() || schema.type_names().any(has_value_of))
}

/// The names of the arguments in a tool's finished `schema` that no value fits.
pub(crate) fn impossible_arguments(schema: &JsonObject) -> Vec<String> {
    let members = |key| schema.get(key).and_then(Value::as_object).into_iter().flatten();
    // The farthest definitions come last, and the others depend on them.
    let (mut open, mut possible) = (Vec::from_iter(members("$defs").rev()), HashSet::new());
    loop {
        let before = open.len();
        open.retain(|(name, it)| !(is_possible(it, &possible) && possible.insert(name)));
        if open.len() == before {
            break;
        }
    }
    let impossible = members("properties").filter(|(_, it)| !is_possible(it, &possible));
    impossible.map(|(name, _)| name.clone()).collect()
}
