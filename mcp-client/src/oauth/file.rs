//! Logins in a file, which processes may share.
//!
//! Format 1 is JSON: `{"format": 1, "logins": […]}`, each login as `login.rs` has it.

use std::{
    fs::{self, File, OpenOptions, TryLockError},
    io,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use mcplane_runtime::task::BoxFuture;
use mcplane_support::file::{Access, replace, retry_while_locked};
use serde_json::{Value, json};

use super::{Login, TokenStore};

/// Longer than a refresh can take.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

/// Logins in a file that only its owner can read. Each change replaces it in one step, under a lock.
#[derive(Clone, Debug)]
pub struct FileTokens(PathBuf);

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    path.with_added_extension(ending)
}

fn take_lock(path: &Path, ending: &str) -> io::Result<File> {
    let mut folders = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut folders, 0o700);
    folders.recursive(true).create(path.parent().unwrap_or(path))?;
    let (file, start) = (private().create(true).open(beside(path, ending))?, Instant::now());
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(TryLockError::WouldBlock) if start.elapsed() < LONGEST_WAIT => {
                std::thread::sleep(Duration::from_millis(10))
            }
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    "another process keeps it locked",
                ));
            }
            Err(TryLockError::Error(error)) => return Err(error),
        }
    }
}

fn read(path: &Path) -> io::Result<Vec<Login>> {
    let bytes = match retry_while_locked(|| fs::read(path)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        bytes => bytes?,
    };
    if bytes.trim_ascii().is_empty() {
        return Ok(Vec::new());
    }
    // A decoder's own message could quote a token.
    let unreadable = |why: &str| {
        io::Error::new(io::ErrorKind::InvalidData, format!("{why}; move it away to log in afresh"))
    };
    let mut file: Value = serde_json::from_slice(&bytes)
        .map_err(|error| unreadable(&format!("it is not JSON at line {}", error.line())))?;
    match file["format"].as_u64() {
        Some(1) => serde_json::from_value(file["logins"].take())
            .map_err(|_| unreadable("a login in it is damaged")),
        Some(other) => Err(unreadable(&format!("it has the format {other}, of a newer mcplane"))),
        None => Err(unreadable("it is not a file of logins")),
    }
}

fn change(path: &Path, edit: impl FnOnce(&mut Vec<Login>) -> io::Result<()>) -> io::Result<()> {
    let (_alone, mut logins) = (take_lock(path, "lock")?, read(path)?);
    edit(&mut logins)?;
    let text = format!("{:#}\n", json!({ "format": 1, "logins": logins }));
    replace(path, text.as_bytes(), Access::Secret)
}

impl FileTokens {
    /// The file at `path`. It and its folder are made when they are first needed.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> BoxFuture<'_, io::Result<T>> {
        let path = self.0.clone();
        Box::pin(async move {
            let outcome =
                tokio::task::spawn_blocking(move || work(&fs::canonicalize(&path).unwrap_or(path)))
                    .await?;
            outcome.map_err(|error| io::Error::new(error.kind(), format!("{:?}: {error}", self.0)))
        })
    }
}

impl TokenStore for FileTokens {
    fn all(&self) -> BoxFuture<'_, io::Result<Vec<Login>>> {
        self.with(read)
    }

    fn put(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        self.with(|path| change(path, |logins| login.enter(logins)))
    }

    fn remove(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        self.with(move |path| {
            change(path, |logins| {
                logins.retain(|other| !login.has_key_of(other));
                Ok(())
            })
        })
    }

    fn lock(&self) -> BoxFuture<'_, io::Result<Box<dyn Send>>> {
        self.with(|path| Ok(Box::new(take_lock(path, "refresh.lock")?) as _))
    }
}
