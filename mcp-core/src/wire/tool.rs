//! Wraps structured output for legacy peers, which take objects only.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::{
    Era, Revision,
    types::{JsonObject, Tool},
};

/// Whether legacy peers get the tool's output inside `{"result": …}`.
pub fn wraps_output(tool: &Tool) -> bool {
    tool.output_schema
        .as_ref()
        .is_some_and(|schema| schema.get("type").is_none_or(|kind| kind != "object"))
}

/// The definition of a tool as peers of `era` get it.
pub fn tool(tool: &Tool, era: Era) -> Cow<'_, Tool> {
    if era == Era::Modern || !wraps_output(tool) {
        return Cow::Borrowed(tool);
    }
    let mut tool = tool.clone();
    let mut inner = tool.output_schema.take().unwrap_or_default();
    let mut outer = JsonObject::new();
    outer.extend(inner.shift_remove_entry("$schema"));
    let mut inner = Value::Object(inner);
    move_references(&mut inner);
    outer.insert("type".into(), "object".into());
    outer.insert("properties".into(), json!({ "result": inner }));
    outer.insert("required".into(), json!(["result"]));
    Cow::Owned(tool.output_schema(outer))
}

/// Points local references at the place where the wrapped schema now stands.
fn move_references(schema: &mut Value) {
    match schema {
        Value::Object(members) => {
            for (name, value) in members {
                match (name.as_str(), &mut *value) {
                    ("$ref", Value::String(target))
                        if target == "#" || target.starts_with("#/") =>
                    {
                        target.insert_str(1, "/properties/result");
                    }
                    _ => move_references(value),
                }
            }
        }
        Value::Array(items) => items.iter_mut().for_each(move_references),
        _ => {}
    }
}

pub(super) fn structured(content: &mut Option<Value>, revision: Revision, wrapped: bool) {
    if let Some(value) = content
        && revision.era() == Era::Legacy
        && (wrapped || !value.is_object())
    {
        *value = JsonObject::from_iter([("result".to_owned(), value.take())]).into();
    }
}
