//! Calls, cancellations, input rounds and disconnects, in a seeded random order.
//!
//! A table is seen to be empty by what it allows: with small limits, one leaked entry keeps the server
//! from taking a full load afterwards, and one leaked request or task keeps the server from being freed.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use fastrand::Rng;
use mcplane::{
    Era, Limits,
    client::{Client, Handler},
    protocol::{Change, ClientCapabilities, ElicitParams, ElicitResult, RpcError},
    transport::Memory,
};
use mcplane_tests::{
    http::Site,
    sampler::{self, Probe},
    wire::{self, Wire, bounded},
};
use serde_json::{Value, json};

use crate::client;

const PLACES: usize = 4;

fn server(probe: &Arc<Probe>) -> mcplane::ServerBuilder {
    sampler::with_probe(probe)
        .limits(Limits::default().http_requests(PLACES).http_streams(8 * PLACES))
}

async fn until(condition: impl Fn() -> bool) {
    bounded(async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

fn any_call(rng: &mut Rng) -> (&'static str, Value) {
    match rng.u8(..5) {
        0 => ("add", json!({ "a": 1, "b": 2 })),
        1 => ("sleep", json!({ "ms": rng.u64(..4) })),
        2 => ("count", json!({ "to": 2, "pause_ms": 1 })),
        3 => ("missing", json!({})),
        _ => ("refund", json!({ "dollars": 1 })),
    }
}

/// What has been sent on one wire, and what has come of it.
#[derive(Default)]
struct Ledger {
    open: HashMap<u64, Value>,
    cancelled: HashSet<u64>,
    /// Answers to questions, which go out in a random order, and some of them twice.
    answers: Vec<Value>,
    refunds: HashSet<String>,
}

impl Ledger {
    fn note(&mut self, message: &Value) {
        let accept = json!({ "action": "accept" });
        match (message["method"].as_str(), message["id"].as_u64()) {
            (Some(_), Some(id)) => {
                self.answers.push(json!({ "jsonrpc": "2.0", "id": id, "result": accept }))
            }
            (None, Some(id)) => {
                let request =
                    self.open.remove(&id).unwrap_or_else(|| panic!("answered twice: {message}"));
                if message["result"]["resultType"] == "input_required" {
                    self.answers.push(wire::retry(&request, message, accept));
                } else if request["params"]["name"] == "refund"
                    && message["result"]["isError"] != true
                {
                    assert!(
                        self.refunds.insert(wire::text(message).into()),
                        "one approval acted twice"
                    );
                }
            }
            _ => {}
        }
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_wire_every_request_ends_exactly_once() {
    for seed in 0..40 {
        let (mut rng, probe, mut ledger) = (Rng::with_seed(seed), Probe::new(), Ledger::default());
        let mut wire = Wire::to(
            &server(&probe).limits(Limits::default().running_requests(PLACES)).build().unwrap(),
        );
        wire.handshake("2025-11-25").await;
        for id in 0..150 {
            let (name, arguments) = any_call(&mut rng);
            let params = json!({ "name": name, "arguments": arguments });
            let mut message = match rng.u8(..8) {
                0 | 1 if !ledger.answers.is_empty() => {
                    let at = rng.usize(..ledger.answers.len());
                    if rng.bool() {
                        ledger.answers[at].clone()
                    } else {
                        ledger.answers.swap_remove(at)
                    }
                }
                2 => {
                    let victim = id - rng.u64(..=id.min(6));
                    ledger.cancelled.insert(victim);
                    wire::cancel(victim)
                }
                3 => wire::modern(id, "subscriptions/listen", json!({ "notifications": {} })),
                4 | 5 => wire::request(id, "tools/call", params),
                _ => wire::modern(id, "tools/call", params),
            };
            if message.get("id").is_some() && message.get("method").is_some() {
                message["id"] = json!(id);
                ledger.open.insert(id, message.clone());
            }
            wire.send(&message).await;
            let pause = Duration::from_millis(rng.u64(..3));
            while tokio::time::timeout(
                pause,
                tokio::io::AsyncBufReadExt::fill_buf(&mut wire.reader),
            )
            .await
            .is_ok()
            {
                ledger.note(&wire.receive().await);
            }
        }
        if seed % 4 > 0 {
            wire.finish().await.iter().for_each(|message| ledger.note(message));
            assert!(
                ledger.open.keys().all(|id| ledger.cancelled.contains(id)),
                "seed {seed}: {:?}",
                ledger.open
            );
        }
        drop(wire);
        until(|| Arc::strong_count(&probe) == 1).await;
        assert!(probe.actions() >= ledger.refunds.len());
    }
}

struct Hesitant;

impl Handler for Hesitant {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms()
    }

    async fn elicit(&self, _: ElicitParams) -> Result<ElicitResult, RpcError> {
        tokio::time::sleep(Duration::from_millis(2)).await;
        Ok(ElicitResult::accept())
    }
}

/// Makes calls and subscriptions, gives some up, and may close the client under the rest.
async fn storm(client: &Client, rng: &mut Rng) {
    let closes = rng.u8(..3) == 0;
    let steps = (0..30).map(|_| {
        let ((tool, arguments), start) = (any_call(rng), Duration::from_millis(rng.u64(..20)));
        let (subscribes, patience) =
            (rng.u8(..8) == 0, rng.bool().then(|| Duration::from_millis(rng.u64(..8))));
        async move {
            tokio::time::sleep(start).await;
            let step = async {
                match subscribes {
                    true => {
                        client.subscribe([Change::Resource("a://1".into())]).await.map(|_| false)
                    }
                    false => client.call_tool(tool, arguments).await.map(|result| result.failed()),
                }
            };
            match tokio::time::timeout(patience.unwrap_or(Duration::MAX), step).await {
                Ok(outcome) if !closes && tool != "missing" => {
                    assert!(matches!(outcome, Ok(false)), "{tool}: {outcome:?}")
                }
                _ => {}
            }
        }
    });
    let steps = futures_util::future::join_all(steps.collect::<Vec<_>>());
    let closing = async {
        if closes {
            tokio::time::sleep(Duration::from_millis(10)).await;
            client.close().await;
        }
    };
    bounded(async { tokio::join!(steps, closing) }).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn through_the_client_every_call_ends_and_every_place_is_freed() {
    let (mut rng, probe) = (Rng::with_seed(1), Probe::new());
    let site = Site::new(server(&probe)).await;
    let mut survivors = Vec::new();
    for round in 0..24 {
        let builder = client().handler(Hesitant).revision([Era::Modern, Era::Legacy][round % 2]);
        let client = if round % 4 < 2 {
            builder.connect_http(&site.url).await.unwrap()
        } else {
            let (ours, theirs) = Memory::pair();
            tokio::spawn(site.server.serve(theirs));
            builder.connect(ours).await.unwrap()
        };
        storm(&client, &mut rng).await;
        survivors.push(client);
    }

    let client = client().connect_http(&site.url).await.unwrap();
    let filling = async {
        let calls = (0..PLACES).map(|_| client.call::<String>("wait", ()).into_future());
        futures_util::future::try_join_all(calls).await.unwrap();
    };
    tokio::join!(filling, async {
        until(|| probe.arrivals() == PLACES).await;
        probe.gate.add_permits(PLACES);
    });
    drop((client, survivors));
    site.stop().await;
    until(|| Arc::strong_count(&probe) == 1).await;
}
