//! Turns results into the types that callers asked for.

use mcplane_core::{jsonrpc::Payload, types::CallToolResult};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::{ClientError, error::Result};

/// Decodes the result of a request for `method`.
pub(crate) fn result<T: DeserializeOwned>(method: &str, result: &Payload) -> Result<T> {
    result.parse().map_err(|error| ClientError::unreadable(method, error))
}

/// Decodes a value, and says where it does not fit.
pub(crate) fn value<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| error.to_string())
}

/// Makes a failure of the tool an error.
pub(crate) fn succeeded(result: CallToolResult) -> Result<CallToolResult> {
    if result.failed() { Err(ClientError::Tool(Box::new(result))) } else { Ok(result) }
}

/// Reads a tool's output as `T`: its structured content, or else its text, as it is or as JSON.
pub(crate) fn output<T: DeserializeOwned>(result: CallToolResult) -> Result<T> {
    let mut result = succeeded(result)?;
    let text = result.text();
    let as_json = mcplane_core::json::parse::<Value>(&text).ok();
    let mut readings = Vec::new();
    if let Some(structured) = result.structured_content.take() {
        // For a legacy client, servers wrap what is not an object and leave the text unwrapped.
        let lone = structured.as_object().filter(|members| members.len() == 1);
        let inner = lone.and_then(|members| members.get("result")).cloned();
        let was_wrapped = inner.is_some() && inner == as_json;
        readings.extend([structured].into_iter().chain(inner));
        if was_wrapped {
            readings.reverse();
        }
    }
    readings.extend((result.content.is_empty() || size_of::<T>() == 0).then_some(Value::Null));
    readings.extend(as_json.clone().filter(|json| json.is_object() || json.is_array()));
    let lacks_text = text.is_empty() && result.content.iter().any(|it| it.as_text().is_none());
    if !lacks_text {
        readings.push(text.into());
    }
    readings.extend(as_json);
    let mut first_error = None;
    for reading in &readings {
        match value(reading) {
            Ok(output) => return Ok(output),
            Err(error) => first_error.get_or_insert(error),
        };
    }
    let no_text = || "it has no text, so use `call_tool` to get its content".to_owned();
    let (wanted, error) = (std::any::type_name::<T>(), first_error.unwrap_or_else(no_text));
    Err(ClientError::Conversion(format!("the tool's output is not a `{wanted}`: {error}")))
}
