//! Tasks, over both transports.

use std::{sync::Arc, time::Duration};

use mcplane::{
    Era, Limits, MemoryStore, Store,
    client::{Client, ClientError, Started, TaskHandle},
    protocol::TaskStatus,
    testing::{self, User},
};
use mcplane_tests::{
    http::Site,
    sampler::{self, Probe},
    wire::{self, Wire, bounded},
};
use serde_json::{Value, json};

use crate::{assert_says, client};

async fn on_both_transports(test: impl AsyncFn(Client, User, Arc<Probe>)) {
    let probe = Probe::new();
    let (in_memory, user) =
        testing::connect(&sampler::with_probe(&probe).build().unwrap(), Era::Modern).await;
    bounded(test(in_memory, user, probe)).await;
    let (probe, user) = (Probe::new(), User::default());
    let site = Site::new(sampler::with_probe(&probe)).await;
    bounded(test(
        client().handler(user.clone()).connect_http(&site.url).await.unwrap(),
        user,
        probe,
    ))
    .await;
}

async fn start(client: &Client, tool: &str, arguments: Value) -> TaskHandle {
    match client.start(tool, arguments).await.unwrap() {
        Started::Task(task) => task,
        other => panic!("it did not become a task: {other:?}"),
    }
}

#[tokio::test]
async fn a_task_can_be_held_found_again_and_awaited() {
    on_both_transports(async |client, _, probe| {
        let task = start(&client, "job", json!({})).await;
        assert_eq!(task.status().await.unwrap().status, TaskStatus::WORKING);
        probe.gate.add_permits(2);
        assert_eq!(client.task(task.id()).result().await.unwrap().text(), "passed");
        assert_eq!(client.call::<String>("job", ()).await.unwrap(), "passed");
        assert_eq!(client.task("guess").status().await.unwrap_err().code(), Some(-32602));
        assert!(matches!(client.start("job", json!({ "commits": 7 })).await.unwrap(), Started::Done(it) if it.failed()));
    })
    .await;
}

#[tokio::test]
async fn a_tools_failure_completes_a_task_and_a_panic_or_protocol_error_fails_it() {
    on_both_transports(async |client, _, _| {
        assert_eq!(
            client.call::<Vec<u8>>("required_job", json!({ "ending": "well" })).await.unwrap(),
            [1]
        );
        for (ending, status, phrase) in [
            ("tool", TaskStatus::COMPLETED, "Out of stock."),
            ("protocol", TaskStatus::FAILED, "4711"),
            ("panic", TaskStatus::FAILED, "Internal error (reference"),
        ] {
            let task = start(&client, "required_job", json!({ "ending": ending })).await;
            assert_says(format!("{:?}", task.result().await), &[phrase]);
            assert_eq!(task.status().await.unwrap().status, status);
        }
    })
    .await;
}

#[tokio::test]
async fn a_tool_asks_from_inside_its_task_or_before_it_exists() {
    on_both_transports(async |client, user, probe| {
        let inside = start(&client, "asking_job", json!({})).await;
        assert!(user.questions().is_empty());
        user.accept().decline();
        assert_eq!(inside.result().await.unwrap().text(), "true false");

        user.decline().accept();
        assert!(matches!(client.start("approved_job", ()).await.unwrap(), Started::Done(it) if it.text() == "declined"));
        let approved = start(&client, "approved_job", json!({})).await;
        assert_eq!(user.questions().len(), 4);
        probe.gate.add_permits(1);
        assert_eq!(approved.result().await.unwrap().text(), "passed");
    })
    .await;
}

#[tokio::test]
async fn cancelling_stops_a_task_unless_it_has_committed_and_so_does_dropping_its_call() {
    on_both_transports(async |client, _, probe| {
        let task = start(&client, "job", json!({})).await;
        probe.started.notified().await;
        task.cancel().await.unwrap();
        probe.ended.notified().await;
        assert!(matches!(task.result().await, Err(ClientError::TaskCancelled)));

        assert!(
            tokio::time::timeout(Duration::from_secs(1), client.call_tool("job", ()))
                .await
                .is_err()
        );
        probe.started.notified().await;
        probe.ended.notified().await;

        let acting = start(&client, "job", json!({ "commits": true })).await;
        probe.started.notified().await;
        acting.cancel().await.unwrap();
        probe.gate.add_permits(1);
        assert_eq!(
            (acting.result().await.unwrap().text().as_str(), probe.actions()),
            ("passed", 1)
        );
    })
    .await;
}

