//! The sealed journal of a handler that replays cannot be forged, moved or used twice.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::SeqCst},
    },
    time::Duration,
};

use mcplane::{Limits, MemoryStore, ServerBuilder, prelude::*};
use mcplane_tests::{
    sampler::{self, Probe},
    wire::{self, Wire},
};
use serde_json::{Value, json};

use crate::assert_says;

fn accept() -> Value {
    json!({ "action": "accept" })
}

#[tool]
async fn uncommitted(ctx: Context, probe: &Probe) -> Result<()> {
    if ctx.confirm("Go?").await? {
        probe.acted.fetch_add(1, SeqCst);
    }
    Ok(())
}

#[tool]
async fn two_steps(ctx: Context, probe: &Probe) -> Result<()> {
    if ctx.confirm("Go?").await? && ctx.confirm("Really?").await? {
        ctx.commit().await?;
        probe.acted.fetch_add(1, SeqCst);
    }
    Ok(())
}

/// Asks about the price, and fails before committing if that is 13 afterwards.
#[tool]
async fn pay(ctx: Context, probe: &Probe, price: &AtomicU32) -> Result<()> {
    if ctx.confirm(format!("Pay ${}?", price.load(SeqCst) / 100)).key("pay").await? {
        if price.load(SeqCst) % 100 == 13 {
            return Err(Error::tool("The bank is down."));
        }
        ctx.commit().await?;
        probe.acted.fetch_add(1, SeqCst);
    }
    Ok(())
}

struct Bench {
    wire: Wire,
    probe: Arc<Probe>,
    price: Arc<AtomicU32>,
}

impl Bench {
    fn new(adjust: impl FnOnce(ServerBuilder) -> ServerBuilder) -> Self {
        let (probe, price) = (Probe::new(), Arc::new(AtomicU32::new(500)));
        let server = sampler::with_probe(&probe).replay().state(price.clone()).mount(routes![
            uncommitted,
            two_steps,
            pay
        ]);
        Self { wire: Wire::to(&adjust(server).build().unwrap()), probe, price }
    }

    /// The retry that approves a first call.
    async fn approved(&mut self, tool: &str, arguments: Value) -> Value {
        let call = wire::call(1, tool, arguments);
        wire::retry(&call, &self.wire.ask(&call).await, accept())
    }

