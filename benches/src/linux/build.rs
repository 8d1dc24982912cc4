//! Builds and installs the contenders.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Result, ensure};

pub struct Programs {
    pub server: PathBuf,
    pub client: PathBuf,
    pub rmcp_server: PathBuf,
    pub rmcp_client: PathBuf,
    pub floor: PathBuf,
}

pub fn folder(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn run(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

/// Cargo, in `workspace`.
pub fn cargo_command(workspace: &Path, target: &Path, args: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.arg("--quiet").args(args.split(' ')).current_dir(workspace);
    cargo.env("CARGO_TARGET_DIR", target).env_remove("CARGO_INCREMENTAL");
    cargo
}

fn cargo(workspace: &Path, target: &Path, args: &str) -> Result<()> {
    run(&mut cargo_command(workspace, target, args))
}

pub fn server(builds: bool) -> Result<PathBuf> {
    let target = folder("../target/bench");
    if builds {
        cargo(&folder("."), &target, "build --release --bin bench-server --features http")?;
    }
    Ok(target.join("release/bench-server"))
}

pub fn programs(builds: bool) -> Result<Programs> {
    let (ours, theirs) = (folder("../target/bench"), folder("../target/bench-peers"));
    if builds {
        cargo(&folder("."), &ours, "build --release --bin bench-client --features client")?;
        cargo(&folder("peers"), &theirs, "build --release --package peer-load")?;
    }
    let (server, client) = (server(builds)?, ours.join("release/bench-client"));
    let [rmcp_server, rmcp_client, floor] =
        ["rmcp-server", "rmcp-client", "floor"].map(|name| theirs.join("release").join(name));
    Ok(Programs { server, client, rmcp_server, rmcp_client, floor })
}

/// `bench-host`, `mcplane`, `hello`, and a `bench-server` that can be a replica.
pub fn host_programs(builds: bool) -> Result<[PathBuf; 4]> {
    let target = folder("../target/bench");
    if builds {
        cargo(
            &folder(".."),
            &target,
            "build --release --features mcplane-benches/host,mcplane-benches/redis --package hello --package mcplane-benches --package mcplane-cli",
        )?;
    }

    Ok(["bench-host", "mcplane", "hello", "bench-server"]
        .map(|name| target.join("release").join(name)))
}

/// A Python that has FastMCP.
pub fn fastmcp() -> Result<PathBuf> {
    let environment = folder("../target/bench-fastmcp");
    run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    run(Command::new(environment.join("bin/pip")).args(["install", "--quiet", "fastmcp==4.2.11"]))?;
    Ok(environment.join("bin/python"))
}
