//! `servers`.

use mcplane::host::{Catalog, ServerState, Status};
use serde_json::json;

use crate::{
    args::Options,
    failure::{Failure, Result},
    output,
    person::Person,
};

fn error(server: &ServerState) -> Option<&str> {
    match &server.status {
        Status::Ready => None,
        Status::Failed(cause) => Some(cause),
        _ => Some("it is starting"),
    }
}

fn status(server: &ServerState) -> &'static str {
    error(server).map_or("ready", |_| "failed")
}

fn tools(catalog: &Catalog, server: &ServerState) -> usize {
    catalog.tools().iter().filter(|tool| tool.server == server.name).count()
}

pub fn print(catalog: &Catalog) -> Result {
    let row = |it: &ServerState| {
        [
            it.name.clone(),
            status(it).into(),
            tools(catalog, it).to_string(),
            if it.is_pinned { "yes" } else { "no" }.into(),
            error(it).unwrap_or_default().into(),
        ]
    };
    output::table(
        ["SERVER", "STATUS", "TOOLS", "PINNED", "ERROR"],
        catalog.servers().iter().map(row),
    )?;
    catalog.withheld().iter().for_each(output::note);
    Ok(())
}

pub fn warn(catalog: &Catalog) {
    catalog.warnings().iter().for_each(|it| output::note(format!("warning: {it}")));
}

/// A server that has failed is a part of the answer, and no failure of the command.
pub async fn run(options: &Options, json: bool) -> Result {
    let host = options.host(options.project().await?).user(Person::default()).start().await?;
    let catalog = host.catalog();
    host.close().await;
    warn(&catalog);
    if !json {
        return print(&catalog);
    }
    let entry = |it: &ServerState| json!({ "name": it.name, "status": status(it), "tools": tools(&catalog, it), "error": error(it) });
    output::json(&catalog.servers().iter().map(entry).collect()).map_err(Failure::from)
}
