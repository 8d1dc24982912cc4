//! What is refused with no configuration, and how to allow it.

use std::time::Duration;

use mcplane::Limits;
use mcplane_tests::{
    http::{self, Site, send, with},
    sampler::{self, Probe},
    wire::{self, bounded},
};
use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::add;
use crate::assert_says;

#[tokio::test]
async fn a_foreign_host_or_origin_is_refused_with_the_setting_that_allows_it() {
    let strict = Site::new(sampler::server()).await;
    let lenient =
        Site::new(sampler::server().allow_hosts(["tools"]).allow_origins(["https://app.example"]))
            .await;
    for (name, value, setting, once_allowed) in [
        ("host", "tools:8080", "allow_hosts", 200),
        ("host", "localhost.evil.example", "allow_hosts", 403),
        ("origin", "https://app.example", "allow_origins", 200),
        ("origin", "https://app.example.evil.example", "allow_origins", 403),
        ("origin", "http://127.0.0.1.evil.example", "allow_origins", 403),
        ("origin", "null", "allow_origins", 403),
    ] {
        let (status, body) = send(strict.post(&add()).header(name, value)).await;
        assert_eq!(status, 403);
        assert_says(body, &[setting, value]);
        assert_eq!(send(lenient.post(&add()).header(name, value)).await.0, once_allowed, "{value}");
    }
    for (name, value) in [
        ("host", "[::1]:80"),
        ("host", "[::ffff:127.0.0.1]"),
        ("host", "LOCALHOST"),
        ("origin", "http://localhost:6274"),
    ] {
        assert_eq!(send(strict.post(&add()).header(name, value)).await.0, 200, "{value}");
    }
    assert_says(
        sampler::server().allow_origins(["app.example/"]).build().unwrap_err(),
        &["allow_origins", "https://host"],
    );
}

#[tokio::test]
async fn only_an_allowed_origin_gets_cors() {
    let site = Site::new(sampler::server().allow_origins(["https://app.example"])).await;
    let preflight = |origin| {
        let request = http::request(Method::OPTIONS, &site.url).header("origin", origin);
        request.header("access-control-request-headers", "mcp-param-region").send()
    };
    let allowed = preflight("https://app.example").await.unwrap();
    assert_eq!(allowed.headers()["access-control-allow-origin"], "https://app.example");
    assert_eq!(allowed.headers()["access-control-allow-headers"], "mcp-param-region");
    assert_eq!(preflight("http://localhost:3000").await.unwrap().status(), 403);
    let response = site
        .post(&wire::initialize("2025-11-25"))
        .header("origin", "https://app.example")
        .send()
        .await
        .unwrap();
    assert_says(
        response.headers()["access-control-expose-headers"].to_str().unwrap(),
        &["mcp-session-id"],
    );
}

#[tokio::test]
async fn a_wrong_request_gets_the_status_that_names_its_fault() {
    let site = Site::new(sampler::server().limits(Limits::default().request_bytes(1000))).await;
    for (request, expected) in [
        (with(site.post(&add()), "content-type", "text/plain"), 415),
        (with(site.post(&add()), "content-type", ""), 415),
        (with(site.post(&add()), "content-type", "Application/JSON; charset=utf-8"), 200),
        (site.post(&wire::call(1, "echo", json!({ "text": "x".repeat(1000) }))), 413),
        (site.post(&add()).body("{"), 400),
        (site.post(&add()).body(""), 400),
        (site.post(&add()).header("accept", "text/html"), 406),
        (http::request(Method::GET, &site.url), 405),
        (http::request(Method::PUT, &site.url), 405),
        (http::post(&format!("{}/", site.url), &add()), 200),
        (http::post(&format!("{}x", site.url), &add()), 404),
    ] {
        assert_eq!(send(request).await.0, expected);
    }
}

#[tokio::test]
async fn a_request_that_is_sent_too_slowly_or_without_end_is_cut_off() {
    let brief = Duration::from_millis(100);
    let site = Site::new(
        sampler::server()
            .limits(Limits::default().header_time(brief).body_time(brief).request_bytes(10)),
    )
    .await;
    let head = "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n";
    for (rest, expected) in [
        ("", ""),
        ("Content-Length: 9\r\n\r\n{", "HTTP/1.1 408"),
        ("Transfer-Encoding: chunked\r\n\r\n6\r\n      \r\n6\r\n      \r\n", "HTTP/1.1 413"),
    ] {
        let (mut socket, mut response) =
            (TcpStream::connect(site.address).await.unwrap(), String::new());
        socket.write_all(format!("{head}{rest}").as_bytes()).await.unwrap();
        bounded(socket.read_to_string(&mut response)).await.unwrap();
        assert_eq!(response.get(..12).unwrap_or_default(), expected);
    }
}

#[tokio::test]
async fn past_the_queue_a_call_gets_503_and_a_cancellation_still_gets_through() {
    let (probe, limits) = (Probe::new(), Limits::default().http_requests(1).queued_requests(0));
    let site = Site::new(sampler::with_probe(&probe).limits(limits)).await;
    let session = site.session("2025-11-25").await;
    let mut running =
        http::Events::open(session.post(&super::legacy_call(7, "wait", json!({})))).await;
    let refusal = site.post(&add()).send().await.unwrap();
    assert_eq!(
        (refusal.status().as_u16(), refusal.headers()["retry-after"].to_str().unwrap()),
        (503, "1")
    );
    assert_eq!(send(session.post(&wire::cancel(7))).await.0, 202);
    assert_eq!(running.message().await, None);
    assert_eq!(send(site.post(&add())).await.0, 200);
}

#[tokio::test]
async fn a_call_that_waits_for_its_user_or_for_a_reader_that_has_stalled_gives_up_its_place() {
    let limits = Limits::default().http_requests(1).body_time(Duration::from_millis(500));
    let site = Site::new(sampler::server().limits(limits)).await;
    let session = site.session("2025-11-25").await;
    let mut asking =
        http::Events::open(session.post(&super::legacy_call(1, "survey", json!({})))).await;
    asking.message().await;

    let params = json!({ "name": "count", "arguments": { "to": 1_000_000 }, "_meta": { "progressToken": "x".repeat(50_000) } });
    let _unread = http::Events::open(site.post(&wire::modern(1, "tools/call", params))).await;
    assert_eq!(wire::text(&send(site.post(&add())).await.1), "3");
}
