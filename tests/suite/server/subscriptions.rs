//! Updates reach those who watch, in the form of their era.

use mcplane::{Era, Limits, protocol::Change, testing};
use mcplane_tests::{
    sampler,
    wire::{self, Wire, bounded},
};
use serde_json::{Value, json};

use crate::{assert_says, serving};

const ID: &str = "io.modelcontextprotocol/subscriptionId";

fn listen(id: impl Into<Value>, uris: &[&str]) -> Value {
    wire::modern(
        id,
        "subscriptions/listen",
        json!({ "notifications": { "resourceSubscriptions": uris } }),
    )
}

#[tokio::test]
async fn an_update_from_a_handler_or_a_handle_reaches_both_eras() {
    let server = sampler::server().build().unwrap();
    let ((modern, _), (legacy, _)) = (
        testing::connect(&server, Era::Modern).await,
        testing::connect(&server, Era::Legacy).await,
    );
    let readme = Change::Resource("doc://readme".into());
    let mut streams = [
        modern.subscribe([readme.clone()]).await.unwrap(),
        legacy.subscribe([readme.clone()]).await.unwrap(),
    ];
    for from_handler in [true, false] {
        server.resource_updated("doc://logo");
        match from_handler {
            true => modern.call::<()>("touch", json!({ "uri": "doc://readme" })).await.unwrap(),
            false => server.resource_updated("doc://readme").await,
        }
        for stream in &mut streams {
            assert_eq!(bounded(stream.next()).await.unwrap().unwrap(), readme);
        }
    }
}

#[tokio::test]
async fn each_listen_is_acknowledged_tagged_and_ended_by_its_own_id() {
    let server = sampler::server().build().unwrap();
    let mut wire = Wire::to(&server);
    for (id, uri) in [(json!(1), "a://1"), (json!("1"), "a://2")] {
        let ack = wire.ask(&listen(id.clone(), &[uri])).await;
        assert_eq!(
            ack["params"],
            json!({ "notifications": { "resourceSubscriptions": [uri] }, "_meta": { ID: id } })
        );
    }
    wire.send(&wire::cancel(1)).await;
    wire.ask(&wire::modern(2, "tools/list", json!({}))).await;
    server.remove_tool("add");
    for _ in 0..1000 {
        server.resource_updated("a://1");
        server.resource_updated("a://2");
    }
    let rest = wire.finish().await;
    assert_eq!(rest.len(), 2, "repeats coalesce, and nothing unasked is sent: {rest:?}");
    assert_eq!(rest[0]["params"], json!({ "uri": "a://2", "_meta": { ID: "1" } }));
    assert_eq!(
        (&rest[1]["id"], &rest[1]["result"]["resultType"]),
        (&json!("1"), &json!("complete"))
    );
}

#[tokio::test]
async fn only_what_is_offered_is_granted() {
    #[mcplane::tool]
    async fn only() {}
    testing::both_eras(
        || serving(mcplane::routes![only]),
        async |client, _| {
            let wanted = [Change::Tools, Change::Prompts, Change::Resource("a://1".into())];
            assert_eq!(client.subscribe(wanted).await.unwrap().granted(), [Change::Tools]);
        },
    )
    .await;
}

#[tokio::test]
async fn a_legacy_session_hears_from_subscribe_until_unsubscribe() {
    let mut wire = Wire::to(&sampler::server().build().unwrap());
    wire.handshake("2025-06-18").await;
    let touch = |id, uri| {
        wire::request(id, "tools/call", json!({ "name": "touch", "arguments": { "uri": uri } }))
    };
    let about = |id, method, uri| wire::request(id, method, json!({ "uri": uri }));
    for message in [
        about(1, "resources/subscribe", "a://1"),
        about(2, "resources/subscribe", "a://2"),
        about(3, "resources/unsubscribe", "a://1"),
        touch(4, "a://1"),
        touch(5, "a://2"),
    ] {
        wire.send(&message).await;
    }
    let updates: Vec<_> =
        wire.finish().await.into_iter().filter(|message| message.get("method").is_some()).collect();
    assert_eq!(
        updates,
        [wire::notification("notifications/resources/updated", json!({ "uri": "a://2" }))]
    );
}

#[tokio::test]
async fn subscriptions_have_limits_of_their_own_and_take_no_running_place() {
    let limits = Limits::default().subscriptions(1).watched_resources(2).running_requests(1);
    let server = || sampler::server().limits(limits.clone());
    testing::both_eras(server, async |client, _| {
        let uris = ["a://1", "a://2", "a://3"].map(|uri| Change::Resource(uri.into()));
        assert_says(client.subscribe(uris).await.unwrap_err(), &["2 resources at most"]);
    })
    .await;
    let mut wire = Wire::to(&server().build().unwrap());
    wire.ask(&listen(1, &[])).await;
    assert_says(wire.ask(&listen(2, &[])).await, &["-31000", "the limit is 1"]);
    assert_eq!(
        wire::text(&wire.ask(&wire::call(3, "echo", json!({ "text": "free" }))).await),
        "free"
    );
}
