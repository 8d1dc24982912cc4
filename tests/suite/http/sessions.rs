//! Legacy sessions over HTTP.

use std::time::Duration;

use mcplane::{Limits, MemoryStore, Revision, Store};
use mcplane_tests::{
    http::{Events, Session, Site, send},
    sampler::{self, Probe},
    wire::{self, bounded},
};
use reqwest::Method;
use serde_json::json;

use super::legacy_call;
use crate::assert_says;

fn subscribe(uri: &str) -> serde_json::Value {
    wire::request(1, "resources/subscribe", json!({ "uri": uri }))
}

#[tokio::test]
async fn a_session_lasts_from_initialize_to_delete() {
    let probe = Probe::new();
    let site = Site::new(sampler::with_probe(&probe)).await;
    let session = site.session("2025-06-18").await;
    let accepted = session
        .post(&wire::notification("notifications/initialized", json!({})))
        .send()
        .await
        .unwrap();
    assert_eq!((accepted.status().as_u16(), accepted.text().await.unwrap().as_str()), (202, ""));
    let list = wire::request(1, "tools/list", json!({}));
    assert_eq!(send(site.post(&list)).await.0, 400);
    assert_eq!(send(session.post(&list).header("mcp-protocol-version", "1999-01-01")).await.0, 400);

    let mut running = Events::open(session.post(&legacy_call(1, "wait", json!({})))).await;
    assert_says(send(session.post(&list)).await.1, &["still running"]);
    let mut changes = Events::open(session.request(Method::GET)).await;
    assert_eq!(send(session.request(Method::DELETE)).await.0, 200);
    assert_eq!((running.message().await, changes.message().await), (None, None));
    bounded(probe.ended.notified()).await;
    assert_eq!((session.ping().await, send(session.request(Method::GET)).await.0), (404, 404));
}

#[tokio::test]
async fn a_question_rides_the_calls_stream_and_older_clients_get_no_empty_event() {
    let site = Site::new(sampler::server()).await;
    for (version, is_primed) in [("2025-11-25", true), ("2025-06-18", false)] {
        let (session, call) = (site.session(version).await, legacy_call(1, "survey", json!({})));
        assert_eq!(
            Events::open(session.post(&call)).await.block().await.unwrap().ends_with("data: \n\n"),
            is_primed
        );

        let mut events = Events::open(session.post(&legacy_call(2, "survey", json!({})))).await;
        let answer = json!({ "jsonrpc": "2.0", "id": events.message().await.unwrap()["id"], "result": { "action": "decline" } });
        assert_eq!(send(session.post(&answer)).await.0, 202);
        assert_eq!(wire::text(&events.message().await.unwrap()), "Declined");
        assert_eq!(events.message().await, None);

        let without_stream =
            session.post(&legacy_call(3, "survey", json!({}))).header("accept", "application/json");
        assert_says(send(without_stream).await.1, &["does not accept text/event-stream"]);
    }
}

#[tokio::test]
async fn a_disconnect_does_not_cancel_and_a_stream_resumes_with_its_own_events_only() {
    let probe = Probe::new();
    let site = Site::new(sampler::with_probe(&probe)).await;
    let session = site.session("2025-11-25").await;
    let mut first = Events::open(session.post(&legacy_call(1, "released", json!({})))).await;
    first.block().await;
    let primer = first.id.clone();
    assert_eq!(first.message().await.unwrap()["params"]["data"], "before");
    assert_eq!(first.message().await, None);
    send(session.post(&legacy_call(2, "count", json!({ "to": 3 })))).await;
    probe.gate.add_permits(1);

    for (last, expected) in [(&first.id, &["after"][..]), (&primer, &["before", "after"])] {
        let mut resumed =
            Events::open(session.request(Method::GET).header("last-event-id", last)).await;
        for data in expected {
            assert_eq!(resumed.message().await.unwrap()["params"]["data"], *data);
        }
        assert_eq!(wire::text(&resumed.message().await.unwrap()), "passed");
        assert_eq!(resumed.message().await, None);
    }
    let stranger = site.session("2025-11-25").await;
    assert_eq!(send(stranger.request(Method::GET).header("last-event-id", primer)).await.0, 410);
}

#[tokio::test]
async fn what_is_kept_for_resuming_is_bounded_in_bytes() {
    let probe = Probe::new();
    let site =
        Site::new(sampler::with_probe(&probe).limits(Limits::default().replay_bytes(2000))).await;
    let session = site.session("2025-11-25").await;
    let run = async |to| {
        let mut events =
            Events::open(session.post(&legacy_call(1, "count", json!({ "to": to })))).await;
        events.block().await;
        let primer = events.id.clone();
        while events.message().await.is_some() {}
        primer
    };
    let resume =
        async |id: &str| send(session.request(Method::GET).header("last-event-id", id)).await.0;
    let short = run(1).await;
    assert_eq!(resume(&short).await, 200);
    let mut unread = Events::open(session.post(&legacy_call(2, "released", json!({})))).await;
    while unread.message().await.is_some() {}
    probe.gate.add_permits(1);
    probe.ended.notified().await;
    let long = run(50).await;
    run(50).await;
    assert_eq!(
        [resume(&short).await, resume(&long).await, resume(&unread.id).await],
        [410, 410, 200]
    );
}

