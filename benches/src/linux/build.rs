//! Builds the contenders, and measures building.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Instant,
};

use anyhow::{Result, ensure};

use super::report::{HEAD, Row};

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

/// Runs Cargo in `workspace`, and gives the seconds that it took.
fn cargo(workspace: &Path, target: &Path, args: &str) -> Result<f64> {
    let (start, mut cargo) = (Instant::now(), Command::new(env!("CARGO")));
    cargo
        .args(args.split(' '))
        .arg("--quiet")
        .current_dir(workspace)
        .env("CARGO_TARGET_DIR", target);
    ensure!(cargo.env("CARGO_INCREMENTAL", "0").status()?.success(), "`cargo {args}` failed");
    Ok(start.elapsed().as_secs_f64())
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

/// The seconds that a clean release build takes, and the KiB of its stripped binary.
fn clean_build(workspace: &Path, package: &str) -> Result<(f64, f64)> {
    let target = folder("../target/bench-clean").join(package);
    let _ = fs::remove_dir_all(&target);
    cargo(workspace, &target, "fetch")?;
    let (seconds, binary) = (
        cargo(workspace, &target, &format!("build --release --package {package}"))?,
        target.join("release").join(package),
    );
    ensure!(Command::new("strip").arg(&binary).status()?.success(), "strip failed");
    Ok((seconds, fs::metadata(binary)?.len() as f64 / 1024.0))
}

/// The seconds that a debug build of a server with `count` tools takes, without its dependencies.
fn tools_build(count: usize) -> Result<f64> {
    let package = folder("../target/bench-tools");
    fs::create_dir_all(package.join("src"))?;
    let manifest = "[package]\nname = \"tools\"\nedition = \"2024\"\n[workspace]\n[dependencies]\nmcplane.path = \"../../mcplane\"\n";
    fs::write(package.join("Cargo.toml"), manifest)?;
    let tool = |n| {
        format!(
            "#[tool] async fn tool{n}(text: String, count: Option<u32>) -> String {{ format!(\"{n}{{text}}{{count:?}}\") }}\n"
        )
    };
    let (tools, names): (String, String) =
        (0..count).map(|n| (tool(n), format!("tool{n},"))).unzip();
    let main = format!(
        "fn main() {{ Server::builder(\"tools\", \"1\").mount(routes![{names}]).build().unwrap(); }}"
    );
    fs::write(package.join("src/main.rs"), format!("use mcplane::prelude::*;\n{tools}{main}"))?;
    cargo(&package, &package.join("target"), "build")
}

pub fn measure() -> Result<()> {
    let (ours, theirs) =
        (clean_build(&folder(".."), "hello")?, clean_build(&folder("peers"), "peer-hello")?);
    println!(
        "{HEAD}\n{}",
        Row { name: "Clean release build of hello", unit: "s", figures: vec![ours.0, theirs.0] }
    );
    println!(
        "{}",
        Row { name: "Its stripped binary", unit: "KiB", figures: vec![ours.1, theirs.1] }
    );
    tools_build(1)?;
    println!("\n| | mcplane |\n|---|---|");
    for (name, count) in [("Debug build of 20 tools", 20), ("Debug build of 200 tools", 200)] {
        println!("{}", Row { name, unit: "s", figures: vec![tools_build(count)?] });
    }
    Ok(())
}
