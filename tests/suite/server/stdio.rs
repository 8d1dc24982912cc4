//! A server as a process.

use std::time::Duration;

use mcplane::Limits;
use mcplane_tests::{
    sampler,
    wire::{self, Wire, bounded},
};
use serde_json::json;
use tokio::{io::AsyncWriteExt, time::Instant};

use crate::{SAMPLER, assert_says};

async fn stderr_after_success(child: tokio::process::Child) -> String {
    let output = bounded(child.wait_with_output()).await.unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn printing_logging_and_children_cannot_touch_the_stream() {
    let (mut wire, child) = Wire::spawn(SAMPLER, &[]);
    assert_eq!(wire::text(&wire.ask(&wire::call(1, "noisy", json!({}))).await), "quiet");
    assert!(wire.finish().await.is_empty());
    let phrases =
        ["logged before serving", "printed by a tool", "logged by a tool", "printed by a child"];
    assert_says(stderr_after_success(child).await, &phrases);
}

#[tokio::test]
async fn the_reference_of_a_panic_leads_to_its_detail_in_the_log() {
    let (mut wire, child) = Wire::spawn(SAMPLER, &[]);
    let response = wire.ask(&wire::call(1, "boom", json!({}))).await;
    let reference = wire::text(&response).rsplit(' ').next().unwrap().trim_end_matches(')');
    wire.finish().await;
    let log = stderr_after_success(child).await;
    assert_says(log.lines().find(|line| line.contains(reference)).unwrap(), &["the hidden detail"]);
}

#[tokio::test]
async fn junk_and_a_byte_order_mark_are_survived_and_accepted_calls_finish_at_the_end() {
    let (mut wire, child) = Wire::spawn(SAMPLER, &[]);
    let listen = wire::modern(
        "l",
        "subscriptions/listen",
        json!({ "notifications": { "toolsListChanged": true } }),
    );
    let sleep =
        wire::request(1, "tools/call", json!({ "name": "sleep", "arguments": { "ms": 100 } }));
    wire.send_bytes(format!(
        "hello\n\u{feff}{}\n{listen}\n{sleep}",
        wire::initialize("2025-11-25")
    ))
    .await;
    let messages = wire.finish().await;
    assert!(
        messages.iter().map(|message| &message["id"]).eq(&[
            json!("init"),
            json!(null),
            json!(1),
            json!("l")
        ]),
        "{messages:?}"
    );
    assert_eq!(wire::text(&messages[2]), "slept");
    assert_eq!(messages[3]["result"]["_meta"]["io.modelcontextprotocol/subscriptionId"], "l");
    stderr_after_success(child).await;
}

#[tokio::test]
async fn a_large_message_passes_whole_and_a_closed_output_ends_the_server_quietly() {
    let (mut wire, child) = Wire::spawn(SAMPLER, &[]);
    let text = "고\n".repeat(500_000);
    assert_eq!(wire::text(&wire.ask(&wire::call(1, "echo", json!({ "text": text }))).await), text);
    wire.reader = tokio::io::BufReader::new(Box::new(tokio::io::empty()));
    // A child that another test is starting may hold the pipe open for a moment, so one write need not fail.
    let mut input = wire.writer.take().unwrap();
    bounded(async {
        for id in 2.. {
            let line = format!("{}\n", wire::call(id, "echo", json!({ "text": "" })));
            if tokio::io::AsyncWriteExt::write_all(&mut input, line.as_bytes()).await.is_err() {
                break;
            }
        }
    })
    .await;
    stderr_after_success(child).await;
}

/// Node.js hands its children sockets, and some parents leave them non-blocking.
#[cfg(unix)]
#[test]
fn sockets_serve_as_well_as_pipes() {
    use std::{
        io::{BufRead, BufReader, Write},
        os::{fd::OwnedFd, unix::net::UnixStream},
    };
    let (mut ours, theirs) = UnixStream::pair().unwrap();
    theirs.set_nonblocking(true).unwrap();
    let (stdin, stdout) = (OwnedFd::from(theirs.try_clone().unwrap()), OwnedFd::from(theirs));
    let mut child = std::process::Command::new(SAMPLER)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(std::process::Stdio::null())
        .spawn()
        .unwrap();
    let text = "x".repeat(2_000_000);
    writeln!(ours, "{}", wire::call(1, "echo", json!({ "text": text }))).unwrap();
    ours.shutdown(std::net::Shutdown::Write).unwrap();
    let line = BufReader::new(ours).lines().next().unwrap().unwrap();
    assert!(wire::text(&serde_json::from_str(&line).unwrap()) == text);
    assert!(child.wait().unwrap().success());
}

/// Sends `count` calls that never end and closes the input. Gives the codes of the responses.
async fn flood_and_leave(mut wire: Wire, count: usize) -> Vec<i64> {
    let calls: String =
        (0..count).map(|id| format!("{}\n", wire::call(id, "wait", json!({})))).collect();
    let mut writer = wire.writer.take().unwrap();
    let writing = async move { writer.write_all(calls.as_bytes()).await.unwrap() };
    let responses = tokio::join!(writing, wire.finish()).1;
    responses.iter().map(|response| response["error"]["code"].as_i64().unwrap()).collect()
}

#[tokio::test]
async fn the_end_of_input_is_seen_behind_calls_that_never_end() {
    for count in [1290, 12_900] {
        let (wire, child) = Wire::spawn(SAMPLER, &["impatient"]);
        assert_eq!(flood_and_leave(wire, count).await.len(), count);
        stderr_after_success(child).await;
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_end_of_input_is_seen_behind_more_than_can_be_read_ahead() {
    let (mut wire, child) = Wire::spawn(SAMPLER, &["impatient"]);
    let mut writer = wire.writer.take().unwrap();
    let padding = " ".repeat(1 << 10);
    let calls: String =
        (0..40_000).map(|id| format!("{}{padding}\n", wire::call(id, "wait", json!({})))).collect();
    // The server stops reading, so the host gives up with the pipe full.
    let mut rest = calls.as_bytes();
    while let Ok(written) = tokio::time::timeout(Duration::from_secs(3), writer.write(rest)).await {
        rest = &rest[written.unwrap()..];
        assert!(!rest.is_empty(), "the server must not read without a limit");
    }
    drop(writer);
    let sent = calls[..calls.len() - rest.len()].matches('\n').count();
    assert!(wire.finish().await.len() >= sent);
    stderr_after_success(child).await;
}

#[tokio::test(start_paused = true)]
async fn on_any_stream_such_calls_get_one_drain_time() {
    let (start, server) = (Instant::now(), sampler::server().build().unwrap());
    let codes = flood_and_leave(Wire::to(&server), 5000).await;
    assert_eq!(codes.iter().filter(|code| **code == -32603).count(), 256 + 1024);
    assert_eq!((codes.len(), start.elapsed().as_secs()), (5000, 11));
}

#[tokio::test(start_paused = true)]
async fn slow_calls_before_the_end_of_input_are_all_answered() {
    let limits = Limits::default().running_requests(2).queued_requests(2);
    let mut wire = Wire::to(&sampler::server().limits(limits).build().unwrap());
    for id in 0..40 {
        wire.send(&wire::call(id, "sleep", json!({ "ms": 3000 }))).await;
    }
    assert_eq!(wire.finish().await.iter().filter(|it| it["result"].is_object()).count(), 40);
}

#[tokio::test(start_paused = true)]
async fn a_committed_task_is_waited_for_once() {
    let (probe, (mut wire, transport)) = (sampler::Probe::new(), Wire::pair());
    let limits = Limits::default().commit_time(Duration::from_secs(60));
    let server = sampler::with_probe(&probe).limits(limits.clone()).build().unwrap();
    let serving = tokio::spawn(server.serve(transport));
    let can = json!({ "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } } });
    wire.ask(&wire::modern(
        1,
        "tools/call",
        json!({ "name": "job", "arguments": { "commits": true }, "_meta": can }),
    ))
    .await;
    probe.started.notified().await;
    let start = Instant::now();
    wire.finish().await;
    serving.await.unwrap().unwrap();
    assert_eq!(start.elapsed(), limits.commit_time);
}

/// After a few calls, a handler starts on the thread that has read its request.
async fn warm(args: &[&str]) -> (Wire, tokio::process::Child) {
    let (mut wire, child) = Wire::spawn(SAMPLER, args);
    for id in 100..150 {
        assert_eq!(wire.ask(&wire::call(id, "echo", json!({ "text": "" }))).await["id"], id);
    }
    (wire, child)
}

#[tokio::test]
async fn a_handler_that_blocks_its_thread_stalls_neither_reading_nor_its_neighbours() {
    let ((mut wire, child), folder) = (warm(&[]).await, tempfile::tempdir().unwrap());
    let echo = |id| wire::call(id, "echo", json!({ "text": "" }));
    for round in ["first", "second", "third"] {
        let file = folder.path().join(round);
        wire.send_bytes(format!(
            "{}\n{}\n{}\n",
            echo(1),
            wire::call(2, "block", json!({ "file": file })),
            echo(3)
        ))
        .await;
        let mut ids = [wire.receive().await["id"].as_u64(), wire.receive().await["id"].as_u64()];
        ids.sort();
        assert_eq!(ids, [Some(1), Some(3)]);
        // The id is free again only if the cancellation has been read.
        wire.send(&wire::cancel(2)).await;
        assert_eq!(wire::text(&wire.ask(&echo(2)).await), "");
        std::fs::write(file, "").unwrap();
        assert_eq!(wire.ask(&echo(4)).await["id"], 4);
    }
    assert!(wire.finish().await.is_empty());
    stderr_after_success(child).await;
}

#[tokio::test]
async fn a_handler_has_the_whole_runtime_wherever_it_starts() {
    for args in [&[][..], &["cramped"]] {
        let (mut wire, child) = warm(args).await;
        for id in 0..20 {
            let tool = if args.is_empty() { "runtime" } else { "noisy" };
            let response = wire.ask(&wire::call(id, tool, json!({}))).await;
            assert!(
                response["result"]["content"].is_array() && response["result"]["isError"] != true,
                "{response}"
            );
        }
        wire.finish().await;
        stderr_after_success(child).await;
    }
}
