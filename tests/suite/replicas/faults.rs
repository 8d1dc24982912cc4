//! What a replica's end, or Redis's, costs.

use std::time::Duration;

use mcplane::{
    Era, Limits,
    client::Started,
    protocol::{Change, TaskStatus},
    testing::User,
};
use mcplane_tests::{
    http::{self, Process, Site, send},
    replicas::{self, Cluster},
    sampler,
    wire::{self, bounded},
};
use serde_json::{Value, json};

use crate::{SAMPLER, assert_says, client};

#[tokio::test]
async fn readiness_fails_while_it_drains_and_calls_go_on() {
    let site = Site::new(
        sampler::server().limits(Limits::default().unready_time(Duration::from_secs(60))),
    )
    .await;
    let (address, url) = (site.address, site.url.clone());
    let status = async |path| {
        send(http::request(reqwest::Method::GET, &format!("http://{address}/{path}"))).await.0
    };
    assert_eq!([status("livez").await, status("readyz").await], [200, 200]);
    tokio::spawn(site.stop());
    bounded(async { while status("readyz").await != 503 {} }).await;
    assert_eq!(
        [
            status("livez").await,
            send(http::post(&url, &wire::call(1, "primes", json!({})))).await.0
        ],
        [200, 200]
    );
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_replica_does_not_start_without_good_keys() {
    let redis = Process::listening(replicas::redis).await;
    for (keys, cause) in
        [("", "need shared keys"), (&*format!("{}, c2hvcnQ=", replicas::KEY), "key 2 of")]
    {
        let mut command = tokio::process::Command::new(SAMPLER);
        command
            .args(["--http", "127.0.0.1:0", "--redis", &format!("redis://{}", redis.address)])
            .env("MCPLANE_STATE_KEYS", keys);
        let said = String::from_utf8(bounded(command.output()).await.unwrap().stderr).unwrap();
        assert_says(&said, &[cause, "MCPLANE_STATE_KEYS", "openssl rand -base64 32"]);
        assert!(!said.contains("c2hvcnQ"));
    }
}

#[tokio::test]
#[ignore = "needs Redis and nginx"]
async fn a_killed_replica_fails_its_own_calls_and_tasks_and_no_others() {
    let mut cluster = Cluster::start(SAMPLER, &[]).await;
    let doomed = client().connect_http(cluster.replicas[0].url()).await.unwrap();
    let survivor = client().connect_http(cluster.replicas[1].url()).await.unwrap();
    let (Started::Task(lost), Started::Task(kept)) =
        (doomed.start("job", ()).await.unwrap(), survivor.start("job", ()).await.unwrap())
    else {
        panic!("no task")
    };

    // Round robin gives each replica one call of each era.
    let (arrived, mut arrivals) = tokio::sync::mpsc::unbounded_channel();
    let mut calls = Vec::new();
    for era in [Era::Modern, Era::Legacy] {
        let client = client().revision(era).connect_http(cluster.balancer.url()).await.unwrap();
        client.list_tools().await.unwrap();
        for _ in 0..3 {
            let mut arrived = Some(arrived.clone());
            let call = client
                .call_tool("count", json!({ "to": 40, "pause_ms": 100 }))
                .on_progress(move |_| _ = arrived.take().map(|it| it.send(())));
            calls.push(tokio::spawn(call.into_future()));
            arrivals.recv().await;
        }
    }
    cluster.replicas[0].child.kill().await.unwrap();
    let outcomes = bounded(futures_util::future::try_join_all(calls)).await.unwrap();
    assert_eq!(
        outcomes
            .chunks(3)
            .map(|era| era.iter().filter(|it| it.is_err()).count())
            .collect::<Vec<_>>(),
        [1, 1],
        "{outcomes:?}"
    );
    assert_says(
        bounded(survivor.task(lost.id()).result()).await.unwrap_err(),
        &["server that ran the task is gone"],
    );
    assert_eq!(kept.status().await.unwrap().status, TaskStatus::WORKING);
}

#[tokio::test]
#[ignore = "needs Redis and nginx"]
async fn without_redis_stateless_calls_go_on_and_afterwards_all_recovers() {
    let (mut cluster, user) = (Cluster::start(SAMPLER, &["--replay"]).await, User::default());
    let connect =
        |era| client().revision(era).handler(user.clone()).connect_http(cluster.balancer.url());
    let (modern, legacy, sum) = (
        connect(Era::Modern).await.unwrap(),
        connect(Era::Legacy).await.unwrap(),
        json!({ "a": 1, "b": 2 }),
    );
    let watched = || [Change::Resource("a://1".into())];
    let mut subscriptions =
        [modern.subscribe(watched()).await.unwrap(), legacy.subscribe(watched()).await.unwrap()];
    let refund = wire::call(1, "refund", json!({ "dollars": 5 }));
    let approved = wire::retry(
        &refund,
        &send(http::post(&cluster.balancer.url(), &refund)).await.1,
        json!({ "action": "accept" }),
    );
    assert!(
        send(http::post(&cluster.balancer.url(), &approved)).await.1["result"]["isError"].is_null()
    );
    assert_eq!(cluster.ask_redis(&["info", "keyspace"]).await.split(',').nth(1), Some("expires=3"));
    assert_eq!(cluster.ask_redis(&["dbsize"]).await, "3\n");

    cluster.ask_redis(&["config", "resetstat"]).await;
    for _ in 0..6 {
        modern.call::<u32>("add", &sum).await.unwrap();
    }
    let commands = cluster.ask_redis(&["info", "commandstats"]).await;
    assert!(
        commands.lines().skip(1).all(|line| line.contains("ping") || line.contains("resetstat")),
        "{commands}"
    );

    cluster.redis.child.kill().await.unwrap();
    assert_eq!(modern.call::<u32>("add", &sum).await.unwrap(), 3);
    user.accept();
    assert_says(
        modern.call::<String>("refund", json!({ "dollars": 1 })).await.unwrap_err(),
        &["store is unavailable"],
    );
    assert_says(modern.call::<String>("job", ()).await.unwrap_err(), &["store is unavailable"]);
    assert_says(legacy.call::<u32>("add", &sum).await.unwrap_err(), &["503", "unavailable"]);

    cluster.revive_redis().await;
    for changes in &mut subscriptions {
        assert_eq!([bounded(changes.next()).await.unwrap().unwrap()], watched());
    }
    bounded(async { while legacy.call::<u32>("add", &sum).await.is_err() {} }).await;
    // Redis has forgotten that this approval has acted.
    let mut said = String::new();
    while said.is_empty() || said.contains("unavailable") {
        said = send(http::post(&cluster.balancer.url(), &approved)).await.1.to_string();
    }
    assert_says(said, &["store has restarted"]);
}

#[tokio::test]
#[ignore = "needs Redis and nginx"]
async fn a_paused_handler_outlasts_the_loss_of_redis() {
    let mut cluster = Cluster::start(SAMPLER, &[]).await;
    let (holder, other) = (cluster.replicas[0].url(), cluster.replicas[1].url());
    let refund = wire::call(1, "refund", json!({ "dollars": 5 }));
    let question = send(http::post(&holder, &refund)).await.1;
    let approved = wire::retry(&refund, &question, json!({ "action": "accept" }));
    let answer = async || send(http::post(&other, &approved)).await.1;

    cluster.redis.child.kill().await.unwrap();
    assert_says(answer().await, &["-31000", "try again later"]);

    cluster.revive_redis().await;
    let has_acted =
        |response: Value| response["result"].is_object() && response["result"]["isError"] != true;
    bounded(async { while !has_acted(answer().await) {} }).await;
    assert_says(answer().await, &["has been answered already"]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_node_of_a_cluster_is_refused_at_once_and_by_name() {
    let folder = tempfile::tempdir().unwrap();
    let node = Process::listening(|port| {
        let mut command = replicas::redis(port);
        // A node also listens on a second port, for the other nodes.
        let bus = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        command
            .args(["--cluster-enabled", "yes", "--cluster-port", &bus.to_string()])
            .current_dir(folder.path());
        command
    })
    .await;
    let outcome = mcplane::Redis::connect(&format!("redis://{}", node.address)).await;
    assert_says(outcome.err().unwrap(), &["Redis Cluster", "single primary"]);
}
