//! A host's catalog as one server.

mod mirror;
mod parking;
mod resources;
mod watches;

use std::sync::Arc;

use mcplane_core::method;
use mcplane_runtime::task::lock;
use mcplane_server::{BuildError, Request, Server, ServerBuilder, middleware::Next};

use self::{mirror::Mirror, parking::Parking, watches::Watches};
use crate::Host;

pub(crate) fn serve(host: &Host, server: ServerBuilder) -> Result<Server, BuildError> {
    let parking = Arc::new(Parking::new(host.shared.clone()));
    let watches = Arc::new(Watches::new(host.shared.clone()));
    let (catalog, watcher) = (host.catalog(), watches.clone());
    let instructions = Some(catalog.instructions()).filter(|text| !text.is_empty());
    let server = instructions
        .into_iter()
        .fold(server, ServerBuilder::instructions)
        .dynamic()
        .mount(resources::fallback(&parking));
    let server = server.visibility(|request, item| {
        request.method() != method::LIST_TEMPLATES || item.id() != resources::ANY_URI
    });
    let server = server.middleware(move |request: Request, next: Next| {
        let watches = watcher.clone();
        async move {
            let response = next.run(request.clone()).await?;
            watches.watch_for(&request).await.map(|()| response)
        }
    });
    let (server, mut catalogs) = (server.build()?, host.shared.catalog.subscribe());
    let mut mirror = Mirror::new(parking, server.clone());
    mirror.show(&catalogs.borrow_and_update());

    lock(&host.tasks).spawn(watches.relay_to(server.clone()));
    lock(&host.tasks).spawn(async move {
        while catalogs.changed().await.is_ok() {
            let catalog = catalogs.borrow_and_update().clone();
            mirror.show(&catalog);
        }
    });
    Ok(server)
}
