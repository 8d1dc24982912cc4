//! `dev`: stands between a host and a server, and restarts the server when its files change.
//!
//! It refuses batches, and tells the host that every list can change, so that an author can add the first of
//! a kind. After a restart, the host is told of each list that differs, and that each resource that it
//! watches has changed.

mod group;
mod inspector;
mod process;
mod snapshot;
#[cfg(target_os = "linux")]
mod subreaper;
mod watch;

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{Instant, sleep_until};

use self::{
    process::{Event, Process},
    watch::Watcher,
};
use crate::{
    args::Dev,
    failure::{Failure, Result},
    output, person,
    relay::{Action, DRAIN, Host, Relay},
};

/// How long the files must stay as they are before the server starts, since one save can be many writes.
const QUIET: Duration = Duration::from_millis(150);
/// After this many restarts in a row that one file has caused, the server is taken to be its writer.
const SUSPICIOUS_RESTARTS: usize = 10;

/// A restart that waits for the files to be quiet, and for running calls.
struct Restart {
    quiet_at: Instant,
    latest: Instant,
}

/// Tells a server that restarts itself, by writing a watched file as it starts, from an author who saves.
#[derive(Default)]
struct Streak {
    file: Option<PathBuf>,
    count: usize,
    last: Option<Instant>,
}

impl Streak {
    /// Says what is wrong, if this restart is one too many.
    fn add(&mut self, file: &PathBuf) -> Option<String> {
        let is_soon = self.last.replace(Instant::now()).is_some_and(|it| it.elapsed() < DRAIN);
        self.count = if is_soon && self.file.as_ref() == Some(file) { self.count + 1 } else { 1 };
        self.file = Some(file.clone());
        let problem = format!(
            "{file:?} keeps changing, and restarts the server each time. If the server or its build writes it, add it to .gitignore."
        );
        (self.count == SUSPICIOUS_RESTARTS).then(|| output::note(format!("warning: {problem}")));
        (self.count >= SUSPICIOUS_RESTARTS).then_some(problem)
    }
}

fn announce(files: &[PathBuf], here: &Path) {
    let first = files[0].strip_prefix(here).unwrap_or(&files[0]).display();
    output::note(match files.len() {
        1 => format!("{first} has changed. Restarting the server."),
        count => format!("{count} files have changed, such as {first}. Restarting the server."),
    });
}

/// Resolves at `moment`, and never without one.
async fn at(moment: Option<Instant>) {
    match moment {
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

/// Serves one host until it leaves. With none, it only rebuilds and says what has changed.
async fn serve(command: &[String], watcher: &mut Watcher, mut host: Option<Host>) -> Result {
    let mut relay = if host.is_some() { Relay::default() } else { Relay::without_host() };
    let (mut server, mut streak) = (Process::default(), Streak::default());
    let (mut restart, mut leaving, mut timer) = (None::<Restart>, None, None);
    // The folder may be deleted and made again, and is then found only by its name.
    let folder = std::env::current_dir()?;
    // The host's next message, and how many events of files came before it.
    let mut next_line = None;
    relay.request_start();
    'serving: loop {
        while let Some(action) = relay.next_action() {
            match action {
                Action::ToHost(message) if let Some(host) = &mut host => {
                    if host.send(message).await.is_err() {
                        break 'serving;
                    }
                }
                Action::ToHost(_) => {}
                Action::ToServer(message) => server.send(message),
                Action::Note(text) => output::note(text),
                Action::SetTimer(time) => timer = Some(Instant::now() + time),
                Action::Start => {
                    server.stop().await;
                    match server.start(command, &folder) {
                        Ok(()) => relay.server_started(),
                        Err(cause) => relay.server_ended(&cause, ""),
                    }
                }
            }
        }
        if leaving.is_some() && relay.is_idle() {
            break;
        }
        let restart_at = restart
            .as_ref()
            .map(|it| if relay.is_calling() { it.latest } else { it.quiet_at.min(it.latest) });
        let reads_host =
            host.is_some() && leaving.is_none() && next_line.is_none() && !server.holds_back_host();
        let has_looked = watcher.has_seen(next_line.as_ref().map_or(0, |(_, events)| *events));
        tokio::select! {
            // A change comes first, so that a call which follows it does not reach the old server.
            biased;
            files = watcher.changes(), if leaving.is_none() => {
                let (files, now) = (files?, Instant::now());
                if restart.is_none() {
                    announce(&files, &folder);
                    streak.add(&files[0]).inspect(|problem| relay.stand_in_for_waiting(problem));
                }
                let latest = restart.as_ref().map_or(now + DRAIN, |it| it.latest);
                restart = Some(Restart { quiet_at: now + QUIET, latest });
                relay.hold();
            }
            () = has_looked, if next_line.is_some() => {
                if let Some((line, _)) = next_line.take() {
                    relay.take_from_host(line, server.has_room());
                }
            }
            () = at(restart_at) => {
                restart = None;
                relay.request_start();
            }
            () = at(leaving) => break,
            () = at(timer) => {
                timer = None;
                relay.time_is_up();
            }
            line = async { host.as_mut()?.receive().await }, if reads_host => match line {
                Some(line) => next_line = Some((line, watcher.events())),
                None => leaving = Some(Instant::now() + DRAIN),
            },
            event = server.next() => match event {
                Event::Line(line) => match relay.take_from_server(line) {
                    Ok(()) => {}
                    Err(stray) => server.show_stray(&stray),
                },
                Event::Ended { cause, last_output } => relay.server_ended(&cause, &last_output),
                Event::Sent => {}
                Event::Stalled => output::note("warning: the server is not reading its input"),
            },
        }
    }
    server.stop().await;
    if let Some(host) = host {
        host.close().await;
    }
    Ok(())
}

/// Does the job for which `dev` has started this program again, if it has.
pub fn run_as_helper() -> Option<Result> {
    #[cfg(target_os = "linux")]
    subreaper::run_if_asked();
    inspector::bridge()
}

pub async fn run(dev: Dev) -> Result {
    if let Some(folder) = &dev.cwd {
        std::env::set_current_dir(folder)
            .map_err(|error| Failure::usage(format!("--cwd {folder:?} cannot be used: {error}")))?;
    }
    let roots = if dev.watch.is_empty() { vec![".".into()] } else { dev.watch };
    let mut watcher = Watcher::start(roots).await?;
    if dev.inspect {
        return inspector::run(&dev.command, &mut watcher).await;
    }
    if person::is_there() {
        output::note(
            "No host is connected, so this only restarts the server and says what has changed. --inspect opens the Inspector on it. Ctrl-C ends it.",
        );
        return serve(&dev.command, &mut watcher, None).await;
    }
    serve(&dev.command, &mut watcher, Some(Host::new(io::stdin(), io::stdout()))).await
}
