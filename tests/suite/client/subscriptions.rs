//! One stream of changes, whatever the era.

use mcplane::{Era, protocol::Change};
use mcplane_tests::wire::{self, bounded};
use serde_json::json;

use super::mock;
use crate::{assert_says, client};

fn resource(uri: &str) -> Change {
    Change::Resource(uri.into())
}

#[tokio::test]
async fn a_legacy_uri_is_unsubscribed_with_its_last_subscription_and_its_parts_count() {
    let (client, mut server) = mock(client(), Era::Legacy).await;
    let mut subscribe = async || {
        tokio::join!(
            client.subscribe([resource("a://dir")]),
            server.answer("resources/subscribe", json!({}))
        )
        .0
    };
    let (first, mut second) = (subscribe().await.unwrap(), subscribe().await.unwrap());
    drop(first);
    for uri in ["a://directory", "a://dir/file"] {
        server
            .send(&wire::notification("notifications/resources/updated", json!({ "uri": uri })))
            .await;
    }
    assert_eq!(bounded(second.next()).await.unwrap().unwrap(), resource("a://dir/file"));
    assert_eq!(server.ask(&wire::request("p", "ping", json!({}))).await["id"], "p");
    drop(second);
    assert_eq!(server.expect("resources/unsubscribe").await["params"]["uri"], "a://dir");
}

#[tokio::test]
async fn a_modern_stream_ends_in_each_way_that_either_side_may_end_it() {
    for ending in ["result", "cancellation", "disconnect", "drop"] {
        let (client, mut server) = mock(client(), Era::Modern).await;
        let (subscription, listen) = tokio::join!(client.subscribe([Change::Tools]), async {
            let listen = server.expect("subscriptions/listen").await;
            let meta = json!({ "io.modelcontextprotocol/subscriptionId": listen["id"] });
            let granted =
                json!({ "_meta": meta, "notifications": listen["params"]["notifications"] });
            server
                .send(&wire::notification("notifications/subscriptions/acknowledged", granted))
                .await;
            server
                .send(&wire::notification(
                    "notifications/tools/list_changed",
                    json!({ "_meta": meta }),
                ))
                .await;
            listen
        });
        let mut subscription = subscription.unwrap();
        assert_eq!(subscription.next().await.unwrap().unwrap(), Change::Tools);
        match ending {
            "result" => server.reply(&listen, json!({})).await,
            "cancellation" => server.send(&wire::cancel(listen["id"].clone())).await,
            "disconnect" => {
                server.writer = None;
                assert_says(bounded(subscription.next()).await.unwrap().unwrap_err(), &["closed"]);
            }
            _ => {
                drop(subscription);
                assert_eq!(
                    server.expect("notifications/cancelled").await["params"]["requestId"],
                    listen["id"]
                );
                continue;
            }
        }
        assert!(bounded(subscription.next()).await.is_none(), "{ending}");
    }
}
