//! The audit log: one line of JSON for each decision, call and pin.
//!
//! In format 1 each has `format`, `time`, `event` and `server`. `docs/control.md` has the rest.

use std::{
    fs::{File, OpenOptions},
    io::{self, Write},
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::SystemTime,
};

use mcplane_runtime::task::lock;
use serde_json::{Value, json};

use crate::redact::redact;

#[derive(Default)]
pub(crate) struct Audit {
    file: Option<Mutex<File>>,
    secrets: Vec<String>,
    ids: AtomicU64,
}

impl Audit {
    pub fn open(path: &Path, secrets: Vec<String>) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.create(true).append(true).open(path);
        let file = file.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the audit log {path:?} cannot be opened: {error}"),
            )
        })?;
        let ids = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?.into();
        Ok(Self { file: Some(file.into()), secrets, ids })
    }

    /// Links the lines of one call. Ids start at random, since processes may share the file.
    pub fn next_id(&self) -> String {
        format!("{:016x}", self.ids.fetch_add(1, Relaxed))
    }

    /// Adds what was decided to the details of a line.
    pub fn decided(mut details: Value, is_allowed: bool, reason: &str) -> Value {
        details["decision"] = json!(if is_allowed { "allow" } else { "deny" });
        details["reason"] = json!(reason);
        details
    }

    /// The reason for a decision that was left to the user.
    pub fn answer(answer: Option<bool>) -> &'static str {
        match answer {
            Some(true) => "approved",
            Some(false) => "declined",
            None => "nobody-to-ask",
        }
    }

    /// Appends a line in one write, so that processes can share the file.
    pub fn record(
        &self,
        event: &str,
        server: Option<&str>,
        details: impl FnOnce() -> Value,
    ) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let (mut details, time) =
            (details(), humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        redact(&mut details, &self.secrets);
        let mut line =
            json!({ "format": 1, "time": time, "event": event, "server": server }).to_string();
        line.pop();
        line.extend([",", &details.to_string()[1..], "\n"]);
        lock(file).write_all(line.as_bytes()).map_err(|error| {
            io::Error::new(error.kind(), format!("the audit log cannot be written: {error}"))
        })
    }
}
