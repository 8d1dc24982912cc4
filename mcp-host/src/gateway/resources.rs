//! Passes each read to the server that has its URI.

use std::sync::Arc;

use mcplane_core::types::{JsonObject, ReadResourceResult, ResourceTemplate, RpcError};
use mcplane_server::{Context, Result, Route};

use super::parking::Parking;
use crate::host::Shared;

/// The template of the route for URIs that no list has, such as those of links in results.
pub(super) const ANY_URI: &str = "{+uri}";

pub(super) fn fallback(parking: &Arc<Parking>) -> Route {
    let parking = parking.clone();
    Route::template(ResourceTemplate::new(ANY_URI, "any"), move |ctx, _: JsonObject| {
        read(parking.clone(), ctx)
    })
}

fn owner(host: &Shared, uri: &str) -> Option<String> {
    host.catalog.borrow().server_of(uri).map(|server| server.name.clone())
}

pub(super) async fn read(parking: Arc<Parking>, ctx: Context) -> Result<ReadResourceResult> {
    let uri = ctx.request().target().unwrap_or_default().to_owned();
    let server = owner(&parking.host, &uri).ok_or_else(|| RpcError::resource_not_found(&uri))?;
    let result = parking
        .pass(ctx, move |visit| Box::pin(async move { visit.read(&server, &uri).await }))
        .await?;
    // It was read with the gateway's credentials, so no shared cache may keep it.
    Ok(result.cache_scope(mcplane_core::types::CacheScope::PRIVATE))
}
