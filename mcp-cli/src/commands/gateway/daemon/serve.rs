//! The daemon. It gives each session a gateway of its own, and those share their servers.

use std::{ffi::OsString, io, path::PathBuf, time::Duration};

use clap::Parser;
use futures_util::{StreamExt, stream::FuturesUnordered};
use mcplane::transport::Lines;
use mcplane_host::{Pool, Workplace};
use mcplane_runtime::Latch;
use tokio::{
    net::UnixStream,
    time::{sleep, timeout},
};

use super::{
    super::{follow, report_withheld, start, unpinned},
    Channel, Hello, Release, Welcome,
    address::{Address, settled},
    spawn,
};
use crate::{
    args::{Cli, Command, Gateway, Options},
    failure::{Failure, Result},
    output, signals, telemetry,
};

const MOST_SESSIONS: usize = 256;
const MOST_CONNECTIONS: usize = 2 * MOST_SESSIONS;
/// How long a connection has to say what it is.
const HELLO_TIME: Duration = Duration::from_secs(10);
/// How often the log's size is looked at.
const LOG_LOOK: Duration = Duration::from_secs(600);

struct Daemon {
    pool: Pool,
    config: PathBuf,
    audit: Option<PathBuf>,
    log: PathBuf,
    is_traced: bool,
    program: PathBuf,
    release: Release,
    /// It is set when a newer program is to take over.
    superseded: Latch,
    /// It is set once the daemon no longer listens.
    closed: Latch,
}

impl Daemon {
    async fn attend(&self, stream: UnixStream) -> io::Result<()> {
        let mut channel = Channel::new(stream)?;
        match timeout(HELLO_TIME, channel.receive()).await?? {
            Hello::Member(release) => {
                // A program that has been replaced where it lies makes way even for an older one.
                if release > self.release || Release::of(&self.program) != self.release {
                    self.superseded.set();
                    self.closed.wait().await;
                    return Ok(());
                }
                channel.send(&Welcome::Accepted(Vec::new())).await?;
                tokio::select! { () = channel.closed() => {}, () = self.closed.wait() => {} }
                Ok(())
            }
            Hello::Session { arguments, folder, variables, is_continued } => {
                let workplace = Workplace::new(folder.into(), variables);
                self.serve_session(channel, arguments, &workplace, is_continued).await
            }
        }
    }

    /// The options of a session, with the files that its member has named from a folder of its own.
    fn options(&self, arguments: Vec<OsString>) -> Result<(Options, Gateway)> {
        let Cli { command: Command::Gateway(mut gateway), mut options } =
            Cli::try_parse_from(arguments).map_err(Failure::usage)?
        else {
            return Err(Failure::usage("a daemon serves only `gateway`"));
        };
        options.config = options.config.map(|_| self.config.clone());
        gateway.audit.clone_from(&self.audit);
        Ok((options, gateway))
    }

    async fn serve_session(
        &self,
        mut channel: Channel,
        arguments: Vec<OsString>,
        workplace: &Workplace,
        is_continued: bool,
    ) -> io::Result<()> {
        let starting = async {
            let (options, gateway) = self.options(arguments)?;
            let started =
                start(&options, &gateway, self.is_traced, Some((&self.pool, workplace))).await?;
            Ok((options, gateway, started))
        };
        let (options, gateway, (host, server)) = match starting.await {
            Ok(started) => started,
            Err(Failure { status, message }) => {
                return channel.send(&Welcome::Refused { status, message }).await;
            }
        };
        if is_continued {
            host.continue_sessions();
        }
        let catalog = host.catalog();
        let mut notes = unpinned(&host, &gateway);
        notes.extend(catalog.warnings().iter().map(|warning| format!("warning: {warning}")));
        notes.extend(catalog.withheld().iter().map(ToString::to_string));
        notes.push(format!(
            "The shared gateway is the process {}, and its log is {}",
            std::process::id(),
            self.log.display()
        ));
        drop(catalog);
        let serving = async {
            channel.send(&Welcome::Accepted(notes)).await?;
            let transport = Lines::new(channel.reader, channel.writer);
            tokio::spawn(async move { server.serve_local(transport).await })
                .await?
                .map_err(io::Error::other)
        };
        let outcome = tokio::select! {
            outcome = serving => outcome,
            () = report_withheld(&host) => Ok(()),
            () = follow(&host, &options, &gateway, Some(workplace)) => Ok(()),
        };
        host.close().await;
        outcome
    }
}

pub async fn run(options: &Options, gateway: &Gateway) -> Result {
    let mut listener = Some(spawn::take_listener()?);
    let (export, idle_time) = (telemetry::start(), Duration::from_secs(gateway.idle));
    let program = std::env::current_exe()?;
    let daemon = Daemon {
        pool: Pool::new(idle_time),
        config: settled(options.config_path()?)?,
        audit: gateway.audit.as_deref().map(settled).transpose()?,
        log: Address::of(options, gateway)?.log(),
        is_traced: export.is_some(),
        release: Release::of(&program),
        program,
        superseded: Latch::default(),
        closed: Latch::default(),
    };
    // A configuration that a member has found is found here too. If there is no such folder, each session is told.
    let _ = daemon.config.parent().map(std::env::set_current_dir);

    let mut stop = std::pin::pin!(signals::stop(true, true)?);
    let mut connections = FuturesUnordered::new();
    // The member that has started it is yet to come.
    let mut patience = idle_time.max(HELLO_TIME);
    while listener.is_some() || !connections.is_empty() {
        let _ = spawn::limit_log();
        tokio::select! {
            biased;
            () = &mut stop, if listener.is_some() => listener = None,
            () = daemon.superseded.wait(), if listener.is_some() => listener = None,
            Some(outcome) = connections.next() => {
                patience = idle_time;
                if let Err(error) = outcome {
                    output::note(format!("warning: a session has failed: {error}"));
                }
            }
            Some(accepted) = async { Some(listener.as_ref()?.accept().await) }, if connections.len() < MOST_CONNECTIONS => {
                match accepted {
                    Ok((stream, _)) => connections.push(daemon.attend(stream)),
                    Err(error) => {
                        output::note(format!("warning: a session cannot be taken: {error}"));
                        sleep(Duration::from_secs(1)).await;
                    }
                }
            }
            () = sleep(patience), if connections.is_empty() => break,
            () = sleep(LOG_LOOK), if !connections.is_empty() => {}
        }
        if listener.is_none() {
            daemon.closed.set();
        }
    }
    drop(listener);
    daemon.pool.close().await;
    Ok(())
}
