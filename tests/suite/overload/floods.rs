//! Very many requests are each answered once, and a peer that stalls holds up only itself.

use std::time::Duration;

use mcplane::{Era, Limits, client::Client, protocol::Change, testing};
use mcplane_tests::{
    http::{self, Events, Site},
    sampler,
    wire::{self, Wire, bounded},
};
use serde_json::json;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, BufReader};

use super::{MARK, add_line, flood, numbered};
use crate::{assert_says, client};

/// It is above every limit on running and waiting requests.
const MANY: u32 = 20_000;

/// Reads to the end, and checks that each sum came once, under its own id.
async fn assert_each_once(reader: impl AsyncBufRead + Unpin, count: u32) {
    let (mut lines, mut ids) = (reader.lines(), Vec::new());
    while let Some(line) = bounded(lines.next_line()).await.unwrap() {
        if let Some(rest) = line.strip_prefix(r#"{"jsonrpc":"2.0","id":"#) {
            assert!(rest.contains(&format!(r#""text":"{}""#, &rest[..7])), "{line}");
            ids.push(rest[..7].parse::<u32>().unwrap());
        }
    }
    ids.sort_unstable();
    assert!(ids.into_iter().eq(MARK..MARK + count));
}

async fn pipeline_lines(count: u32) {
    let (mut wire, _child) = Wire::spawn(crate::SAMPLER, &[]);
    tokio::join!(
        flood(wire.writer.take().unwrap(), count, Duration::MAX, add_line()),
        assert_each_once(wire.reader, count)
    );
}

#[tokio::test]
async fn pipelined_lines_are_each_answered_once() {
    pipeline_lines(MANY).await;
}

async fn pipeline_posts(count: u32) {
    let site = Site::new(sampler::server()).await;
    let (reader, mut writer) =
        tokio::net::TcpStream::connect(site.address).await.unwrap().into_split();
    let writing = async {
        flood(&mut writer, count, Duration::MAX, numbered(http::raw_add(MARK))).await;
        flood(&mut writer, 1, Duration::MAX, |_| {
            "PUT /mcp HTTP/1.1\r\nConnection: close\r\n\r\n".into()
        })
        .await
    };
    tokio::join!(writing, assert_each_once(BufReader::new(reader), count));
}

#[tokio::test]
async fn pipelined_posts_are_each_answered_once() {
    pipeline_posts(MANY).await;
}

async fn call_all_at_once(client: Client, count: u32) {
    let calls: Vec<_> = (0..count)
        .map(|a| {
            tokio::spawn(
                client
                    .call::<u32>("add", json!({ "a": a, "b": 0 }))
                    .timeout(Duration::MAX)
                    .into_future(),
            )
        })
        .collect();
    for (a, call) in (0..).zip(calls) {
        assert_eq!(bounded(call).await.unwrap().unwrap(), a);
    }
}

#[tokio::test]
async fn a_clients_calls_all_at_once_each_get_their_own_result() {
    call_all_at_once(
        testing::connect(&sampler::server().build().unwrap(), Era::Modern).await.0,
        MANY,
    )
    .await;
    let site = Site::new(sampler::server()).await;
    for era in [Era::Modern, Era::Legacy] {
        let client = client().revision(era).limits(Limits::default().running_requests(32));
        call_all_at_once(client.connect_http(&site.url).await.unwrap(), 1000).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes a minute"]
async fn a_hundred_thousand_requests_are_each_answered_once_on_every_transport() {
    const COUNT: u32 = 100_000;
    pipeline_lines(COUNT).await;
    pipeline_posts(COUNT).await;
    let server = sampler::server().build().unwrap();
    call_all_at_once(testing::connect(&server, Era::Modern).await.0, COUNT).await;
    let (site, client) = (
        Site::new(sampler::server()).await,
        client().limits(Limits::default().running_requests(32)),
    );
    call_all_at_once(client.clone().connect_http(&site.url).await.unwrap(), COUNT).await;
    call_all_at_once(client.revision(Era::Legacy).connect_http(&site.url).await.unwrap(), 5000)
        .await;
}

#[tokio::test(start_paused = true)]
async fn a_client_stops_reading_a_server_that_asks_and_never_listens() {
    let (_client, server) = crate::client::mock(client(), Era::Legacy).await;
    let ping = numbered(format!("{}\n", wire::request(MARK, "ping", json!({}))));
    let taken = flood(server.writer.unwrap(), 200_000, Duration::from_secs(1), ping).await;
    assert!((1000..40_000).contains(&taken), "{taken}");
}

#[tokio::test]
async fn stalled_subscribers_hold_up_neither_the_publisher_nor_anyone_else() {
    let site = Site::new(sampler::server()).await;
    let uri = format!("a://{}", "x".repeat(8000));
    let listen = wire::modern(
        1,
        "subscriptions/listen",
        json!({ "notifications": { "resourceSubscriptions": [uri] } }),
    );
    let (mut on_a_stream, _over_http) =
        (Wire::to(&site.server), Events::open(site.post(&listen)).await);
    on_a_stream.ask(&listen).await;
    let (client, _) = testing::connect(&site.server, Era::Modern).await;
    let mut changes = client.subscribe([Change::Resource(uri.clone())]).await.unwrap();
    for _ in 0..1500 {
        site.server.resource_updated(&uri);
        bounded(changes.next()).await.unwrap().unwrap();
    }
    assert!(on_a_stream.finish().await.len() < 300, "what it missed has not coalesced");
}

/// `pattern` with `text` in place of `"HERE"`. The text need not be JSON or even UTF-8.
fn around(pattern: &serde_json::Value, text: &[u8]) -> Vec<u8> {
    let pattern = pattern.to_string();
    let (before, after) = pattern.split_once(r#""HERE""#).unwrap();
    [before.as_bytes(), text, after.as_bytes(), b"\n"].concat()
}

#[tokio::test]
async fn malformed_json_is_refused_over_http_and_by_the_client_and_the_next_request_works() {
    let site = Site::new(sampler::server()).await;
    let (client, mut server) = crate::client::mock(client(), Era::Modern).await;
    let (nested, echo) = (
        [b"[".repeat(10_000), b"]".repeat(10_000)].concat(),
        wire::call(7, "echo", json!({ "text": "HERE" })),
    );
    for (text, phrase) in [(&nested[..], "limit of 128 levels"), (b"\"\xff\"", "not UTF-8")] {
        assert_says(
            http::send(site.post(&echo).body(around(&echo, text))).await.1,
            &[phrase, r#""id":7"#],
        );
        let (outcome, ()) = tokio::join!(client.call_tool("t", ()), async {
            let id = server.expect("tools/call").await["id"].take();
            server
                .send_bytes(around(
                    &json!({ "jsonrpc": "2.0", "id": id, "result": wire::said("HERE") }),
                    text,
                ))
                .await;
        });
        assert_says(outcome.unwrap_err(), &[phrase]);
    }
    assert_eq!(wire::text(&http::send(site.post(&echo)).await.1), "HERE");
    assert!(
        tokio::join!(client.call_tool("t", ()), server.answer("tools/call", wire::said("")))
            .0
            .is_ok()
    );
}
