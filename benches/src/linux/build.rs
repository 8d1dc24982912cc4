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

/// The servers and clients that are compared are all built so. The workspace does without it, for a quicker install.
pub const THIN_LTO: &str = "--config profile.release.lto='thin'";

pub fn folder(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(relative)
}

pub fn run(command: &mut Command) -> Result<()> {
    ensure!(command.status()?.success(), "{command:?} failed");
    Ok(())
}

/// Cargo, in `workspace`.
pub fn cargo_command(workspace: &Path, target: &Path, args: &str) -> Command {
    // Only by way of rustup does each dependency get the same compiler, whatever its own folder asks for.
    let mut cargo = Command::new("cargo");
    cargo.arg("--quiet").args(args.split(' ')).current_dir(workspace);
    cargo.env("CARGO_TARGET_DIR", target).env_remove("CARGO_INCREMENTAL");
    cargo
}

fn cargo(workspace: &Path, target: &Path, args: &str) -> Result<()> {
    run(&mut cargo_command(workspace, target, args))
}

pub fn server(builds: bool) -> Result<PathBuf> {
    let target = folder("../target/bench-contenders");
    if builds {
        let args = format!("build --release --bin bench-server --features http {THIN_LTO}");
        cargo(&folder("."), &target, &args)?;
    }
    Ok(target.join("release/bench-server"))
}

pub fn programs(builds: bool) -> Result<Programs> {
    let (ours, theirs) = (folder("../target/bench-contenders"), folder("../target/bench-peers"));
    if builds {
        let args = format!("build --release --bin bench-client --features client {THIN_LTO}");
        cargo(&folder("."), &ours, &args)?;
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
            "build --release --features mcplane-benches/host,mcplane-benches/login,mcplane-benches/stores --package hello --package mcplane-benches --package mcplane-cli",
        )?;
    }

    Ok(["bench-host", "mcplane", "hello", "bench-server"]
        .map(|name| target.join("release").join(name)))
}

/// The `bin` of a Python environment that has `package`.
pub fn python_with(name: &str, package: &str) -> Result<PathBuf> {
    let environment = folder(&format!("../target/bench-{name}"));
    run(Command::new("python3").args(["-m", "venv"]).arg(&environment))?;
    run(Command::new(environment.join("bin/pip")).args(["install", "--quiet", package]))?;
    Ok(environment.join("bin"))
}

/// A Python that has FastMCP.
pub fn fastmcp() -> Result<PathBuf> {
    Ok(python_with("fastmcp", "fastmcp[code-mode]==4.2.11")?.join("python"))
}

/// The program of the crate `mcp-proxy`.
pub fn mcp_proxy() -> Result<PathBuf> {
    let root = folder("../target/bench-mcp-proxy");
    let program = root.join("bin/mcp-proxy");
    if !program.exists() {
        run(cargo_command(&folder("."), &root, "install mcp-proxy@0.6.0 --root").arg(&root))?;
    }
    Ok(program)
}
