//! Replaces files that another process may have open, so that none is ever left half written.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
    thread,
    time::Duration,
};

/// Who may read a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// Only its owner, whoever could before.
    Secret,
    /// Whoever could before. If it is new, only its owner.
    Private,
    /// Whoever could before. If it is new, whoever may read the user's other files.
    Usual,
}

/// Replaces a file in one step, through any link.
pub fn replace(path: &Path, bytes: &[u8], access: Access) -> io::Result<()> {
    // A device or a pipe, such as /dev/stdout, cannot be replaced.
    if path.metadata().is_ok_and(|it| !it.is_file()) {
        return fs::write(path, bytes);
    }
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut draft = match access {
        Access::Secret | Access::Private => tempfile::NamedTempFile::new_in(folder)?,
        Access::Usual => tempfile::Builder::new().make_in(folder, |name| File::create_new(name))?,
    };
    draft.write_all(bytes)?;
    if access != Access::Secret
        && let Ok(old) = path.metadata()
    {
        draft.as_file().set_permissions(old.permissions())?;
    }
    draft.as_file().sync_all()?;
    let draft = draft.into_temp_path();
    retry_while_locked(|| fs::rename(&draft, &path))
}

/// Does `act` on a file that is shared. Windows denies access to one for the moment in which another
/// process reads or replaces it, so there a denial is tried again for about two seconds.
pub fn retry_while_locked<T>(mut act: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const SHARING_VIOLATION: i32 = 32;
    let retries = if cfg!(windows) { 200 } else { 0 };
    for _ in 0..retries {
        match act() {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    || error.raw_os_error() == Some(SHARING_VIOLATION) =>
            {
                thread::sleep(Duration::from_millis(10))
            }
            outcome => return outcome,
        }
    }
    act()
}
