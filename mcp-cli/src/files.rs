//! Reads a user's text files, and writes files so that none is ever left half written.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    path::Path,
};

use mcplane_runtime::{file::retry_while_locked, text_file};

/// The most that is read of one file.
const LARGEST: u64 = 64 << 20;

/// Who may read a file that is new.
#[derive(Clone, Copy)]
pub enum Access {
    /// Only its owner, since it may hold secrets.
    Private,
    Usual,
}

/// The text of a file, or of standard input for `-`.
pub fn read_text(path: &Path) -> io::Result<String> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut bytes = Vec::new();
    if input.take(LARGEST + 1).read_to_end(&mut bytes)? as u64 > LARGEST {
        return Err(io::Error::other(format!("it is larger than {LARGEST} bytes")));
    }
    text_file::decode(&bytes)
        .map_err(|error| io::Error::other(format!("line {}: {error}", error.line)))
}

/// Replaces a file in one step, through any link, with the permissions that it had.
pub fn replace(path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
    // A device or a pipe, such as /dev/stdout, cannot be replaced.
    if path.metadata().is_ok_and(|it| !it.is_file()) {
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut draft = match access {
        Access::Private => tempfile::NamedTempFile::new_in(folder)?,
        Access::Usual => tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?,
    };
    draft.write_all(bytes)?;
    if let Ok(old) = path.metadata() {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    let draft = draft.into_temp_path();
    retry_while_locked(|| fs::rename(&draft, &path))
}
