//! The one rule for what a caller may list and use.

use crate::{Error, Request, Result, replay::Round, route::Entry};

/// A request with no caller has every scope on stdio, where whoever started the process is its
/// only user, and none over HTTP.
fn has_scopes(request: &Request, scopes: &[String]) -> bool {
    scopes.is_empty()
        || request
            .caller()
            .map_or(!request.is_http(), |caller| scopes.iter().all(|scope| caller.has_scope(scope)))
}

fn is_visible(round: &Round, entry: &Entry) -> bool {
    round.server.0.visibility.as_ref().is_none_or(|rule| rule(&round.request, entry.item()))
}

/// Whether what a caller gets depends on who it is.
pub(super) fn varies(round: &Round) -> bool {
    round.server.0.visibility.is_some() || !round.server.registry().scopes.is_empty()
}

pub(super) fn is_listed(round: &Round, entry: &Entry) -> bool {
    is_visible(round, entry) && has_scopes(&round.request, &entry.route.scopes)
}

/// Whether the entry exists for this caller. It is an error if only scopes are lacking, since the
/// caller can get those.
pub(super) fn is_usable(round: &Round, entry: &Entry) -> Result<bool> {
    match is_visible(round, entry) {
        true if !has_scopes(&round.request, &entry.route.scopes) => {
            Err(Error::insufficient_scope(&entry.route.scopes))
        }
        is_visible => Ok(is_visible),
    }
}
