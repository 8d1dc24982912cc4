//! `lock`.

mod summary;

use std::{collections::HashSet, time::Duration};

use futures_util::future::join_all;
use mcplane::{
    client::{Client, Handler},
    host::{LockFile, Review, ServerConfig},
    protocol::{Change, ClientCapabilities},
};
use serde_json::json;
use tokio::time::timeout;

pub use self::summary::{Summary, approved, source};
use super::add;
use crate::{
    args::{Lock, Options},
    failure::{Failure, Result},
    output, person,
};

const NO_TERMINAL: &str = "there is no terminal to ask at; --yes pins without asking, and --verbose shows the definitions in full";

/// Some servers list more tools for a client that can do more, and all of them are to be pinned.
struct Capable;

impl Handler for Capable {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms().with_urls().with_sampling_tools().with_roots()
    }
}

/// Waits until the server has announced no change of its tools for a while, since some add tools after their start.
async fn await_late_tools(client: &Client) {
    const QUIET: Duration = Duration::from_millis(500);
    const MOST_CHANGES: usize = 20;
    let Ok(Ok(mut changes)) = timeout(QUIET, client.subscribe([Change::Tools])).await else {
        return;
    };
    if changes.granted().is_empty() {
        return;
    }
    for _ in 0..MOST_CHANGES {
        if !matches!(timeout(QUIET, changes.next()).await, Ok(Some(Ok(_)))) {
            break;
        }
    }
}

/// Whether `server` may be started. A command, URL or sandbox that differs from its pin is shown, and needs approval.
async fn may_start(review: &Review, lock: &Lock) -> Result {
    let name = &review.server;
    if !lock.json {
        output::prose(0, format!("The server {name:?} would not be started as it was pinned."))?;
        review.differences.iter().try_for_each(output::line)?;
    }
    match lock {
        Lock { check: true, .. } => Err(Failure::found(format!(
            "{name:?} has drifted from the lock file, and was not started"
        ))),
        Lock { yes: true, .. } => Ok(()),
        _ if !person::is_there() => Err(Failure::usage(NO_TERMINAL)),
        _ if person::agrees("Start it that way?").await => Ok(()),
        _ => Err(Failure::found(format!("{name:?} was not started"))),
    }
}

/// A server's review, and the members of it that differ when the server is started again.
pub async fn examine(
    options: &Options,
    file: &LockFile,
    server: &ServerConfig,
    exempt: &[String],
    only_checks: bool,
) -> Result<(Review, Vec<String>)> {
    let chosen = options.choose(server.clone());
    let look = async || {
        chosen
            .with(chosen.client.clone().handler(Capable), async |client| {
                await_late_tools(client).await;
                Ok(file.review(server, client).await?)
            })
            .await
    };
    let review = exempt.iter().try_fold(look().await?, |it, member| it.exempt(member))?;
    let is_worth_it = !review.differences.is_empty() && (review.is_pinned || !only_checks);
    let again = if is_worth_it { look().await.ok() } else { None };
    let unstable = again.map(|again| review.unstable(&again)).unwrap_or_default();
    Ok((review, unstable))
}

/// Tells of each member that is not stable, and has a person who is there exempt it.
async fn exempt_unstable(mut review: Review, unstable: Vec<String>, lock: &Lock) -> Result<Review> {
    for member in unstable {
        let server = review.server.clone();
        output::note(format!(
            "warning: {member:?} of {server:?} changes from one start to the next, so it cannot stay pinned."
        ));
        if !lock.yes
            && !lock.check
            && person::agrees("Let it change, and always show the model its pinned value?").await
        {
            review = review.exempt(&member)?;
        } else {
            let words = output::command_line(["--server", &server, "--exempt", &member]);
            output::note(format!("To let it change, run:\n mcplane lock {words}"));
        }
    }
    Ok(review)
}

/// What is to be pinned of a server, if anything, and how many of its differences that leaves out.
async fn settle(
    summary: Summary,
    unstable: Vec<String>,
    lock: &Lock,
) -> Result<Option<(Review, usize)>> {
    let review = exempt_unstable(summary.review, unstable, lock).await?;
    let (name, count) = (review.server.clone(), review.differences.len());
    let approved = match lock {
        _ if count == 0 => {
            return Ok((review.needs_pinning() && !lock.check).then_some((review, 0)));
        }
        Lock { check: true, .. } if !review.has_drifted() => {
            output::note(format!(
                "warning: the pin of {name:?} does not hold its views or skills; `mcplane lock` pins them"
            ));
            return Ok(None);
        }
        Lock { check: true, .. } => {
            let state =
                if review.is_pinned { "has drifted from the lock file" } else { "has no pin" };
            return Err(Failure::found(format!("{name:?} {state}")));
        }
        Lock { yes: true, .. } => review.without_flagged(),
        _ if !person::is_there() => {
            return Err(Failure::usage(NO_TERMINAL));
        }
        _ => approved(review)
            .await
            .ok_or_else(|| Failure::found(format!("{name:?} was not pinned")))?,
    };
    let left = count - approved.differences.len();
    Ok(Some((approved, left)))
}

