//! A replica's link to the bus: telling, asking and queueing changes.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use mcplane_core::types::Change;
use mcplane_runtime::{ChangeQueue, task::lock};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};

use super::Message;
use crate::{Bus, Store, random};

/// How many changes may wait for the bus. Past it, the others are told that everything has changed.
const MOST_WAITING: usize = 10_000;
/// How long a request waits for this replica to join the bus.
const JOINING: Duration = Duration::from_secs(2);
pub(super) const EVERYONE: &str = "all";

/// A message and its payload.
type Reply = (Message, Vec<u8>);

pub(crate) struct Replica {
    pub(super) bus: Box<dyn Bus>,
    pub(super) store: Arc<dyn Store>,
    /// 24 bits, which the ids of its questions and streams carry. Two that share it only get each
    /// other's messages too.
    pub id: u64,
    /// Tells its own messages from all others.
    pub(super) name: String,
    pub(super) changes: ChangeQueue,
    pub(super) has_lost_changes: AtomicBool,
    /// How many changes have been taken from the queue and not yet sent.
    pub(super) sending: AtomicUsize,
    pub(super) is_live: watch::Sender<bool>,
    /// Those who wait for a reply, by ticket. Each holds a place among the open streams.
    pub(super) replies: Mutex<HashMap<u64, oneshot::Sender<Reply>>>,
}

pub(super) fn topic(replica: u64) -> String {
    format!("replica:{replica}")
}

impl Replica {
    pub(super) fn new(bus: Box<dyn Bus>, store: Arc<dyn Store>) -> Self {
        let (changes, has_lost_changes, sending, is_live, replies) = Default::default();
        let (id, name) = (random::number() >> 28, random::id());
        Self { bus, store, id, name, changes, has_lost_changes, sending, is_live, replies }
    }

    /// Waits a little, unless this replica hears the others already.
    pub async fn joined(&self) -> io::Result<()> {
        let mut is_live = self.is_live.subscribe();
        match timeout(JOINING, is_live.wait_for(|is_live| *is_live)).await {
            Ok(_) => Ok(()),
            Err(_) => Err(io::Error::new(io::ErrorKind::NotConnected, "the bus cannot be reached")),
        }
    }

    /// Queues a change for the others, so that no call waits for the bus.
    pub fn announce(&self, change: &Change) {
        match self.changes.waiting() < MOST_WAITING {
            true => self.changes.push(change),
            false => self.has_lost_changes.store(true, SeqCst),
        }
    }

    /// Waits a little for the queued changes to leave.
    pub async fn flush(&self) {
        let emptied = async {
            while self.changes.waiting() + self.sending.load(SeqCst) > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        let _ = timeout(JOINING, emptied).await;
    }

    pub async fn tell_all(&self, message: Message) -> io::Result<()> {
        self.bus.publish(EVERYONE, message.encode(&self.name, &[])).await.map(drop)
    }

    /// Says whether that replica is there.
    pub async fn tell(&self, replica: u64, message: Message, payload: &[u8]) -> io::Result<bool> {
        self.bus.publish(&topic(replica), message.encode(&self.name, payload)).await
    }

    /// Sends the message that `make` gives for a ticket, and waits for the reply with that ticket.
    pub async fn ask(
        &self,
        replica: u64,
        patience: Duration,
        make: impl FnOnce(u64) -> Message,
    ) -> io::Result<Option<Reply>> {
        struct Waiting<'a>(&'a Replica, u64);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                lock(&self.0.replies).remove(&self.1);
            }
        }
        self.joined().await?;
        let (waiting, (sender, reply)) = (Waiting(self, random::number()), oneshot::channel());
        lock(&self.replies).insert(waiting.1, sender);
        if !self.tell(replica, make(waiting.1), &[]).await? {
            return Ok(None);
        }
        Ok(timeout(patience, reply).await.ok().and_then(Result::ok))
    }
}
