//! A server as a process.

use mcplane_tests::wire::{self, Wire, bounded};
use serde_json::json;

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
    wire.send(&wire::call(2, "echo", json!({ "text": "" }))).await;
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
