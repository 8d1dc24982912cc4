//! A handler that is paused on one replica, and gets its answer through another.

use std::{sync::Arc, time::Duration};

use mcplane::{Limits, MemoryBus, MemoryStore, Redis, ServerBuilder, prelude::*};
use mcplane_tests::{
    http::{Process, Site, post, send},
    replicas,
    sampler::{self, Probe},
    wire::{self, Wire, bounded},
};
use serde_json::{Value, json};

use crate::assert_says;

/// Asks, and then does as it is told.
#[tool]
async fn after_answer(ctx: Context, probe: &Probe, then: String) -> Result<String> {
    ctx.confirm("Go?").await?;
    match &*then {
        "report" => {
            ctx.progress(1, 2).await;
            ctx.log(LogLevel::Debug, "unwanted").await;
            ctx.log(LogLevel::Error, "wanted").await;
        }
        "wait" => probe.pass().await,
        "fail" => Err(std::io::Error::other("the hidden detail"))?,
        "large" => return Ok("고".repeat(12 << 20)),
        _ => _ = ctx.confirm("Sure?").await?,
    }
    Ok("done".into())
}

fn replica(probe: &Arc<Probe>) -> ServerBuilder {
    sampler::with_probe(probe).mount(routes![after_answer]).state_keys([[1; 32]]).mask_errors()
}

struct Pair {
    holder: Wire,
    front: Wire,
    probe: Arc<Probe>,
}

impl Pair {
    fn new() -> Self {
        let (store, bus) = (MemoryStore::new(), MemoryBus::new());
        Self::of(|server| server.replica(store.clone(), bus.clone()))
    }

    fn of(join: impl Fn(ServerBuilder) -> ServerBuilder) -> Self {
        let probe = Probe::new();
        let start = || Wire::to(&join(replica(&probe)).build().unwrap());
        Self { holder: start(), front: start(), probe }
    }

    /// The request that answers a question of the holder's.
    async fn answer(&mut self, call: &Value, action: &str) -> Value {
        wire::retry(call, &self.holder.ask(call).await, json!({ "action": action }))
    }
}

fn then(what: &str) -> Value {
    wire::call(1, "after_answer", json!({ "then": what }))
}

#[tokio::test]
async fn its_notifications_reach_the_request_that_answers() {
    let mut pair = Pair::new();
    let mut answer = pair.answer(&then("report"), "accept").await;
    answer["params"]["_meta"]["progressToken"] = json!("mine");
    answer["params"]["_meta"]["io.modelcontextprotocol/logLevel"] = json!("warning");
    assert_eq!(pair.front.ask(&answer).await["params"]["progressToken"], "mine");
    assert_eq!(pair.front.receive().await["params"]["data"], "wanted");
    assert_eq!(wire::text(&pair.front.receive().await), "done");
}

#[tokio::test]
async fn its_next_question_can_be_answered_on_either_replica() {
    let mut pair = Pair::new();
    let answer = pair.answer(&then("ask"), "accept").await;
    let asked = pair.front.ask(&answer).await;
    assert_says(&asked, &["Sure?"]);
    assert_says(pair.front.ask(&answer).await, &["answered already"]);
    let last = wire::retry(&then("ask"), &asked, json!({ "action": "accept" }));
    assert_eq!(wire::text(&pair.holder.ask(&last).await), "done");
}

#[tokio::test]
async fn its_error_is_masked_as_on_its_own_replica() {
    let mut pair = Pair::new();
    let answer = pair.answer(&then("fail"), "accept").await;
    assert!(wire::text(&pair.front.ask(&answer).await).starts_with("Internal error (reference"));
}

#[tokio::test(start_paused = true)]
async fn a_cancellation_stops_it_only_if_the_answer_was_no() {
    for (action, acts) in [("decline", 0), ("accept", 1)] {
        let mut pair = Pair::new();
        let answer = pair.answer(&then("wait"), action).await;
        pair.front.send(&answer).await;
        pair.probe.started.notified().await;
        pair.front.send(&wire::cancel(1)).await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        pair.probe.gate.add_permits(1);
        bounded(pair.probe.ended.notified()).await;
        assert_eq!(pair.probe.actions(), acts, "{action}");
    }
}

#[tokio::test(start_paused = true)]
async fn it_may_run_for_long_in_silence() {
    let mut pair = Pair::new();
    let answer = pair.answer(&then("wait"), "decline").await;
    pair.front.send(&answer).await;
    tokio::time::sleep(Duration::from_secs(120)).await;
    pair.probe.gate.add_permits(1);
    assert_eq!(wire::text(&pair.front.receive().await), "done");
}

#[tokio::test]
async fn its_task_starts_when_it_commits() {
    let mut pair = Pair::new();
    let can = json!({ "elicitation": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": can });
    let call = wire::modern(1, "tools/call", json!({ "name": "approved_job", "_meta": meta }));
    let answer = pair.answer(&call, "accept").await;
    assert_eq!(pair.front.ask(&answer).await["result"]["resultType"], "task");
    pair.probe.gate.add_permits(1);
    bounded(pair.probe.ended.notified()).await;
    assert_eq!(pair.probe.actions(), 1);
}

#[tokio::test]
async fn a_replica_that_is_stopping_still_takes_its_answer() {
    let (store, bus, probe) = (MemoryStore::new(), MemoryBus::new(), Probe::new());
    let limits = Limits::default().drain_time(Duration::from_secs(200));
    let site =
        || Site::new(replica(&probe).replica(store.clone(), bus.clone()).limits(limits.clone()));
    let (holder, front) = (site().await, site().await);
    let (call, address) = (wire::call(1, "refund", json!({ "dollars": 5 })), holder.address);
    let answer =
        wire::retry(&call, &send(holder.post(&call)).await.1, json!({ "action": "accept" }));
    tokio::join!(holder.stop(), async {
        while tokio::net::TcpStream::connect(address).await.is_ok() {
            tokio::task::yield_now().await;
        }
        // The time in which open connections may still bring a request must be over.
        tokio::time::sleep(Duration::from_millis(500)).await;
        send(front.post(&answer)).await
    });
    assert_eq!(probe.actions(), 1);
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_result_may_be_larger_than_redis_holds_for_a_subscriber() {
    let server = Process::listening(replicas::redis).await;
    let redis = Redis::connect(&format!("redis://{}", server.address)).await.unwrap();
    let mut pair = Pair::of(|server| server.replica(redis.clone(), redis.clone()));
    let answer = pair.answer(&then("large"), "accept").await;
    assert!(wire::text(&pair.front.ask(&answer).await) == "고".repeat(12 << 20));
}

#[tokio::test]
#[ignore = "needs Redis and nginx"]
async fn the_caller_is_told_when_its_replica_has_been_killed() {
    let mut cluster = replicas::Cluster::start(env!("CARGO_BIN_EXE_conformance-server"), &[]).await;
    let call = wire::call(1, "confirm_delete", json!({ "filename": "a" }));
    let asked = send(post(&cluster.replicas[0].url(), &call)).await.1;
    cluster.replicas[0].child.kill().await.unwrap();
    let answer = wire::retry(&call, &asked, json!({ "action": "accept" }));
    let refusal = send(post(&cluster.replicas[1].url(), &answer)).await.1;
    assert_says(
        wire::text(&refusal),
        &["process that asked this question", "nothing was run again"],
    );
}
