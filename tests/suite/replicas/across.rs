//! What begins on one replica and goes on at another, in memory and on Redis.

use std::sync::Arc;

use mcplane::{
    Bus, MemoryBus, MemoryStore, Redis, Store,
    client::Started,
    protocol::{Change, TaskStatus},
    testing::User,
};
use mcplane_tests::{
    http::{Events, Process, Session, Site, send},
    replicas,
    sampler::{self, Probe},
    wire::{self, bounded},
};
use reqwest::Method;
use serde_json::{Value, json};

use crate::{assert_says, client};

struct Pair {
    here: Site,
    there: Site,
    probe: Arc<Probe>,
}

fn legacy_call(id: u32, tool: &str, arguments: Value) -> Value {
    wire::request(id, "tools/call", json!({ "name": tool, "arguments": arguments }))
}

impl Pair {
    async fn check(store: impl Store + Clone, bus: impl Bus + Clone) {
        let probe = Probe::new();
        // The second has been given a new key, and still opens what the old one sealed.
        let site = |keys: [[u8; 32]; 2]| {
            Site::new(
                sampler::with_probe(&probe).replica(store.clone(), bus.clone()).state_keys(keys),
            )
        };
        let (here, there) = (site([[1; 32], [2; 32]]).await, site([[2; 32], [1; 32]]).await);
        let session = here.session("2025-11-25").await;
        there.session("2025-11-25").await;
        let pair = Self { here, there, probe };
        let elsewhere = Session { url: pair.there.url.clone(), id: session.id.clone() };
        bounded(pair.approvals_act_once()).await;
        bounded(pair.changes_reach_everyone(&session, &elsewhere)).await;
        bounded(pair.legacy_calls_are_answered_cancelled_and_resumed(&session, &elsewhere)).await;
        bounded(pair.tasks_are_followed_anywhere()).await;
    }

    async fn approvals_act_once(&self) {
        for dollars in 1..=10 {
            let refund = wire::call(1, "refund", json!({ "dollars": dollars }));
            let approved = wire::retry(
                &refund,
                &send(self.here.post(&refund)).await.1,
                json!({ "action": "accept" }),
            );
            let ((_, first), (_, second)) =
                tokio::join!(send(self.there.post(&approved)), send(self.here.post(&approved)));
            assert_says(format!("{first}{second}"), &["has been used"]);
            assert_eq!(self.probe.actions(), dollars);
        }
    }

    async fn changes_reach_everyone(&self, session: &Session, elsewhere: &Session) {
        let modern = client().connect_http(&self.there.url).await.unwrap();
        let mut changes =
            modern.subscribe([Change::Tools, Change::Resource("a://1".into())]).await.unwrap();
        let mut legacy = Events::open(elsewhere.request(Method::GET)).await;
        let subscribe = |session: &Session, uri| {
            send(session.post(&wire::request(uri, "resources/subscribe", json!({ "uri": uri }))))
        };
        tokio::join!(subscribe(session, "a://1"), subscribe(elsewhere, "a://2"));
        for uri in ["a://1", "a://2"] {
            self.here.server.resource_updated(uri);
            assert_eq!(legacy.message().await.unwrap()["params"]["uri"], uri);
        }
        assert_eq!(changes.next().await.unwrap().unwrap(), Change::Resource("a://1".into()));
        self.here.server.remove_tool("echo");
        assert_eq!(changes.next().await.unwrap().unwrap(), Change::Tools);
        assert_eq!(legacy.message().await.unwrap()["method"], "notifications/tools/list_changed");

        // The stream moves: the old one ends, and the new one cannot know what was missed.
        let mut moved =
            Events::open(session.request(Method::GET).header("last-event-id", &legacy.id)).await;
        assert_eq!(legacy.message().await, None);
        while moved.message().await.unwrap()["method"] != "notifications/prompts/list_changed" {}
        // The same for a client that has had no event's id to give.
        let mut moved = Events::open(elsewhere.request(Method::GET)).await;
        while moved.message().await.unwrap()["method"] != "notifications/prompts/list_changed" {}
    }

