//! The server under development, as a child process whose whole group ends with it.

use std::{
    collections::VecDeque,
    io,
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::json::printable;
use mcplane_runtime::{
    framing::{Framer, Line},
    task::lock,
};
use process_wrap::tokio::{ChildWrapper, CommandWrap};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWriteExt},
    sync::mpsc,
    task::JoinSet,
    time::timeout,
};

use super::{MESSAGE_BYTES, QUEUED};
use crate::output;

/// How long a process gets to end at the end of its input, and again after SIGTERM.
const GRACE: Duration = Duration::from_secs(1);
/// How much of what a server has printed is kept, to say why it failed.
const KEPT_LINES: usize = 80;
const LONGEST_LINE: usize = 1000;

/// A process and all that it has started. Dropping it kills them.
pub struct Group {
    leader: Box<dyn ChildWrapper>,
    /// A group is killed only once, since its id may be given to another afterwards.
    is_killed: bool,
    #[cfg(unix)]
    _watchdog: Option<tokio::process::Child>,
}

/// Joins the group, and kills it when this process lets go of a pipe. Even SIGKILL makes it do that.
#[cfg(unix)]
fn watchdog(group: u32) -> Option<tokio::process::Child> {
    let mut shell = tokio::process::Command::new("/bin/sh");
    shell
        .args(["-c", "trap '' TERM; read -r _; kill -s KILL 0"])
        .process_group(group.try_into().ok()?);
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().ok()
}

