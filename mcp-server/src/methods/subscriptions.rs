//! Which changes a caller may watch.

use mcplane_core::types::{Change, ListenParams, RpcError};

use super::resources;
use crate::{Result, catalog::Catalog, replay::Round, response::Outcome};

/// Any URI may be watched, since it may exist later, unless the server hides things from callers.
fn may_watch(catalog: &Catalog, round: &Round, uri: &str) -> Result<bool> {
    resources::check_length(round, uri)?;
    if !catalog.varies() {
        return Ok(true);
    }
    resources::resolve(catalog, uri)
        .map_or(Ok(false), |(entry, _)| catalog.is_usable(&round.request, &entry))
}

pub(super) fn subscribe(catalog: &Catalog, round: &Round) -> Result<Outcome> {
    let uri = round.request.named_target("uri")?;
    if !may_watch(catalog, round, uri)? {
        return Err(RpcError::resource_not_found(uri).into());
    }
    Ok(Outcome::Watch(vec![Change::Resource(uri.to_owned())]))
}

pub(super) fn listen(catalog: &Catalog, round: &Round) -> Result<Outcome> {
    let ListenParams { notifications: wanted, .. } = round.request.parse()?;
    if wanted.extra.contains_key("taskIds") {
        crate::tasks::ensure_followed(&round.request)?;
    }
    let limit = round.shared.limits.watched_resources;
    if wanted.resource_subscriptions.as_ref().is_some_and(|uris| uris.len() > limit) {
        let message = format!("A subscription may watch {limit} resources at most");
        return Err(RpcError::invalid_params(message).into());
    }
    let (offered, mut granted) = (catalog.registry().offered, Vec::new());
    for change in wanted.changes().filter(|change| offered.covers(change)) {
        if !matches!(&change, Change::Resource(uri) if !may_watch(catalog, round, uri)?) {
            granted.push(change);
        }
    }
    Ok(Outcome::Watch(granted))
}
