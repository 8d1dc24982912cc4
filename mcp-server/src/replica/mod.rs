//! One of several servers that share a store and a bus: telling the others, and listening to them.
//!
//! A replica is *live* while it is subscribed to the bus. When a subscription breaks, it tries again until it is live. The
//! bus may lose any message, so these invariants hold:
//!
//! - No call waits for the bus in order to announce a change. Changes are queued, and sent again until the bus takes them.
//! - A loss is made up for. A replica that has missed messages tells its subscribers to refresh, and one whose queue has
//!   overflowed has all the others do so.
//! - A reply goes only to the [`Mailbox`] with its ticket, and is dropped if that has gone. Every wait for one has a limit.
//! - A replica ignores its own messages.

mod message;

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use mcplane_core::types::Change;
use mcplane_runtime::{
    ChangeQueue,
    task::{BoxFuture, lock, poll_once},
};
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
    time::timeout,
};

pub(crate) use self::message::{Message, Piece, ResumeCall};
use crate::{Bus, Store, random, store_age};

/// Joins a server to the other replicas. Dropping it ends the replica's work.
pub(crate) struct BusConnection {
    link: Arc<Replica>,
    handler: OnceLock<Arc<dyn BusHandler>>,
    work: OnceLock<JoinSet<()>>,
}

impl BusConnection {
    pub fn new(bus: Box<dyn Bus>, store: Arc<dyn Store>) -> Self {
        let link = Arc::new(Replica::new(bus, store));
        Self { link, handler: OnceLock::new(), work: OnceLock::new() }
    }

    /// Has `handler` hear the others: at once in a runtime, or else from the first use in one.
    pub fn join(&self, handler: impl BusHandler) {
        self.handler.get_or_init(|| Arc::new(handler));
        self.link();
    }

    pub fn link(&self) -> &Arc<Replica> {
        if self.work.get().is_none()
            && let Some(handler) = self.handler.get()
            && tokio::runtime::Handle::try_current().is_ok()
        {
            self.work.get_or_init(|| start(&self.link, handler));
        }
        &self.link
    }
}

/// How many changes may wait for the bus. Past it, the others are told that everything has changed.
const MOST_WAITING: usize = 10_000;
/// How long a request waits for this replica to join the bus.
const JOINING: Duration = Duration::from_secs(2);
pub(crate) const EVERYONE: &str = "all";

/// A message and its payload.
type Received = (Message, Vec<u8>);

pub(crate) struct Replica {
    pub(crate) bus: Box<dyn Bus>,
    pub(crate) store: Arc<dyn Store>,
    /// 24 bits, which the ids of its questions and streams carry. Two that share it only get each
    /// other's messages too.
    pub id: u64,
    /// Tells its own messages from all others.
    pub(crate) name: String,
    pub(crate) changes: ChangeQueue,
    pub(crate) has_lost_changes: AtomicBool,
    /// How many changes have been taken from the queue and not yet sent.
    pub(crate) sending: AtomicUsize,
    pub(crate) is_live: watch::Sender<bool>,
    /// The exchanges under way, by ticket. Each holds a place among the open streams, the running
    /// requests or the paused calls.
    mailboxes: Mutex<HashMap<u64, mpsc::Sender<Received>>>,
}

/// Takes the messages of one exchange with another replica, for as long as it lives.
pub(crate) struct Mailbox {
    replica: Arc<Replica>,
    pub ticket: u64,
    messages: mpsc::Receiver<Received>,
}

impl Mailbox {
    /// The next message, if one comes within `patience`.
    pub async fn next(&mut self, patience: Duration) -> Option<Received> {
        timeout(patience, self.messages.recv()).await.ok()?
    }
}

impl Drop for Mailbox {
    fn drop(&mut self) {
        lock(&self.replica.mailboxes).remove(&self.ticket);
    }
}

pub(crate) fn topic(replica: u64) -> String {
    format!("replica:{replica}")
}

impl Replica {
    pub(crate) fn new(bus: Box<dyn Bus>, store: Arc<dyn Store>) -> Self {
        Self {
            bus,
            store,
            id: random::number() >> 28,
            name: random::id(),
            changes: ChangeQueue::default(),
            has_lost_changes: AtomicBool::new(false),
            sending: AtomicUsize::new(0),
            is_live: watch::Sender::new(false),
            mailboxes: Mutex::default(),
        }
    }

    pub fn mailbox(self: &Arc<Self>, ticket: u64) -> Mailbox {
        // The two sides take turns, and only a `Stop` or a repeated message comes out of turn.
        self.mailbox_of_size(ticket, 4)
    }

    fn mailbox_of_size(self: &Arc<Self>, ticket: u64, size: usize) -> Mailbox {
        let (sender, messages) = mpsc::channel(size);
        lock(&self.mailboxes).insert(ticket, sender);
        Mailbox { replica: self.clone(), ticket, messages }
    }

    pub fn has_mailbox(&self, ticket: u64) -> bool {
        lock(&self.mailboxes).contains_key(&ticket)
    }

