//! One legacy HTTP session: its record in the store, and what only this process can hold.
//!
//! The record, under `session:{id}`, is a line with the format (1) and a serial that grows with each change, then JSON.

use std::{
    io,
    sync::{Arc, Mutex},
};

use mcplane_core::{
    Revision,
    jsonrpc::encode,
    method,
    types::{Change, LogLevel, SetLevelParams},
};
use mcplane_runtime::{Pending, Running, task::lock};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{replicas, stream::Streams};
use crate::{Request, Server, caller::Owner, era::legacy, replica::Message, store::now_ms};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    revision: String,
    /// The parameters of `initialize`, as they came.
    handshake: String,
    log_level: LogLevel,
    watched: Vec<String>,
    #[serde(flatten)]
    owner: Owner,
    /// Whether its stream of changes has ever been open at a replica.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_listened: bool,
}

impl Record {
    fn bytes(&self, serial: u64) -> Vec<u8> {
        let mut bytes = format!("1 {serial}\n").into_bytes();
        encode::append(&mut bytes, self);
        bytes
    }
}

fn unreadable() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        "a session's record is damaged or of an unknown format",
    )
}

/// The serial of a stored record, and its JSON.
fn split(stored: &[u8]) -> io::Result<(u64, &str)> {
    let parts = || {
        let (serial, json) = str::from_utf8(stored).ok()?.strip_prefix("1 ")?.split_once('\n')?;
        Some((serial.parse().ok()?, json))
    };
    parts().ok_or_else(unreadable)
}

pub(crate) struct HttpSession {
    /// Its key in the store.
    pub key: Arc<str>,
    pub owner: Owner,
    pub era: legacy::Handshake,
    pub running: Arc<Running>,
    pub pending: Arc<Pending>,
    /// Absent until it needs one, as most sessions never do.
    pub streams: Mutex<Option<Box<Streams>>>,
    pub activity: Mutex<Activity>,
}

#[derive(Clone, Copy)]
pub(crate) struct Activity {
    /// How many HTTP requests and streams are using it.
    pub users: u32,
    pub last_use: Instant,
    /// Whether it has made a request since its handshake.
    pub is_used: bool,
    /// When its record last got a new lease of life.
    renewed: Option<Instant>,
    /// The latest serial that this process has seen.
    serial: u64,
}

/// Keeps a session from counting as idle.
pub(crate) struct SessionInUse(pub Arc<HttpSession>);

impl SessionInUse {
    pub fn new(session: Arc<HttpSession>) -> Self {
        lock(&session.activity).users += 1;
        Self(session)
    }
}

impl Drop for SessionInUse {
    fn drop(&mut self) {
        if self.0.era.is_stateless {
            // Its client can neither come back for a result, nor cancel in any other way.
            self.0.running.cancel_all();
        }
        let mut activity = lock(&self.0.activity);
        activity.users -= 1;
        activity.last_use = Instant::now();
    }
}

impl HttpSession {
    pub fn new(server: &Server, key: Arc<str>, owner: Owner, era: legacy::Handshake) -> Arc<Self> {
        let now = Instant::now();
        let activity =
            Activity { users: 0, last_use: now, is_used: false, renewed: Some(now), serial: 0 };
        let (running, streams) = Default::default();
        // An answer to another process's question in this session must not fit one of ours.
        let pending = Arc::new(Pending::after(replicas::first_question(server)));
        Arc::new(Self {
            key,
            owner,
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
            server,
            key,
            record.owner,
            legacy::Handshake::new(server, revision, record.handshake.into()),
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
            for uri in dropped {
                self.era.watcher.unwatch(&Change::Resource(uri));
            }
            for uri in record.watched {
                self.era.watcher.watch(Change::Resource(uri), None);
            }
            activity.serial = serial;
        }
        Ok(())
    }

    /// Stores a new session.
    pub async fn create(&self, server: &Server) -> io::Result<()> {
        let record = Record {
            revision: self.era.revision.to_string(),
            handshake: self.era.handshake.text.to_string(),
            log_level: *lock(&self.era.log_level),
            watched: Vec::new(),
            owner: self.owner.clone(),
            has_listened: false,
        };
        lock(&self.activity).serial = 1;
        server
            .shared()
            .store
            .put(&self.key, record.bytes(1), server.shared().limits.session_idle_time)
            .await
    }

    /// Changes the record, beside whatever other processes have. A session that has ended stays ended.
    async fn change(&self, server: &Server, mut edit: impl FnMut(&mut Record)) -> io::Result<()> {
        let (store, ttl) = (&server.shared().store, server.shared().limits.session_idle_time);
        while let Some(stored) = store.get(&self.key).await? {
            let (serial, json) = split(&stored)?;
            let mut record: Record = serde_json::from_str(json)?;
            edit(&mut record);
            // By the clock, it also passes the serials that a store has lost in going back to a snapshot.
            let bytes = record.bytes(now_ms().max(serial + 1));
            if store.compare_and_swap(&self.key, Some(&stored), bytes.clone(), ttl).await? {
                return self.follow(&bytes);
            }
        }
        Ok(())
    }

    /// Records that its stream of changes opens, and says whether one has before.
    pub async fn listen(&self, server: &Server) -> io::Result<bool> {
        let mut has_listened = false;
        self.change(server, |record| {
            has_listened = std::mem::replace(&mut record.has_listened, true)
        })
        .await?;
        Ok(has_listened)
    }

    /// Stores what `request` has changed.
    pub async fn save(&self, server: &Server, request: &Request) -> io::Result<()> {
        let uri = request.target().unwrap_or_default();
        let edit = |record: &mut Record| {
            record.watched.retain(|watched| watched != uri);
            if request.method() == method::SUBSCRIBE {
                record.watched.push(uri.to_owned());
            }
            if request.method() == method::SET_LEVEL
                && let Ok(SetLevelParams { level, .. }) = request.parse()
            {
                record.log_level = level;
            }
        };
        self.change(server, edit).await?;
        server.shared().tell_replicas(Message::Session(self.key.to_string())).await
    }

    /// Gives the record a new lease of life, unless it has had one lately.
    pub async fn renew(&self, server: &Server, stored: Vec<u8>) -> io::Result<()> {
        let ttl = server.shared().limits.session_idle_time;
        let is_due = {
            let (mut activity, now) = (lock(&self.activity), Instant::now());
            let is_due = activity.renewed.is_none_or(|renewed| now - renewed >= ttl / 30);
            activity.renewed = if is_due { Some(now) } else { activity.renewed };
            is_due
        };
        if is_due {
            server
                .shared()
                .store
                .compare_and_swap(&self.key, Some(&stored), stored.clone(), ttl)
                .await?;
        }
        Ok(())
    }

    /// Stops all that runs for it here.
    pub fn end(&self) {
        self.running.cancel_all();
        self.pending.close(Arc::new(io::Error::other("the session has ended")));
        if let Some(streams) = &mut *lock(&self.streams) {
            streams.close_all();
        }
    }
}
