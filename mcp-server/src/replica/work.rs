//! A replica's two tasks: sending its changes, and hearing the others.

use std::{
    io,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use mcplane_runtime::task::{BoxFuture, lock, poll_once};
use tokio::task::JoinSet;

use super::{
    Message, Replica,
    link::{EVERYONE, topic},
    since,
};

const RETRY: Duration = Duration::from_millis(200);
const MOST_AT_ONCE: usize = 256;

/// Whatever acts on the messages of the other replicas.
pub(crate) trait Audience: Send + Sync + 'static {
    fn take<'a>(&'a self, message: Message, payload: &'a [u8]) -> BoxFuture<'a, ()>;

    /// Makes up for messages that may have been lost.
    fn catch_up(&self) -> BoxFuture<'_, ()>;
}

pub(super) fn start(link: &Arc<Replica>, audience: &Arc<dyn Audience>) -> JoinSet<()> {
    let mut work = JoinSet::new();
    work.spawn(send(link.clone()));
    work.spawn(listen(link.clone(), audience.clone()));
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

async fn listen(link: Arc<Replica>, audience: Arc<dyn Audience>) {
    let (mut has_joined, mut has_failed) = (false, false);
    loop {
        let error = hear(&link, &*audience, &mut has_joined, has_failed).await.err();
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
    audience: &dyn Audience,
    has_joined: &mut bool,
    is_late: bool,
) -> io::Result<()> {
    let own = topic(link.id);
    let (mut all, mut own) =
        tokio::try_join!(link.bus.subscribe(EVERYONE), link.bus.subscribe(&own))?;
    since::mark(link, *has_joined).await?;
    *has_joined = true;
    link.is_live.send_replace(true);
    if is_late {
        audience.catch_up().await;
        tracing::warn!("this replica hears the others, and its subscribers are told to refresh");
    }
    let mut renewals = tokio::time::interval(since::RENEW_EVERY);
    loop {
        let bytes = tokio::select! {
            bytes = all.recv() => bytes,
            bytes = own.recv() => bytes,
            _ = renewals.tick() => {
                since::mark(link, false).await?;
                continue;
            }
        };
        let Some(bytes) = bytes else { return Ok(()) };
        let Some((_, message, payload)) =
            Message::decode(&bytes).filter(|(sender, ..)| *sender != link.name)
        else {
            continue;
        };

        match message {
            Message::Events { ticket, .. } => {
                if let Some(waiter) = lock(&link.replies).remove(&ticket) {
                    let _ = waiter.send((message, payload.to_vec()));
                }
            }
            message => audience.take(message, payload).await,
        }
    }
}
