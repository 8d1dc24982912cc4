//! The audit log: one line of JSON for each decision, request and pin.
//!
//! In format 1 each has `format`, `time`, `event` and `server`. `docs/control.md` has the rest.

use std::{
    fs::{File, OpenOptions},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Instant, SystemTime},
};

use mcplane_core::{
    json::{self, RawObject},
    method,
};
use mcplane_runtime::task::lock;
use mcplane_support::secrets::Secrets;
use serde_json::{Value, json};

use super::{Request, resolve::Subject};

#[derive(Default)]
pub(crate) struct Audit {
    file: Option<Mutex<Log>>,
    secrets: Mutex<Secrets>,
    ids: AtomicU64,
}

struct Log {
    path: PathBuf,
    writer: File,
    /// Present if it is a file that may be read.
    reader: Option<File>,
    has_failed: bool,
}

impl Log {
    fn open(path: &Path) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let writer = options.create(true).append(true).open(path).map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the audit log {path:?} cannot be opened: {error}"),
            )
        })?;
        let reader = writer.metadata()?.is_file().then(|| File::open(path).ok()).flatten();
        Ok(Self { path: std::path::absolute(path)?, writer, reader, has_failed: false })
    }

    /// Whether the file has been renamed or removed, as when logs are rotated.
    fn is_rotated(&self) -> bool {
        #[cfg(unix)]
        let identity = |about: std::fs::Metadata| {
            use std::os::unix::fs::MetadataExt;
            (about.dev(), about.ino())
        };
        #[cfg(not(unix))]
        let identity = |about: std::fs::Metadata| about.len();
        self.reader.is_some()
            && self.path.metadata().map(identity).ok() != self.writer.metadata().map(identity).ok()
    }

    /// Whether its last line has no end, as when this or another process has met a full disk.
    fn is_torn(&mut self) -> bool {
        let Some(reader) = &mut self.reader else { return self.has_failed };
        let mut last = [0];
        reader.seek(SeekFrom::End(-1)).and_then(|_| reader.read_exact(&mut last)).is_ok()
            && last != *b"\n"
    }

    fn append(&mut self, line: &str) -> io::Result<()> {
        if self.is_rotated() {
            *self = Self::open(&self.path)?;
        }
        let line = [if self.is_torn() { "\n" } else { "" }, line, "\n"].concat();
        let outcome = self.writer.write_all(line.as_bytes());
        self.has_failed = outcome.is_err();
        outcome
    }
}

impl Audit {
    pub fn open(path: &Path) -> io::Result<Self> {
        let ids = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?.into();
        Ok(Self { file: Some(Log::open(path)?.into()), secrets: Mutex::default(), ids })
    }

    /// The secrets of the configuration, which the rest of the guard hides too.
    pub fn secrets(&self) -> Secrets {
        lock(&self.secrets).clone()
    }

    pub fn set_secrets(&self, secrets: Secrets) {
        *lock(&self.secrets) = secrets;
    }

    /// Links the lines of one call. Ids start at random, since processes may share the file.
    fn next_id(&self) -> String {
        format!("{:016x}", self.ids.fetch_add(1, Relaxed))
    }

    /// Adds what was decided to the details of a line.
    pub fn decided(mut details: Value, is_allowed: bool, reason: &str) -> Value {
        details["decision"] = json!(if is_allowed { "allow" } else { "deny" });
        details["reason"] = json!(reason);
        details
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
        self.secrets().redact(&mut details);
        let mut line =
            json!({ "format": 1, "time": time, "event": event, "server": server }).to_string();
        line.pop();
        line.extend([",", &details.to_string()[1..]]);
        lock(file).append(&json::visible(&line)).map_err(|error| {
            io::Error::new(error.kind(), format!("the audit log cannot be written: {error}"))
        })
    }
}

