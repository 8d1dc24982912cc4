//! The tasks that run in this process: counting, waking and stopping them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, atomic::AtomicUsize},
};

use mcplane_runtime::task::lock;
use tokio::sync::{Notify, watch};

#[derive(Default)]
pub(crate) struct Runners {
    pub places_taken: AtomicUsize,
    pub bells: Mutex<HashMap<String, Arc<Notify>>>,
    /// Each runner holds a receiver.
    pub stopping: watch::Sender<bool>,
}

impl Runners {
    /// Resolves when no task runs here.
    #[cfg(feature = "http")]
    pub async fn ended(&self) {
        self.stopping.closed().await;
    }

    /// Fails the tasks that have not committed, and waits for the others.
    #[cfg(feature = "http")]
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        lock(&self.bells).values().for_each(|bell| bell.notify_one());
        self.ended().await;
    }

    /// Tells a task's runner, if it is here, that its record has changed.
    pub fn wake(&self, id: &str) {
        lock(&self.bells).get(id).inspect(|bell| bell.notify_one());
    }
}
