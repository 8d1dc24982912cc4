//! Whatever a peer does, a server's process stays small. Linux tells its peak.

use std::time::Duration;

use mcplane::Era;
use mcplane_tests::{
    http::{self, Process, Session},
    wire::{self, Wire, bounded},
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
    process::Child,
};

use super::{MARK, add_line, flood, numbered};
use crate::{SAMPLER, assert_says, client};

/// How long a write may wait before the server counts as no longer reading.
const STALL: Duration = Duration::from_secs(2);

/// A number in the process's status, such as a size in KiB.
fn status(child: &Child, name: &str) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id().unwrap())).unwrap();
    status.split(name).nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap()
}

#[track_caller]
fn assert_under(mib: usize, child: &Child) {
    let peak = status(child, "VmHWM:");
    println!("peak: {peak} KiB");
    assert!(peak < mib << 10, "{peak} KiB");
}

/// Has 10,000 calls pause in `child`, and then answers the first. `ask` gives the response to a request.
async fn pause_ten_thousand(child: &Child, mut ask: impl AsyncFnMut(&Value) -> Value) {
    let call = wire::call(1, "refund", json!({ "dollars": 5 }));
    let first = ask(&call).await;
    for _ in 1..10_000 {
        assert_eq!(ask(&call).await["result"]["resultType"], "input_required");
    }
    // This leaves out the program's code, which is large in a debug build.
    let (memory, threads) = (status(child, "RssAnon:"), status(child, "Threads:"));
    assert!(memory < 50 << 10, "{memory} KiB");
    assert!(threads < std::thread::available_parallelism().unwrap().get() + 8, "{threads}");
    let refund = ask(&wire::retry(&call, &first, json!({ "action": "accept" }))).await;
    assert!(refund["result"]["isError"] != true && !wire::text(&refund).is_empty());
}

#[tokio::test]
#[ignore = "takes ten seconds of CPU"]
async fn ten_thousand_handlers_pause_in_under_50_mib_on_stdio() {
    let (mut wire, child) = Wire::spawn(SAMPLER, &[]);
    pause_ten_thousand(&child, async |request| wire.ask(request).await).await;
}

#[tokio::test]
#[ignore = "takes ten seconds of CPU"]
async fn ten_thousand_handlers_pause_in_under_50_mib_for_a_legacy_client() {
    let (mut wire, child) = Wire::spawn(SAMPLER, &[]);
    wire.handshake("2025-11-25").await;
    for id in 0..10_000 {
        let params = json!({ "name": "refund", "arguments": { "dollars": 5 } });
        let question = wire.ask(&wire::request(id, "tools/call", params)).await;
        assert_eq!(question["method"], "elicitation/create");
    }
    let memory = status(&child, "RssAnon:");
    assert!(memory < 50 << 10, "{memory} KiB");
}

#[tokio::test]
#[ignore = "takes ten seconds of CPU"]
async fn ten_thousand_handlers_pause_in_under_50_mib_over_http() {
    let server = Process::http(SAMPLER).await;
    let ask = async |request: &Value| http::send(http::post(&server.url(), request)).await.1;
    pause_ten_thousand(&server.child, ask).await;
}

#[tokio::test]
async fn a_peer_that_sends_and_never_reads_is_no_longer_read() {
    let ((wire, child), server) = (Wire::spawn(SAMPLER, &[]), Process::http(SAMPLER).await);
    let mut socket = TcpStream::connect(server.address).await.unwrap();
    let (lines, posts) = tokio::join!(
        flood(wire.writer.unwrap(), 200_000, STALL, add_line()),
        flood(&mut socket, 200_000, STALL, numbered(http::raw_add(MARK))),
    );
    assert!(lines < 200_000 && posts < 200_000, "{lines} lines and {posts} posts were taken");
    assert_under(64, &child);
    assert_under(64, &server.child);
}

#[tokio::test]
async fn a_message_of_200_mib_is_refused_and_the_next_works() {
    let piece = |_| "x".repeat(10_000);
    let (mut wire, child) = Wire::spawn(SAMPLER, &[]);
    wire.send_bytes(r#"{"jsonrpc":"2.0","id":7,"method":"ping","params":{"pad":""#).await;
    flood(wire.writer.as_mut().unwrap(), 21_000, Duration::MAX, piece).await;
    wire.send_bytes("\"}}\n").await;
    assert_says(wire.receive().await, &[r#""id":7"#, "limit of 16777216 bytes"]);
    assert_eq!(wire.ask(&wire::request(8, "ping", json!({}))).await["id"], 8);
    assert_under(64, &child);

    let server = Process::http(SAMPLER).await;
    let (reader, mut writer) = TcpStream::connect(server.address).await.unwrap().into_split();
    let head = "POST /mcp HTTP/1.1\r\nContent-Type: application/json\r\nTransfer-Encoding: chunked\r\n\r\nC800000\r\n";
    writer.write_all(head.as_bytes()).await.unwrap();
    let mut lines = BufReader::new(reader).lines();
    let (_, status) =
        tokio::join!(flood(&mut writer, 20_000, STALL, piece), bounded(lines.next_line()));
    assert_says(status.unwrap().unwrap(), &["413"]);
    assert_eq!(Session::open(&server.url(), "2025-11-25").await.ping().await, 200);
    assert_under(64, &server.child);
}

#[tokio::test]
#[ignore = "takes ten seconds of CPU"]
async fn abandoned_sessions_and_half_sent_requests_neither_evict_nor_starve_clients() {
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let server = Process::http(SAMPLER).await;
    let (active, first) = (
        Session::open(&server.url(), "2025-11-25").await,
        Session::open(&server.url(), "2025-11-25").await,
    );
    active.ping().await;

    let (request, mut stalled) = (http::raw_add(1), Vec::new());
    for cut in [20, request.len() - 20].repeat(500) {
        let mut socket = TcpStream::connect(server.address).await.unwrap();
        socket.write_all(&request.as_bytes()[..cut]).await.unwrap();
        stalled.push(socket);
    }
    let (reader, mut writer) = TcpStream::connect(server.address).await.unwrap().into_split();
    let initialize = http::raw("", &wire::initialize("2025-11-25"));
    tokio::join!(flood(&mut writer, 50_000, Duration::MAX, |_| initialize.clone()), async {
        let (mut lines, mut opened) = (BufReader::new(reader).lines(), 0);
        while opened < 50_000 {
            let line = bounded(lines.next_line()).await.unwrap().unwrap();
            assert!(!line.contains("HTTP/1.1 5"), "{line}");
            opened += u32::from(line.starts_with("mcp-session-id"));
        }
    });

    assert_eq!((active.ping().await, first.ping().await), (200, 404));
    for era in [Era::Modern, Era::Legacy] {
        let newcomer = client().revision(era).connect_http(server.url()).await.unwrap();
        assert_eq!(newcomer.call::<u8>("add", json!({ "a": 1, "b": 2 })).await.unwrap(), 3);
    }
    assert_under(64, &server.child);
}
