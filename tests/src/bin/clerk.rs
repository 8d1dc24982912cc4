//! A stdio server that says where it runs, and asks.

use std::{io::Write, path::PathBuf};

use mcplane::{
    File,
    prelude::*,
    serde_json::{Value, json},
};

/// Say which process this is, its folder, and its variable `DESK`.
#[tool]
async fn whereabouts() -> Result<Json<Value>> {
    let (folder, desk) = (std::env::current_dir()?, std::env::var("DESK").ok());
    Ok(Json(json!({ "pid": std::process::id(), "folder": folder, "desk": desk })))
}

/// Say which process this is, and which roots it was given first. It keeps them, as many servers do.
#[tool]
async fn roots(ctx: Context) -> Result<Json<Value>> {
    static KEPT: tokio::sync::OnceCell<Vec<String>> = tokio::sync::OnceCell::const_new();
    let ask = async || Ok::<_, Error>(ctx.roots().await?.into_iter().map(|it| it.uri).collect());
    Ok(Json(json!({ "pid": std::process::id(), "roots": KEPT.get_or_try_init(ask).await? })))
}

/// Ask `text`.
#[tool]
async fn ask(ctx: Context, text: String) -> Result<bool> {
    Ok(ctx.confirm(text).await?)
}

/// Report progress, and then ask `text`.
#[tool]
async fn ask_later(ctx: Context, text: String) -> Result<bool> {
    ctx.progress(1, 2).await;
    ask(ctx, text).await
}

/// Describe each of `files`.
#[tool]
async fn weigh(files: Vec<File>) -> String {
    format!("{files:?}")
}

/// Add a line to `file`, say so, and end once `file` has gone.
#[tool]
async fn stamp(ctx: Context, file: PathBuf) -> Result<u32> {
    writeln!(std::fs::File::options().create(true).append(true).open(&file)?, "stamped")?;
    ctx.progress(1, 2).await;
    while file.exists() {
        tokio::time::sleep(std::time::Duration::from_millis(10)).await;
    }
    Ok(std::process::id())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    let routes = routes![whereabouts, roots, ask, ask_later, weigh, stamp];
    Server::builder("clerk", "1.0.0").mount(routes).build()?.serve_stdio().await?;
    Ok(())
}