    async fn legacy_calls_are_answered_cancelled_and_resumed(
        &self,
        session: &Session,
        elsewhere: &Session,
    ) {
        let mut asking =
            Events::open(session.post(&legacy_call(1, "refund", json!({ "dollars": 1 })))).await;
        let answer = json!({ "jsonrpc": "2.0", "id": asking.message().await.unwrap()["id"], "result": { "action": "decline" } });
        assert_eq!(send(elsewhere.post(&answer)).await.0, 202);
        assert_eq!(wire::text(&asking.message().await.unwrap()), "Declined.");

        let mut waiting = Events::open(session.post(&legacy_call(2, "wait", json!({})))).await;
        send(elsewhere.post(&wire::cancel(2))).await;
        assert_eq!(waiting.message().await, None);

        let mut released = Events::open(session.post(&legacy_call(3, "released", json!({})))).await;
        while released.message().await.is_some() {}
        self.probe.gate.add_permits(1);
        let mut rest =
            Events::open(elsewhere.request(Method::GET).header("last-event-id", &released.id))
                .await;
        assert_eq!(rest.message().await.unwrap()["params"]["data"], "after");
        assert_eq!(
            (wire::text(&rest.message().await.unwrap()), rest.message().await),
            ("passed", None)
        );
        assert_eq!(
            send(elsewhere.request(Method::GET).header("last-event-id", "2-1")).await.0,
            410
        );

        let mut waiting = Events::open(session.post(&legacy_call(4, "wait", json!({})))).await;
        send(elsewhere.request(Method::DELETE)).await;
        assert_eq!((waiting.message().await, session.ping().await), (None, 404));
    }

    async fn tasks_are_followed_anywhere(&self) {
        let user = User::default();
        let (here, there) = (
            client().handler(user.clone()).connect_http(&self.here.url).await.unwrap(),
            client().handler(user.clone()).connect_http(&self.there.url).await.unwrap(),
        );
        let start = async |tool| match here.start(tool, ()).await.unwrap() {
            Started::Task(task) => there.task(task.id()),
            done => panic!("{done:?}"),
        };
        user.accept().decline();
        assert_eq!(start("asking_job").await.result().await.unwrap().text(), "true false");
        let job = start("job").await;
        job.cancel().await.unwrap();
        assert_eq!(job.status().await.unwrap().status, TaskStatus::CANCELLED);
    }
}

#[tokio::test]
async fn everything_works_across_replicas_in_memory() {
    Pair::check(MemoryStore::new(), MemoryBus::new()).await;
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn everything_works_across_replicas_on_redis() {
    let server = Process::listening(replicas::redis).await;
    let redis = Redis::connect(&format!("redis://{}", server.address)).await.unwrap();
    Pair::check(redis.clone(), redis).await;
}

#[tokio::test]
async fn an_approval_from_before_the_stores_memory_does_not_act() {
    let (store, probe) = (MemoryStore::new(), Probe::new());
    // Format 1, with a moment in the year 2255.
    store
        .put("since", b"1 9000000000000".into(), std::time::Duration::from_secs(60))
        .await
        .unwrap();
    let site = Site::new(
        sampler::with_probe(&probe).replica(store, MemoryBus::new()).state_keys([[1; 32]]).replay(),
    )
    .await;
    let refund = wire::call(1, "refund", json!({ "dollars": 1 }));
    let approved =
        wire::retry(&refund, &send(site.post(&refund)).await.1, json!({ "action": "accept" }));
    assert_says(send(site.post(&approved)).await.1, &["store has restarted"]);
    assert_eq!(probe.actions(), 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_redis_that_starts_from_a_snapshot_has_a_new_epoch() {
    let mut epochs = Vec::new();
    let folder = tempfile::tempdir().unwrap();
    for _ in 0..2 {
        let mut process = Process::listening(|port| {
            let mut command = replicas::redis(port);
            command.args(["--save", "3600 1", "--dir"]).arg(folder.path());
            command
        })
        .await;
        let url = format!("redis://{}", process.address);
        let redis = bounded(async {
            loop {
                if let Ok(redis) = Redis::connect(&url).await {
                    break redis;
                }
            }
        })
        .await;
        let is_new = redis
            .compare_and_swap("k", None, Vec::new(), std::time::Duration::from_secs(60))
            .await
            .unwrap();
        assert_eq!(is_new, epochs.is_empty());
        epochs.push(redis.epoch().await.unwrap());
        assert_eq!(epochs.last(), Some(&redis.epoch().await.unwrap()));
        process.terminate();
        bounded(process.child.wait()).await.unwrap();
    }
    assert_ne!(epochs[0], epochs[1]);
}
