//! Plays the host: a user picks a prompt, the application attaches resources, tools are approved.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result};
use incident_triage::PoolReport;
use mcplane::{
    client::{Client, Command, Handler},
    protocol::{Change, ClientCapabilities, ElicitParams, ElicitResult, RpcError},
    serde_json::{Value, json},
};

const ERRORS: &str = "log://server/errors/today";

/// The engineer at the terminal.
#[derive(Clone, Copy)]
pub struct Engineer {
    pub always_approves: bool,
}

impl Engineer {
    pub async fn answer(self, question: ElicitParams) -> ElicitResult {
        let approved = self.approves(&format!("The server asks: {}", question.message)).await;
        if approved { ElicitResult::accept() } else { ElicitResult::decline() }
    }

    pub async fn approves(self, question: &str) -> bool {
        print!("   {} [y/N] ", plain(question));
        if self.always_approves {
            println!("y");
            return true;
        }
        let _ = io::stdout().flush();
        let line = tokio::task::spawn_blocking(|| io::stdin().lines().next()).await;
        let Ok(Some(Ok(line))) = line else {
            println!("(no input, so no)");
            return false;
        };
        matches!(line.trim().to_lowercase().as_str(), "y" | "yes")
    }
}

impl Handler for Engineer {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms()
    }

    async fn elicit(&self, params: ElicitParams) -> Result<ElicitResult, RpcError> {
        Ok(self.answer(params).await)
    }
}

/// A server's text, without what could drive the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn show(text: &str) {
    for line in text.lines() {
        println!("   | {}", plain(line));
    }
}

pub async fn run(database: Option<PathBuf>, url: Option<String>, engineer: Engineer) -> Result<()> {
    let mut server = Command::new(std::env::current_exe()?);
    if let Some(path) = database {
        server = server.arg("--database").arg(path);
    }
    let client = Client::builder("incident-triage-demo", env!("CARGO_PKG_VERSION"));
    let client = match url {
        Some(url) => client.handler(engineer).connect_http(url).await?,
        None => client.handler(engineer).spawn(server).await?,
    };
    println!(
        "Connected, speaking {}. No model is used: the steps are scripted.",
        client.revision()
    );
    let outcome = walk(&client, engineer).await;
    client.close().await;
    outcome
}

async fn walk(client: &Client, engineer: Engineer) -> Result<()> {
    println!("\n1. The engineer types /incident-triage ticketId=INC-9942 severity=CRITICAL");
    let arguments = json!({ "ticketId": "INC-9942", "severity": "CRITICAL" });
    let prompt = client.get_prompt("incident-triage", arguments).await?;
    show(prompt.messages.first().and_then(|task| task.content.as_text()).unwrap_or_default());

    println!("\n2. The host reads log://service/incidents/INC-9942");
    show(&client.read_resource("log://service/incidents/INC-9942").await?.text());

    println!("\n3. The host watches {ERRORS}, and calls check_pool");
    let mut changes = client.subscribe([Change::Resource(ERRORS.into())]).await?;
    let before = check_pool(client).await?;
    if before.failed > 0 {
        changes.next().await.context("the subscription ended")??;
        println!("   The error log has changed. Its last line:");
        show(client.read_resource(ERRORS).await?.text().lines().last().unwrap_or_default());
    }

    println!("\n4. The log points at the pool: scale_connection_pool(size=50)");
    call(client, engineer, "scale_connection_pool", json!({ "size": 50 })).await?;

    println!("\n5. check_pool again");
    let after = check_pool(client).await?;

    println!("\n6. A customer gave up during the outage: cancel_order(ORD-20251124-001)");
    let arguments = json!({ "orderId": "ORD-20251124-001", "reason": "고객 요청" });
    call(client, engineer, "cancel_order", arguments).await?;

    let state = if after.failed == 0 { "resolved" } else { "still open" };
    println!(
        "\nReport: INC-9942 is {state}. {} of {} queries failed with {} connections, and {} with {}.",
        before.failed, before.queries, before.pool_size, after.failed, after.pool_size
    );
    Ok(())
}

async fn check_pool(client: &Client) -> Result<PoolReport> {
    print!("   ");
    let report: PoolReport = client.call("check_pool", ()).on_progress(|_| print!(".")).await?;
    println!(" {} of {} queries got a connection", report.succeeded, report.queries);
    Ok(report)
}

/// Calls a tool, after approval unless it says that it only reads.
async fn call(client: &Client, engineer: Engineer, name: &str, arguments: Value) -> Result<()> {
    let tool = client.list_tools().await?.into_iter().find(|tool| tool.name == name);
    let hints = tool.with_context(|| format!("the server has no tool {name}"))?.annotations;
    let only_reads = hints.is_some_and(|hints| hints.read_only_hint == Some(true));
    if only_reads
        || engineer.approves(&format!("{name} is destructive. Run it with {arguments}?")).await
    {
        show(&client.call_tool(name, arguments).await?.text());
    } else {
        println!("   Not run.");
    }
    Ok(())
}