    async fn assert_refused(&mut self, retry: &Value, cause: &str) {
        let response = self.wire.ask(retry).await;
        assert_eq!(response["error"]["code"], -32602, "{response}");
        assert_says(&response["error"]["message"], &[cause]);
        assert_eq!(self.probe.actions(), 0);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn one_approval_acts_once_however_often_it_is_resent() {
    for (tool, arguments) in [("refund", json!({ "dollars": 5 })), ("uncommitted", json!({}))] {
        let mut bench = Bench::new(|server| server);
        let mut retry = bench.approved(tool, arguments).await;
        for id in 0..50 {
            retry["id"] = json!(id);
            bench.wire.send(&retry).await;
        }
        let responses = bench.wire.finish().await;
        let refusals: Vec<_> =
            responses.iter().filter(|response| response["result"]["isError"] == true).collect();
        assert_eq!((bench.probe.actions(), refusals.len()), (1, 49));
        assert_says(wire::text(refusals[0]), &["sent before", "Nothing was done again"]);
    }
}

#[tokio::test]
async fn resending_an_earlier_round_gives_no_second_right_to_act() {
    let mut bench = Bench::new(|server| server);
    let second = bench.approved("two_steps", json!({})).await;
    let (left, right) = (bench.wire.ask(&second).await, bench.wire.ask(&second).await);
    bench.wire.ask(&wire::retry(&second, &left, accept())).await;
    assert_eq!(
        bench.wire.ask(&wire::retry(&second, &right, accept())).await["result"]["isError"],
        true
    );
    assert_eq!(bench.wire.ask(&second).await["result"]["isError"], true);
    assert_eq!(bench.probe.actions(), 1);
}

#[tokio::test]
async fn an_approval_stays_used_though_its_handler_fails() {
    let mut bench = Bench::new(|server| server);
    let retry = bench.approved("pay", json!({})).await;
    bench.price.store(513, SeqCst);
    assert_eq!(wire::text(&bench.wire.ask(&retry).await), "The bank is down.");
    bench.price.store(500, SeqCst);
    assert_says(wire::text(&bench.wire.ask(&retry).await), &["sent before"]);
    assert_eq!(bench.probe.actions(), 0);
}

#[tokio::test]
async fn an_approval_of_five_dollars_does_not_cover_five_thousand() {
    let mut bench = Bench::new(|server| server);
    let retry = bench.approved("pay", json!({})).await;
    bench.price.store(500_000, SeqCst);
    let response = bench.wire.ask(&retry).await;
    assert_eq!(response["result"]["inputRequests"]["pay"]["params"]["message"], "Pay $5000?");
    assert_eq!(bench.probe.actions(), 0);
}

#[tokio::test]
async fn an_answer_without_state_counts_for_nothing() {
    let mut bench = Bench::new(|server| server);
    let mut retry = bench.approved("refund", json!({ "dollars": 5 })).await;
    retry["params"].as_object_mut().unwrap().remove("requestState");
    assert_eq!(bench.wire.ask(&retry).await["result"]["resultType"], "input_required");
    assert_eq!(bench.probe.actions(), 0);
}

#[tokio::test]
async fn state_opens_only_unaltered_and_for_the_request_that_it_came_from() {
    let mut bench = Bench::new(|server| server);
    let retry = bench.approved("refund", json!({ "dollars": 5, "note": "!" })).await;
    let state = retry["params"]["requestState"].as_str().unwrap();
    for (member, value) in [
        ("requestState", json!(state[..state.len() - 4])),
        ("requestState", json!(7)),
        ("arguments", json!({ "dollars": 5000, "note": "!" })),
        ("name", json!("uncommitted")),
    ] {
        let mut forged = retry.clone();
        forged["params"][member] = value;
        bench.assert_refused(&forged, "altered, or belongs to another request").await;
    }
    let mut reordered = retry.clone();
    reordered["params"]["arguments"] = json!({ "note": "!", "dollars": 5.0 });
    bench.wire.ask(&reordered).await;
    assert_eq!(bench.probe.actions(), 1);
}

#[tokio::test]
async fn state_expires() {
    let mut bench =
        Bench::new(|server| server.limits(Limits::default().input_time(Duration::ZERO)));
    let retry = bench.approved("refund", json!({ "dollars": 5 })).await;
    bench.assert_refused(&retry, "expired").await;
}

#[tokio::test]
async fn servers_that_share_keys_and_a_store_share_one_approval() {
    let (store, old, new) = (MemoryStore::new(), [1; 32], [2; 32]);
    let mut first = Bench::new(|server| server.state_keys([old]).store(store.clone()));
    let mut rotated = Bench::new(|server| server.state_keys([new, old]).store(store.clone()));
    let retry = first.approved("refund", json!({ "dollars": 5 })).await;
    Bench::new(|server| server)
        .assert_refused(&retry, "a key that this server does not have")
        .await;
    rotated.wire.ask(&retry).await;
    first.wire.ask(&retry).await;
    assert_eq!((first.probe.actions(), rotated.probe.actions()), (0, 1));
}

#[tokio::test]
async fn nothing_acts_when_the_store_cannot_record_it() {
    let mut bench = Bench::new(|server| server.store(MemoryStore::with_capacity(0)));
    let retry = bench.approved("refund", json!({ "dollars": 5 })).await;
    assert_says(wire::text(&bench.wire.ask(&retry).await), &["store is unavailable"]);
    assert_eq!(bench.probe.actions(), 0);
}

#[tokio::test]
async fn a_claim_is_stored_and_honoured_in_format_1() {
    use mcplane::Store;
    let store = MemoryStore::new();
    let mut bench = Bench::new(|server| server.store(store.clone()));
    let retry = bench.approved("refund", json!({ "dollars": 5 })).await;
    let key = format!("claim:{}", wire::text(&bench.wire.ask(&retry).await));
    assert_eq!(store.get(&key).await.unwrap().unwrap(), b"1");
    store.put(&key, b"1".into(), Duration::from_secs(60)).await.unwrap();
    assert_says(wire::text(&bench.wire.ask(&retry).await), &["sent before"]);
}

/// The journal is that of a release in which every handler replayed.
#[tokio::test]
async fn a_journal_is_replayed_once_by_a_server_that_pauses() {
    let mut old = Bench::new(|server| server.state_keys([[1; 32]]));
    let first_answer = old.approved("two_steps", json!({})).await;

    let probe = Probe::new();
    let new = sampler::with_probe(&probe).mount(routes![two_steps]).state_keys([[1; 32]]);
    let mut wire = Wire::to(&new.build().unwrap());
    let paused = wire.ask(&first_answer).await;
    assert_says(&paused, &["Really?"]);
    assert_says(wire::text(&wire.ask(&first_answer).await), &["sent before"]);
    wire.ask(&wire::retry(&wire::call(1, "two_steps", json!({})), &paused, accept())).await;
    assert_eq!(probe.actions(), 1);
}

/// A store whose swaps take time to be confirmed, the first the longest.
struct Distant(MemoryStore, AtomicU32);

type Stored<'a, T> = mcplane::BoxFuture<'a, std::io::Result<T>>;

impl mcplane::Store for Distant {
    fn get<'a>(&'a self, key: &'a str) -> Stored<'a, Option<Vec<u8>>> {
        self.0.get(key)
    }

    fn put<'a>(&'a self, key: &'a str, value: Vec<u8>, ttl: Duration) -> Stored<'a, ()> {
        self.0.put(key, value, ttl)
    }

    fn compare_and_swap<'a>(
        &'a self,
        key: &'a str,
        old: Option<&'a [u8]>,
        new: Vec<u8>,
        ttl: Duration,
    ) -> Stored<'a, bool> {
        Box::pin(async move {
            let swapped = self.0.compare_and_swap(key, old, new, ttl).await;
            tokio::time::sleep(Duration::from_millis(self.1.fetch_sub(1, SeqCst).into())).await;
            swapped
        })
    }

    fn delete<'a>(&'a self, key: &'a str) -> Stored<'a, ()> {
        self.0.delete(key)
    }
}

#[tokio::test(start_paused = true)]
async fn joined_approvals_share_one_claim_in_a_slow_store() {
    #[tool]
    async fn both(ctx: Context) -> Result<bool> {
        Ok(tokio::try_join!(ctx.confirm("A?").key("a"), ctx.confirm("B?").key("b"))?
            == (true, true))
    }
    let mut bench = Bench::new(|server| {
        server.mount(routes![both]).store(Distant(MemoryStore::new(), 20.into()))
    });
    let mut partial = bench.approved("both", json!({})).await;
    partial["params"]["inputResponses"].as_object_mut().unwrap().remove("b");
    let rest = wire::retry(&partial, &bench.wire.ask(&partial).await, accept());
    assert_eq!(wire::text(&bench.wire.ask(&rest).await), "true");
}
