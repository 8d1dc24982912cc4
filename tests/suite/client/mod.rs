mod calls;
#[cfg(unix)]
mod children;
mod eras;
mod lists;
mod subscriptions;

use mcplane::{
    Era,
    client::{Client, ClientBuilder},
};
use mcplane_tests::wire::{self, Wire};

/// A client, and the wire on which the test plays its server.
pub async fn mock(builder: ClientBuilder, era: Era) -> (Client, Wire) {
    let (mut server, transport) = Wire::pair();
    let (client, ()) = tokio::join!(builder.revision(era).connect(transport), async {
        if era == Era::Modern {
            server.answer("server/discover", wire::discovery()).await;
        } else {
            server.answer("initialize", wire::greeting("2025-11-25")).await;
            server.expect("notifications/initialized").await;
        }
    });
    (client.unwrap(), server)
}
