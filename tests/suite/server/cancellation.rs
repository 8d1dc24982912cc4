//! Cancellation, limits, and the end of a connection.

use std::time::Duration;

use mcplane::{Limits, prelude::*, testing};
use mcplane_tests::{
    sampler::{self, Probe},
    wire::{self, Wire, bounded},
};
use serde_json::json;

use crate::assert_says;

fn add(id: u32) -> serde_json::Value {
    wire::call(id, "add", json!({ "a": 1, "b": 2 }))
}

#[tokio::test]
async fn dropping_a_call_drops_a_handler_that_has_not_committed() {
    for era in [mcplane::Era::Modern, mcplane::Era::Legacy] {
        let probe = Probe::new();
        let (client, _) =
            testing::connect(&sampler::with_probe(&probe).build().unwrap(), era).await;
        tokio::select! {
            outcome = client.call_tool("wait", ()) => panic!("{outcome:?}"),
            () = probe.started.notified() => {}
        }
        bounded(probe.ended.notified()).await;
        assert_eq!(probe.actions(), 0);
    }
}

#[tokio::test]
async fn a_committed_handler_outlives_its_cancellation_and_sends_nothing_more() {
    let probe = Probe::new();
    let mut wire = Wire::to(&sampler::with_probe(&probe).build().unwrap());
    wire.send(&wire::modern(
        1,
        "tools/call",
        json!({ "name": "commit_and_wait", "_meta": { "progressToken": 1 } }),
    ))
    .await;
    probe.started.notified().await;
    wire.send(&wire::cancel(1)).await;
    assert_eq!(wire.ask(&add(2)).await["id"], 2);
    wire.writer = None;
    tokio::task::yield_now().await;
    probe.gate.add_permits(1);
    assert_eq!(wire.finish().await, [] as [serde_json::Value; 0]);
    assert_eq!(probe.actions(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_committed_handler_is_stopped_at_its_bound() {
    let probe = Probe::new();
    let limits = Limits::default().task_time(Duration::from_secs(90));
    let mut wire = Wire::to(&sampler::with_probe(&probe).limits(limits).build().unwrap());
    wire.send(&wire::call(1, "commit_and_wait", json!({}))).await;
    probe.started.notified().await;
    let start = tokio::time::Instant::now();
    wire.send(&wire::cancel(1)).await;
    bounded(probe.ended.notified()).await;
    assert_eq!((start.elapsed().as_secs(), probe.actions()), (90, 0));
}

#[tokio::test]
async fn a_cancellation_gets_through_while_the_running_limit_is_reached() {
    let probe = Probe::new();
    let server = sampler::with_probe(&probe).limits(Limits::default().running_requests(1));
    let mut wire = Wire::to(&server.build().unwrap());
    wire.send(&wire::call(1, "wait", json!({}))).await;
    probe.started.notified().await;
    for message in [add(2), add(3), wire::cancel(2), wire::cancel("unknown"), wire::cancel(1)] {
        wire.send(&message).await;
    }
    let responses = wire.finish().await;
    assert!(responses.iter().map(|response| &response["id"]).eq([3].iter()), "{responses:?}");
}

#[tokio::test]
async fn a_full_queue_refuses_when_only_reading_can_free_it() {
    // A call that replays keeps its place while its user is asked.
    let limits = Limits::default().running_requests(1).queued_requests(1);
    let mut wire = Wire::to(&sampler::server().replay().limits(limits).build().unwrap());
    wire.handshake("2025-11-25").await;
    let call =
        wire::request(1, "tools/call", json!({ "name": "refund", "arguments": { "dollars": 5 } }));
    let question = wire.ask(&call).await;
    wire.send(&add(2)).await;
    let refusal = wire.ask(&add(3)).await;
    assert_eq!((&refusal["id"], &refusal["error"]["code"]), (&json!(3), &json!(-31000)));
    wire.reply(&question, json!({ "action": "decline" })).await;
    assert_eq!(wire::text(&wire.receive().await), "Declined.");
    assert_eq!(wire.receive().await["id"], 2);
}

#[tokio::test]
async fn an_id_in_flight_is_refused_and_may_be_used_again_afterwards() {
    let probe = Probe::new();
    let mut wire = Wire::to(&sampler::with_probe(&probe).build().unwrap());
    wire.send(&wire::call(1, "wait", json!({}))).await;
    assert_says(&wire.ask(&add(1)).await["error"], &["-32600", "still running"]);
    probe.gate.add_permits(1);
    assert_eq!(wire::text(&wire.receive().await), "passed");
    assert_eq!(wire::text(&wire.ask(&add(1)).await), "3");
}

#[tokio::test(start_paused = true)]
async fn at_the_end_of_input_calls_finish_within_a_bound_and_each_is_answered() {
    let mut wire = Wire::to(&sampler::server().build().unwrap());
    wire.send(&wire::call(1, "sleep", json!({ "ms": 9_000 }))).await;
    wire.send(&wire::call(2, "sleep", json!({ "ms": 11_000 }))).await;
    let responses = wire.finish().await;
    assert_eq!((responses.len(), wire::text(&responses[0])), (2, "slept"));
    assert_says(&responses[1], &[r#""id":2"#, "did not finish within 10s"]);
}

/// Blocks its thread until the gate opens.
#[tool]
async fn hog(probe: &Probe) {
    probe.started.notify_one();
    while probe.gate.try_acquire().is_err() {
        std::thread::park_timeout(Duration::from_millis(1));
    }
}

#[tool]
fn plain(ctx: Context, probe: &Probe) {
    probe.started.notify_one();
    while !ctx.is_cancelled() {
        std::thread::park_timeout(Duration::from_millis(1));
    }
    probe.ended.notify_one();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_blocks_its_thread_holds_up_no_other() {
    let probe = Probe::new();
    let mut wire = Wire::to(&sampler::with_probe(&probe).mount(routes![hog]).build().unwrap());
    wire.send_bytes(format!("{}\n{}\n{}\n", add(1), wire::call(2, "hog", json!({})), add(3))).await;
    let mut ids = [wire.receive().await["id"].as_u64(), wire.receive().await["id"].as_u64()];
    ids.sort();
    probe.gate.add_permits(1);
    assert_eq!(ids, [Some(1), Some(3)]);
    assert_eq!(wire.receive().await["id"], 2);
}

/// Takes longer than a runner's turn.
#[tool]
async fn dawdle() {
    std::thread::sleep(Duration::from_millis(5));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_worker_that_comes_late_takes_the_calls_behind_a_handler_that_blocks() {
    let (probe, (release, released)) = (Probe::new(), std::sync::mpsc::channel::<()>());
    let (report, is_busy) = tokio::sync::oneshot::channel();
    tokio::spawn(async move { (report.send(()), released.recv()) });
    is_busy.await.unwrap();

    let server = sampler::with_probe(&probe).mount(routes![dawdle, hog]).build().unwrap();
    let mut wire = Wire::to(&server);
    let [first, second] = [(1, "dawdle"), (2, "hog")].map(|(id, it)| wire::call(id, it, json!({})));
    wire.send_bytes(format!("{first}\n{second}\n{}\n", add(3))).await;
    probe.started.notified().await;
    drop(release);

    // The gate opens whatever happens, so that a failure does not keep the runtime from shutting down.
    let others = tokio::spawn(async move {
        [wire.receive().await["id"].as_u64(), wire.receive().await["id"].as_u64()]
    });
    let ids = others.await;
    probe.gate.add_permits(1);
    assert_eq!(ids.unwrap(), [Some(1), Some(3)]);
}

#[tokio::test]
async fn a_plain_function_runs_off_the_runtime_and_can_see_its_cancellation() {
    let probe = Probe::new();
    let mut wire = Wire::to(&sampler::with_probe(&probe).mount(routes![plain]).build().unwrap());
    wire.send(&wire::call(1, "plain", json!({}))).await;
    probe.started.notified().await;
    assert_eq!(wire.ask(&add(2)).await["id"], 2);
    wire.send(&wire::cancel(1)).await;
    bounded(probe.ended.notified()).await;
}

#[tokio::test(start_paused = true)]
async fn serving_outlasts_a_committed_handler_when_the_peer_vanishes() {
    let (probe, (mut wire, transport)) = (Probe::new(), Wire::pair());
    let mut serving = tokio::spawn(sampler::with_probe(&probe).build().unwrap().serve(transport));
    wire.send(&wire::call(1, "commit_and_wait", json!({}))).await;
    probe.started.notified().await;
    wire.reader = tokio::io::BufReader::new(Box::new(tokio::io::empty()));
    wire.send(&add(2)).await;
    assert!(tokio::time::timeout(Duration::from_secs(30), &mut serving).await.is_err());
    probe.gate.add_permits(1);
    serving.await.unwrap().unwrap();
    assert_eq!(probe.actions(), 1);
}
