//! What it costs to serve GitHub's OpenAPI document, beside FastMCP.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    path::Path,
    process::{Command, Stdio},
    time::Instant,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    build::{fastmcp, folder, run},
    process::Process,
};

const DOCUMENT: &str = "@octokit/openapi@24.0.0";
/// No tool is called, so nothing needs to listen at the base URL.
const PEER_SERVER: &str = "
import json, sys, httpx2, fastmcp
client = httpx2.AsyncClient(base_url='http://127.0.0.1:9')
fastmcp.settings.check_for_updates = 'off'
fastmcp.FastMCP.from_openapi(json.load(open(sys.argv[1])), client=client).run(show_banner=False)
";

/// Starts a server and lists its tools. It gives the milliseconds until the last page has come, the
/// peak of its memory in MiB, the KiB of the list, and the number of tools.
fn load(command: &mut Command) -> Result<[f64; 4]> {
    let start = Instant::now();
    let mut server = Process(
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?,
    );
    let mut input = server.0.stdin.take().context("it has no input")?;
    let mut lines = BufReader::new(server.0.stdout.take().context("it has no output")?).lines();
    let mut ask = |id: usize, method: &str, params: Value| {
        if id == 1 {
            writeln!(
                input,
                "{}",
                json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })
            )?;
        }
        writeln!(
            input,
            "{}",
            json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
        )?;
        loop {
            let line = lines.next().context("the server has ended")??;
            let (time, mut message) = (start.elapsed(), serde_json::from_str::<Value>(&line)?);
            if message["id"] == id {
                return anyhow::Ok((time, line.len(), message["result"].take()));
            }
        }
    };
    let client = json!({ "name": "bench", "version": "1" });
    ask(
        0,
        "initialize",
        json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client }),
    )?;
    let (mut params, mut bytes, mut tools) = (json!({}), 0, 0);
    for id in 1..1000 {
        let (time, size, page) = ask(id, "tools/list", params)?;
        (bytes, tools) =
            (bytes + size, tools + page["tools"].as_array().context("no list came")?.len());
        if page["nextCursor"].is_null() {
            let memory = server.memory("VmHWM")? / 1024.0;
            return Ok([time.as_secs_f64() * 1e3, memory, bytes as f64 / 1024.0, tools as f64]);
        }
        params = json!({ "cursor": page["nextCursor"] });
    }
    anyhow::bail!("the list has no end")
}

pub fn measure(server: &Path, command: &Path, rounds: usize) -> Result<()> {
    let peers = folder("../target/bench-openapi");
    fs::create_dir_all(&peers)?;
    run(Command::new("npm")
        .args(["install", "--silent", "--no-audit", "--no-fund", DOCUMENT, "--prefix"])
        .arg(&peers))?;
    let document = peers.join("node_modules/@octokit/openapi/generated/api.github.com.json");
    let entry = json!({ "openapi": document, "baseUrl": "http://127.0.0.1:9" });
    fs::write(peers.join("mcp.json"), json!({ "mcpServers": { "github": entry } }).to_string())?;

    let mut contenders = [server, command, &fastmcp()?].map(Command::new);
    contenders[0].arg(&document);
    contenders[1].args(["gateway", "--config"]).arg(peers.join("mcp.json"));
    contenders[2].args(["-c", PEER_SERVER]).arg(&document);
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..rounds {
        for (contender, samples) in contenders.iter_mut().zip(&mut samples) {
            samples.push(load(contender)?);
        }
    }
    println!("| | A server that mounts it | `mcplane gateway` | FastMCP |\n|---|---|---|---|");
    let rows = [
        ("From start to the whole list", " ms"),
        ("Peak memory", " MiB"),
        ("The list", " KiB"),
        ("Tools", ""),
    ];
    for (at, (name, unit)) in rows.into_iter().enumerate() {
        let medians = samples.each_mut().map(|samples| {
            samples.sort_by(|a, b| a[at].total_cmp(&b[at]));
            format!("{:.0}{unit}", samples[samples.len() / 2][at])
        });
        println!("| {name} | {} |", medians.join(" | "));
    }
    Ok(())
}
