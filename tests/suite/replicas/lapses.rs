//! A store and a bus that fail for a moment.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use mcplane::{BoxFuture, Bus, Era, MemoryBus, MemoryStore, Store, client::Started, testing};
use mcplane_tests::{
    http::{Events, Session, Site, send},
    sampler::{self, Probe},
    wire::{self, bounded},
};
use reqwest::Method;
use serde_json::json;
use tokio::sync::mpsc;

/// A store that refuses as many of the next swaps as it is told to.
#[derive(Default)]
struct Flaky {
    store: MemoryStore,
    refusals: AtomicUsize,
}

impl Store for Flaky {
    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<Vec<u8>>>> {
        self.store.get(key)
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<()>> {
        self.store.put(key, value, ttl)
    }

    fn compare_and_swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a [u8]>,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<bool>> {
        match self.refusals.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => Box::pin(async { Err(io::ErrorKind::ConnectionReset.into()) }),
            Err(_) => self.store.compare_and_swap(key, expected, value, ttl),
        }
    }

    fn delete<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        self.store.delete(key)
    }
}

/// A bus that carries nothing, and reports that gap when its subscribers are dropped.
#[derive(Default)]
struct Lossy(Mutex<Vec<mpsc::Sender<Vec<u8>>>>);

impl Bus for Lossy {
    fn publish<'a>(&'a self, _: &'a str, _: Vec<u8>) -> BoxFuture<'a, io::Result<bool>> {
        Box::pin(async { Ok(true) })
    }

    fn subscribe<'a>(&'a self, _: &'a str) -> BoxFuture<'a, io::Result<mpsc::Receiver<Vec<u8>>>> {
        let (sender, receiver) = mpsc::channel(1);
        self.0.lock().unwrap().push(sender);
        Box::pin(async { Ok(receiver) })
    }
}

async fn replica(store: &MemoryStore, bus: Arc<dyn Bus>) -> Site {
    Site::new(sampler::server().replica(store.clone(), bus).state_keys([[1; 32]])).await
}

async fn subscribe(session: &Session, uri: &str) {
    let (_, reply) =
        send(session.post(&wire::request(1, "resources/subscribe", json!({ "uri": uri })))).await;
    assert_eq!(reply["result"], json!({}));
}

#[tokio::test]
async fn a_subscription_made_elsewhere_during_a_gap_is_taken_up_after_it() {
    let (store, bus) = (MemoryStore::new(), Arc::new(Lossy::default()));
    let (here, there) = (replica(&store, bus.clone()).await, replica(&store, bus.clone()).await);
    let session = here.session("2025-11-25").await;
    let mut stream = Events::open(session.request(Method::GET)).await;
    subscribe(&Session { url: there.url.clone(), id: session.id.clone() }, "a://1").await;
    assert!(!here.server.is_watched("a://1"));

    bus.0.lock().unwrap().clear();
    // Subscribers are told to refresh only when the sessions have been read again.
    stream.message().await.unwrap();
    assert!(here.server.is_watched("a://1"));
}

#[tokio::test]
async fn a_session_goes_on_changing_after_the_store_has_gone_back() {
    let (store, bus) = (MemoryStore::new(), Arc::new(MemoryBus::new()));
    let (here, there) = (replica(&store, bus.clone()).await, replica(&store, bus).await);
    let session = here.session("2025-11-25").await;
    let key = format!("session:{}", session.id);
    let snapshot = store.get(&key).await.unwrap().unwrap();
    subscribe(&session, "a://1").await;
    store.put(&key, snapshot, Duration::from_secs(600)).await.unwrap();

    // Serials are of the clock, so the next change must fall in a later millisecond.
    let now = || std::time::UNIX_EPOCH.elapsed().unwrap().as_millis();
    let then = now();
    while now() == then {}
    subscribe(&Session { url: there.url.clone(), id: session.id.clone() }, "a://2").await;
    assert_eq!(session.ping().await, 200);
    assert!(here.server.is_watched("a://2"));
}

#[tokio::test(start_paused = true)]
async fn a_tasks_end_is_recorded_once_the_store_is_back() {
    let (store, probe) = (Arc::new(Flaky::default()), Probe::new());
    let server =
        sampler::with_probe(&probe).store(store.clone() as Arc<dyn Store>).build().unwrap();
    let (client, _) = testing::connect(&server, Era::Modern).await;
    let Ok(Started::Task(task)) = client.start("job", ()).await else { panic!("it is no task") };
    store.refusals.store(3, SeqCst);
    probe.gate.add_permits(1);
    assert_eq!(bounded(task.result()).await.unwrap().text(), "passed");
    assert_eq!(store.refusals.load(SeqCst), 0);
}
