//! What a gateway itself spends on a call, beside FastMCP's proxy.

use std::{fs, path::Path};

use anyhow::Result;
use serde_json::json;

use super::{
    build::{Programs, fastmcp, folder},
    load::{self, Call},
    report::median,
    stdio::{Channel, Stdio},
};

const PEER_PROXY: &str = "
import json, sys, fastmcp, fastmcp.server
fastmcp.settings.check_for_updates = 'off'
servers = {'mcpServers': json.load(open(sys.argv[1]))['mcpServers']}
fastmcp.server.create_proxy(servers).run(show_banner=False, log_level='ERROR')
";

pub fn measure(command: &Path, built: &Programs, rounds: usize) -> Result<()> {
    let (config, python) = (folder("../target/bench/proxy.json"), fastmcp()?);
    let servers = json!({ "s": { "command": built.server } });
    fs::write(
        &config,
        json!({ "mcpServers": servers, "policy": { "default": "allow" } }).to_string(),
    )?;
    let config = &*config.to_string_lossy();
    let pinned =
        std::process::Command::new(command).args(["lock", "--yes", "--config", config]).output()?;
    anyhow::ensure!(pinned.status.success(), "the server was not pinned");
    let contenders: [(&Path, &[&str], _); 3] = [
        (command, &["gateway", "--config", config], "s__"),
        (&python, &["-c", PEER_PROXY, config], ""),
        (&built.rmcp_server, &[], ""),
    ];
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..rounds {
        for ((program, args, prefix), samples) in contenders.iter().zip(&mut samples) {
            let started = Stdio::start(program, args, Channel::Pipes, 1, Call::Add)?;
            samples.push(load::cpu(&mut started.legacy(prefix)?)?);
        }
    }
    let [ours, proxy, server] = samples.map(median);
    println!(
        "| | `mcplane gateway` | FastMCP's proxy | rmcp's server, with no gateway |\n|---|---|---|---|"
    );
    println!("| One legacy call at a time | {ours:.1} µs | {proxy:.0} µs | {server:.1} µs |");
    Ok(())
}
