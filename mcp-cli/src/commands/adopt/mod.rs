//! `adopt`: puts a host's servers behind a pinned gateway, and takes them back.

mod entries;

use std::collections::HashSet;

use clap::ValueEnum;
use futures_util::future::join_all;
use mcplane::host::{Config, LockFile, Review, ServerConfig};

use self::entries::{GATEWAY, Move};
use super::lock::{self, Summary};
use crate::{
    args::{Adopt, Application, Options},
    failure::{Failure, Result},
    host_file::{HostFile, chosen_file, usual_file},
    output::{self, Tone, count},
    person,
    table::{Cell, Table},
};

/// The names of the servers in a file. Most hosts keep other settings there, and may have no server.
fn servers_in(file: Result<HostFile>) -> Result<Vec<String>> {
    let file = file?;
    let mut names = match Config::load(&file.path) {
        Ok(config) => config.servers.iter().map(|it| it.name().to_owned()).collect(),
        Err(_) if file.servers()?.is_empty() => Vec::new(),
        Err(error) => return Err(error.into()),
    };
    let behind = Vec::from_iter(Move::of(file)?.adopted()?.into_iter().map(|it| it.0));
    for name in names.iter_mut().filter(|it| *it == GATEWAY && !behind.is_empty()) {
        *name = format!("{GATEWAY} (the gateway for {})", behind.join(", "));
    }
    Ok(names)
}

/// Shows the servers of every host. It starts none of them.
fn survey() -> Result {
    let (mut rows, mut seen) = (Vec::new(), HashSet::new());
    for (&client, is_global) in
        Application::value_variants().iter().flat_map(|it| [(it, true), (it, false)])
    {
        let Some(path) = usual_file(client, is_global) else { continue };
        if !path.canonicalize().is_ok_and(|it| seen.insert(it)) {
            continue;
        }
        let in_home =
            dirs::home_dir().and_then(|home| Some(path.strip_prefix(home).ok()?.to_owned()));
        let shown = in_home.map_or(path.clone(), |rest| std::path::Path::new("~").join(rest));
        let flag = if is_global && client != Application::ClaudeDesktop { " --global" } else { "" };
        let servers = match servers_in(HostFile::open(path, client)) {
            Ok(names) if names.is_empty() => continue,
            Ok(names) => Cell::from(names.join(", ")),
            Err(failure) => Cell::new(Tone::Bad, &failure.message.replace(" was not changed", "")),
        };
        rows.push([
            Cell::new(Tone::Name, &format!("{client}{flag}")),
            servers.and(&format!("in {}", shown.display())),
        ]);
    }
    if rows.is_empty() {
        output::note("No host has a server, for this folder or for your user.");
        return Ok(());
    }
    Table::new(["HOST", "SERVERS"], rows).lines(8).print()?;
    output::note("`mcplane adopt HOST` puts a host's servers behind a pinned gateway.");
    Ok(())
}

async fn confirm(adopt: &Adopt, question: &str) -> Result {
    match () {
        () if adopt.yes => Ok(()),
        () if !person::is_there() => Err(Failure::usage(
            "there is no terminal to ask at, so nothing was changed; --yes does not ask",
        )),
        () if person::agrees(question).await => Ok(()),
        () => Err(Failure::found("nothing was changed")),
    }
}

fn stays(name: &str, why: &str) -> Result {
    Ok(output::labelled(
        0,
        (Tone::Warning, &format!("{name:?} stays in the host:")),
        format!(" {why}"),
    )?)
}

/// Starts each server, and shows what it offers. One that fails stays where it is.
async fn review(
    options: &Options,
    plan: &Move,
    config: &Config,
    servers: &[&ServerConfig],
    adopt: &Adopt,
) -> Result<Vec<Review>> {
    let (file, mut reviews) = (LockFile::new(plan.lock_path()), Vec::new());
    let look = async |server: &ServerConfig| match file.review_source(server)? {
        Some(_) => Err(Failure::found("the gateway has a pin of another server by that name")),
        None => lock::examine(options, &file, server, &[], false).await,
    };
    let looks = join_all(servers.iter().map(|it| look(it))).await;
    for (server, look) in servers.iter().zip(looks) {
        output::line("")?;
        match look {
            Err(Failure { message, .. }) => {
                // An error may begin with a line of the gateway's file, which is only a draft.
                let draft = message
                    .split_once(&*plan.gateway.path.to_string_lossy())
                    .and_then(|it| it.1.split_once(' '));
                stays(server.name(), draft.map_or(&message, |it| it.1))?;
            }
            // Its pin would not hold, and the host would lose those tools at the next start.
            Ok((_, ref unstable)) if let Some(member) = unstable.first() => {
                stays(
                    server.name(),
                    &format!(
                        "{member:?} changes from one start to the next, so it cannot be pinned"
                    ),
                )?;
            }
            Ok((review, _)) => {
                let summary = Summary::new(review, &config.policy.clone().host_asks(), server);
                summary.print(adopt.verbose)?;
                reviews.push(summary.review.without_flagged());
            }
        }
    }
    Ok(reviews)
}

