//! The function `under` of a condition.

use std::{
    io,
    path::{Component, Path, PathBuf},
};

use mcplane_support::real_path::{Walk, walk};
use percent_encoding::percent_decode_str;

/// Limits a path that `under` follows. Past the limit, the condition cannot be evaluated.
const LONGEST: usize = 4096;

/// `path` with each `..` taken out before any link is followed, as Node.js and Python's `abspath` do.
fn tidied(path: &Path) -> PathBuf {
    let mut tidy = PathBuf::new();
    for step in path.components() {
        if step == Component::ParentDir { _ = tidy.pop() } else { tidy.push(step) }
    }
    tidy
}

/// The folder that a condition means by `written`. A relative one starts at `project`.
pub(super) fn folder(written: &str, project: &Path) -> Result<PathBuf, String> {
    if let Ok(rest) = Path::new(written).strip_prefix("~") {
        return Ok(std::env::home_dir().ok_or("there is no home folder")?.join(rest));
    }
    let is_name = |c: char| c.is_ascii_uppercase() || c == '{';
    let has_variable = written.split(['/', '\\']).any(|step| {
        step.strip_prefix('$').is_some_and(|it| it.starts_with(is_name))
            || (step.len() > 2 && step.starts_with('%') && step.ends_with('%'))
    });
    if has_variable || written.starts_with('~') {
        return Err(format!(
            "the folder {written:?} is written for a shell, and only `~` is expanded here"
        ));
    }
    Ok(project.join(written))
}

/// Whether the file that `path` names lies in `folder`. It is an error if servers could differ on that.
pub(super) fn is_under(path: &str, folder: &Path) -> Result<bool, String> {
    if path.len() > LONGEST || path.contains('\0') || !Path::new(path).is_absolute() {
        return Err("the path is not absolute, so only its server knows which file it names".into());
    }
    let unreadable = |error: io::Error| format!("the path cannot be followed: {error}");
    let folder = walk(folder).map_err(unreadable)?.end;
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let trimmed = path.trim_end_matches(|c: char| c.is_whitespace() || c == '"' || c == '\'');
    let mut readings: Vec<PathBuf> =
        [path, trimmed, &decoded, &path.replace('\\', "/")].map(PathBuf::from).into();
    readings.extend(readings.clone().iter().map(|it| tidied(it)));
    readings.sort();
    readings.dedup();
    let mut answers = Vec::new();
    for reading in readings {
        let Walk { end, passed } = walk(&reading).map_err(unreadable)?;
        if passed.iter().any(|it| it.starts_with("/proc")) {
            return Err("the path leads through /proc, which is different for each process".into());
        }
        answers.push(end.starts_with(&folder));
    }
    answers.dedup();
    match answers[..] {
        [answer] => Ok(answer),
        _ => Err("servers could read the path in ways that name different files".into()),
    }
}
