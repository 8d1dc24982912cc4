//! The audit log: one line of JSON for each decision, call and pin.
//!
//! In format 1 each has `format`, `time`, `event` and `server`. `docs/control.md` has the rest.

use std::{
    fs::{File, OpenOptions},
    io::{self, Write},
    path::Path,
    sync::Mutex,
    time::SystemTime,
};

use mcplane_runtime::task::lock;
use serde_json::{Value, json};

use crate::redact::redact;

#[derive(Default)]
pub(crate) struct Audit {
    file: Option<Mutex<File>>,
    secrets: Vec<String>,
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
        Ok(Self { file: Some(file.into()), secrets })
    }

    /// Appends a line in one write, so that processes can share the file.
    pub fn record(
        &self,
        event: &str,
        server: &str,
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
