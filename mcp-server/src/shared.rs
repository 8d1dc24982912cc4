//! The settings and services that every layer of a server uses.

use std::sync::Arc;

use mcplane_core::{
    Revision,
    types::{CacheHint, Change, Implementation},
    wire::Stamp,
};
use mcplane_runtime::Limits;
use tokio::sync::watch;

#[cfg(feature = "http")]
use crate::replica::{Member, Message, Replica};
use crate::{MemoryStore, Store, hub::Hub, runners::Runners, seal::KeyRing, state::State};

pub(crate) struct Shared {
    pub info: Implementation,
    pub stamp: Stamp,
    pub instructions: Option<String>,
    /// Oldest first.
    pub revisions: Vec<Revision>,
    pub limits: Limits,
    pub list_cache: CacheHint,
    pub masks_errors: bool,
    pub state: State,
    pub store: Arc<dyn Store>,
    pub keys: KeyRing,
    pub hub: Arc<Hub>,
    pub tasks: Runners,
    /// Each committed handler holds a receiver of this.
    pub committed: watch::Sender<()>,
    #[cfg(feature = "http")]
    pub member: Option<Member>,
    /// What the HTTP edge keeps for this server. No layer below that edge looks into it.
    #[cfg(feature = "http")]
    pub endpoint: Box<dyn std::any::Any + Send + Sync>,
}

impl Shared {
    pub fn new(info: Implementation) -> Self {
        Self {
            stamp: Stamp::new(&info),
            info,
            instructions: None,
            revisions: Revision::ALL.to_vec(),
            limits: Limits::default(),
            list_cache: CacheHint::default(),
            masks_errors: false,
            state: State::default(),
            store: Arc::new(MemoryStore::new()),
            keys: KeyRing::new(Vec::new()),
            hub: Arc::default(),
            tasks: Runners::default(),
            committed: watch::Sender::default(),
            #[cfg(feature = "http")]
            member: None,
            #[cfg(feature = "http")]
            endpoint: Box::new(()),
        }
    }

    /// This server's link to the others, if it is a replica.
    #[cfg(feature = "http")]
    pub fn replica(&self) -> Option<&Arc<Replica>> {
        self.member.as_ref().map(Member::link)
    }

    /// Tells the other replicas, if there are any.
    #[cfg(feature = "http")]
    pub async fn tell_replicas(&self, message: Message) -> std::io::Result<()> {
        let Some(replica) = self.replica() else { return Ok(()) };
        replica.tell_all(message).await
    }

    /// Tells the subscribers of this server, and those of its replicas.
    pub fn publish(&self, change: &Change) {
        self.hub.publish(change);
        #[cfg(feature = "http")]
        self.replica().inspect(|replica| replica.announce(change));
    }

    pub async fn committed_handlers_end(&self) {
        let _ = tokio::time::timeout(self.limits.commit_time, self.committed.closed()).await;
    }
}
