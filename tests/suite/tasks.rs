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

#[mcplane::tool(task)]
async fn quarters(ctx: mcplane::Context, probe: &Probe) -> bool {
    ctx.progress_with(1, 4, "a quarter").await;
    probe.pass().await;
    // These come too fast to be written one by one.
    for done in 2..=3 {
        ctx.progress(done, 4).await;
    }
    probe.pass().await;
    ctx.notify("probe/tick", ()).await.is_err()
}

#[tokio::test(start_paused = true)]
async fn a_tasks_progress_shows_on_any_replica_and_reaches_the_caller() {
    let (probe, store, bus) = (Probe::new(), MemoryStore::new(), mcplane::MemoryBus::new());
    let replica = async || {
        let server =
            crate::serving(mcplane::routes![quarters]).state(probe.clone()).state_keys([[7; 32]]);
        testing::connect(&server.replica(store.clone(), bus.clone()).build().unwrap(), Era::Modern)
            .await
            .0
    };
    let (here, there) = (replica().await, replica().await);
    let task = there.task(start(&here, "quarters", json!({})).await.id());
    for words in ["a quarter", "3 of 4"] {
        bounded(async {
            while task.status().await.unwrap().status_message.as_deref() != Some(words) {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        })
        .await;
        probe.gate.add_permits(1);
    }
    assert_eq!(task.result().await.unwrap().text(), "true");
    assert_eq!(task.status().await.unwrap().status_message, None);

    let (seen, reports) = std::sync::mpsc::channel();
    let call = here.call_tool("quarters", ()).on_progress(move |report| {
        seen.send((report.progress, report.total, report.message)).unwrap();
        probe.gate.add_permits(usize::from(report.progress != 2.0));
    });
    bounded(call).await.unwrap();
    let reports = Vec::from_iter(reports.try_iter().filter(|report| report.0 != 2.0));
    assert_eq!(reports, [(1.0, Some(4.0), Some("a quarter".into())), (3.0, Some(4.0), None)]);
}

#[mcplane::tool(task, ask_first)]
async fn reports_at_once(ctx: mcplane::Context) -> mcplane::Result<()> {
    ctx.commit().await?.progress_with(1, 4, "a quarter").await;
    std::future::pending().await
}

#[tokio::test(start_paused = true)]
async fn a_task_that_starts_at_its_commit_shows_its_first_report() {
    let server = crate::serving(mcplane::routes![reports_at_once]).build().unwrap();
    let (client, _) = testing::connect(&server, Era::Modern).await;
    let task = start(&client, "reports_at_once", json!({})).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    assert_eq!(task.status().await.unwrap().status_message.as_deref(), Some("a quarter"));
}

#[mcplane::tool(task, replay)]
async fn read_twice(
    ctx: mcplane::Context,
    #[serde(deserialize_with = "only_once")] n: u8,
) -> mcplane::Result<bool> {
    Ok(ctx.confirm(format!("{n}?")).await?)
}

fn only_once<'de, D: serde::Deserializer<'de>>(value: D) -> Result<u8, D::Error> {
    static FIRST: std::sync::OnceLock<u8> = std::sync::OnceLock::new();
    let n = serde::Deserialize::deserialize(value)?;
    FIRST.set(n).unwrap();
    Ok(n)
}

#[tokio::test(start_paused = true)]
async fn a_panic_while_a_later_round_starts_fails_the_task() {
    let server = crate::serving(mcplane::routes![read_twice]).build().unwrap();
    let (client, user) = testing::connect(&server, Era::Modern).await;
    user.accept();
    let failure = bounded(client.call_tool("read_twice", json!({ "n": 1 }))).await.unwrap_err();
    assert_eq!(failure.code(), Some(-32603));
}

#[tokio::test(start_paused = true)]
async fn the_status_messages_of_another_sdks_task_are_numbered_as_progress() {
    let (mut wire, transport) = Wire::pair();
    let (client, _) = tokio::join!(
        client().connect(transport),
        wire.answer("server/discover", wire::discovery())
    );
    let task = |words: &str| json!({ "taskId": "t", "status": "working", "createdAt": "", "lastUpdatedAt": "", "ttlMs": null, "statusMessage": words });
    let serving = async {
        let (mut first, mut last) = (task("reading"), task("writing"));
        (first["resultType"], last["status"], last["result"]) =
            (json!("task"), json!("completed"), wire::said("done"));
        wire.answer("tools/call", first).await;
        for status in [task("reading"), task("writing"), last] {
            wire.answer("tasks/get", status).await;
        }
    };
    let (seen, reports) = std::sync::mpsc::channel();
    let client = client.unwrap();
    let call = client
        .call_tool("x", ())
        .on_progress(move |it| seen.send((it.progress, it.message.unwrap())).unwrap());
    assert_eq!(tokio::join!(call.into_future(), serving).0.unwrap().text(), "done");
    assert_eq!(
        Vec::from_iter(reports.try_iter()),
        [(1.0, "reading".into()), (2.0, "writing".into())]
    );
}

#[tokio::test]
async fn a_record_of_format_1_with_progress_opens() {
    const RECORD: &str = r#"{"format":1,"startedMs":0,"task":{"taskId":"t","status":"working","createdAt":"1970-01-01T00:00:00.000Z","lastUpdatedAt":"1970-01-01T00:00:01.000Z","ttlMs":3600000,"statusMessage":"1 of 4"},"responses":{},"committed":false,"progress":{"progress":1.0,"total":4.0}}"#;
    let store = MemoryStore::new();
    store.put("task:t", RECORD.into(), Duration::from_secs(60)).await.unwrap();
    let (client, _) =
        testing::connect(&sampler::server().store(store).build().unwrap(), Era::Modern).await;
    let task = client.task("t").status().await.unwrap();
    assert_eq!(task.status_message.unwrap(), "1 of 4");
    assert_eq!(task.meta.unwrap()["mcplane/progress"], json!({ "progress": 1.0, "total": 4.0 }));
}

#[tokio::test(start_paused = true)]
async fn finished_tasks_that_fill_the_store_leave_room_for_approvals() {
    let server = sampler::server().store(MemoryStore::with_capacity(20_000)).build().unwrap();
    let (client, user) = testing::connect(&server, Era::Modern).await;
    let mut finished = 0;
    while let Ok(Ok(_)) = tokio::time::timeout(
        Duration::from_secs(9),
        client.call::<Value>("required_job", json!({ "ending": "well" })),
    )
    .await
    {
        finished += 1;
    }
    user.accept();
    assert!(
        finished > 10
            && !client.call_tool("refund", json!({ "dollars": 5 })).await.unwrap().failed()
    );
}