fn change_heading(plan: &Move) -> Result {
    let file = format!(" {}:", plan.host.path.display());
    Ok(output::labelled(0, (Tone::Heading, "The change to"), file)?)
}

fn show_change(plan: &Move, names: &[&str]) -> Result {
    output::line("")?;
    change_heading(plan)?;
    names
        .iter()
        .try_for_each(|name| output::labelled(2, (Tone::Bad, "-"), format!(" {name:?}")))?;
    let entry = plan.gateway_entry(names)?;
    output::labelled(2, (Tone::Good, "+"), format!(" {GATEWAY:?}: {entry:#}"))?;
    Ok(output::prose(
        0,
        format!("The entries, their pins and a backup of the file go to {}", plan.folder.display()),
    )?)
}

async fn move_in(options: &Options, plan: Move, adopt: &Adopt) -> Result {
    let (mut names, mut left) = plan.candidates()?;
    let config = options.complete(plan.config_with(&names)?);
    let mut servers = Vec::from_iter(
        config.servers.iter().filter(|it| names.iter().any(|name| name == it.name())),
    );
    let chosen = |name: &str| adopt.server.is_empty() || adopt.server.iter().any(|it| it == name);
    if let Some(unknown) = adopt
        .server
        .iter()
        .find(|it| !names.contains(it) && left.iter().all(|(name, _)| name != *it))
    {
        return Err(Failure::unknown("server", unknown, names.iter().map(String::as_str)));
    }
    left.extend(
        servers
            .extract_if(.., |it| it.is_disabled())
            .map(|it| (it.name().to_owned(), "it is disabled")),
    );
    servers.retain(|it| chosen(it.name()));
    left.iter().filter(|(name, _)| chosen(name)).try_for_each(|(name, why)| stays(name, why))?;
    if servers.is_empty() {
        let cause = format!(
            "{} has no server to move; `mcplane adopt` lists those of every host",
            plan.host.path.display()
        );
        return if plan.adopted()?.is_empty() {
            Err(Failure::usage(cause))
        } else {
            (output::note(cause), Ok(())).1
        };
    }
    for server in &servers {
        let mut source = server.source();
        mcplane_support::secrets::redact(&mut source, &server.secrets());
        output::labelled(0, (Tone::Name, server.name()), format!(": {}", lock::source(&source)))?;
    }
    if adopt.dry_run || (!adopt.yes && !person::is_there()) {
        show_change(&plan, &Vec::from_iter(servers.iter().map(|it| it.name())))?;
    }
    if adopt.dry_run {
        return Ok(());
    }
    confirm(adopt, "Start these servers, to see what they offer?").await?;
    let reviews = review(options, &plan, &config, &servers, adopt).await?;
    if reviews.is_empty() {
        return Err(Failure::connection("no server could be pinned, so nothing was changed"));
    }
    names.retain(|name| reviews.iter().any(|it| it.server == *name));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    show_change(&plan, &names)?;
    output::prose(
        0,
        "The host still asks you about calls as it does now, and flagged definitions are withheld. Each tool will be called SERVER__TOOL on the server \"mcplane\", so write again any permission that the host keeps under a tool's old name.",
    )?;
    confirm(adopt, "Make this change?").await?;
    plan.carry_out(&names, &reviews)?;
    let path = plan.gateway.path.to_string_lossy();
    output::note(format!(
        "Moved {}. Restart the host. `adopt --undo` takes this back. When a server changes, pin it again with:\n mcplane lock {}",
        count(names.len(), "server"),
        output::command_line(["--config", &path])
    ));
    Ok(())
}

async fn undo(plan: Move, adopt: &Adopt) -> Result {
    let restored = plan.restored()?;
    change_heading(&plan)?;
    output::labelled(2, (Tone::Bad, "-"), format!(" {GATEWAY:?}"))?;
    plan.adopted()?
        .keys()
        .try_for_each(|name| output::labelled(2, (Tone::Good, "+"), format!(" {name:?}")))?;
    if adopt.dry_run {
        return Ok(());
    }
    confirm(adopt, "Make this change?").await?;
    restored.save()?;
    let aside = plan.set_aside()?;
    output::note(format!(
        "The host has its servers back. Restart it. The gateway's files are now in {}",
        aside.display()
    ));
    Ok(())
}

pub async fn run(options: &Options, adopt: Adopt) -> Result {
    let Some(client) = adopt.client else { return survey() };
    if !options.allow.is_empty() || !options.deny.is_empty() {
        return Err(Failure::usage(
            "--allow and --deny hold for one run only; after the move, write the rules in the gateway's `policy`",
        ));
    }
    let path = chosen_file(options.config.clone(), client, adopt.global)?;
    if !path.exists() {
        let hint = if adopt.global {
            ""
        } else {
            "; --global takes the user's file, and not this project's"
        };
        return Err(Failure::usage(format!("there is no {}{hint}", path.display())));
    }
    let plan = Move::of(HostFile::open(path, client)?)?;
    if adopt.undo { undo(plan, &adopt).await } else { move_in(options, plan, &adopt).await }
}
