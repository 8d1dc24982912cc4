//! Reads a request as JSON on standard input, and prints the result as JSON.

mod arguments;
mod pipeline;
mod select;
mod servers;
mod state;
mod words;

use std::{io::Read, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use mcplane::{
    host::{Config, Host, Policy, ServerConfig},
    serde_json::{self, json},
};

use crate::{
    pipeline::Assistant,
    servers::{Name, Places},
    state::{Request, State, Status},
};

const LARGEST_REQUEST: u64 = 64 << 10;

/// Answers a request such as {"input": "List the files in the project folder."} on standard input.
///
/// The request may also have "server_priority" (names), "arguments" (an object) and "approved": true.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Use the servers of this configuration, and not the three built in.
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Let tools that match this pattern act without approval.
    #[arg(long, value_name = "PATTERN")]
    allow: Vec<String>,
    /// How long a server may take.
    #[arg(long, value_name = "SECONDS", default_value_t = 10)]
    timeout: u64,
    /// The folder of the filesystem server. By default it is a temporary one with sample files.
    #[arg(long, global = true, value_name = "DIR")]
    root: Option<PathBuf>,
    /// The file to which the email server appends. By default it is temporary.
    #[arg(long, global = true, value_name = "FILE")]
    outbox: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Run one of the built-in servers, on stdio by default.
    Serve {
        name: Name,
        #[arg(long, value_name = "ADDR")]
        http: Option<String>,
    },
}

async fn answer(cli: Cli, state: &mut State) -> Result<()> {
    let mut text = String::new();
    std::io::stdin()
        .take(LARGEST_REQUEST)
        .read_to_string(&mut text)
        .context("the request cannot be read")?;
    let request: Request = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .context("the request is not a JSON object of at most 64 KiB with an `input`")?;
    let Some(wording) = pipeline::understand(&request, state)? else { return Ok(()) };

    let places = Places::new(cli.root, cli.outbox)?;
    let mut config = cli.config.as_ref().map(Config::load).transpose()?.unwrap_or_default();
    if cli.config.is_none() {
        for name in Name::ALL {
            config.servers.push(ServerConfig::in_process(name.as_str(), places.server(name)?));
        }
    }
    let (policy, limit) = (
        cli.allow.into_iter().fold(config.policy.clone(), Policy::allow),
        Duration::from_secs(cli.timeout),
    );
    let mut host = Host::builder("ops-assistant", env!("CARGO_PKG_VERSION"))
        .config(config)
        .policy(policy.clone())
        .user(pipeline::Checked);
    if let Some(path) = cli.config {
        host = host.lock_file(path.with_file_name("mcplane.lock"));
    }
    let host = host.clients(|client| client.timeout(limit).connect_timeout(limit)).start().await?;
    Assistant { host: &host, policy: &policy, request: &request, wording: &wording }
        .act(state)
        .await;
    host.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<ExitCode> {
    let cli = Cli::parse();
    if let Some(Command::Serve { name, http }) = cli.command {
        let places = Places::new(cli.root, cli.outbox)?;
        match http {
            Some(address) => places.server(name)?.serve_http(address).await?,
            None => places.server(name)?.serve_stdio().await?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut state = State::default();
    if let Err(error) = answer(cli, &mut state).await {
        (state.status, state.response) =
            (Status::Error, "The request could not be handled.".into());
        state.errors.push(format!("{error:#}"));
    }
    println!("{:#}", json!(state));
    Ok(if state.status == Status::Error { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