impl Group {
    pub fn spawn(
        program: &str,
        prepare: impl FnOnce(&mut tokio::process::Command),
    ) -> Result<Self, String> {
        // This finds `npx.cmd` for `npx` on Windows.
        let found = which::which(program).unwrap_or_else(|_| program.into());
        let mut command = CommandWrap::with_new(found, prepare);
        #[cfg(unix)]
        command.wrap(process_wrap::tokio::ProcessGroup::leader());
        #[cfg(windows)]
        command.wrap(process_wrap::tokio::KillOnDrop).wrap(process_wrap::tokio::JobObject);
        let leader = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => format!("there is no program {program:?}"),
            _ => format!("{program:?} cannot be started: {error}"),
        })?;
        Ok(Self {
            #[cfg(unix)]
            _watchdog: leader.id().and_then(watchdog),
            leader,
            is_killed: false,
        })
    }

    fn kill(&mut self) {
        if !std::mem::replace(&mut self.is_killed, true) {
            let _ = self.leader.start_kill();
        }
    }

    /// Waits for the process itself, whatever its children do.
    pub async fn exit(&mut self) -> io::Result<std::process::ExitStatus> {
        self.leader.inner_mut().wait().await
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

pub enum Event {
    /// A line of its standard output.
    Line(Line),
    /// A message has left the queue.
    Sent,
    Ended {
        cause: String,
        last_output: String,
    },
}

#[derive(Clone, Default)]
struct Printed(Arc<Mutex<VecDeque<String>>>);

impl Printed {
    /// Passes a line on to standard error as plain text, and keeps it.
    fn add(&self, line: &str) {
        let line = printable(console::strip_ansi_codes(line).trim_end());
        output::log(&line);
        let mut kept = lock(&self.0);
        let _oldest = (kept.len() == KEPT_LINES).then(|| kept.pop_front());
        kept.push_back(format!("{line:.LONGEST_LINE$}"));
    }
}

struct Running {
    group: Group,
    /// Closing it closes the server's input.
    input: Option<mpsc::Sender<String>>,
    output: mpsc::Receiver<Line>,
    /// Ends with the server's standard error.
    log: JoinSet<()>,
    _pipes: JoinSet<()>,
    has_answered: bool,
    /// How it ended, and until when its last lines are waited for.
    exit: Option<(String, tokio::time::Instant)>,
}

/// The server, if it is running.
#[derive(Default)]
pub struct Process {
    running: Option<Running>,
    unsent: VecDeque<String>,
    printed: Printed,
}

async fn read_lines<F: Future<Output = ()>>(
    mut pipe: impl AsyncRead + Unpin,
    mut take: impl FnMut(Line) -> F,
) {
    let (mut framer, mut chunk) = (Framer::new(MESSAGE_BYTES), vec![0; 1 << 16]);
    while let Ok(length @ 1..) = pipe.read(&mut chunk).await {
        for line in Vec::from_iter(framer.feed(&chunk[..length])) {
            take(line).await;
        }
    }
    if let Some(line) = framer.finish() {
        take(line).await;
    }
}

impl Process {
    pub fn start(&mut self, command: &[String], folder: &std::path::Path) -> Result<(), String> {
        std::env::set_current_dir(folder)
            .map_err(|error| format!("{folder:?} cannot be entered: {error}"))?;
        let mut group = Group::spawn(&command[0], |it| {
            it.args(&command[1..])
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped());
        })?;
        let leader = &mut group.leader;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (leader.stdin().take(), leader.stdout().take(), leader.stderr().take())
        else {
            return Err("its streams are not piped".into());
        };
        let ((input, mut messages), (lines, output)) =
            (mpsc::channel::<String>(QUEUED), mpsc::channel(QUEUED));
        let (mut pipes, mut log) = (JoinSet::new(), JoinSet::new());
        pipes.spawn(async move {
            while let Some(message) = messages.recv().await {
                let _ = stdin.write_all((message + "\n").as_bytes()).await;
            }
        });
        pipes.spawn(read_lines(stdout, move |line| {
            let lines = lines.clone();
            async move { drop(lines.send(line).await) }
        }));
        self.printed = Printed::default();
        let printed = self.printed.clone();
        log.spawn(read_lines(stderr, move |line| {
            if let Line::Whole(bytes) = line {
                printed.add(&String::from_utf8_lossy(&bytes));
            }
            async {}
        }));
        let input = Some(input);
        self.running = Some(Running {
            group,
            input,
            output,
            log,
            _pipes: pipes,
            has_answered: false,
            exit: None,
        });
        Ok(())
    }

    pub fn send(&mut self, message: String) {
        self.unsent.extend(self.running.is_some().then_some(message));
    }

    /// Whether the server keeps up with its input.
    pub fn has_room(&self) -> bool {
        self.unsent.is_empty()
    }

    /// Shows a line of standard output that is no message. Some build tools print their errors there.
    pub fn show_stray(&self, line: &str) {
        self.printed.add(line);
    }

    /// It loses nothing if it is dropped.
    pub async fn next(&mut self) -> Event {
        let Some(it) = &mut self.running else { return std::future::pending().await };
        while it.exit.is_none() {
            let input = it.input.as_ref().filter(|_| !self.unsent.is_empty());
            tokio::select! {
                Some(line) = it.output.recv() => {
                    it.has_answered = true;
                    return Event::Line(line);
                }
                Some(place) = async { input?.reserve().await.ok() } => {
                    place.send(self.unsent.pop_front().unwrap_or_default());
                    return Event::Sent;
                }
                status = it.group.exit() => {
                    let status = status.map_or_else(|error| error.to_string(), |it| it.to_string());
                    it.group.kill();
                    it.exit = Some((status, tokio::time::Instant::now() + GRACE));
                }
            }
        }
        let (status, latest) = it.exit.clone().expect("the loop has ended");
        // Its last answers and words may still be in the pipes, which a process that has left the group can hold open.
        if let Ok(Some(line)) = tokio::time::timeout_at(latest, it.output.recv()).await
            && tokio::time::Instant::now() < latest
        {
            return Event::Line(line);
        }
        let _ = tokio::time::timeout_at(latest, it.log.join_next()).await;
        (self.running, self.unsent) = Default::default();
        let last_output = Vec::from(lock(&self.printed.0).clone()).join("\n");
        Event::Ended { cause: format!("its process ended ({status})"), last_output }
    }

    /// Ends it as a host would: by the end of its input, then by SIGTERM, and then by force.
    pub async fn stop(&mut self) {
        self.unsent.clear();
        let Some(mut it) = self.running.take() else { return };
        it.input = None;
        // A build does not read its input.
        let grace = if it.has_answered { GRACE } else { Duration::ZERO };
        if timeout(grace, it.group.exit()).await.is_err() {
            #[cfg(unix)]
            {
                const SIGTERM: i32 = 15;
                let _ = it.group.leader.signal(SIGTERM);
                let _ = timeout(GRACE, it.group.exit()).await;
            }
        }
    }
}
