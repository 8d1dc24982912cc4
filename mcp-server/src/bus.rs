//! How replicas of a server tell each other things.

use std::{
    collections::HashMap,
    fmt, io,
    sync::{Arc, Mutex},
};

use mcplane_runtime::task::{BoxFuture, lock};
use tokio::sync::mpsc;

/// Carries messages between the replicas of a server. A message is published under a topic, and
/// reaches all who subscribe to that topic at that moment, in order. [`MemoryBus`] has an example.
pub trait Bus: Send + Sync + 'static {
    /// Sends `message`, and says whether anyone was subscribed.
    fn publish<'a>(&'a self, topic: &'a str, message: Vec<u8>) -> BoxFuture<'a, io::Result<bool>>;

    /// Subscribes to `topic`, and resolves once no later message can be missed. If a message is
    /// lost, whether to a broken connection or a full channel, the bus must close the channel and
    /// send no more.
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
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Bus, MemoryBus};
///
/// let bus = MemoryBus::new();
/// assert!(!bus.publish("news", b"unheard".to_vec()).await?);
///
/// let mut news = bus.subscribe("news").await?;
/// assert!(bus.publish("news", b"heard".to_vec()).await?);
/// assert_eq!(news.recv().await.unwrap(), b"heard");
/// # Ok(()) }
/// ```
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