/// Writes the file once for all that has been approved since the last time.
fn save(file: &LockFile, approved: &mut Vec<Review>, gone: &[&str]) -> Result {
    if !approved.is_empty() || !gone.is_empty() {
        file.update(&*approved, gone.iter().copied())?;
    }
    for review in approved.drain(..) {
        let but = if review.problems().is_empty() {
            ""
        } else {
            ", without the entries that were warned of"
        };
        output::note(format!("Pinned {:?}{but}.", review.server));
    }
    Ok(())
}

pub async fn run(options: &Options, mut lock: Lock) -> Result {
    lock.check |= lock.json && !lock.yes;
    let project = options.project().await?;
    let file = LockFile::new(project.lock_path.as_ref().expect("a configuration has one"));
    let (pinned, configured) = (file.servers()?, &project.config.servers);
    let chosen: Vec<_> = match &lock.server {
        Some(name) => vec![project.server(name)?],
        None => configured.iter().filter(|server| !server.is_disabled()).collect(),
    };
    let (mut failures, mut approved, mut gone) = (Vec::new(), Vec::new(), Vec::new());
    let (mut servers, mut entries) = (Vec::new(), Vec::new());
    for server in chosen {
        if add::lacks_version(server)
            && let Some(command) = add::offer(server, options.config.as_deref())
        {
            output::note(format!(
                "warning: {:?} has no version, so it runs whatever was published last. To pin its code and confine it, run:\n {command}",
                server.name()
            ));
        }
        if let Some(review) = file.review_source(server)?
            && let Err(failure) = may_start(&review, &lock).await
        {
            let entry =
                entries.push_mut(Summary::new(review, &project.config.policy, server).json());
            (entry["unstable"], entry["written"]) = (json!([]), false.into());
            failures.push(failure);
        } else {
            servers.push(server);
        }
    }
    let looks = servers.iter().map(|it| examine(options, &file, it, &lock.exempt, lock.check));
    for (server, look) in servers.iter().zip(join_all(looks).await) {
        let (review, unstable) = match look.map_err(|failure| failure.of_server(server.name())) {
            Ok(look) => look,
            Err(failure) => {
                entries.push(
                    json!({ "name": server.name(), "state": "failed", "error": failure.message }),
                );
                failures.push(failure);
                continue;
            }
        };
        let summary = Summary::new(review, &project.config.policy, server);
        if !lock.json {
            output::piece(if entries.is_empty() || summary.review.differences.is_empty() {
                ""
            } else {
                "\n"
            })?;
            summary.print(lock.verbose)?;
        }
        let entry = entries.push_mut(if lock.json { summary.json() } else { json!({}) });
        (entry["unstable"], entry["written"]) = (json!(unstable), false.into());
        match settle(summary, unstable, &lock).await {
            Ok(None) => {}
            Ok(Some((review, left))) => {
                if left > 0 {
                    failures.push(Failure::found(format!(
                    "{left} definitions of {:?} show signs of poisoning and stay withheld; only a person at a terminal can pin them",
                    review.server
                )));
                }
                entry["written"] = true.into();
                approved.push(review);
            }
            Err(failure) => failures.push(failure),
        }
        // What a person has approved is not lost if they stop at the next question.
        if !lock.yes {
            save(&file, &mut approved, &[])?;
        }
    }
    let configured: HashSet<_> = configured.iter().map(ServerConfig::name).collect();
    for name in
        pinned.iter().filter(|name| lock.server.is_none() && !configured.contains(name.as_str()))
    {
        entries.push(json!({ "name": name, "state": "gone", "written": lock.yes }));
        if !lock.json {
            output::prose(0, format!("The server {name:?} is pinned, and no longer configured."))?;
        }
        if !lock.check && (lock.yes || person::agrees("Forget it?").await) {
            gone.push(name.as_str())
        } else {
            failures.push(Failure::found(format!("{name:?} is gone")))
        }
    }
    save(&file, &mut approved, &gone)?;
    if lock.json {
        output::json(&json!({ "servers": entries }))?;
    }
    Failure::gravest(failures)
}
