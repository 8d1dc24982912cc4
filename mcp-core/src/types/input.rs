//! Requests for input, which a server puts to a client in the middle of a call.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de::Error as _};

use super::{CreateMessageParams, ElicitParams, JsonObject, SchemaObject};
use crate::{json, method};

/// Something that a server wants from its client.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "method", content = "params")]
#[non_exhaustive]
pub enum InputRequest {
    /// An answer from the user.
    #[serde(rename = "elicitation/create")]
    Elicit(Box<ElicitParams>),
    /// A completion from the model.
    #[serde(rename = "sampling/createMessage")]
    Sample(Box<CreateMessageParams>),
    /// The working folders.
    #[serde(rename = "roots/list")]
    Roots(JsonObject),
    /// A request that this version of mcplane does not know, `method` included.
    #[serde(untagged)]
    Unknown(JsonObject),
}

impl InputRequest {
    /// The method of the request.
    pub fn method(&self) -> &str {
        match self {
            Self::Elicit(_) => method::ELICIT,
            Self::Sample(_) => method::CREATE_MESSAGE,
            Self::Roots(_) => method::LIST_ROOTS,
            Self::Unknown(request) => {
                request.get("method").and_then(|name| name.as_str()).unwrap_or_default()
            }
        }
    }
}

impl From<ElicitParams> for InputRequest {
    fn from(params: ElicitParams) -> Self {
        Self::Elicit(Box::new(params))
    }
}

impl From<CreateMessageParams> for InputRequest {
    fn from(params: CreateMessageParams) -> Self {
        Self::Sample(Box::new(params))
    }
}

impl<'de> Deserialize<'de> for InputRequest {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        // It is no schema, but the schemas in it must keep their order.
        let request = SchemaObject::deserialize(deserializer)?;
        let text = serde_json::to_string(&request).map_err(D::Error::custom)?;
        let params = json::member(&text, "params").filter(|it| it.starts_with('{')).unwrap_or("{}");
        let known = match request.get("method").and_then(|name| name.as_str()) {
            Some(method::ELICIT) => json::decode(params).map(Self::Elicit),
            Some(method::CREATE_MESSAGE) => json::decode(params).map(Self::Sample),
            Some(method::LIST_ROOTS) => json::decode(params).map(Self::Roots),
            Some(_) => return Ok(Self::Unknown(request.into())),
            None => return Err(D::Error::missing_field("method")),
        };
        known.map_err(D::Error::custom)
    }
}

object! {
    /// A result that asks the client to send the request again with answers.
    #[derive(Default)]
    pub struct InputRequiredResult {
        optional {
            /// The questions, under keys that the answers must repeat.
            input_requests: BTreeMap<String, InputRequest>,
            /// Text that the client must send back unchanged.
            request_state: String,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }
}

impl InputRequiredResult {
    /// Adds a question under `key`.
    #[must_use]
    pub fn ask(mut self, key: impl Into<String>, request: impl Into<InputRequest>) -> Self {
        self.input_requests.get_or_insert_default().insert(key.into(), request.into());
        self
    }
}
