//! The lock file, which holds what a person has approved of each server.
//!
//! Format 1 is JSON with sorted keys: `{"format": 1, "servers": {name: pin}}`. A pin has `source`,
//! `instructions`, and `tools` and `prompts` by name.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use mcplane_client::Client;
use mcplane_core::json;
use mcplane_runtime::file::retry_while_locked;
use serde_json::{Value, json};

use super::{
    Review,
    pin::{Pin, Pins},
};
use crate::{ServerConfig, error::Result};

/// A file of pinned definitions, usually `mcplane.lock` beside the configuration. Keep it in
/// version control.
#[derive(Clone, Debug)]
pub struct LockFile(PathBuf);

impl LockFile {
    /// The file at `path`, which need not exist yet.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0
    }

    fn fault(&self, kind: io::ErrorKind, cause: impl std::fmt::Display) -> io::Error {
        io::Error::new(
            kind,
            json::printable(&format!("the lock file {:?} cannot be used: {cause}", self.0)),
        )
    }

    /// A file that cannot be read is an error, since taking it as empty would unpin everything.
    pub(crate) fn read(&self) -> io::Result<Pins> {
        let text = match retry_while_locked(|| fs::read_to_string(&self.0)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Pins::new()),
            text => text.map_err(|error| self.fault(error.kind(), error))?,
        };
        let invalid = |cause: String| self.fault(io::ErrorKind::InvalidData, cause);
        let mut file: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| invalid(error.to_string()))?;
        match file["format"].as_u64() {
            Some(1) => serde_json::from_value(json::settled(file["servers"].take()))
                .map_err(|error| invalid(error.to_string())),
            Some(other) => Err(invalid(format!("it has the format {other}, of a newer mcplane"))),
            None => Err(invalid("it has no `format`".into())),
        }
    }

    /// The names of the servers that are pinned.
    pub fn servers(&self) -> Result<Vec<String>> {
        Ok(self.read()?.into_keys().collect())
    }

    /// Compares what `client` is offered now with the pin of `server`.
    pub async fn review(&self, server: &ServerConfig, client: &Client) -> Result<Review> {
        client.clear_cache();
        let (tools, prompts) = tokio::try_join!(client.list_tools(), client.list_prompts())?;
        Ok(Review::new(
            server.name(),
            self.read()?.get(server.name()),
            Pin::of(server, client, &tools, &prompts),
        ))
    }

    /// Pins exactly what `review` showed, whatever the server offers by now.
    pub fn pin(&self, review: &Review) -> Result<()> {
        self.pin_beside(review, Pins::new())
    }

    /// The same, and if the file has gone it gets back the pins that were `held`.
    pub(crate) fn pin_beside(&self, review: &Review, held: Pins) -> Result<()> {
        self.change(|pins| {
            pins.extend(held.into_iter().filter(|_| !self.0.exists()));
            pins.insert(review.server.clone(), review.pin.clone())
        })
    }

    /// Forgets a server.
    pub fn unpin(&self, server: &str) -> Result<()> {
        self.change(|pins| pins.remove(server))
    }

    fn change<T>(&self, edit: impl FnOnce(&mut Pins) -> T) -> Result<()> {
        let path = fs::canonicalize(&self.0).or_else(|_| std::path::absolute(&self.0))?;
        let folder = path.parent().unwrap_or(&path);
        // Locking the folder leaves no second file in a repository. Not every system can.
        let _alone = fs::File::open(folder).and_then(|folder| folder.lock().map(|()| folder));
        let mut pins = self.read()?;
        edit(&mut pins);
        let text = format!("{:#}\n", json::settled(json!({ "format": 1, "servers": pins })));
        let write = || {
            let mut draft =
                tempfile::Builder::new().make_in(folder, |name| fs::File::create_new(name))?;
            draft.write_all(json::visible(&text).as_bytes())?;
            draft.as_file().sync_all()?;
            let draft = draft.into_temp_path();
            retry_while_locked(|| fs::rename(&draft, &path))
        };
        Ok(write().map_err(|error| self.fault(error.kind(), error))?)
    }
}
