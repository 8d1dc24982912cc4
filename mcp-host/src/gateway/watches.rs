//! Passes callers' subscriptions to the server that has each URI.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_client::Subscription;
use mcplane_core::{
    method,
    types::{Change, ListenParams, RpcError},
};
use mcplane_runtime::{ChangeQueue, task::lock};
use mcplane_server::{Request, Result, Server};
use tokio::task::AbortHandle;

use crate::host::Shared;

const MOST_WATCHED: usize = 4096;
/// How often subscriptions that no caller wants any more are ended.
const SWEEP_EVERY: Duration = Duration::from_secs(10);

/// The URIs that are watched upstream, and the changes that have come of them.
pub(super) struct Watches {
    host: Arc<Shared>,
    all: Arc<Mutex<HashMap<String, Watch>>>,
    changes: Arc<ChangeQueue>,
}

struct Watch {
    task: AbortHandle,
    /// Whether it has been asked for since the last sweep. Its subscriber may not be counted yet.
    is_new: bool,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Watches {
    pub fn new(host: Arc<Shared>) -> Self {
        Self { host, all: Arc::default(), changes: Arc::default() }
    }

    pub fn relay_to(&self, server: Server) -> impl Future<Output = ()> + use<> {
        let (all, changes) = (self.all.clone(), self.changes.clone());
        async move {
            let mut sweeps = tokio::time::interval(SWEEP_EVERY);
            loop {
                tokio::select! {
                    Some(Change::Resource(uri)) = changes.next() => server.resource_updated(uri).await,
                    _ = sweeps.tick() => lock(&all).retain(|uri, watch| std::mem::take(&mut watch.is_new) || server.is_watched(uri)),
                }
            }
        }
    }
}

async fn subscribe(host: &Shared, uri: &str) -> Option<Subscription> {
    let client = host.catalog.borrow().server_of(uri)?.client()?.clone();
    client.subscribe([Change::Resource(uri.to_owned())]).await.ok()
}

/// Follows `uri` over restarts of its server, each of which may have changed it.
async fn follow(
    host: Arc<Shared>,
    uri: String,
    mut subscription: Option<Subscription>,
    changes: Arc<ChangeQueue>,
) {
    let (change, mut catalogs) = (Change::Resource(uri.clone()), host.catalog.subscribe());
    loop {
        while let Some(subscription) = &mut subscription
            && let Some(Ok(_)) = subscription.next().await
        {
            changes.push(&change);
        }
        let _ = tokio::time::timeout(SWEEP_EVERY, catalogs.changed()).await;
        subscription = subscribe(&host, &uri)
            .await
            .filter(|it| !it.granted().is_empty())
            .inspect(|_| changes.push(&change));
    }
}

impl Watches {
    /// Subscribes upstream to what `request` subscribes to here, before the caller is answered.
    pub(super) async fn watch_for(&self, request: &Request) -> Result<()> {
        let uris = match request.method() {
            method::SUBSCRIBE => Vec::from_iter(request.target().map(str::to_owned)),
            method::LISTEN => serde_json::from_str::<ListenParams>(request.params())?
                .notifications
                .resource_subscriptions
                .unwrap_or_default(),
            _ => return Ok(()),
        };
        for uri in uris {
            if lock(&self.all).get_mut(&uri).map(|watch| watch.is_new = true).is_some() {
                continue;
            }
            let (subscription, mut all) = (subscribe(&self.host, &uri).await, lock(&self.all));
            if all.len() >= MOST_WATCHED {
                return Err(RpcError::new(
                    RpcError::BUSY,
                    format!("Too many resources are watched (the limit is {MOST_WATCHED})"),
                )
                .into());
            }
            all.entry(uri.clone()).or_insert_with(|| {
                let task = tokio::spawn(follow(
                    self.host.clone(),
                    uri,
                    subscription,
                    self.changes.clone(),
                ));
                Watch { task: task.abort_handle(), is_new: true }
            });
        }
        Ok(())
    }
}