#[tokio::test]
async fn changes_wait_for_the_get_stream_and_go_to_the_newest_one_only() {
    let site = Site::new(sampler::server()).await;
    let session = site.session("2025-11-25").await;
    send(session.post(&subscribe("a://1"))).await;
    site.server.resource_updated("a://1");
    let mut older = Events::open(session.request(Method::GET)).await;
    assert_eq!(older.message().await.unwrap()["params"]["uri"], "a://1");
    let mut newer = Events::open(session.request(Method::GET)).await;
    site.server.remove_tool("add");
    assert_eq!(newer.message().await.unwrap()["method"], "notifications/tools/list_changed");
    assert_eq!(older.message().await, None);
}

#[tokio::test]
async fn batches_work_in_the_revision_that_has_them() {
    let site = Site::new(sampler::server()).await;
    let noise = wire::notification("notifications/weather", json!({}));
    let batch = json!([
        legacy_call(1, "sleep", json!({ "ms": 1 })),
        noise,
        legacy_call(2, "primes", json!({}))
    ]);
    let session = site.session("2025-03-26").await;
    assert_eq!(send(session.post(&batch)).await.1.as_array().unwrap().len(), 2);
    assert_eq!(send(session.post(&json!([noise]))).await.0, 202);
    assert_eq!(send(site.session("2025-06-18").await.post(&batch)).await.0, 400);
}

#[tokio::test]
async fn servers_that_share_a_store_share_their_sessions() {
    let store = MemoryStore::new();
    let (first, second) = (
        Site::new(sampler::server().store(store.clone())).await,
        Site::new(sampler::server().store(store)).await,
    );
    let here = first.session("2025-11-25").await;
    let there = Session { url: second.url.clone(), id: here.id.clone() };
    for session in [&there, &here, &there] {
        assert_eq!(
            wire::text(&send(session.post(&legacy_call(1, "primes", json!({})))).await.1),
            "[2,3,5]"
        );
    }
    let question = async |session: &Session| {
        Events::open(session.post(&legacy_call(9, "survey", json!({}))))
            .await
            .message()
            .await
            .unwrap()["id"]
            .take()
    };
    assert_ne!(
        question(&here).await,
        question(&there).await,
        "an answer could reach the wrong question"
    );
    send(here.post(&subscribe("a://1"))).await;
    let mut changes = Events::open(there.request(Method::GET)).await;
    second.server.resource_updated("a://1");
    assert_eq!(changes.message().await.unwrap()["params"]["uri"], "a://1");
    send(here.request(Method::DELETE)).await;
    assert_eq!(there.ping().await, 404);
}

#[tokio::test]
async fn a_record_of_format_1_opens() {
    const RECORD: &str = concat!(
        "1 3\n",
        r#"{"revision":"2025-06-18","handshake":"{\"capabilities\":{\"roots\":{}}}","logLevel":"error","watched":["a://1"]}"#
    );
    let store = MemoryStore::new();
    store.put("session:s", RECORD.into(), Duration::from_secs(60)).await.unwrap();
    let site = Site::new(sampler::server().store(store)).await;
    let session = Session { url: site.url.clone(), id: "s".into() };
    let mut changes = Events::open(session.request(Method::GET)).await;
    site.server.resource_updated("a://1");
    assert_eq!(changes.message().await.unwrap()["params"]["uri"], "a://1");
    let mut asking = Events::open(session.post(&legacy_call(1, "folders", json!({})))).await;
    assert_eq!(asking.message().await.unwrap()["method"], "roots/list");
    let counted = session.post(&legacy_call(2, "count", json!({ "to": 1 }))).send().await.unwrap();
    assert!(!counted.text().await.unwrap().contains("notifications/message"));
}

#[tokio::test]
async fn idle_sessions_expire_and_free_their_places_and_one_with_a_stream_does_not() {
    let limits =
        Limits::default().sessions(1001).header_time(Duration::MAX).keep_alive_time(Duration::MAX);
    let site = Site::new(sampler::server().limits(limits)).await;
    let (listening, mut idle) = (site.session("2025-11-25").await, Vec::new());
    let _changes =
        Events::open(listening.request(Method::GET).timeout(Duration::from_secs(86_400))).await;
    for _ in 0..1000 {
        idle.push(site.session("2025-11-25").await);
    }
    assert_eq!(idle[0].ping().await, 200);
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(32 * 60)).await;
    tokio::time::resume();
    assert_eq!(
        [idle[0].ping().await, idle[999].ping().await, listening.ping().await],
        [404, 404, 200]
    );
}

#[tokio::test]
async fn at_the_cap_an_abandoned_session_gives_way_and_one_in_use_does_not() {
    let site = Site::new(sampler::server().limits(Limits::default().sessions(2))).await;
    let (used, abandoned) = (site.session("2025-11-25").await, site.session("2025-11-25").await);
    used.ping().await;
    assert_eq!(send(site.post(&wire::request(1, "initialize", json!({})))).await.0, 400);
    let newcomer = site.session("2025-11-25").await;
    assert_eq!([used.ping().await, abandoned.ping().await, newcomer.ping().await], [200, 404, 200]);
    assert_eq!(send(site.post(&wire::initialize("2025-11-25"))).await.0, 503);
}

#[tokio::test]
async fn a_modern_only_server_names_its_versions_and_has_no_streams() {
    let site = Site::new(sampler::server().revisions([Revision::V2026_07_28])).await;
    assert_says(send(site.post(&wire::initialize("2025-11-25"))).await.1, &["2026-07-28"]);
    assert_eq!(
        send(Session { url: site.url.clone(), id: "s".into() }.request(Method::GET)).await.0,
        405
    );
}
