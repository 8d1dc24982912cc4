//! Passes each person's subscriptions to their own connection, and its changes back to them alone.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_core::{
    method,
    types::{Change, RpcError},
};
use mcplane_runtime::{Latch, SetOnDrop, task::lock};
use mcplane_server::{Context, Result, Server, Subscriber};
use serde_json::json;

use super::errors::passed_on;
use crate::{
    HostError, Watch,
    catalog::{Part, ServerId},
    pipeline::{Address, Pipeline, Request},
    policy::Mark,
    upstream::{Backoff, Owner},
};

/// Limits the URIs that a gateway watches. Past the limit, the request gets -31000.
const MOST_WATCHED: usize = 16_384;
const MOST_OF_A_CALLER: usize = 4096;
/// How often a subscription is ended if no caller wants it any more.
const LOOK_EVERY: Duration = Duration::from_secs(10);

/// Whose subscription it is, and to which URI as they know that.
type Key = (Owner, String);

struct Watched {
    /// Whether it has been asked for since the last look. Its subscriber may not be counted yet.
    is_new: bool,
    /// Ends its follower.
    _end: SetOnDrop,
}

#[derive(Default)]
struct Table {
    watched: HashMap<Key, Watched>,
    /// How many each principal has.
    shares: HashMap<String, usize>,
}

pub(super) struct Watches {
    pipeline: Arc<Pipeline>,
    table: Mutex<Table>,
}

impl Watches {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, table: Mutex::default() }
    }

    /// Subscribes to `own` of `part` before the caller is answered, and says whether they may watch `uri`.
    pub async fn watch(
        self: &Arc<Self>,
        ctx: &Context,
        uri: &str,
        part: &Part,
        own: String,
    ) -> Result<bool> {
        let (caller, session) = (ctx.caller(), ctx.request().session());
        let params = json!({ "uri": own }).to_string();
        let request = Request::new(Address::Server(part.name()), method::SUBSCRIBE, &params);
        let request = Request { caller, session, part_of: Some(ctx), ..request };
        let is_outbound =
            || part.rules.marks(part.name(), &own, None, None).contains(&Mark::Outbound);
        let watch = match Box::pin(self.pipeline.watch(&request)).await {
            Ok(watch) => Some(watch),
            // It is watched once its server is back, and by then the flow rule no longer sees its caller.
            Err(HostError::Unavailable(_)) if !is_outbound() => None,
            Err(error @ HostError::Io(_)) => return Err(passed_on(method::SUBSCRIBE, error)),
            Err(_) => return Ok(false),
        };
        let key =
            (self.pipeline.servers.get(part.id).upstream.owner(caller, session), uri.to_owned());
        let Table { watched, shares } = &mut *lock(&self.table);
        if let Some(watched) = watched.get_mut(&key) {
            watched.is_new = true;
            return Ok(true);
        }
        if watched.len() >= MOST_WATCHED || shares.get(&key.0.principal) >= Some(&MOST_OF_A_CALLER)
        {
            let message = format!(
                "Too many resources are watched (the limit is {MOST_OF_A_CALLER} for a caller, and {MOST_WATCHED} in all)"
            );
            return Err(RpcError::new(RpcError::BUSY, message).into());
        }
        *shares.entry(key.0.principal.clone()).or_default() += 1;
        let end = Latch::default();
        watched.insert(key.clone(), Watched { is_new: true, _end: SetOnDrop(end.clone()) });
        let follower =
            Follower { watches: self.clone(), gateway: ctx.server(), key, server: part.id, own };
        tokio::spawn(follower.run(watch, end));
        Ok(true)
    }

    pub fn has_any_of(&self, principal: &str) -> bool {
        lock(&self.table).shares.contains_key(principal)
    }

    pub fn forget_all_of(&self, principal: &str) {
        let Table { watched, shares } = &mut *lock(&self.table);
        if shares.remove(principal).is_some() {
            watched.retain(|(owner, _), _| owner.principal != principal);
        }
    }
}

/// Follows one resource for one person over restarts of its server, each of which may have changed it.
struct Follower {
    watches: Arc<Watches>,
    gateway: Server,
    key: Key,
    server: ServerId,
    own: String,
}

impl Follower {
    async fn run(self, watch: Option<Watch>, end: Latch) {
        tokio::select! {
            biased;
            () = end.wait() => {}
            () = self.watches.pipeline.servers.shared.closing.wait() => {}
            () = self.forget_when_unwanted() => {}
            () = self.follow(watch) => {}
        }
    }

    fn change(&self) -> Change {
        Change::Resource(self.key.1.clone())
    }

    /// The sessions and streams of its owner that watch it.
    fn subscribers(&self) -> Vec<Subscriber> {
        let mut all = self.gateway.subscribers(&self.change());
        let upstream = &self.watches.pipeline.servers.get(self.server).upstream;
        all.retain(|it| upstream.owner(it.caller.as_ref(), it.session.as_ref()) == self.key.0);
        all
    }

    /// Those of them who still have the right, and the server's part.
    fn listeners(&self) -> (Vec<Subscriber>, Option<Arc<Part>>) {
        let pipeline = &self.watches.pipeline;
        let (mut all, part) = (self.subscribers(), pipeline.servers.catalog.last_part(self.server));
        let part = part.filter(|part| !part.is_gone);
        all.retain(|it| {
            part.as_ref().is_some_and(|part| pipeline.may_hear(it.caller.as_ref(), part, &self.own))
        });
        (all, part)
    }

    fn tell(&self) {
        for subscriber in self.listeners().0.iter() {
            subscriber.tell(&self.change());
        }
    }

    async fn forget_when_unwanted(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let Table { watched, shares } = &mut *lock(&self.watches.table);
            let Some(own) = watched.get_mut(&self.key) else { return };
            if std::mem::take(&mut own.is_new) || !self.subscribers().is_empty() {
                continue;
            }
            watched.remove(&self.key);
            let principal = &self.key.0.principal;
            shares.entry(principal.clone()).and_modify(|count| *count -= 1);
            if shares.get(principal) == Some(&0) {
                shares.remove(principal);
            }
            return;
        }
    }

    async fn follow(&self, mut watch: Option<Watch>) {
        let servers = &self.watches.pipeline.servers;
        let (mut backoff, mut reloads) = (Backoff::new(), servers.reloads());
        loop {
            // What one connection has not granted is not asked of it again.
            let is_refused = watch.as_ref().is_some_and(|watch| !watch.is_granted());
            if let Some(mut watch) = watch.take() {
                while let Some(Ok(())) = watch.changed().await {
                    self.tell();
                }
            }
            let reconnected = servers.get(self.server).upstream.reconnected();
            tokio::select! {
                () = reconnected => {}
                _ = reloads.changed() => {}
                () = backoff.pause(), if !is_refused => {}
            }
            watch = self.renew().await;
            if watch.as_ref().is_some_and(Watch::is_granted) {
                self.tell();
            }
        }
    }

    async fn renew(&self) -> Option<Watch> {
        let (pipeline, (listeners, part)) = (&self.watches.pipeline, self.listeners());
        let (subscriber, part) = (listeners.first()?, part?);
        let caller = subscriber.caller.as_ref().map(|caller| pipeline.current(caller));
        let params = json!({ "uri": self.own }).to_string();
        let request = Request {
            caller: caller.as_ref(),
            session: subscriber.session.as_ref(),
            is_renewal: true,
            ..Request::new(Address::Server(part.name()), method::SUBSCRIBE, &params)
        };
        Box::pin(pipeline.watch(&request)).await.ok()
    }
}
