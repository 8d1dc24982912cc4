//! A replica's two tasks: sending its changes, and hearing the others.

use std::{
    io,
    sync::{Arc, Weak, atomic::Ordering::SeqCst},
    time::Duration,
};

use mcplane_runtime::task::{lock, poll_once};
use tokio::task::JoinSet;

use super::{EVERYONE, Message, Replica, since, topic};
use crate::{
    Server,
    http::{remote, sessions},
    server::Shared,
};

const RETRY: Duration = Duration::from_millis(200);
const MOST_AT_ONCE: usize = 256;

pub(super) fn start(server: &Server, link: &Arc<Replica>) -> JoinSet<()> {
    let mut work = JoinSet::new();
    work.spawn(send(link.clone()));
    work.spawn(listen(Arc::downgrade(&server.0), link.clone()));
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

async fn listen(server: Weak<Shared>, link: Arc<Replica>) {
    let (mut has_joined, mut has_failed) = (false, false);
    loop {
        let error = hear(&server, &link, &mut has_joined, has_failed).await.err();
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
    weak: &Weak<Shared>,
    link: &Arc<Replica>,
    has_joined: &mut bool,
    is_late: bool,
) -> io::Result<()> {
    let (own, server) =
        (topic(link.id), || weak.upgrade().map(Server).ok_or(io::ErrorKind::NotConnected));
    let (mut all, mut own) =
        tokio::try_join!(link.bus.subscribe(EVERYONE), link.bus.subscribe(&own))?;
    since::mark(&server()?, *has_joined).await?;
    *has_joined = true;
    link.is_live.send_replace(true);
    if is_late {
        sessions::reload_all(&server()?).await;
        server()?.0.hub.publish_all();
        tracing::warn!("this replica hears the others, and its subscribers are told to refresh");
    }
    let mut renewals = tokio::time::interval(since::RENEW_EVERY);
    loop {
        let bytes = tokio::select! {
            bytes = all.recv() => bytes,
            bytes = own.recv() => bytes,
            _ = renewals.tick() => {
                since::mark(&server()?, false).await?;
                continue;
            }
        };
        let Some(bytes) = bytes else { return Ok(()) };
        let Some((_, message, payload)) =
            Message::decode(&bytes).filter(|(sender, ..)| *sender != link.name)
        else {
            continue;
        };
        let server = server()?;
        match message {
            Message::Changed(changes) => {
                changes.changes().for_each(|change| server.0.hub.publish(&change))
            }
            Message::Gap => server.0.hub.publish_all(),
            Message::Task(id) => server.0.tasks.wake(&id),
            Message::Events { ticket, .. } => {
                if let Some(waiter) = lock(&link.replies).remove(&ticket) {
                    let _ = waiter.send((message, payload.to_vec()));
                }
            }
            message => remote::take(&server, link, message, payload).await,
        }
    }
}