    /// Tells the `other` replica, in the background, that an exchange is given up.
    pub fn stop_exchange(self: &Arc<Self>, other: u64, ticket: u64) {
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            let replica = self.clone();
            runtime.spawn(async move { replica.tell(other, Message::Stop { ticket }, &[]).await });
        }
    }

    /// Puts a question to every other replica, and gives the answers that come within `time`.
    pub async fn survey(
        self: &Arc<Self>,
        question: &[u8],
        time: Duration,
    ) -> io::Result<Vec<Vec<u8>>> {
        self.joined().await?;
        let mut mailbox = self.mailbox_of_size(random::number(), MOST_AT_ONCE);
        let survey = Message::Survey { replica: self.id, ticket: mailbox.ticket };
        self.bus.publish(EVERYONE, survey.encode(&self.name, question)).await?;
        tokio::time::sleep(time).await;
        Ok(std::iter::from_fn(|| Some(mailbox.messages.try_recv().ok()?.1)).collect())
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
        if self.changes.waiting() < MOST_WAITING {
            self.changes.push(change)
        } else {
            self.has_lost_changes.store(true, SeqCst)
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
        self: &Arc<Self>,
        replica: u64,
        patience: Duration,
        make: impl FnOnce(u64) -> Message,
    ) -> io::Result<Option<Received>> {
        self.joined().await?;
        let mut mailbox = self.mailbox(random::number());
        if !self.tell(replica, make(mailbox.ticket), &[]).await? {
            return Ok(None);
        }
        Ok(mailbox.next(patience).await)
    }
}

const RETRY: Duration = Duration::from_millis(200);
const MOST_AT_ONCE: usize = 256;

/// Whatever acts on the messages of the other replicas.
pub(crate) trait BusHandler: Send + Sync + 'static {
    fn take<'a>(&'a self, message: Message, payload: &'a [u8]) -> BoxFuture<'a, ()>;

    /// Makes up for messages that may have been lost.
    fn catch_up(&self) -> BoxFuture<'_, ()>;
}

pub(crate) fn start(link: &Arc<Replica>, handler: &Arc<dyn BusHandler>) -> JoinSet<()> {
    let mut work = JoinSet::new();
    work.spawn(send(link.clone()));
    work.spawn(listen(link.clone(), handler.clone()));
    work
}

async fn send(link: Arc<Replica>) {
    while let Some(first) = link.changes.next().await {
        link.sending.store(1, SeqCst);
        let mut changes = vec![first];
        while changes.len() < MOST_AT_ONCE
            && let std::task::Poll::Ready(Some(change)) =
                poll_once(&mut std::pin::pin!(link.changes.next())).await
        {
            changes.push(change);
        }
        let message = || Message::Changed(changes.iter().cloned().collect());
        while link.tell_all(message()).await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        if link.has_lost_changes.swap(false, SeqCst) {
            while link.tell_all(Message::Gap).await.is_err() {
                tokio::time::sleep(RETRY).await;
            }
        }
        link.sending.store(0, SeqCst);
    }
}

async fn listen(link: Arc<Replica>, handler: Arc<dyn BusHandler>) {
    let (mut has_joined, mut has_failed) = (false, false);
    loop {
        let error = hear(&link, &*handler, &mut has_joined, has_failed).await.err();
        if link.is_live.send_replace(false) || !has_failed {
            tracing::error!(
                error = error.map(tracing::field::display),
                "this replica cannot hear the others, and keeps trying"
            );
        }
        has_failed = true;
        tokio::time::sleep(RETRY).await;
    }
}

/// Joins the bus, and acts on its messages until there is a gap.
async fn hear(
    link: &Replica,
    handler: &dyn BusHandler,
    has_joined: &mut bool,
    is_late: bool,
) -> io::Result<()> {
    let own = topic(link.id);
    let (mut all, mut own) =
        tokio::try_join!(link.bus.subscribe(EVERYONE), link.bus.subscribe(&own))?;
    store_age::mark(&*link.store, *has_joined).await?;
    *has_joined = true;
    link.is_live.send_replace(true);
    if is_late {
        handler.catch_up().await;
        tracing::warn!("this replica hears the others, and its subscribers are told to refresh");
    }
    let mut renewals = tokio::time::interval(store_age::RENEW_EVERY);
    loop {
        let bytes = tokio::select! {
            bytes = all.recv() => bytes,
            bytes = own.recv() => bytes,
            _ = renewals.tick() => {
                store_age::mark(&*link.store, false).await?;
                continue;
            }
        };
        let Some(bytes) = bytes else { return Ok(()) };
        let Some((_, message, payload)) =
            Message::decode(&bytes).filter(|(sender, ..)| *sender != link.name)
        else {
            continue;
        };

        let Some(ticket) = message.mailbox() else {
            handler.take(message, payload).await;
            continue;
        };
        if let Some(mailbox) = lock(&link.mailboxes).get(&ticket) {
            let _ = mailbox.try_send((message, payload.to_vec()));
        }
    }
}
