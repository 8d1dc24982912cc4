//! Finds the file that a path really names, whether or not it exists yet.

use std::{
    ffi::OsString,
    io::{self, ErrorKind},
    path::{Component, Path, PathBuf},
};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// Where a path leads, and each entry of a folder that it passes on the way.
pub struct Walk {
    /// The file or folder that it names.
    pub end: PathBuf,
    /// The entries, links among them.
    pub passed: Vec<PathBuf>,
}

/// Follows an absolute path as the system does. Unlike `canonicalize`, it also follows a link to a file
/// that does not exist, since writing to that link makes the file.
pub fn walk(path: &Path) -> io::Result<Walk> {
    let steps_of = |path: &Path| {
        path.components().rev().map(|it| it.as_os_str().to_owned()).collect::<Vec<OsString>>()
    };
    let (mut steps, mut links) = (steps_of(path), 0);
    let (mut end, mut passed) = (PathBuf::new(), Vec::new());
    while let Some(step) = steps.pop() {
        match Path::new(&step).components().next() {
            Some(Component::ParentDir) => _ = end.pop(),
            Some(Component::Normal(name)) => {
                end.push(name);
                passed.push(end.clone());
                match end.symlink_metadata() {
                    Ok(about) if about.is_symlink() => {
                        links += 1;
                        if links > MOST_LINKS {
                            return Err(io::Error::other("it passes too many links"));
                        }
                        steps.extend(steps_of(&end.read_link()?));
                        end.pop();
                    }
                    // This gives the spelling that a file has where case does not matter.
                    Ok(_) if !cfg!(target_os = "linux") => end = dunce::canonicalize(&end)?,
                    Err(error)
                        if !matches!(
                            error.kind(),
                            ErrorKind::NotFound | ErrorKind::NotADirectory
                        ) =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            Some(Component::CurDir) | None => {}
            Some(root) => end.push(root),
        }
    }
    Ok(Walk { end, passed })
}
