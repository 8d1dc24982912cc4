//! Notices changes to a project's sources, and none to what is built from them or ignored.
//!
//! An event of the system only says when to look. The files are then compared with how they were, so
//! an editor's temporary file and a lost event need no care of their own. A look takes time for every
//! file, so there is none for events that are only about ignored paths.

use std::{
    collections::BTreeSet,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc::sync_channel,
    },
    time::Duration,
};

use mcplane_runtime::task::lock;
use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::{mpsc, watch};

use super::snapshot::{Snapshot, Touched};
use crate::failure::{Failure, Result};

/// The pause after each look, so that a busy file cannot take a whole core.
const PAUSE: Duration = Duration::from_millis(30);
/// The same after events that needed no look. A call that follows such an event waits this long.
const SHORT_PAUSE: Duration = Duration::from_millis(1);

/// Looks until every folder that it finds was already watched, so that no file in a new one is missed.
fn look(roots: &[PathBuf], system: &mut RecommendedWatcher) -> Result<Snapshot> {
    let watched = system.watched_paths().unwrap_or_default();
    let mut watched = BTreeSet::from_iter(watched.into_iter().map(|it| it.path));
    loop {
        let snapshot = Snapshot::of(roots).map_err(Failure::usage)?;
        let new = Vec::from_iter(snapshot.folders.difference(&watched).cloned());
        if new.is_empty() {
            return Ok(snapshot);
        }
        for folder in new {
            if let Err(error) = system.watch(&folder, RecursiveMode::NonRecursive)
                && folder.read_dir().is_ok()
            {
                return Err(Failure::usage(format!("{folder:?} cannot be watched: {error}")));
            }
            watched.insert(folder);
        }
    }
}

pub struct Watcher {
    reports: mpsc::Receiver<Result<Vec<PathBuf>>>,
    /// How many events there have been, and how many had been when the last look began that has been reported.
    events: Arc<AtomicU64>,
    seen: watch::Receiver<u64>,
}

impl Watcher {
    /// Returns once every later change will be seen.
    pub async fn start(roots: Vec<PathBuf>) -> Result<Self> {
        let whole = |root: &PathBuf| {
            dunce::canonicalize(root)
                .map_err(|error| Failure::usage(format!("{root:?} cannot be watched: {error}")))
        };
        let roots = roots.iter().map(whole).collect::<Result<Vec<_>>>()?;
        if let Some(top) = roots.iter().find(|it| it.parent().is_none()) {
            return Err(Failure::usage(format!(
                "all of {top:?} would be watched; name the server's folder with --cwd"
            )));
        }
        let ((nudge, nudges), (report, mut reports)) = (sync_channel(1), mpsc::channel(1));
        let (events, (have_seen, seen)) = (Arc::new(AtomicU64::new(0)), watch::channel(0));
        let (counter, counted, watched) = (events.clone(), events.clone(), roots.clone());
        let touched = Arc::new(Mutex::new(Touched::default()));
        let noted = touched.clone();
        let on_event = move |event: notify::Result<notify::Event>| {
            let matters = |path: &PathBuf| {
                watched.iter().any(|it| path.starts_with(it) || it.starts_with(path))
            };
            // Looking at a folder is an event too.
            let is_idle = |it: &notify::Event| {
                matches!(it.kind, EventKind::Access(_))
                    || !(it.paths.is_empty() || it.paths.iter().any(matters))
            };
            if !event.as_ref().is_ok_and(is_idle) {
                // The paths are noted first, so that an event that is counted is also judged.
                lock(&noted).add(event.map(|it| it.paths).unwrap_or_default());
                counter.fetch_add(1, SeqCst);
                let _ = nudge.try_send(());
            }
        };
        let mut system = notify::recommended_watcher(on_event)
            .map_err(|error| Failure::usage(format!("files cannot be watched: {error}")))?;
        std::thread::spawn(move || {
            let mut last = None::<Snapshot>;
            loop {
                let events = counted.load(SeqCst);
                let touched = std::mem::take(&mut *lock(&touched));
                let must_look = last.as_mut().is_none_or(|it| it.is_outdated_by(&touched));
                if must_look {
                    let changed = look(&roots, &mut system).map(|now| {
                        if last.is_none() && now.files.is_empty() {
                            crate::output::note("warning: there is no file to watch yet");
                        }
                        let changed = last.as_ref().map(|old| now.changed_since(old));
                        last = Some(now);
                        changed
                    });
                    match changed {
                        Ok(Some(files)) if files.is_empty() => {}
                        outcome => {
                            report.blocking_send(outcome.map(Option::unwrap_or_default)).ok()?
                        }
                    }
                }
                have_seen.send_replace(events);
                std::thread::sleep(if must_look { PAUSE } else { SHORT_PAUSE });
                if nudges.recv().is_err() {
                    return Some(());
                }
            }
        });
        reports.recv().await.transpose()?;
        Ok(Self { reports, events, seen })
    }

    pub fn events(&self) -> u64 {
        self.events.load(SeqCst)
    }

    /// Resolves once all that the first `events` events were about has been reported.
    pub fn has_seen(&self, events: u64) -> impl Future<Output = ()> + use<> {
        let mut seen = self.seen.clone();
        async move { drop(seen.wait_for(|seen| *seen >= events).await) }
    }

    /// The next files that change, of which there is at least one.
    pub async fn changes(&mut self) -> Result<Vec<PathBuf>> {
        self.reports
            .recv()
            .await
            .unwrap_or_else(|| Err(Failure::usage("the watching of files has ended")))
    }

    /// Forgets what has changed while no server was running.
    pub fn catch_up(&mut self) {
        while self.reports.try_recv().is_ok() {}
    }
}
