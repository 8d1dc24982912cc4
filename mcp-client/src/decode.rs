//! Turns results into the types that callers asked for.

use std::borrow::Cow;

use mcplane_core::{
    json::{self, Reader},
    jsonrpc::{Field, Payload},
    types::CallToolResult,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{ClientError, error::Result};

/// Decodes a result of `method` that its caller gets. It fails if a number in it would be rounded.
pub(crate) fn result<T: DeserializeOwned>(method: &str, result: &Payload) -> Result<T> {
    json::exact(result.get()).map_err(|error| {
        // The server has done what it was asked to, and nothing is wrong with its answer.
        if result.parse::<T>().is_ok() {
            let advice = "read the result as a type that holds it, or as a `Box<RawValue>`";
            return ClientError::Conversion(format!(
                "{method} was answered, but {error}; {advice}"
            ));
        }
        ClientError::unreadable(method, error)
    })
}

/// A result as its server wrote it.
#[derive(Debug)]
pub struct Relayed {
    /// Its JSON.
    pub text: String,
    /// The JSON of its `resultType`.
    pub result_type: Option<String>,
    /// Whether it is known to have no member twice.
    pub is_unambiguous: bool,
}

pub(crate) fn relayed(_: &str, result: &Payload) -> Result<Relayed> {
    let result_type = result.field(Field::ResultType).map(str::to_owned);
    Ok(Relayed {
        text: result.get().to_owned(),
        result_type,
        is_unambiguous: result.is_unambiguous(),
    })
}

/// Decodes a result of `method` that only steers the client, whatever numbers it has.
pub(crate) fn control<T: DeserializeOwned>(method: &str, result: &Payload) -> Result<T> {
    result.parse().map_err(|error| ClientError::unreadable(method, error))
}

/// Decodes a value, and says where it does not fit.
pub(crate) fn with_path<T: DeserializeOwned>(mut reader: Reader<'_>) -> Result<T, String> {
    serde_path_to_error::deserialize(&mut reader).map_err(|error| error.to_string())
}

/// Makes a failure of the tool an error.
pub(crate) fn succeeded(result: CallToolResult) -> Result<CallToolResult> {
    if result.failed() { Err(ClientError::Tool(Box::new(result))) } else { Ok(result) }
}

/// Reads a tool's output as `T`: its structured content, or else its text, as it is or as JSON.
pub(crate) fn output<T: DeserializeOwned>(method: &str, payload: &Payload) -> Result<T> {
    let mut result = succeeded(control(method, payload)?)?;
    result.content.retain(|it| !it.is_remark());
    let mut first_error = None;
    for reading in readings(&result, payload, size_of::<T>() == 0) {
        let error = match with_path(Reader::exact(&reading)) {
            Ok(output) => return Ok(output),
            Err(error) => error,
        };
        // This reading was the right one, so the text must not be taken for a string in its place.
        if json::decode::<T>(&reading).is_ok() {
            first_error = Some(error);
            break;
        }
        first_error.get_or_insert(error);
    }
    let no_text = || "it has no text, so use `call_tool` to get its content".to_owned();
    let (wanted, error) = (std::any::type_name::<T>(), first_error.unwrap_or_else(no_text));
    Err(ClientError::Conversion(format!("the tool's output is not a `{wanted}`: {error}")))
}

/// The JSON texts that a tool's output may stand for, the most likely first.
fn readings<'a>(
    result: &CallToolResult,
    payload: &'a Payload,
    wants_nothing: bool,
) -> Vec<Cow<'a, str>> {
    let text = result.text();
    let as_json = json::decode::<Value>(&text).ok();
    let mut readings = Vec::new();
    if let Some(structured) = &result.structured_content
        && let Some(written) = json::member(payload.get(), "structuredContent")
    {
        readings.push(written.into());
        // For a legacy client, servers wrap what is not an object and leave the text unwrapped.
        let lone = structured.as_object().filter(|members| members.len() == 1);
        if let Some(inner) = lone.and_then(|members| members.get("result")) {
            readings.extend(json::member(written, "result").map(Cow::from));
            if Some(inner) == as_json.as_ref() {
                readings.reverse();
            }
        }
    }
    if result.content.is_empty() || wants_nothing {
        readings.push("null".into());
    }
    let lacks_text = text.is_empty() && result.content.iter().any(|it| it.as_text().is_none());
    match as_json {
        _ if lacks_text => {}
        Some(Value::Object(_) | Value::Array(_)) => {
            let quoted = json::text(&text);
            readings.extend([text.into(), quoted.into()]);
        }
        Some(_) => readings.extend([json::text(&text).into(), text.into()]),
        None => readings.push(json::text(&text).into()),
    }
    readings
}
