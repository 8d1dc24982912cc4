//! Serves the sampler on stdio. Its argument is `--http ADDR [--redis URL]`, or names a fault to have first.

use std::io::{BufRead, Read, Write};

use mcplane::{prelude::*, protocol::JsonObject};
use serde_json::{Value, json};

#[tool]
fn die() {
    eprintln!("out of \u{1b}[31mcheese");
    std::process::exit(3);
}

/// Asks each of `questions`, and adds a line to `file` for each that is confirmed.
#[tool(destructive)]
async fn confirm_each(ctx: Context, questions: Vec<String>, file: String) -> Result<usize> {
    ctx.progress(1, 0).await;
    let mut confirmed = 0;
    for question in questions {
        if ctx.confirm(question).await? {
            let mut file = std::fs::File::options().create(true).append(true).open(&file)?;
            std::io::Write::write_all(&mut file, b"acted\n")?;
            confirmed += 1;
        }
    }
    ctx.progress(2, 0).await;
    Ok(confirmed)
}

/// Makes the file `begun` in `folder`, waits until there is a file `go`, and makes the file `ended`.
#[tool(destructive)]
async fn slow_act(ctx: Context, folder: std::path::PathBuf, asks: bool) -> Result<()> {
    if asks {
        ctx.approve("Act?").await?;
    }
    std::fs::write(folder.join("begun"), "")?;
    while !folder.join("go").exists() {
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
    }
    Ok(std::fs::write(folder.join("ended"), "")?)
}

/// Shows any form, and gives what was filled in.
#[tool(read_only)]
async fn fill(ctx: Context, message: String, schema: JsonObject) -> Result<String> {
    Ok(serde_json::json!(ctx.elicit_with_schema(message, schema).await?.accepted()).to_string())
}

/// Blocks its thread, without telling the runtime, until `file` exists.
#[tool]
async fn block(file: String) {
    while !std::path::Path::new(&file).exists() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}

/// Uses the runtime in the ways that depend on its thread, and says which thread that was.
#[tool]
async fn runtime() -> Result<String> {
    let (task, thread) = (tokio::task::id(), std::thread::current().id());
    let handle = tokio::runtime::Handle::current();
    tokio::task::block_in_place(|| handle.block_on(tokio::time::sleep(std::time::Duration::ZERO)));
    tokio::task::yield_now().await;
    tokio::spawn(async {}).await?;
    tokio::task::spawn_blocking(|| ()).await?;
    Ok(format!("{task} {thread:?}"))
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

fn main() -> Result<(), ServeError> {
    let fault = std::env::args().nth(1).unwrap_or_default();
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    if fault == "cramped" {
        runtime.max_blocking_threads(1);
    }
    runtime.enable_all().build()?.block_on(serve(fault))
}

async fn serve(fault: String) -> Result<(), ServeError> {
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
    tracing_subscriber::fmt().with_ansi(false).init();
    tracing::info!("logged before serving");
    let mut server = mcplane_tests::sampler::server().mount(routes![
        block,
        die,
        runtime,
        orphan,
        confirm_each,
        slow_act,
        fill
    ]);
    if fault == "browser" {
        server = server.ask_in_browser();
    }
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
