//! The command line.

mod access;
mod chat;
mod context;

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use mcplane::{Era, Revision};

pub use self::{
    access::{Gateway, Login},
    chat::Chat,
};

/// Try, check and guard any MCP server.
#[derive(Parser)]
#[command(
    name = "mcplane",
    version,
    after_help = "Exit status: 0 success; 1 a tool's error, findings or drift; 2 wrong usage or configuration; 3 a connection or protocol failure."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub struct Options {
    /// The configuration, which is trusted. The default is mcp.json or .mcp.json here.
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Let calls of these tools through: SERVER/TOOL or TOOL, with * for any text.
    #[arg(long, global = true, value_name = "PATTERN")]
    pub allow: Vec<String>,
    /// Refuse calls of these tools.
    #[arg(long, global = true, value_name = "PATTERN")]
    pub deny: Vec<String>,
    /// How long a server may be silent.
    #[arg(long, global = true, value_name = "SECONDS", default_value_t = 60)]
    pub timeout: u64,
    /// Show every message on standard error, with secrets redacted.
    #[arg(long, global = true)]
    pub trace: bool,
}

#[derive(Args)]
#[command(next_help_heading = "The server")]
pub struct Target {
    /// An HTTP server.
    #[arg(long, conflicts_with_all = ["server", "command"])]
    pub url: Option<String>,
    /// A header for it, as "Name: value". ${VAR} is expanded.
    #[arg(long, short = 'H', requires = "url")]
    pub header: Vec<String>,
    /// Open with this revision, such as 2025-06-18, or with `legacy` or `modern`, and do not probe.
    #[arg(long, alias = "revision", value_name = "REVISION", value_parser = revision)]
    pub protocol_version: Option<Revision>,
    /// A server of the configuration.
    #[arg(long, value_name = "NAME", conflicts_with = "command")]
    pub server: Option<String>,
    /// Append a line to this file for each decision and request, as the gateway does.
    #[arg(long, value_name = "FILE", requires = "server")]
    pub audit: Option<PathBuf>,
    /// A stdio server and its arguments.
    #[arg(last = true)]
    pub command: Vec<String>,
}

