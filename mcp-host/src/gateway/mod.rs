//! A host's catalog as a source of a server. It is written on the server's public API.
//!
//! It relays: it changes names and what belongs to one connection, and passes all else on as it came.

mod caller;
mod shortener;
mod skills;
mod source;
mod tasks;
mod views;
mod watches;

use std::{sync::Arc, time::Duration};

use mcplane_server::{BuildError, Router, Server, ServerBuilder};
use tokio::{sync::watch, task::JoinSet};

use self::{shortener::Shortener, source::Gateway, tasks::Tasks, watches::Watches};
use crate::{Host, results::Results};

/// How often expired tasks and results are forgotten.
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// Mounts the gateway on `server`. Its work in the background lasts as long as `background` does.
pub(crate) fn serve(
    Host { guard, search, max_result, .. }: &Host,
    server: ServerBuilder,
    background: &mut JoinSet<()>,
) -> Result<Server, BuildError> {
    let watches = Arc::new(Watches::new(guard.clone()));
    let (open, host_is_open) = watch::channel(());
    let (tasks, results) =
        (Arc::new(Tasks::default()), max_result.map(|_| Arc::new(Results::default())));
    let gateway = Gateway {
        guard: guard.clone(),
        host_is_open,
        watches: watches.clone(),
        tasks: tasks.clone(),
        shortener: results
            .clone()
            .zip(*max_result)
            .map(|(results, most)| Shortener { results, most }),
    };
    let reader = Router::from_iter(gateway.shortener.clone().map(Shortener::into_route));
    let routes =
        search.iter().fold(Router::from(gateway), |routes, search| search.clone().over(routes));
    let (server, mut changes) =
        (server.dynamic().mount(reader).mount(routes).build()?, guard.changes());
    background.spawn(async move {
        let _open = open;
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            tasks.sweep();
            results.iter().for_each(|results| results.sweep());
        }
    });
    let (announcer, mut seen) = (server.clone(), *changes.borrow_and_update());
    background.spawn(watches.relay_to(server.clone()));
    background.spawn(async move {
        while changes.changed().await.is_ok() {
            let now @ [tools, prompts, resources] = *changes.borrow_and_update();
            if tools != seen[0] {
                announcer.tool_list_changed();
            }
            if prompts != seen[1] {
                announcer.prompt_list_changed();
            }
            if resources != seen[2] {
                announcer.resource_list_changed();
            }
            seen = now;
        }
    });
    Ok(server)
}
