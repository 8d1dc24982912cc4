//! Notices changes to a project's sources, and none to what is built from them or ignored.
//!
//! An event of the system only says when to look. The files are then compared with how they were, so
//! an editor's temporary file, a lost event and a new `.gitignore` need no care of their own.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc::sync_channel,
    },
    time::{Duration, SystemTime},
};

use notify::{EventKind, RecommendedWatcher, RecursiveMode, Watcher as _};
use tokio::sync::{mpsc, watch};
use wildmatch::WildMatch;

use crate::failure::{Failure, Result};

const MOST_ENTRIES: usize = 100_000;
/// The pause after each look, so that a busy log file cannot take a whole core.
const PAUSE: Duration = Duration::from_millis(30);

/// What tools install or cache, wherever it is.
const INSTALLED: [&str; 3] = ["node_modules", "__pycache__", "*.egg-info"];
/// The usual folders for a build's output. Under `src` they are modules.
const BUILT: [&str; 5] = ["target", "build", "dist", "out", "obj"];
/// What marks a folder of any name as Cargo's output or as a Python environment.
const MARKERS: [&str; 2] = ["CACHEDIR.TAG", "pyvenv.cfg"];
/// What editors, package managers and running servers write.
const WRITTEN: [&str; 14] = [
    "*~",
    "#*#",
    "*.tmp",
    "*.lock",
    "*-lock.json",
    "*.tsbuildinfo",
    "*.log",
    "*.pid",
    "*.mcpb",
    "*.db",
    "*.sqlite*",
    "*-journal",
    "*-wal",
    "*-shm",
];

fn is_source(entry: &ignore::DirEntry) -> bool {
    let (name, path) = (entry.file_name().to_string_lossy(), entry.path());
    let is_among = |patterns: &[&str]| patterns.iter().any(|it| WildMatch::new(it).matches(&name));
    let is_under_src = || path.ancestors().take(entry.depth() + 1).any(|it| it.ends_with("src"));
    if entry.file_type().is_some_and(|it| it.is_dir()) {
        !is_among(&INSTALLED)
            && (!is_among(&BUILT) || is_under_src())
            && !MARKERS.iter().any(|it| path.join(it).exists())
    } else {
        !is_among(&WRITTEN)
    }
}

#[derive(Default)]
struct Snapshot {
    files: BTreeMap<PathBuf, (Option<SystemTime>, u64)>,
    folders: BTreeSet<PathBuf>,
}

impl Snapshot {
    fn of(roots: &[PathBuf]) -> Result<Self> {
        let mut all = Self::default();
        for root in roots {
            // A root is watched from above too, since a build or an editor may replace it.
            all.folders.extend(root.ancestors().skip(1).find(|it| it.is_dir()).map(Path::to_owned));
            // Whoever names a folder that is ignored from outside wants it watched all the same.
            let before = all.files.len();
            if !BUILT.iter().any(|name| root.ends_with(name)) {
                all.add(root, true)?;
            }
            if all.files.len() == before {
                all.add(root, false)?;
            }
        }
        Ok(all)
    }

    fn add(&mut self, root: &Path, obeys_parents: bool) -> Result {
        // In a repository, the ignore files above its top are not its own.
        let is_in_repository = root.ancestors().any(|it| it.join(".git").exists());
        let mut walk = ignore::WalkBuilder::new(root);
        walk.parents(obeys_parents)
            .require_git(is_in_repository)
            .follow_links(true)
            .filter_entry(is_source);
        for (about, entry) in
            walk.build().flatten().filter_map(|it| Some((it.metadata().ok()?, it)))
        {
            if about.is_dir() {
                self.folders.insert(entry.into_path());
            } else {
                self.files.insert(entry.into_path(), (about.modified().ok(), about.len()));
            }
            if self.files.len() + self.folders.len() > MOST_ENTRIES {
                return Err(Failure::usage(format!(
                    "{root:?} has over {MOST_ENTRIES} files; name the server's folder with --cwd, or its sources with --watch"
                )));
            }
        }
        Ok(())
    }

    fn changed_since(&self, old: &Self) -> Vec<PathBuf> {
        let paths = BTreeSet::from_iter(self.files.keys().chain(old.files.keys()));
        paths.into_iter().filter(|it| self.files.get(*it) != old.files.get(*it)).cloned().collect()
    }
}

/// Looks until every folder that it finds was already watched, so that no file in a new one is missed.
fn look(roots: &[PathBuf], system: &mut RecommendedWatcher) -> Result<Snapshot> {
    let watched = system.watched_paths().unwrap_or_default();
    let mut watched = BTreeSet::from_iter(watched.into_iter().map(|it| it.path));
    loop {
        let snapshot = Snapshot::of(roots)?;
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
        let on_event = move |event: notify::Result<notify::Event>| {
            let matters = |path: &PathBuf| {
                watched.iter().any(|it| path.starts_with(it) || it.starts_with(path))
            };
            // Looking at a folder is an event too.
            let is_idle = |it: notify::Event| {
                matches!(it.kind, EventKind::Access(_))
                    || !(it.paths.is_empty() || it.paths.iter().any(matters))
            };
            if !event.is_ok_and(is_idle) {
                counter.fetch_add(1, SeqCst);
                let _ = nudge.try_send(());
            }
        };
        let mut system = notify::recommended_watcher(on_event)
            .map_err(|error| Failure::usage(format!("files cannot be watched: {error}")))?;
        std::thread::spawn(move || {
            let mut last = None;
            loop {
                let events = counted.load(SeqCst);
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
                    outcome => report.blocking_send(outcome.map(Option::unwrap_or_default)).ok()?,
                }
                have_seen.send_replace(events);
                std::thread::sleep(PAUSE);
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
