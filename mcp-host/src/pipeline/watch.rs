//! A subscription to a resource. It passes the first three stages, and each of its changes is a delivery.

use std::{
    fmt,
    sync::{Arc, Weak},
};

use mcplane_client::Subscription;
use mcplane_core::{json::quote, types::Change};
use mcplane_server::Caller;

use super::{Pipeline, Request, call::Call, is_revoked, resolve};
use crate::{
    HostError, Reason,
    audit::Outcome,
    catalog::{Objection, Part},
    error::Result,
    exit::Exit,
    policy::Facts,
    upstream::Lease,
};

/// The changes of one resource. [`Host::watch`](crate::Host::watch) makes one, and dropping it
/// unsubscribes.
pub struct Watch {
    changes: Subscription,
    /// Present for as long as changes can come.
    lease: Option<Lease>,
    pipeline: Weak<Pipeline>,
    exit: Exit,
    server: String,
    uri: String,
}

impl Pipeline {
    /// Watches the resource that a `resources/subscribe` names, if it may be watched.
    pub async fn watch(self: &Arc<Self>, request: &Request<'_>) -> Result<Watch> {
        let call = &Call::read(self, request);
        let mut record = call.record();
        let stages = async {
            let resolved = resolve::resolve(call, &mut record).await?;
            let approved = resolved.authorize(call, &mut record).await?.approve(call).await?;
            let sending = approved.connect(call, &mut record).await?;
            let (part, uri) = (&sending.authorized.resolved.part, &sending.authorized.resolved.own);
            let change = Change::Resource(part.real_uri(uri).unwrap_or_else(|| uri.clone()));
            let changes = match sending.lease.connection.client.subscribe([change]).await {
                Ok(changes) => changes,
                Err(error) => {
                    return Err(sending.inspect_error(call, &mut record, error.into()).await);
                }
            };
            record.outcome = Outcome::Ok;
            Ok(Watch {
                lease: (!changes.granted().is_empty()).then(|| sending.lease.clone()),
                changes,
                pipeline: Arc::downgrade(self),
                exit: call.shared().exit.clone(),
                server: part.name().to_owned(),
                uri: uri.clone(),
            })
        };
        stages.await.map_err(|error| self.refuse(&mut record, error))
    }

    /// Whether `caller` may hear of the resource `uri` of `part`, with the rights that they have now.
    pub fn may_hear(&self, caller: Option<&Caller>, part: &Part, uri: &str) -> bool {
        let current = caller.map(|caller| self.current(caller));
        !is_revoked(caller) && !part.denies_resource(uri, &mut Facts::of_caller(current.as_ref()))
    }
}

impl Watch {
    /// Whether the server has agreed to announce the resource's changes.
    pub fn is_granted(&self) -> bool {
        !self.changes.granted().is_empty()
    }

    /// Waits for the next change. It gives `None` once the server has ended the subscription, or has been
    /// replaced. A change that a new policy denies is an error.
    pub async fn next(&mut self) -> Option<Result<Change>> {
        if let Err(error) = self.changed().await? {
            return Some(Err(error));
        }
        let pipeline = self.pipeline.upgrade()?;
        if !pipeline.may_hear(
            None,
            &*pipeline.servers.catalog.server(&self.server).ok()?,
            &self.uri,
        ) {
            let message =
                format!("{} is no longer watched: {}", quote(&self.uri), Objection::Denied);
            return Some(Err(HostError::refused(Reason::Denied, message)));
        }
        Some(Ok(Change::Resource(self.uri.clone())))
    }

    /// Waits for the next change, which nobody has been found to have the right to yet.
    pub(crate) async fn changed(&mut self) -> Option<Result<()>> {
        let connection = self.lease.as_ref()?.connection.clone();
        let change = tokio::select! {
            biased;
            change = self.changes.next() => change,
            () = connection.ended() => connection.failure().map(Err),
        };
        if !matches!(change, Some(Ok(_))) || connection.has_ended() {
            self.lease = None;
        }
        Some(change?.map(drop).map_err(|error| self.exit.error(error)))
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("is_granted", &self.is_granted()).finish_non_exhaustive()
    }
}
