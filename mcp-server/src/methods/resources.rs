//! `resources/read`.

use std::sync::Arc;

use mcplane_core::types::{CacheScope, JsonObject, ReadResourceResult, RpcError};
use mcplane_runtime::task::BoxFuture;

use super::run;
use crate::{
    Context, Result,
    catalog::Catalog,
    replay::Round,
    response::Outcome,
    route::{Entry, Kind, Offer},
};

pub(super) async fn read(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let reading = start(catalog, round, round.request.named_target("uri")?)?;
    run::asking(round, reading, |result| Ok(Outcome::Resource(Box::new(result)))).await
}

pub(super) fn check_length(round: &Round, uri: &str) -> Result<()> {
    let limit = round.shared.limits.uri_bytes;
    if uri.len() > limit {
        return Err(
            RpcError::invalid_params(format!("A URI may have {limit} bytes at most")).into()
        );
    }
    Ok(())
}

/// The route that serves `uri`, and its variables. Visibility plays no part in the choice, so that
/// a broad template cannot serve what a hidden route holds.
pub(super) fn resolve(catalog: &Catalog, uri: &str) -> Option<(Arc<Entry>, JsonObject)> {
    let registry = catalog.registry();
    if let Some(entry) = registry.get(Kind::Resource, uri) {
        return Some((entry.clone(), JsonObject::new()));
    }
    let candidates = registry.candidates(uri);
    drop(registry);
    candidates.into_iter().find_map(|entry| {
        let values = entry.template.as_ref()?.matches(uri)?;
        let values =
            values.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect();
        Some((entry, values))
    })
}

/// Starts to read `uri` for this round's caller.
pub(super) fn start(
    catalog: &Catalog,
    round: &Arc<Round>,
    uri: &str,
) -> Result<BoxFuture<'static, Result<ReadResourceResult>>> {
    check_length(round, uri)?;
    let (entry, variables) = match resolve(catalog, uri) {
        Some(found) if catalog.is_usable(&round.request, &found.0)? => found,
        _ => return Err(RpcError::resource_not_found(uri).into()),
    };
    let (mime_type, handler) = match &entry.route.offer {
        Offer::Resource(resource, handler) => (resource.mime_type.clone(), handler),
        Offer::Template(template, handler) => (template.mime_type.clone(), handler),
        _ => unreachable!("it was found as a resource"),
    };
    let reading = handler(Context::new(round.clone()), entry.admit(variables, uri.len())?);
    let (uri, cache) = (uri.to_owned(), entry.route.cache.clone());
    Ok(Box::pin(async move {
        let found = reading.await?.filter(|result| !result.contents.is_empty());
        let mut result = found.ok_or_else(|| RpcError::resource_not_found(&uri))?;
        for part in result.contents.iter_mut().filter(|part| part.uri.is_empty() || part.uri == uri)
        {
            part.uri.clone_from(&uri);
            part.mime_type = part.mime_type.take().or_else(|| mime_type.clone());
        }
        result.ttl_ms.get_or_insert(cache.ttl_ms());
        result.cache_scope.get_or_insert(cache.scope);
        if !entry.route.scopes.is_empty() {
            result.cache_scope = Some(CacheScope::PRIVATE);
        }
        Ok(result)
    }))
}
