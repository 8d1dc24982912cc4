//! Finds what a sandbox's paths really name, and checks that they leave the host's own files out of reach.

use std::path::{Path, PathBuf};

use mcplane_support::real_path::{Walk, walk};

/// A file or folder of the host's that no sandbox may change.
#[derive(Clone, Debug, PartialEq)]
pub struct Protected {
    /// Where it is.
    pub path: PathBuf,
    /// Whether it must not even be read.
    pub is_secret: bool,
}

/// What a child is to be granted, as it was written.
#[derive(Debug, Default)]
pub struct Request {
    /// The files and folders that it may read and run.
    pub read: Vec<PathBuf>,
    /// Those that it may also change.
    pub write: Vec<PathBuf>,
    /// Whether it may use the network.
    pub has_network: bool,
    /// What none of those may cover.
    pub protected: Vec<Protected>,
    /// A folder that the host has made for this child. It may lie in a protected one.
    pub own_folder: Option<PathBuf>,
}

/// A request that has been checked, with its real paths.
#[derive(Debug)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
pub struct Grants {
    pub(crate) read: Vec<PathBuf>,
    pub(crate) write: Vec<PathBuf>,
    pub(crate) has_network: bool,
}

fn follow(path: &Path) -> Result<Walk, String> {
    std::path::absolute(path)
        .and_then(|it| walk(&it))
        .map_err(|error| format!("{path:?} cannot be followed: {error}"))
}

fn follow_granted(paths: &[PathBuf]) -> Result<Vec<Walk>, String> {
    let existing = |path: &PathBuf| match follow(path)? {
        walk if walk.end.exists() => Ok(walk),
        _ => Err(format!("it grants {path:?}, which does not exist")),
    };
    paths.iter().map(existing).collect()
}

fn overlaps(a: &Path, b: &Path) -> bool {
    a.starts_with(b) || b.starts_with(a)
}

/// The first of `grants` that lies in `path`, or that `path` lies in.
fn covering<'a>(grants: &'a [Walk], path: &Path) -> Option<&'a Path> {
    grants.iter().map(|it| &*it.end).find(|grant| overlaps(grant, path))
}

/// The folder among `write` in which the child could make `walk` lead somewhere else.
fn diverter<'a>(walk: &Walk, write: &'a [Walk]) -> Option<&'a Path> {
    let mut folders = write.iter().map(|it| &*it.end);
    folders
        .find(|folder| walk.passed.iter().any(|entry| entry != folder && entry.starts_with(folder)))
}

impl Request {
    /// The grants, or why they would not confine the child.
    pub fn check(self) -> Result<Grants, String> {
        let (read, write) = (follow_granted(&self.read)?, follow_granted(&self.write)?);
        for grant in read.iter().chain(&write) {
            if let Some(folder) = diverter(grant, &write)
                && !grant.end.starts_with(folder)
            {
                return Err(format!(
                    "a link in {folder:?}, which the server can write, leads out to {:?}",
                    grant.end
                ));
            }
            if overlaps(&grant.end, Path::new("/proc")) {
                return Err(format!(
                    "granting {:?} would let the server inspect other processes",
                    grant.end
                ));
            }
        }
        for Protected { path, is_secret } in &self.protected {
            let file = follow(path)?;
            if let Some(grant) = covering(&write, &file.end).or(diverter(&file, &write)) {
                return Err(format!(
                    "writing {grant:?} would let the server change {path:?}; grant a narrower folder, or move that"
                ));
            }
            if *is_secret && let Some(grant) = covering(&read, &file.end) {
                return Err(format!(
                    "reading {grant:?} would let the server read {path:?}; grant a narrower folder, or move that"
                ));
            }
        }
        let write = write.into_iter().chain(follow_granted(self.own_folder.as_slice())?);
        Ok(Grants {
            read: read.into_iter().map(|it| it.end).collect(),
            write: write.map(|it| it.end).collect(),
            has_network: self.has_network,
        })
    }
}
