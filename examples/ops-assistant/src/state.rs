//! What goes into the pipeline, and all that it has found out when it ends.

use mcplane::{prelude::*, protocol::JsonObject, serde_json::Value};

#[derive(Deserialize)]
pub struct Request {
    #[serde(default)]
    pub input: String,
    /// Servers to prefer, best first.
    #[serde(default)]
    pub server_priority: Vec<String>,
    /// Values that need not be found in the input.
    #[serde(default)]
    pub arguments: JsonObject,
    /// Whether a person has approved what the input asks for.
    #[serde(default)]
    pub approved: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    NeedsReview,
    Error,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    #[default]
    None,
    Resource,
    Tool,
    Prompt,
}

#[derive(Clone, Serialize)]
pub struct Capability {
    pub server: String,
    #[serde(rename = "type")]
    pub kind: Kind,
    pub name: String,
}

#[derive(Default, Serialize)]
pub struct State {
    pub status: Status,
    pub response: String,
    pub selected_capability: Option<Capability>,
    pub mcp_result_summary: Option<Value>,
    pub errors: Vec<String>,
    pub fallback_reason: Option<String>,
    pub intent: Kind,
    pub manifest: Vec<Capability>,
    pub candidates: Vec<Value>,
    pub validation: Option<Value>,
}

impl State {
    pub fn answer_without_mcp(&mut self, reason: &str) {
        self.response = format!("I cannot do that with the connected servers: {reason}.");
        self.fallback_reason = Some(reason.into());
    }

    pub fn stop_for_review(&mut self, reason: String) {
        (self.status, self.response) =
            (Status::NeedsReview, format!("A person must look at this: {reason}."));
        self.fallback_reason = Some(reason);
    }
}
