//! The three servers that the assistant comes with.

use std::{
    fs,
    io::Write,
    path::{Path, PathBuf},
};

use anyhow::Context as _;
use mcplane::{
    prelude::*,
    protocol::{Resource, ResourceContents},
    serde_json::json,
};

const LARGEST_FILE: u64 = 1 << 20;
const MOST_ENTRIES: usize = 1000;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Name {
    Filesystem,
    Tickets,
    Email,
}

impl Name {
    pub const ALL: [Self; 3] = [Self::Filesystem, Self::Tickets, Self::Email];

    pub fn as_str(self) -> &'static str {
        ["filesystem", "tickets", "email"][self as usize]
    }
}

pub struct Places {
    root: PathBuf,
    outbox: PathBuf,
    _scratch: tempfile::TempDir,
}

impl Places {
    pub fn new(root: Option<PathBuf>, outbox: Option<PathBuf>) -> anyhow::Result<Self> {
        let scratch = tempfile::tempdir()?;
        let sample = scratch.path().join("project");
        fs::create_dir(&sample)?;
        fs::write(
            sample.join("README.md"),
            "# Checkout service\n\nIt takes orders and payments.\n",
        )?;
        fs::write(sample.join("notes.txt"), "The next release is on Thursday.\n")?;
        let root = root.unwrap_or(sample);
        let root =
            root.canonicalize().with_context(|| format!("the folder {root:?} cannot be opened"))?;
        Ok(Self {
            root,
            outbox: outbox.unwrap_or_else(|| scratch.path().join("outbox.jsonl")),
            _scratch: scratch,
        })
    }

    pub fn server(&self, name: Name) -> anyhow::Result<Server> {
        let server = Server::builder(name.as_str(), env!("CARGO_PKG_VERSION"));
        Ok(match name {
            Name::Filesystem => {
                server.state(Folder(self.root.clone())).mount(routes![list_directory, file])
            }
            Name::Tickets => server.mount(routes![search_tickets, summarize_tickets]),
            Name::Email => server.state(Outbox(self.outbox.clone())).mount(routes![send_email]),
        }
        .build()?)
    }
}

struct Folder(PathBuf);

impl Folder {
    /// Links and `..` are followed first, and what lies outside is as good as absent.
    fn inside(&self, path: &str) -> Option<PathBuf> {
        self.0.join(path).canonicalize().ok().filter(|path| path.starts_with(&self.0))
    }
}

fn names(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder)?.take(MOST_ENTRIES) {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names)
}

/// List the files in the managed project folder, or in a folder inside it.
#[tool(read_only)]
fn list_directory(folder: &Folder, path: Option<String>) -> Result<Json<Vec<String>>> {
    let path =
        folder.inside(&path.unwrap_or_default()).ok_or("The managed folder has no such folder.")?;
    Ok(Json(names(&path)?))
}

/// A file of the managed project folder.
#[resource("file:///{+path}", list = files)]
fn file(folder: &Folder, path: String) -> Result<Option<ResourceContents>> {
    let Some(path) = folder.inside(&path).filter(|path| path.is_file()) else { return Ok(None) };
    if path.metadata()?.len() > LARGEST_FILE {
        return Err(Error::tool(format!("The file is larger than {LARGEST_FILE} bytes.")));
    }
    Ok(Some(match String::from_utf8(fs::read(path)?) {
        Ok(text) => ResourceContents::new("").mime_type("text/plain").text(text),
        Err(binary) => ResourceContents::new("")
            .mime_type("application/octet-stream")
            .with_bytes(binary.as_bytes()),
    }))
}

async fn files(ctx: Context) -> Result<Vec<Resource>> {
    let folder = ctx.state::<Folder>()?;
    let escaped = |name: &str| {
        name.bytes()
            .map(|byte| {
                if byte.is_ascii_alphanumeric() || b"-._".contains(&byte) {
                    char::from(byte).into()
                } else {
                    format!("%{byte:02X}")
                }
            })
            .collect::<String>()
    };
    let files = names(&folder.0)?
        .into_iter()
        .filter(|name| folder.inside(name).is_some_and(|path| path.is_file()));
    Ok(files.map(|name| Resource::new(format!("file:///{}", escaped(&name)), name)).collect())
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Priority {
    Low,
    Medium,
    High,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Open,
    Closed,
}

#[derive(Serialize, JsonSchema)]
struct Ticket {
    id: &'static str,
    title: &'static str,
    priority: Priority,
    status: Status,
}

/// Search the support tickets by priority and status.
#[tool(read_only)]
async fn search_tickets(priority: Option<Priority>, status: Option<Status>) -> Json<Vec<Ticket>> {
    let all = [
        ("T-101", "Checkout times out", Priority::High, Status::Open),
        ("T-102", "A refund was paid late", Priority::High, Status::Closed),
        ("T-103", "The export lacks a column", Priority::Medium, Status::Open),
        ("T-104", "A typo on the receipt", Priority::Low, Status::Open),
        ("T-105", "Logins fail after midnight", Priority::High, Status::Open),
    ];
    let all =
        all.into_iter().map(|(id, title, priority, status)| Ticket { id, title, priority, status });
    Json(
        all.filter(|it| {
            priority.is_none_or(|wanted| wanted == it.priority)
                && status.is_none_or(|wanted| wanted == it.status)
        })
        .collect(),
    )
}

/// A prompt for a summary of the open support tickets.
#[prompt]
async fn summarize_tickets() -> String {
    format!(
        "Summarize these tickets, the most urgent first:\n{}",
        json!(search_tickets(None, Some(Status::Open)).await.0)
    )
}

struct Outbox(PathBuf);

/// Send an email message to a recipient.
#[tool(destructive, open_world)]
fn send_email(
    outbox: &Outbox,
    #[schemars(email)] to: String,
    subject: Option<String>,
    body: String,
) -> Result<String> {
    let mut file = fs::OpenOptions::new().create(true).append(true).open(&outbox.0)?;
    file.write_all(
        format!("{}\n", json!({ "to": to, "subject": subject, "body": body })).as_bytes(),
    )?;
    Ok(format!("The message to {to} is in the outbox."))
}
