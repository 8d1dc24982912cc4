//! Wraps structured output for legacy peers, which take objects only.

use std::borrow::Cow;

use serde_json::{Value, json};

use crate::{
    Era, Revision, json,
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
    if let Some(dialect) = json::remove(&mut inner, "$schema") {
        outer.insert("$schema".into(), dialect);
    }
    move_references(&mut inner);
    outer.insert("type".into(), "object".into());
    outer.insert("required".into(), json!(["result"]));
    Cow::Owned(tool.output_schema(inner.nest(outer, "result")))
}

/// Points local references at the place where the wrapped schema now stands.
fn move_references(schema: &mut JsonObject) {
    fn inside(value: &mut Value) {
        match value {
            Value::Object(members) => move_references(members),
            Value::Array(items) => items.iter_mut().for_each(inside),
            _ => {}
        }
    }
    for (name, value) in schema {
        match (name.as_str(), value) {
            ("$ref", Value::String(target)) if target == "#" || target.starts_with("#/") => {
                target.insert_str(1, "/properties/result");
            }
            (_, value) => inside(value),
        }
    }
}

/// Whether a legacy client needs structured content in every successful result of a tool, even if that is empty.
///
/// Where a result has none, Gemini CLI reads its text as JSON and puts that there. It then refuses the
/// result unless that is an object, although the tool has acted. It shows its model only the text.
/// A failure must have none, since it would check that against the output schema and hide the message.
pub fn needs_structured_content(client_name: &str) -> bool {
    client_name == "gemini-cli-mcp-client"
}

pub(super) fn structured(content: &mut Option<Value>, revision: Revision, wrapped: bool) {
    if let Some(value) = content
        && revision.era() == Era::Legacy
        && (wrapped || !value.is_object())
    {
        *value = JsonObject::from_iter([("result".to_owned(), value.take())]).into();
    }
}
