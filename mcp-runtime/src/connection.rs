//! Runs a session over a transport, from its first message to its last.

use std::{io, sync::Arc};

use crate::{
    Limits, Link, Peer, Transport,
    session::{Handler, Session, Side, closed},
    task::BoxFuture,
};

/// Joins `handler` to a transport. The future runs the connection, and dropping it ends it.
pub fn start(
    transport: impl Transport,
    handler: Arc<dyn Handler>,
    side: Side,
    limits: Limits,
) -> (Peer, impl Future<Output = Result<(), Arc<io::Error>>> + Send + 'static) {
    let peer = Peer::new(limits.outbox_bytes, Arc::default());
    let session = Session::new(peer.clone(), handler, side, limits);
    let wire = Box::pin(transport.run(Link::new(session.clone())));
    (peer, Ending(session).run(wire))
}

/// Releases everyone who waits on a session, however it ends.
struct Ending(Arc<Session>);

impl Ending {
    async fn run(self, wire: BoxFuture<'static, io::Result<()>>) -> Result<(), Arc<io::Error>> {
        let session = &self.0;
        let outcome = tokio::select! {
            outcome = wire => outcome.map_err(Arc::new),
            error = session.drain() => Err(Arc::new(error)),
        };
        session.abort(outcome.clone().err().unwrap_or_else(closed));
        session.handler.close().await;
        outcome
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        self.0.abort(closed());
    }
}
