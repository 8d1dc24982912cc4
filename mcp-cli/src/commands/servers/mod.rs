//! `servers`.

mod running;

use std::collections::HashMap;

use mcplane::host::{Catalog, ServerState, Status};
use serde_json::json;

use crate::{
    args::{Options, Servers},
    failure::{Failure, Result},
    output::{self, Tone},
    person::Person,
    progress,
    size::Size,
    table::{Cell, Table},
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

/// What each server has in the catalog.
fn sizes(catalog: &Catalog) -> HashMap<&str, Size> {
    let mut sizes: HashMap<_, _> =
        catalog.servers().iter().map(|it| (&*it.name, Size::default())).collect();
    for tools in catalog.tools().chunk_by(|a, b| a.server == b.server) {
        sizes.insert(&tools[0].server, tools.iter().map(|it| Size::of(it.tool())).sum());
    }
    sizes
}

pub fn print(catalog: &Catalog) -> Result {
    let sizes = sizes(catalog);
    let row = |it: &ServerState| {
        let Size { tools, bytes, tokens } = sizes[&*it.name];
        [
            Cell::new(Tone::Name, &it.name),
            Cell::new(error(it).map_or(Tone::Good, |_| Tone::Bad), status(it)),
            tools.to_string().into(),
            if it.is_pinned { "yes".into() } else { Cell::new(Tone::Warning, "no") },
            bytes.to_string().into(),
            tokens.to_string().into(),
            error(it).unwrap_or_default().into(),
        ]
    };
    let headings = ["SERVER", "STATUS", "TOOLS", "PINNED", "BYTES", "TOKENS", "ERROR"];
    let table = Table::new(headings, catalog.servers().iter().map(row));
    table.droppable(&["BYTES", "TOKENS"]).lines(usize::MAX).print()?;
    output::line("")?;
    output::prose(0, sizes.into_values().sum::<Size>().total())?;
    catalog.withheld().iter().for_each(output::note);
    Ok(())
}

pub fn warn(catalog: &Catalog) {
    let problems = catalog.servers().iter().flat_map(|server| {
        server.problems().iter().map(|it| format!("the server {:?}: {it}", server.name))
    });
    for it in catalog.warnings().into_iter().chain(problems) {
        output::note(format!("warning: {it}"));
    }
}

/// A server that has failed is a part of the answer, and no failure of the command.
pub async fn run(options: &Options, servers: Servers) -> Result {
    if let Some(url) = &servers.url {
        return running::run(options, url, &servers).await;
    }
    let host = options.host(options.project().await?).user(Person::default());
    let host = progress::starting("the servers", host.start()).await?;
    let catalog = host.catalog();
    host.close().await;
    warn(&catalog);
    if !servers.json {
        return print(&catalog);
    }
    let sizes = sizes(&catalog);
    let entry = |it: &ServerState| {
        let Size { tools, bytes, tokens } = sizes[&*it.name];
        json!({ "name": it.name, "status": status(it), "tools": tools, "error": error(it), "bytes": bytes, "tokens": tokens })
    };
    output::json(&catalog.servers().iter().map(entry).collect()).map_err(Failure::from)
}
