//! A host's catalog as one server.

mod mirror;
mod parking;
mod relay;
mod resources;
mod switchboard;

use std::sync::Arc;

use mcplane_core::method;
use mcplane_runtime::task::lock;
use mcplane_server::{BuildError, Request, Server, ServerBuilder, middleware::Next};

use self::{mirror::Mirror, parking::Parking, resources::Watches};
pub(crate) use self::{relay::Relay, switchboard::Switchboard};
use crate::{Host, host::Shared};

/// What a gateway's routes share.
struct Gateway {
    host: Arc<Shared>,
    parking: Parking,
    watches: Watches,
}

pub(crate) fn serve(host: &Host, server: ServerBuilder) -> Result<Server, BuildError> {
    let gateway = Arc::new(Gateway {
        host: host.shared.clone(),
        parking: Parking::default(),
        watches: Watches::default(),
    });
    let (catalog, watcher) = (host.catalog(), gateway.clone());
    let instructions = Some(catalog.instructions()).filter(|text| !text.is_empty());
    let server = instructions
        .into_iter()
        .fold(server, ServerBuilder::instructions)
        .dynamic()
        .mount(resources::fallback(&gateway));
    let server = server.visibility(|request, item| {
        request.method() != method::LIST_TEMPLATES || item.id() != resources::ANY_URI
    });
    let server = server.middleware(move |request: Request, next: Next| {
        let gateway = watcher.clone();
        async move {
            let response = next.run(request.clone()).await?;
            gateway.watch_for(&request).await.map(|()| response)
        }
    });
    let (server, mut catalogs) = (server.build()?, host.shared.catalog.subscribe());
    let mut mirror = Mirror::new(gateway.clone(), server.clone());
    mirror.show(&catalogs.borrow_and_update());

    lock(&host.tasks).spawn(gateway.watches.relay_to(server.clone()));
    lock(&host.tasks).spawn(async move {
        while catalogs.changed().await.is_ok() {
            let catalog = catalogs.borrow_and_update().clone();
            mirror.show(&catalog);
        }
    });
    Ok(server)
}
