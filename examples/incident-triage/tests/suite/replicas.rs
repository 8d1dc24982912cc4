//! Three replicas under load from both eras, while they and Redis come and go.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use deadpool_sqlite::rusqlite::Connection;
use mcplane::{
    Era,
    client::{Client, Handler},
    protocol::{ClientCapabilities, ElicitParams, ElicitResult, RpcError},
    serde_json::{Value, json},
};
use mcplane_tests::{replicas::Cluster, wire::bounded};

struct Approves;

impl Handler for Approves {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms()
    }

    async fn elicit(&self, _: ElicitParams) -> Result<ElicitResult, RpcError> {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        Ok(ElicitResult::accept())
    }
}

#[derive(Default)]
struct Load {
    attempts: AtomicUsize,
    refunded: Mutex<Vec<String>>,
    failures: Mutex<Vec<String>>,
    stops: AtomicBool,
}

impl Load {
    /// Each order is tried twice, by whichever clients come next.
    async fn work(self: Arc<Self>, client: Client) {
        while !self.stops.load(SeqCst) {
            let order = format!("LOAD-{}", self.attempts.fetch_add(1, SeqCst) / 2);
            let outcome = async {
                client.read_resource("log://service/incidents/INC-9942").await?;
                client
                    .call::<Value>("cancel_order", json!({ "orderId": order, "reason": "load" }))
                    .await
            };
            match outcome.await {
                Ok(_) => self.refunded.lock().unwrap().push(order),
                Err(error) if error.to_string().contains("already cancelled") => {}
                Err(error) => {
                    self.failures.lock().unwrap().push(error.to_string());
                    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
                }
            }
        }
    }

    /// Waits for a run of refunds with no failure, and gives the failures since the last time.
    async fn steadies(&self) -> Vec<String> {
        let counts = || (self.refunded.lock().unwrap().len(), self.failures.lock().unwrap().len());
        let mut mark = counts();
        while counts().0 < mark.0 + 20 || counts().1 != mark.1 {
            mark = if counts().1 == mark.1 { mark } else { counts() };
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
        std::mem::take(&mut self.failures.lock().unwrap())
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Redis and nginx"]
async fn restarts_fail_no_call_a_kill_fails_few_and_no_order_is_refunded_twice() {
    const CLIENTS: usize = 6;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    let mut cluster = Cluster::start(
        env!("CARGO_BIN_EXE_incident-triage"),
        &["--database", path.to_str().unwrap()],
    )
    .await;
    let database = Connection::open(&path).unwrap();
    let orders = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i < 50000)
        INSERT INTO orders (id, customer, total_cents, status) SELECT 'LOAD-' || i, 'load', 100, 'paid' FROM n";
    database.execute(orders, []).unwrap();
    let (load, mut workers) = (Arc::new(Load::default()), Vec::new());
    for era in [Era::Modern, Era::Legacy].repeat(CLIENTS / 2) {
        let client = Client::builder("load", "1")
            .revision(era)
            .handler(Approves)
            .connect_http(cluster.balancer.url())
            .await
            .unwrap();
        workers.push(tokio::spawn(load.clone().work(client)));
    }

    for at in 0..3 {
        assert_eq!(bounded(load.steadies()).await, [""; 0]);
        cluster.replicas[at].terminate();
        cluster.replace(at).await;
    }
    assert_eq!(bounded(load.steadies()).await, [""; 0]);

    cluster.replicas[0].child.kill().await.unwrap();
    let failures = bounded(load.steadies()).await;
    assert!(failures.len() <= CLIENTS, "{failures:?}");
    cluster.replace(0).await;

    cluster.redis.child.kill().await.unwrap();
    cluster.revive_redis().await;
    bounded(load.steadies()).await;

    load.stops.store(true, SeqCst);
    bounded(futures_util::future::try_join_all(workers)).await.unwrap();
    let refunded = load.refunded.lock().unwrap();
    let counts = database.query_row(
        "SELECT count(*), count(DISTINCT order_id) FROM refunds WHERE order_id LIKE 'LOAD-%'",
        [],
        |row| <(u32, u32)>::try_from(row),
    );
    let (rows, orders) = counts.unwrap();
    assert!(rows == orders && rows as usize >= refunded.len());
    assert_eq!(refunded.iter().collect::<std::collections::HashSet<_>>().len(), refunded.len());
}
