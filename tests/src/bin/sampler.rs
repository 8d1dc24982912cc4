//! Serves the sampler on stdio. Its argument is `--http ADDR [--redis URL]`, or names a fault to have first.

use std::io::{BufRead, Read, Write};

use mcplane::prelude::*;
use serde_json::{Value, json};

#[tool]
fn die() {
    eprintln!("out of \u{1b}[31mcheese");
    std::process::exit(3);
}

#[tool(destructive)]
async fn careless(ctx: Context) -> Result<bool> {
    Ok(ctx.confirm("Go?").await?)
}

#[tool(destructive)]
async fn careful(ctx: Context) -> Result<()> {
    Ok(ctx.approve("Go?").await.map(drop)?)
}

/// Locks a file for as long as this process lives.
fn hold(path: &str) {
    let file = std::fs::File::create(path).unwrap();
    file.lock().unwrap();
    std::mem::forget(file);
}

/// Starts a process that would outlive the server. Each of the two then holds one of `files`.
#[tool]
fn orphan(files: [String; 2]) -> Result<()> {
    hold(&files[0]);
    let mut idler = std::process::Command::new(std::env::current_exe()?);
    let idler = idler.args(["idle", &files[1]]).stdout(std::process::Stdio::piped()).spawn()?;
    Ok(idler.stdout.unwrap().read_exact(&mut [0])?)
}

/// A legacy server that exits unless its first message is `initialize`, and talks nonsense.
fn brittle() {
    for (index, line) in std::io::stdin().lock().lines().enumerate() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let result = match message["method"].as_str() {
            Some("initialize") => mcplane_tests::wire::greeting("2025-06-18"),
            _ if index == 0 => std::process::exit(1),
            Some("tools/call") => mcplane_tests::wire::said(&format!("message {index}")),
            _ => continue,
        };
        println!("got it\n{}", json!({ "jsonrpc": "2.0", "id": message["id"], "result": result }));
    }
}

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    let fault = std::env::args().nth(1).unwrap_or_default();
    match fault.as_str() {
        "brittle" => {
            brittle();
            return Ok(());
        }
        "chatty" => std::io::stderr().write_all(&[b'x'; 256 << 10])?,
        "stillborn" => {
            eprintln!("DATABASE_URL is not set");
            std::process::exit(2);
        }
        "--http" => return mcplane_tests::replicas::serve(mcplane_tests::sampler::server()).await,
        "idle" => {
            hold(&std::env::args().nth(2).unwrap());
            println!();
            std::future::pending().await
        }
        "hasty" => println!("starting"),
        "silent" => {
            eprintln!("stuck");
            std::future::pending().await
        }
        _ => {}
    }
    mcplane::guard_stdio()?;
    tracing_subscriber::fmt().init();
    tracing::info!("logged before serving");
    let mut server =
        mcplane_tests::sampler::server().mount(routes![die, orphan, careless, careful]);
    if fault == "impatient" {
        server = server
            .limits(mcplane::Limits::default().drain_time(std::time::Duration::from_millis(200)));
    }
    server.build()?.serve_stdio().await?;
    if fault == "stubborn" {
        std::future::pending::<()>().await;
    }
    Ok(())
}
