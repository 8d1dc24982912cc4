//! How replicas of a server tell each other things.

use std::{
    collections::HashMap,
    fmt, io,
    sync::{Arc, Mutex},
};

use mcplane_runtime::task::{BoxFuture, lock};
use tokio::sync::mpsc;

/// Messages under topics. Each reaches those who are subscribed at that moment, in order.
pub trait Bus: Send + Sync + 'static {
    /// Sends `message`, and says whether anyone was subscribed.
    fn publish<'a>(&'a self, topic: &'a str, message: Vec<u8>) -> BoxFuture<'a, io::Result<bool>>;

    /// Resolves once no message of `topic` can be missed. A gap is reported by closing the channel:
    /// as soon as one message is lost, whether to a broken connection or a full channel, no more come.
    fn subscribe<'a>(
        &'a self,
        topic: &'a str,
    ) -> BoxFuture<'a, io::Result<mpsc::Receiver<Vec<u8>>>>;
}

impl<B: Bus + ?Sized> Bus for Arc<B> {
    fn publish<'a>(&'a self, topic: &'a str, message: Vec<u8>) -> BoxFuture<'a, io::Result<bool>> {
        B::publish(self, topic, message)
    }

    fn subscribe<'a>(
        &'a self,
        topic: &'a str,
    ) -> BoxFuture<'a, io::Result<mpsc::Receiver<Vec<u8>>>> {
        B::subscribe(self, topic)
    }
}

type Subscribers = Vec<mpsc::Sender<Vec<u8>>>;

/// A [`Bus`] within this process, for tests of replicas. Clones are the same bus.
#[derive(Clone, Default)]
pub struct MemoryBus(Arc<Mutex<HashMap<String, Subscribers>>>);

impl MemoryBus {
    /// A bus with no subscribers.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Bus for MemoryBus {
    fn publish<'a>(&'a self, topic: &'a str, message: Vec<u8>) -> BoxFuture<'a, io::Result<bool>> {
        Box::pin(async move {
            let mut topics = lock(&self.0);
            let Some(subscribers) = topics.get_mut(topic) else { return Ok(false) };
            subscribers.retain(|subscriber| subscriber.try_send(message.clone()).is_ok());
            Ok(!subscribers.is_empty() || topics.remove(topic).is_none())
        })
    }

    fn subscribe<'a>(
        &'a self,
        topic: &'a str,
    ) -> BoxFuture<'a, io::Result<mpsc::Receiver<Vec<u8>>>> {
        const BACKLOG: usize = 1024;
        Box::pin(async move {
            let (sender, receiver) = mpsc::channel(BACKLOG);
            lock(&self.0).entry(topic.to_owned()).or_default().push(sender);
            Ok(receiver)
        })
    }
}

impl fmt::Debug for MemoryBus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryBus").finish_non_exhaustive()
    }
}
