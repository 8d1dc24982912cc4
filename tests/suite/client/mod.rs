mod calls;
mod children;
mod eras;
mod handlers;
mod leniency;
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

#[tokio::test]
async fn a_call_for_nothing_drops_the_output() {
    let server = mcplane_tests::sampler::server().build().unwrap();
    let (client, _) = mcplane::testing::connect(&server, mcplane::Era::Modern).await;
    let sum = serde_json::json!({ "a": 1, "b": 2 });
    assert!(client.call::<()>("add", &sum).await.is_ok());
    assert!(client.call::<Option<bool>>("add", &sum).await.is_err());
}
