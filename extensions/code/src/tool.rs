//! `run_code` as a model sees it.

use mcplane_core::{
    json::{self, RawObject, quote},
    types::{JsonObject, Tool},
};
use serde_json::json;

/// The name of the tool that runs a script.
pub const NAME: &str = "run_code";

const LONGEST_CODE: usize = 1 << 20;

/// Its definition. It has no hints, since a script may call anything.
pub fn definition() -> Tool {
    let code = json!({ "type": "string", "description": "The body of an async JavaScript function, with no types." });
    let input = [
        ("type", json!("object")),
        ("properties", json!({ "code": code })),
        ("required", json!(["code"])),
    ];
    let input = input.into_iter().map(|(keyword, value)| (keyword.to_owned(), value));
    Tool::new(NAME, JsonObject::from_iter(input)).description(
        "Run a script that calls tools. Prefer it for several calls or large results, since you are sent only \
         what it returns. `await tools.call(name, arguments)` gives a tool's structured content, or else its \
         text, and throws on an error. Promise.all runs calls together. There are no files, network, timers or \
         imports.",
    )
}

/// The code in the `arguments` of a call.
pub(crate) fn read_code(arguments: &str) -> Result<String, String> {
    let members = RawObject::parse(arguments).map_err(|_| "The arguments must be a JSON object")?;
    if let Some(cause) = json::ambiguity(arguments) {
        return Err(format!("Invalid arguments: {cause}"));
    }
    if let Some((unknown, _)) = members.iter().find(|(name, _)| *name != "code") {
        return Err(format!("Invalid arguments: there is no {}, but only `code`", quote(unknown)));
    }
    let code = members.text("code").ok_or("Invalid arguments: `code` must be a string")?;
    if code.len() > LONGEST_CODE {
        return Err(format!("Invalid arguments: `code` has more than {LONGEST_CODE} bytes"));
    }
    Ok(code.into_owned())
}
