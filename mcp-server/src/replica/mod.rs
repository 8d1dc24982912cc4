//! One of several servers that share a store and a bus.

pub(crate) mod keys;
mod link;
mod message;
pub(crate) mod since;
mod work;

use std::sync::{Arc, OnceLock};

use tokio::task::JoinSet;

pub(crate) use self::{link::Replica, message::Message, work::Audience};
use crate::{Bus, Store};

/// Dropping it ends the replica's work.
pub(crate) struct Member {
    link: Arc<Replica>,
    audience: OnceLock<Arc<dyn Audience>>,
    work: OnceLock<JoinSet<()>>,
}

impl Member {
    pub fn new(bus: Box<dyn Bus>, store: Arc<dyn Store>) -> Self {
        let link = Arc::new(Replica::new(bus, store));
        Self { link, audience: OnceLock::new(), work: OnceLock::new() }
    }

    /// Has `audience` hear the others: at once in a runtime, or else from the first use in one.
    pub fn join(&self, audience: impl Audience) {
        self.audience.get_or_init(|| Arc::new(audience));
        self.link();
    }

    pub fn link(&self) -> &Arc<Replica> {
        if self.work.get().is_none()
            && let Some(audience) = self.audience.get()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            self.work.get_or_init(|| work::start(&self.link, audience));
        }
        &self.link
    }
}
