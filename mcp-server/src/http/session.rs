//! One legacy HTTP session: its record in the store, and what only this process can hold.
//!
//! The record, under `session:{id}`, is a line with the format (1) and a count of changes, then JSON.

use std::{
    io,
    sync::{Arc, Mutex},
};

use mcplane_core::{
    Revision,
    jsonrpc::encode,
    types::{Change, LogLevel},
};
use mcplane_runtime::{Pending, Running, task::lock};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::stream::Streams;
use crate::{Server, era::legacy};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    revision: String,
    /// The parameters of `initialize`, as they came.
    handshake: String,
    log_level: LogLevel,
    watched: Vec<String>,
    /// The subject of the caller who opened it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    owner: String,
}

fn unreadable() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a session's record is damaged or of an unknown format",
    )
}

/// The count of changes of a stored record, and its JSON.
fn split(stored: &[u8]) -> io::Result<(u64, &str)> {
    let parts = || {
        let (serial, json) = str::from_utf8(stored).ok()?.strip_prefix("1 ")?.split_once('\n')?;
        Some((serial.parse().ok()?, json))
    };
    parts().ok_or_else(unreadable)
}

pub(super) struct Session {
    /// Its key in the store.
    pub key: Arc<str>,
    pub owner: Box<str>,
    pub era: legacy::Session,
    pub running: Arc<Running>,
    pub pending: Arc<Pending>,
    /// Absent until it needs one, as most sessions never do.
    pub streams: Mutex<Option<Box<Streams>>>,
    pub activity: Mutex<Activity>,
}

#[derive(Clone, Copy)]
pub(super) struct Activity {
    /// How many HTTP requests and streams are using it.
    pub visits: u32,
    pub last_visit: Instant,
    /// Whether it has made a request since its handshake.
    pub is_used: bool,
    /// When its record last got a new lease of life.
    renewed: Option<Instant>,
    /// The count of changes that this process has seen.
    serial: u64,
}

/// Keeps a session from counting as idle.
pub(super) struct Visit(pub Arc<Session>);

impl Visit {
    pub fn new(session: Arc<Session>) -> Self {
        lock(&session.activity).visits += 1;
        Self(session)
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        let mut activity = lock(&self.0.activity);
        activity.visits -= 1;
        activity.last_visit = Instant::now();
    }
}

impl Session {
    pub fn new(key: Arc<str>, owner: &str, era: legacy::Session) -> Arc<Self> {
        let now = Instant::now();
        let activity =
            Activity { visits: 0, last_visit: now, is_used: false, renewed: Some(now), serial: 0 };
        let (running, streams) = Default::default();
        // An answer to another process's question in this session must not fit one of ours.
        let pending = Arc::new(Pending::after(crate::random::number()));
        Arc::new(Self {
            key,
            owner: owner.into(),
            era,
            running,
            pending,
            streams,
            activity: Mutex::new(activity),
        })
    }

    /// Takes up a session that another process opened. It is yet to [`follow`](Self::follow).
    pub fn restore(server: &Server, key: Arc<str>, stored: &[u8]) -> io::Result<Arc<Self>> {
        let record: Record = serde_json::from_str(split(stored)?.1)?;
        let revision = Revision::parse(&record.revision).ok_or_else(unreadable)?;
        let session = Self::new(
            key,
            &record.owner,
            legacy::Session::new(server, revision, record.handshake.into()),
        );
        lock(&session.activity).renewed = None;
        Ok(session)
    }

    /// Takes in what another process has changed.
    pub fn follow(&self, stored: &[u8]) -> io::Result<()> {
        let ((serial, json), mut activity) = (split(stored)?, lock(&self.activity));
        if serial > activity.serial {
            let record: Record = serde_json::from_str(json)?;
            *lock(&self.era.log_level) = record.log_level;
            let dropped = self
                .era
                .watcher
                .resources()
                .into_iter()
                .filter(|uri| !record.watched.contains(uri));
            dropped.for_each(|uri| self.era.watcher.unwatch(&Change::Resource(uri)));
            record
                .watched
                .into_iter()
                .for_each(|uri| self.era.watcher.watch(Change::Resource(uri)));
            activity.serial = serial;
        }
        Ok(())
    }

    /// Stores the session as it is now. Unless it `is_new`, one that has ended stays ended.
    pub async fn save(&self, server: &Server, is_new: bool) -> io::Result<()> {
        let (store, ttl) = (&server.0.store, server.0.limits.session_idle_time);
        loop {
            let stored = if is_new { None } else { store.get(&self.key).await? };
            let serial = match &stored {
                Some(stored) => split(stored)?.0 + 1,
                None if is_new => 1,
                None => return Ok(()),
            };
            let mut bytes = format!("1 {serial}\n").into_bytes();
            // Counted first, so that following this very record undoes no later change.
            lock(&self.activity).serial = serial;
            let record = Record {
                revision: self.era.revision.to_string(),
                handshake: self.era.handshake.to_string(),
                log_level: *lock(&self.era.log_level),
                watched: self.era.watcher.resources(),
                owner: self.owner.to_string(),
            };
            encode::append(&mut bytes, &record);
            if store.compare_and_swap(&self.key, stored.as_deref(), bytes, ttl).await? || is_new {
                return Ok(());
            }
        }
    }

    /// Gives the record a new lease of life, unless it has had one lately.
    pub async fn renew(&self, server: &Server, stored: Vec<u8>) -> io::Result<()> {
        let ttl = server.0.limits.session_idle_time;
        let is_due = {
            let (mut activity, now) = (lock(&self.activity), Instant::now());
            let is_due = activity.renewed.is_none_or(|renewed| now - renewed >= ttl / 30);
            activity.renewed = if is_due { Some(now) } else { activity.renewed };
            is_due
        };
        if is_due {
            server.0.store.compare_and_swap(&self.key, Some(&stored), stored.clone(), ttl).await?;
        }
        Ok(())
    }

    /// Stops all that runs for it here.
    pub fn end(&self) {
        self.running.cancel_all();
        self.pending.close(Arc::new(io::Error::other("the session has ended")));
        lock(&self.streams).iter_mut().for_each(|streams| streams.close_all());
    }
}