/// The lines of one request. Whenever it is dropped, the log says how far the request has come.
pub(super) struct Record<'a> {
    audit: &'a Audit,
    method: &'a str,
    pub id: String,
    pub subject: Subject,
    /// What the request calls its subject.
    pub name: String,
    pub server: Option<String>,
    caller: Option<&'a str>,
    /// The tool's own name.
    pub tool: Option<String>,
    /// The JSON of a tool's arguments, or of a method's parameters.
    pub arguments: Option<String>,
    pub outcome: &'static str,
    pub findings: Vec<String>,
    stage: Stage,
}

enum Stage {
    Undecided,
    Refused,
    Sent(Instant),
}

impl<'a> Record<'a> {
    pub fn new(audit: &'a Audit, request: &'a Request) -> Self {
        let params = RawObject::parse(&request.params).unwrap_or_default();
        let (subject, name) = Subject::of(&request.method, &params);
        Self {
            audit,
            method: &request.method,
            id: request.task.as_ref().map_or_else(|| audit.next_id(), |task| task.audit_id.clone()),
            subject,
            name,
            server: None,
            caller: request.caller.as_ref().map(|it| it.subject()),
            tool: None,
            arguments: (subject == Subject::Tool)
                .then(|| params.get("arguments").unwrap_or("{}").to_owned()),
            outcome: "cancelled",
            findings: Vec::new(),
            stage: Stage::Undecided,
        }
    }

    /// What each of its lines has.
    fn about(&self) -> Value {
        let cut = |text: &str| format!("{text:.8192}");
        let mut about = match self.subject {
            Subject::Tool => {
                json!({ "id": self.id, "tool": self.tool.as_deref().map(cut), "shown": cut(&self.name) })
            }
            _ => json!({ "id": self.id, "method": cut(self.method), "name": cut(&self.name) }),
        };
        self.caller.inspect(|caller| about["caller"] = json!(cut(caller)));
        about
    }

    /// A task is asked after every second, so only its end is logged, and a refusal.
    fn is_poll(&self) -> bool {
        self.method == method::GET_TASK
    }

    pub fn decide(&mut self, is_allowed: bool, reason: &str) -> io::Result<()> {
        let arguments = self.arguments.take();
        self.stage = Stage::Refused;
        if !(is_allowed && self.is_poll()) {
            self.audit.record("decision", self.server.as_deref(), || {
                let mut line = self.about();
                if let Some(text) = arguments {
                    // What a parser would read otherwise than it was written is logged as its text.
                    let is_plain = is_allowed || json::ambiguity(&text).is_none();
                    let value = is_plain.then(|| json::exact(&text).ok()).flatten();
                    line["arguments"] = value.unwrap_or_else(|| text.into());
                }
                Audit::decided(line, is_allowed, reason)
            })?;
        }
        self.stage = if is_allowed { Stage::Sent(Instant::now()) } else { Stage::Refused };
        Ok(())
    }

    fn log_outcome(&self, start: Instant) -> io::Result<()> {
        let event = match (self.subject, self.method) {
            (Subject::Tool, _) => "call",
            (Subject::Task, _) => "task",
            (_, method::READ_RESOURCE) => "read",
            (_, method::GET_PROMPT) => "prompt",
            (_, method::COMPLETE) => "complete",
            (_, method::SUBSCRIBE) => "watch",
            _ => "method",
        };
        self.audit.record(event, self.server.as_deref(), || {
            let mut line = self.about();
            line["outcome"] = json!(self.outcome);
            if !self.findings.is_empty() {
                line["findings"] = json!(self.findings);
            }
            line["ms"] = json!(start.elapsed().as_millis() as u64);
            line
        })
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        let logged = match self.stage {
            Stage::Undecided => self.decide(false, "cancelled"),
            Stage::Sent(_) if self.is_poll() && matches!(self.outcome, "task" | "cancelled") => {
                Ok(())
            }
            Stage::Sent(start) => self.log_outcome(start),
            Stage::Refused => Ok(()),
        };
        if let Err(error) = logged {
            tracing::error!(%error, "a request is not in the audit log");
        }
    }
}
