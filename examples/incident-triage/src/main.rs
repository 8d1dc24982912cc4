//! A shop's incident desk. With no arguments it serves MCP on stdio.

mod demo;
mod mcp;
mod shop;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// An MCP server for triaging a shop's incidents. With no command it serves stdio.
#[derive(Parser)]
#[command(version)]
struct Cli {
    /// Keep the shop's SQLite database here, and not in a temporary folder.
    #[arg(long, global = true, value_name = "PATH")]
    database: Option<PathBuf>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Start the server as a child, and walk through an incident with a client.
    Demo {
        /// Approve every step without asking.
        #[arg(long)]
        yes: bool,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Cli { database, command } = Cli::parse();
    if let Some(Command::Demo { yes }) = command {
        return demo::run(database, yes).await;
    }
    let scratch = tempfile::tempdir()?;
    let shop =
        shop::Shop::open(&database.unwrap_or_else(|| scratch.path().join("shop.db"))).await?;
    Ok(mcp::server(shop).build()?.serve_stdio().await?)
}