fn revision(text: &str) -> Result<Revision, String> {
    match text {
        "legacy" => Ok(Era::Legacy.into()),
        "modern" => Ok(Era::Modern.into()),
        date => Revision::parse(date).ok_or_else(|| {
            let dates: Vec<_> = Revision::ALL.iter().map(|it| it.as_str()).collect();
            format!("it must be legacy, modern, or one of {}", dates.join(", "))
        }),
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Show a server's tools, resources, templates and prompts.
    List(Inspect),
    /// Call a tool.
    Call(Call),
    /// Read a resource.
    Read {
        uri: String,
        /// Save its contents, as they are, to this file.
        #[arg(short, long, value_name = "FILE", conflicts_with = "json")]
        output: Option<PathBuf>,
        #[command(flatten)]
        inspect: Inspect,
    },
    /// Fetch a prompt.
    Prompt {
        name: String,
        #[arg(value_name = "KEY=VALUE")]
        values: Vec<String>,
        #[command(flatten)]
        inspect: Inspect,
    },
    /// Print a resource now and at each change, until Ctrl-C.
    Watch {
        uri: String,
        /// Stop after this many changes.
        #[arg(long, value_name = "N")]
        count: Option<usize>,
        #[command(flatten)]
        inspect: Inspect,
    },
    /// Show the state of each configured server.
    Servers {
        /// Print JSON.
        #[arg(long)]
        json: bool,
    },
    /// Find what would trouble a host or a model, and signs of poisoning.
    Check(Inspect),
    /// Show the configured servers' definitions, and pin them in mcplane.lock.
    Lock(Lock),
    /// Say which rule decides a call, without making it.
    Explain(Explain),
    /// Serve all configured servers as one, under their pins and the policy.
    Gateway(Gateway),
    /// Talk to a model that has the configured servers' tools.
    Chat(Chat),
    /// Print a Rust module with a typed client for a server.
    Generate(Generate),
    /// Log in to an HTTP server.
    Login(Login),
    /// Forget and revoke the login for an HTTP server.
    Logout(Target),
    /// Make a server crate.
    New(New),
    /// Add a server to another program's configuration.
    Install(Install),
    /// Print a shell's completions.
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Inspect {
    /// Print JSON, as it was received.
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct Call {
    pub tool: String,
    /// Arguments, typed by the tool's schema. A key that is given again adds to a list.
    #[arg(value_name = "KEY=VALUE")]
    pub values: Vec<String>,
    /// Arguments as a JSON object.
    #[arg(long, value_name = "JSON")]
    pub args: Option<String>,
    /// Accept the server's confirmations without asking.
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub inspect: Inspect,
}

#[derive(Args)]
pub struct Explain {
    /// The tool, as SERVER/TOOL. With --prompt or --resource it is SERVER/PROMPT or SERVER/URI.
    pub name: String,
    /// Arguments, typed by the tool's schema.
    #[arg(value_name = "KEY=VALUE")]
    pub values: Vec<String>,
    /// Arguments as a JSON object.
    #[arg(long, value_name = "JSON")]
    pub args: Option<String>,
    /// The server, if the name does not begin with it.
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Explain the use of a prompt.
    #[arg(long, conflicts_with = "resource")]
    pub prompt: bool,
    /// Explain the read of a resource.
    #[arg(long, conflicts_with_all = ["values", "args"])]
    pub resource: bool,
    /// The caller's subject. One who has a key in the configuration gets its scopes.
    #[arg(long, value_name = "SUBJECT")]
    pub caller: Option<String>,
    /// A scope of the caller's.
    #[arg(long)]
    pub scope: Vec<String>,
    /// The claims of the caller's token, as a JSON object.
    #[arg(long, value_name = "JSON")]
    pub claims: Option<String>,
    /// Print JSON.
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Lock {
    /// Pin without asking. What shows signs of poisoning is left out.
    #[arg(long, short, conflicts_with = "check")]
    pub yes: bool,
    /// Pin nothing, and exit with 1 if anything differs from the lock file.
    #[arg(long)]
    pub check: bool,
    /// Only this server.
    #[arg(long, value_name = "NAME")]
    pub server: Option<String>,
    /// Let one member of that server change from start to start, such as /tools/NAME/description.
    /// The model is still shown its pinned value.
    #[arg(long, value_name = "POINTER", requires = "server", conflicts_with = "check")]
    pub exempt: Vec<String>,
}

#[derive(Args)]
pub struct Generate {
    /// Start no server, and take the pin of --server from this lock file.
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "mcplane.lock", conflicts_with_all = ["url", "command", "audit"])]
    pub lock: Option<PathBuf>,
    /// Print no module, and exit with 1 if the server has changed since this one was generated.
    #[arg(long, value_name = "FILE")]
    pub check: Option<PathBuf>,
    #[command(flatten)]
    pub target: Target,
}

#[derive(Args)]
pub struct New {
    /// The folder to make. Its last part names the crate.
    pub name: PathBuf,
    /// A checkout of mcplane. The default is the one that this command was built from.
    #[arg(long, value_name = "DIR", conflicts_with = "git")]
    pub path: Option<PathBuf>,
    /// A git repository of mcplane.
    #[arg(long, value_name = "URL")]
    pub git: Option<String>,
}

#[derive(Args)]
pub struct Install {
    pub client: Application,
    /// The server's name there. The default comes from its program, package, script or URL.
    #[arg(long)]
    pub name: Option<String>,
    /// An environment variable for it.
    #[arg(long, value_name = "KEY=VALUE")]
    pub env: Vec<String>,
    /// An HTTP server, in place of a command.
    #[arg(long, conflicts_with_all = ["command", "env"])]
    pub url: Option<String>,
    /// A header for it, as "Name: value".
    #[arg(long, short = 'H', requires = "url")]
    pub header: Vec<String>,
    /// Change the user's file, and not this project's. --config names any other.
    #[arg(long)]
    pub global: bool,
    /// Replace an entry of the same name.
    #[arg(long)]
    pub force: bool,
    /// Print the file as it would be, and change nothing.
    #[arg(long)]
    pub dry_run: bool,
    /// The server and its arguments.
    #[arg(last = true, required_unless_present = "url")]
    pub command: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Application {
    ClaudeDesktop,
    ClaudeCode,
    Cursor,
    #[value(alias = "vs-code")]
    Vscode,
    Codex,
    #[value(alias = "gemini-cli")]
    Gemini,
    Zed,
    Opencode,
}
