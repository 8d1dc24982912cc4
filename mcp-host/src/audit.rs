//! The audit log: one line of JSON for each decision, request and pin.
//!
//! In format 1 each has `format`, `time`, `event` and `server`. `docs/security.md` has the rest.
//!
//! A name is cut after 8,192 characters.

use std::{
    borrow::Cow,
    fs::{File, Metadata, OpenOptions},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Instant, SystemTime},
};

use mcplane_core::{json, method};
use mcplane_runtime::task::lock;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{HostError, Reason, exit::Exit};

#[derive(Default)]
pub(crate) struct Audit {
    file: Option<Mutex<Log>>,
    exit: Exit,
    ids: AtomicU64,
}

/// Why a request is sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Basis {
    Policy,
    Approved,
    Builtin,
    Pinned,
    HostAsks,
    Default,
}

/// How a request that was sent has ended.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Outcome {
    Ok,
    /// The tool has reported a failure.
    Error,
    Failed,
    Cancelled,
    OffSchema,
    Withheld,
    Task,
    Changed,
}

/// The members that say what was decided.
pub(crate) fn decision(outcome: Result<Basis, &HostError>) -> [(&'static str, Value); 2] {
    let refusal = match outcome {
        Ok(basis) => return [("decision", json!("allow")), ("reason", json!(basis))],
        Err(HostError::Refused(refusal)) => match refusal.reason {
            Reason::Denied | Reason::Misspelt => "policy",
            Reason::RateLimited { .. } => "rate-limit",
            Reason::Declined => "declined",
            Reason::Dismissed => "dismissed",
            Reason::NobodyToAsk => "nobody-to-ask",
            Reason::Unpinned | Reason::Withheld => "withheld",
            Reason::Changed => "changed",
        },
        Err(HostError::Unknown(_)) => "unknown",
        Err(HostError::InvalidArguments(_)) => "invalid-arguments",
        Err(_) => "unavailable",
    };
    denial(refusal)
}

fn denial(reason: &str) -> [(&'static str, Value); 2] {
    [("decision", json!("deny")), ("reason", json!(reason))]
}

struct Log {
    path: PathBuf,
    writer: File,
    /// Present if it is a file that may be read.
    reader: Option<File>,
    /// What its file was like when it was opened.
    #[cfg_attr(not(unix), expect(dead_code))]
    opened: Metadata,
    /// Where the last line that this process has written ends, if that is known.
    end: Option<u64>,
    has_failed: bool,
}

#[cfg(unix)]
fn is_same_file(one: &Metadata, other: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    (one.dev(), one.ino()) == (other.dev(), other.ino())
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
        let opened = writer.metadata()?;
        let reader = opened.is_file().then(|| File::open(path).ok()).flatten();
        let path = std::path::absolute(path)?;
        Ok(Self { path, writer, reader, opened, end: None, has_failed: false })
    }

    /// The length of its file. There is none if that has been renamed or removed, as when logs are rotated.
    fn length(&self) -> Option<u64> {
        let named = self.path.metadata().ok()?;
        #[cfg(unix)]
        let is_same = is_same_file(&named, &self.opened);
        #[cfg(not(unix))]
        let is_same = self.writer.metadata().is_ok_and(|it| it.len() == named.len());
        is_same.then_some(named.len())
    }

    /// Whether its last line has no end, as when this or another process has met a full disk.
    fn is_torn(&mut self) -> bool {
        let Some(reader) = &mut self.reader else { return self.has_failed };
        let mut last = [0];
        reader.seek(SeekFrom::End(-1)).and_then(|_| reader.read_exact(&mut last)).is_ok()
            && last != *b"\n"
    }

    fn append(&mut self, line: &str) -> io::Result<()> {
        let length = self.length();
        if length.is_none() && self.reader.is_some() {
            *self = Self::open(&self.path)?;
        }
        // If the file ends where this process left it, its last line is whole.
        let is_torn = (length.is_none() || length != self.end) && self.is_torn();
        let line = [if is_torn { "\n" } else { "" }, line, "\n"].concat();
        let outcome = self.writer.write_all(line.as_bytes());
        self.has_failed = outcome.is_err();
        self.end = length.filter(|_| outcome.is_ok()).map(|length| length + line.len() as u64);
        outcome
    }
}

impl Audit {
    pub fn open(path: &Path, exit: Exit) -> io::Result<Self> {
        let ids = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?.into();
        Ok(Self { file: Some(Log::open(path)?.into()), exit, ids })
    }

    /// Links the lines of one call. Ids start at random, since processes may share the file.
    fn next_id(&self) -> u64 {
        self.ids.fetch_add(1, Relaxed)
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
        self.exit.messages().redact(&mut details);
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
pub(crate) struct Record<'a> {
    audit: &'a Audit,
    method: &'a str,
    /// What the request calls the thing that it acts on.
    name: &'a str,
    caller: Option<&'a str>,
    pub id: u64,
    server: Option<String>,
    /// The tool's own name.
    pub tool: Option<String>,
    /// The JSON of a tool's arguments, or of a method's parameters.
    pub arguments: Option<Cow<'a, str>>,
    pub outcome: Outcome,
    pub findings: Vec<String>,
    stage: Stage,
}

enum Stage {
    Undecided,
    Refused,
    Sent(Instant),
}

impl<'a> Record<'a> {
    pub fn new(audit: &'a Audit, method: &'a str, name: &'a str, caller: Option<&'a str>) -> Self {
        Self {
            audit,
            method,
            name,
            caller,
            id: audit.next_id(),
            server: None,
            tool: None,
            arguments: None,
            outcome: Outcome::Cancelled,
            findings: Vec::new(),
            stage: Stage::Undecided,
        }
    }

    /// Names its server in its lines, and in the span of the gateway's request.
    pub fn name_server(&mut self, server: &str) {
        tracing::Span::current().record("mcplane.server", server);
        self.server = Some(server.to_owned());
    }

    /// What each of its lines has.
    fn about(&self) -> Value {
        let cut = |text: &str| format!("{text:.8192}");
        let id = format!("{:016x}", self.id);
        let mut about = if self.method == method::CALL_TOOL {
            json!({ "id": id, "tool": self.tool.as_deref().map(cut), "shown": cut(self.name) })
        } else {
            json!({ "id": id, "method": cut(self.method), "name": cut(self.name) })
        };
        if let Some(caller) = self.caller {
            about["caller"] = json!(cut(caller));
        }
        about
    }

    /// A task is asked after every second, so only its end is logged, and a refusal.
    fn is_poll(&self) -> bool {
        self.method == method::GET_TASK
    }

    fn log_decision(
        &mut self,
        decision: impl FnOnce() -> [(&'static str, Value); 2],
    ) -> io::Result<()> {
        self.stage = Stage::Refused;
        let arguments = self.arguments.take();
        self.audit.record("decision", self.server.as_deref(), || {
            let mut line = self.about();
            if let Some(text) = arguments {
                // What a parser would read otherwise than it was written is logged as its text.
                let value = json::exact(&text).ok().filter(|_| json::ambiguity(&text).is_none());
                line["arguments"] = value.unwrap_or_else(|| text.into());
            }
            for (member, value) in decision() {
                line[member] = value;
            }
            line
        })
    }

    /// Logs that it is about to be sent. If that fails, it must not be.
    pub fn allow(&mut self, basis: Basis) -> io::Result<()> {
        if !self.is_poll() {
            self.log_decision(|| decision(Ok(basis)))?;
        }
        self.stage = Stage::Sent(Instant::now());
        Ok(())
    }

    /// Logs that `error` keeps it from being sent, unless it has been sent.
    pub fn refuse(&mut self, error: &HostError) -> io::Result<()> {
        if !matches!(self.stage, Stage::Undecided) {
            return Ok(());
        }
        if matches!(error, HostError::Unknown(_)) {
            self.tool = None;
        }
        self.log_decision(|| decision(Err(error)))
    }

    fn log_outcome(&self, start: Instant) -> io::Result<()> {
        let event = match self.method {
            method::CALL_TOOL => "call",
            method::GET_TASK | method::UPDATE_TASK | method::CANCEL_TASK => "task",
            method::READ_RESOURCE => "read",
            method::GET_PROMPT => "prompt",
            method::COMPLETE => "complete",
            method::SUBSCRIBE => "watch",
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
        let is_unfinished = matches!(self.outcome, Outcome::Task | Outcome::Cancelled);
        let logged = match self.stage {
            Stage::Undecided => self.log_decision(|| denial("cancelled")),
            Stage::Sent(_) if self.is_poll() && is_unfinished => Ok(()),
            Stage::Sent(start) => self.log_outcome(start),
            Stage::Refused => Ok(()),
        };
        if let Err(error) = logged {
            tracing::error!(%error, "a request is not in the audit log");
        }
    }
}