#[tokio::test]
async fn other_clients_get_an_ordinary_call_or_a_refusal() {
    let probe = Probe::new();
    let site = Site::new(sampler::with_probe(&probe)).await;
    probe.gate.add_permits(2);
    for builder in [client().without_tasks(), client().revision(Era::Legacy)] {
        let client = builder.connect_http(&site.url).await.unwrap();
        assert!(
            matches!(client.start("job", ()).await.unwrap(), Started::Done(it) if it.text() == "passed")
        );
        assert_eq!(
            client.call_tool("required_job", json!({ "ending": "" })).await.unwrap_err().code(),
            Some(-32021)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn tasks_are_capped_and_one_that_expires_is_stopped_and_forgotten() {
    let (probe, limits) =
        (Probe::new(), Limits::default().tasks(1).task_time(Duration::from_secs(30)));
    let (client, _) =
        testing::connect(&sampler::with_probe(&probe).limits(limits).build().unwrap(), Era::Modern)
            .await;
    let task = start(&client, "job", json!({})).await;
    assert_says(client.start("job", ()).await.unwrap_err(), &["the limit is 1"]);
    bounded(probe.ended.notified()).await;
    assert_says(task.status().await.unwrap_err(), &["expired"]);
    start(&client, "job", json!({})).await;
}

#[tokio::test]
async fn servers_that_share_a_store_serve_each_others_tasks() {
    let store = MemoryStore::new();
    let connect = async || {
        testing::connect(&sampler::server().store(store.clone()).build().unwrap(), Era::Modern)
            .await
    };
    let ((first, _), (second, user)) = (connect().await, connect().await);
    user.accept().accept();
    let task = start(&first, "asking_job", json!({})).await;
    assert_eq!(bounded(second.task(task.id()).result()).await.unwrap().text(), "true true");
}

#[tokio::test]
async fn a_record_of_format_1_opens() {
    const RECORD: &str = r#"{"format":1,"startedMs":0,"task":{"taskId":"t","status":"completed","createdAt":"1970-01-01T00:00:00.000Z","lastUpdatedAt":"1970-01-01T00:00:01.000Z","ttlMs":3600000,"result":{"content":[{"type":"text","text":"kept"}]}},"responses":{},"committed":true}"#;
    let store = MemoryStore::new();
    store.put("task:t", RECORD.into(), Duration::from_secs(60)).await.unwrap();
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "extensions": { "io.modelcontextprotocol/tasks": {} } } });
    let mut wire = Wire::to(&sampler::server().store(store).build().unwrap());
    let task =
        wire.ask(&wire::modern(1, "tasks/get", json!({ "taskId": "t", "_meta": meta }))).await;
    assert_eq!(wire::text(&task["result"]), "kept");
}

#[tokio::test]
async fn a_shutdown_fails_a_task_that_has_not_committed_and_waits_for_one_that_has() {
    let probe = Probe::new();
    let limits = Limits::default().drain_time(Duration::from_millis(50));
    let site = Site::new(sampler::with_probe(&probe).limits(limits)).await;
    let (client, _) = testing::connect(&site.server, Era::Modern).await;
    let acting = start(&client, "job", json!({ "commits": true })).await;
    probe.started.notified().await;
    let waiting = start(&client, "job", json!({})).await;
    tokio::join!(site.stop(), async {
        assert_says(bounded(waiting.result()).await.unwrap_err(), &["shut down"]);
        probe.ended.notified().await;
        probe.gate.add_permits(1);
    });
    assert_eq!(acting.status().await.unwrap().status, TaskStatus::COMPLETED);
}
