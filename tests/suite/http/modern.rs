//! Stateless requests over HTTP.

use std::time::Duration;

use mcplane::Limits;
use mcplane_tests::{
    http::{Events, Site, send, with},
    sampler::{self, Probe},
    wire::{self, bounded},
};
use serde_json::json;

use super::{add, listen};

#[tokio::test]
async fn the_response_takes_a_form_that_the_client_accepts() {
    let site = Site::new(sampler::server()).await;
    let counting = wire::modern(
        1,
        "tools/call",
        json!({ "name": "count", "arguments": { "to": 2 }, "_meta": { "progressToken": 1 } }),
    );
    let (json, events) = ("application/json", "text/event-stream");
    for (accept, for_a_result, for_progress) in [
        ("application/json, text/event-stream", json, events),
        ("*/*", json, events),
        ("", json, events),
        (events, events, events),
        (json, json, json),
        ("*/*, text/event-stream;q=0", json, json),
    ] {
        for (message, expected) in [(&add(), for_a_result), (&counting, for_progress)] {
            let response = with(site.post(message), "accept", accept).send().await.unwrap();
            assert_eq!(response.headers()["content-type"], expected, "{accept}");
            assert!(response.text().await.unwrap().contains(r#""resultType":"complete""#));
        }
    }
    assert_eq!(send(site.post(&listen("a://1")).header("accept", json)).await.0, 406);
}

#[tokio::test]
async fn headers_must_agree_with_the_body() {
    let site = Site::new(sampler::server()).await;
    let locate = |region| {
        site.post(&wire::call(1, "locate", json!({ "region": region, "floor": 7 })))
            .header("mcp-param-floor", "07")
    };
    assert_eq!(
        wire::text(
            &send(locate(json!("고")).header("mcp-param-region", "=?base64?6rOg?=")).await.1
        ),
        r#"Some("고") Some(7)"#
    );
    assert_eq!(wire::text(&send(locate(json!(null))).await.1), "None Some(7)");
    for request in [
        with(site.post(&add()), "mcp-method", ""),
        with(site.post(&add()), "mcp-method", "tools/list"),
        with(site.post(&add()), "mcp-name", "echo"),
        with(site.post(&add()), "mcp-protocol-version", ""),
        site.post(&add()).header("mcp-name", "echo"),
        locate(json!("eu")),
        locate(json!("eu")).header("mcp-param-region", "us"),
        locate(json!("eu")).header("mcp-param-region", "=?base64?ZXU?="),
        locate(json!(null)).header("mcp-param-region", "eu"),
    ] {
        let (status, body) = send(request).await;
        assert_eq!(
            (status, &body["error"]["code"], &body["id"]),
            (400, &json!(-32020), &json!(1)),
            "{body}"
        );
    }
}

#[tokio::test]
async fn errors_have_the_status_of_their_kind() {
    let site = Site::new(sampler::server()).await;
    let bare = site
        .post(&wire::request(1, "tools/list", json!({})))
        .header("mcp-protocol-version", "2026-07-28");
    for (request, status, code) in [
        (bare, 400, -32602),
        (site.post(&wire::modern(1, "initialize", json!({}))), 404, -32601),
        (site.post(&wire::call(1, "folders", json!({}))), 400, -32021),
        (site.post(&wire::call(1, "missing", json!({}))), 200, -32602),
    ] {
        let (got, body) = send(request).await;
        assert_eq!((got, &body["error"]["code"]), (status, &json!(code)));
    }
}

#[tokio::test]
async fn a_silent_call_gets_a_stream_with_comments_and_a_disconnect_cancels_it() {
    let (probe, limits) =
        (Probe::new(), Limits::default().keep_alive_time(Duration::from_millis(20)));
    let site = Site::new(sampler::with_probe(&probe).limits(limits)).await;
    let mut events = Events::open(site.post(&wire::call(1, "wait", json!({})))).await;
    probe.started.notified().await;
    for _ in 0..3 {
        assert_eq!(events.block().await.unwrap(), ":\n\n");
    }
    drop(events);
    bounded(probe.ended.notified()).await;

    // The same, while the status line is still held.
    tokio::select! {
        _ = site.post(&wire::call(1, "wait", json!({}))).header("accept", "application/json").send() => panic!("it was answered"),
        () = probe.started.notified() => {}
    }
    bounded(probe.ended.notified()).await;
    assert_eq!(probe.actions(), 0);
}

#[tokio::test]
async fn a_committed_call_outlives_a_disconnect() {
    let probe = Probe::new();
    let site = Site::new(sampler::with_probe(&probe)).await;
    drop(Events::open(site.post(&wire::call(1, "commit_and_wait", json!({})))).await);
    send(site.post(&add())).await;
    probe.gate.add_permits(1);
    bounded(probe.ended.notified()).await;
    assert_eq!(probe.actions(), 1);
}
