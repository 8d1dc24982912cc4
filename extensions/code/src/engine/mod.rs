//! The JavaScript engine, which has a process of its own for each script so that its crash costs only that.
//!
//! The two processes exchange lines of JSON. The engine gets a [`Job`] and then a [`Reply`] for each call, and sends
//! [`Message`]s.

mod process;
mod worker;

use std::{borrow::Cow, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::{json, value::RawValue};

pub(crate) use self::process::Engine;

/// The variable by which a program is told to be an engine.
const MARKER: &str = "MCPLANE_SCRIPT_ENGINE";
/// How many calls of one script run together. The others wait inside the engine.
pub(crate) const CALLS_AT_ONCE: usize = 32;

#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub(crate) struct Limits {
    pub cpu_time: Duration,
    pub memory_bytes: usize,
    pub calls: usize,
    pub output_bytes: usize,
}

const CPU_TIME: Duration = Duration::from_secs(10);
const MEMORY: usize = 128 << 20;
const CALLS: usize = 1000;
const OUTPUT: usize = 1 << 20;

impl Default for Limits {
    fn default() -> Self {
        Self { cpu_time: CPU_TIME, memory_bytes: MEMORY, calls: CALLS, output_bytes: OUTPUT }
    }
}

#[derive(Deserialize, Serialize)]
struct Job<'a> {
    code: Cow<'a, str>,
    limits: Limits,
}

/// The outcome of a call. Its line has the id, `+` or `-`, and the JSON of the value or of the error's message.
pub(crate) struct Reply<'a> {
    id: u32,
    is_error: bool,
    json: &'a str,
}

impl<'a> Reply<'a> {
    pub fn line(id: u32, outcome: &Result<String, String>) -> String {
        match outcome {
            // A line break can only stand between the tokens of JSON.
            Ok(json) if json.contains('\n') => format!("{id}+{}\n", json.replace('\n', " ")),
            Ok(json) => format!("{id}+{json}\n"),
            Err(message) => format!("{id}-{}\n", json!(message)),
        }
    }

    fn parse(line: &'a str) -> Option<Self> {
        let (id, rest) = line.split_at(line.find(['+', '-'])?);
        Some(Self { id: id.parse().ok()?, is_error: rest.starts_with('-'), json: &rest[1..] })
    }
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub(crate) enum Message {
    Call { id: u32, name: String, arguments: Box<RawValue> },
    Log(String),
    Returned { text: String, is_object: bool },
    Failed { message: String, line: Option<u32> },
}
