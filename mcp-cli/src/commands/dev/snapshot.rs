//! The state of a project's sources at one time, without what is built from them or ignored.
//!
//! | Ignored | Such as |
//! |---|---|
//! | What `.gitignore` and `.ignore` files name, and hidden files | `.git`, `.env` |
//! | The output of builds, unless it is under `src` | `target`, `build`, `dist`, `out`, `obj` |
//! | Installed packages and caches | `node_modules`, `__pycache__`, Python environments |
//! | What editors, package managers and servers write | `*~`, `*.tmp`, `*.lock`, `*.log`, `*.db`, `*.sqlite`, and SQLite's journals |

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    time::SystemTime,
};

use ignore::IncrementalIgnore;
use wildmatch::WildMatch;

const MOST_ENTRIES: usize = 100_000;
/// How many paths of events are kept until they are judged. Any more cause a look.
const MOST_TOUCHED: usize = 1024;

/// What decides which other files are ignored, beside [`MARKERS`].
const RULES: [&str; 3] = [".gitignore", ".ignore", ".git"];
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

/// `depth` counts the steps from the watched root to `path`.
fn is_source(path: &Path, depth: usize, is_folder: bool) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_among = |patterns: &[&str]| patterns.iter().any(|it| WildMatch::new(it).matches(&name));
    let is_under_src = || path.ancestors().take(depth + 1).any(|it| it.ends_with("src"));
    if is_folder {
        !is_among(&INSTALLED)
            && (!is_among(&BUILT) || is_under_src())
            && !MARKERS.iter().any(|it| path.join(it).exists())
    } else {
        !is_among(&WRITTEN)
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub files: BTreeMap<PathBuf, (Option<SystemTime>, u64)>,
    pub folders: BTreeSet<PathBuf>,
    /// Where the files that are symbolic links lead.
    link_targets: BTreeSet<PathBuf>,
    /// The rules of the ignore files, for each walk of a root.
    ignore_rules: Vec<IncrementalIgnore>,
}

/// What the events since the last look were about.
#[derive(Default)]
pub struct Touched {
    paths: BTreeSet<PathBuf>,
    /// Whether there were too many paths, or an event did not name any.
    is_incomplete: bool,
}

impl Touched {
    pub fn add(&mut self, paths: Vec<PathBuf>) {
        if paths.is_empty() || self.paths.len() + paths.len() > MOST_TOUCHED {
            self.is_incomplete = true;
        } else {
            self.paths.extend(paths);
        }
    }
}

impl Snapshot {
    pub fn of(roots: &[PathBuf]) -> Result<Self, String> {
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

    fn add(&mut self, root: &Path, obeys_parents: bool) -> Result<(), String> {
        // In a repository, the ignore files above its top are not its own.
        let is_in_repository = root.ancestors().any(|it| it.join(".git").exists());
        let mut walk = ignore::WalkBuilder::new(root);
        walk.parents(obeys_parents).require_git(is_in_repository).follow_links(true).filter_entry(
            |entry| {
                is_source(
                    entry.path(),
                    entry.depth(),
                    entry.file_type().is_some_and(|it| it.is_dir()),
                )
            },
        );
        self.ignore_rules.extend(walk.build_matchers());
        for (about, entry) in
            walk.build().flatten().filter_map(|it| Some((it.metadata().ok()?, it)))
        {
            if about.is_dir() {
                self.folders.insert(entry.into_path());
            } else {
                if entry.path_is_symlink() {
                    self.link_targets.extend(dunce::canonicalize(entry.path()));
                }
                self.files.insert(entry.into_path(), (about.modified().ok(), about.len()));
            }
            if self.files.len() + self.folders.len() > MOST_ENTRIES {
                return Err(format!(
                    "{root:?} has over {MOST_ENTRIES} files; name the server's folder with --cwd, or its sources with --watch"
                ));
            }
        }
        Ok(())
    }

    /// Whether a new snapshot could differ from this one.
    pub fn is_outdated_by(&mut self, touched: &Touched) -> bool {
        touched.is_incomplete || touched.paths.iter().any(|path| self.depends_on(path))
    }

    fn depends_on(&mut self, path: &Path) -> bool {
        let is_known = self.files.contains_key(path)
            || self.folders.contains(path)
            || self.link_targets.contains(path);
        let is_rule = RULES.iter().chain(&MARKERS).any(|name| path.ends_with(name));
        let leads_to_root = self.ignore_rules.iter().any(|rules| rules.root().starts_with(path));
        is_known || is_rule || leads_to_root || self.is_new_source(path)
    }

    fn is_new_source(&mut self, path: &Path) -> bool {
        // A folder stays watched when it comes to be ignored.
        if !path.parent().is_some_and(|folder| self.folders.contains(folder)) {
            return false;
        }
        let Ok(about) = path.metadata() else { return false };
        self.ignore_rules.iter_mut().any(|rules| {
            path.strip_prefix(rules.root()).is_ok_and(|inner| {
                is_source(path, inner.components().count(), about.is_dir())
                    && !rules.matched(inner, about.is_dir()).is_ignore()
            })
        })
    }

    pub fn changed_since(&self, old: &Self) -> Vec<PathBuf> {
        let paths = BTreeSet::from_iter(self.files.keys().chain(old.files.keys()));
        paths.into_iter().filter(|it| self.files.get(*it) != old.files.get(*it)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// Whether writing `file` in a small project would cause a look.
    fn causes_look(file: &str) -> bool {
        let project = tempfile::tempdir().unwrap();
        let root = dunce::canonicalize(project.path()).unwrap();
        fs::create_dir(root.join("src")).unwrap();
        fs::write(root.join("src/main.py"), "").unwrap();
        fs::write(root.join(".gitignore"), "*.jsonl\n/data/\n").unwrap();
        let mut snapshot = Snapshot::of(std::slice::from_ref(&root)).unwrap();

        let path = root.join(file);
        // The event is about the first step that is new, since no folder below it is watched.
        let new = path.ancestors().take_while(|it| !it.exists()).last().unwrap_or(&path);
        let mut touched = Touched::default();
        touched.add(vec![new.to_owned()]);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, "new").unwrap();
        snapshot.is_outdated_by(&touched)
    }

    #[test]
    fn an_ignored_file_causes_no_look() {
        for file in ["server.log", "src/calls.jsonl", "a.db-wal", ".state", "data/a", "target/a"] {
            assert!(!causes_look(file), "{file}");
        }
    }

    #[test]
    fn a_source_or_a_rule_causes_a_look() {
        for file in
            ["src/main.py", "new.py", "lib/a.py", "src/build/a.py", ".gitignore", "src/.ignore"]
        {
            assert!(causes_look(file), "{file}");
        }
    }
}
