//! What is pinned of a server.

use std::collections::BTreeMap;

use mcplane_client::Client;
use mcplane_core::{
    json,
    types::{Prompt, Tool},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::ServerConfig;

/// All of a server that a model is shown.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pin {
    pub source: Value,
    pub instructions: Option<String>,
    pub tools: BTreeMap<String, Value>,
    pub prompts: BTreeMap<String, Value>,
}

pub(crate) type Pins = BTreeMap<String, Pin>;

impl Pin {
    pub fn of(server: &ServerConfig, client: &Client, tools: &[Tool], prompts: &[Prompt]) -> Self {
        Self {
            source: server.source(),
            instructions: client.instructions().map(str::to_owned),
            tools: tools
                .iter()
                .map(|tool| (tool.name.clone(), json::settled(json!(tool))))
                .collect(),
            prompts: prompts
                .iter()
                .map(|prompt| (prompt.name.clone(), json::settled(json!(prompt))))
                .collect(),
        }
    }
}
