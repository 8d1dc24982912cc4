//! The tracker as a process, in both eras and over both transports.

use std::sync::{Arc, Mutex};

use deadpool_sqlite::rusqlite::Connection;
use mcplane::{
    Era,
    client::{Client, ClientError, Command, Handler, Http},
    protocol::{
        Change, ClientCapabilities, ElicitParams, ElicitResult, ListResourcesResult, RpcError,
    },
    serde_json::{self, Value, json},
    testing::User,
};
use mcplane_tests::{http::Process, wire::bounded};

const TRACKER: &str = env!("CARGO_BIN_EXE_tracker");
const KEY: &str = "a-key-that-is-only-for-this-test";
const EXTENSION: &str = "com.example/tracker";

/// A scripted user, and the notifications that have come.
#[derive(Clone, Default)]
struct Desk {
    user: User,
    notifications: Arc<Mutex<Vec<Value>>>,
}

impl Handler for Desk {
    fn capabilities(&self) -> ClientCapabilities {
        self.user.capabilities()
    }

    async fn elicit(&self, params: ElicitParams) -> Result<ElicitResult, RpcError> {
        self.user.elicit(params).await
    }

    fn notification(&self, method: &str, params: &str) {
        assert_eq!(method, "notifications/tracker/ids");
        self.notifications.lock().unwrap().push(serde_json::from_str(params).unwrap());
    }
}

/// Runs `test` four times, each with a new tracker that has the issues 1 to `issues`.
async fn everywhere(
    issues: u32,
    flags: &[&str],
    declares: bool,
    test: impl AsyncFn(Client, Desk, Connection),
) {
    for (era, is_http) in
        [(Era::Modern, false), (Era::Modern, true), (Era::Legacy, false), (Era::Legacy, true)]
    {
        println!("{era:?}, over {}", if is_http { "HTTP" } else { "stdio" });
        let (folder, desk) = (tempfile::tempdir().unwrap(), Desk::default());
        let path = folder.path().join("tracker.db");
        let mut builder = Client::builder("test", "1").revision(era).handler(desk.clone());
        if declares {
            builder = builder.extension(EXTENSION, json!({}));
        }
        let (client, _process) = if is_http {
            let process = Process::listening(|port| {
                let mut command = tokio::process::Command::new(TRACKER);
                command
                    .arg(&path)
                    .args(flags)
                    .args(["--http", &format!("127.0.0.1:{port}")])
                    .env("TRACKER_KEY", KEY);
                command
            });
            let process = process.await;
            let stranger = builder.clone().connect_http(process.url()).await;
            assert!(matches!(stranger, Err(ClientError::Http { status: 401, .. })));
            let endpoint =
                Http::new(process.url()).header("Authorization", format!("Bearer {KEY}"));
            (builder.connect_http(endpoint).await.unwrap(), Some(process))
        } else {
            (builder.spawn(Command::new(TRACKER).arg(&path).args(flags)).await.unwrap(), None)
        };
        let db = Connection::open(&path).unwrap();
        let fill = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
                    INSERT INTO issues (title) SELECT 'Issue ' || i FROM n";
        db.execute(fill, [issues]).unwrap();
        bounded(test(client.clone(), desk, db)).await;
        client.close().await;
    }
}

async fn read(client: &Client, id: i64) -> Value {
    let result = client.read_resource(&format!("issue://{id}")).await.unwrap();
    serde_json::from_str(result.contents[0].text.as_ref().unwrap()).unwrap()
}

#[tokio::test]
async fn a_long_list_reads_each_row_once_and_skips_none_when_another_is_deleted() {
    everywhere(20_000, &[], true, async |client, _, db| {
        let (mut params, mut next) = (json!({}), 1);
        loop {
            let page: ListResourcesResult =
                client.request("resources/list", &params).await.unwrap();
            assert!(page.resources.len() <= 1000);
            for resource in page.resources {
                assert_eq!(resource.uri, format!("issue://{next}"));
                next += 1;
            }
            let Some(cursor) = page.next_cursor else { break };
            // The row that the cursor names, and one before it.
            db.execute("DELETE FROM issues WHERE id IN (?1 - 1, ?1 - 500)", [next]).unwrap();
            params = json!({ "cursor": cursor });
        }
        let stats: Value = client.request("tracker/stats", ()).await.unwrap();
        assert_eq!(
            (next - 1, &stats["rowsListed"], &stats["issues"]),
            (20_000, &json!(20_000), &json!(19_960))
        );
    })
    .await;
}

#[tokio::test]
async fn an_issue_is_opened_changed_scheduled_and_deleted() {
    everywhere(1, &[], false, async |client, Desk { user, .. }, _| {
        let id: i64 = client.call("open_issue", json!({ "summary": "고객 요청" })).await.unwrap();
        for (change, assignee) in [
            (json!({ "id": id, "assignee": "ops" }), json!("ops")),
            (json!({ "id": id, "title": null }), json!("ops")),
            (json!({ "id": id, "assignee": null }), json!(null)),
        ] {
            client.call::<()>("update_issue", change).await.unwrap();
            let issue = read(&client, id).await;
            assert_eq!((&issue["title"], &issue["assignee"]), (&json!("고객 요청"), &assignee));
        }

        user.fill(json!({ "due": "soon" })).fill(json!({ "due": "2027-01-31" }));
        client.call::<()>("schedule_issue", json!({ "id": id })).await.unwrap();
        assert!(user.questions()[1].message.contains("`due`: expected a date"));
        assert_eq!(read(&client, id).await["due"], "2027-01-31");

        user.decline().accept();
        assert!(client.call_tool("delete_issue", json!({ "id": id })).await.unwrap().failed());
        client.call::<()>("delete_issue", json!({ "id": id })).await.unwrap();
        let again = client.call_tool("delete_issue", json!({ "id": id })).await.unwrap();
        assert_eq!(again.text(), "there is no issue 2");
    })
    .await;
}

#[tokio::test]
async fn a_missing_issue_is_named_and_a_broken_database_is_not() {
    everywhere(1, &[], false, async |client, _, db| {
        let missing = client.read_resource("issue://3").await.unwrap_err();
        assert!(missing.to_string().contains("there is no issue 3"));
        assert_eq!(
            missing.code(),
            Some(if client.revision().era() == Era::Modern { -32602 } else { -32002 })
        );

        db.execute("DROP TABLE issues", []).unwrap();
        let failures = [
            client.call_tool("open_issue", json!({ "title": "x" })).await.unwrap().text(),
            client.read_resource("issue://1").await.unwrap_err().to_string(),
            client.list_resources().await.unwrap_err().to_string(),
        ];
        assert!(
            failures.iter().all(|it| it.contains("Internal error") && !it.contains("table")),
            "{failures:?}"
        );
    })
    .await;
}

#[tokio::test]
async fn an_embargoed_issue_is_hidden_everywhere() {
    for flags in [&["--embargo", "2"][..], &["--embargo", "2", "--read-only"]] {
        everywhere(3, flags, false, async |client, _, _| {
            let listed = client.list_resources().await.unwrap();
            assert_eq!(
                Vec::from_iter(listed.iter().map(|it| &*it.uri)),
                ["issue://1", "issue://3"]
            );
            assert!(
                client.read_resource("issue://2").await.is_err()
                    && client.read_resource("issue://02").await.is_err()
            );
            assert!(client.get_prompt("triage", json!({ "id": 2 })).await.is_err());
            let prompt = client.get_prompt("triage", json!({ "id": 3 })).await.unwrap();
            assert!(json!(prompt).to_string().contains("Issue 3"));
            let watching = client.subscribe([Change::Resource("issue://2".into())]).await;
            assert!(watching.is_err() || watching.unwrap().granted().is_empty());
        })
        .await;
    }
}

#[tokio::test]
async fn a_saved_search_becomes_a_tool() {
    everywhere(30, &[], false, async |client, _, _| {
        let mut changes = client.subscribe([Change::Tools]).await.unwrap();
        client.call::<()>("save_search", json!({ "name": "threes", "words": "3" })).await.unwrap();
        assert_eq!(changes.next().await.unwrap().unwrap(), Change::Tools);
        assert_eq!(client.list_tools().await.unwrap().last().unwrap().name, "search_threes");
        let found = client.call_tool("search_threes", json!({ "limit": "2" })).await.unwrap();
        assert_eq!(found.text(), "issue://3\nissue://13");
        assert!(found.meta.unwrap()["com.example/seconds"].is_number());
        let refused = client.call_tool("search_threes", json!({ "limit": 0 })).await.unwrap();
        assert!(refused.text().contains("`limit`: expected at least 1"));
        assert_eq!(client.call_tool("search_fours", ()).await.unwrap_err().code(), Some(-32602));
    })
    .await;
}

#[tokio::test]
async fn a_read_only_tracker_still_runs_a_task_with_progress() {
    everywhere(1200, &["--read-only"], false, async |client, _, _| {
        let tools = client.list_tools().await.unwrap();
        assert_eq!(Vec::from_iter(tools.iter().map(|it| &*it.name)), ["count_unassigned"]);
        assert_eq!(
            client.call_tool("delete_issue", json!({ "id": 1 })).await.unwrap_err().code(),
            Some(-32602)
        );

        let (seen, reports) = std::sync::mpsc::channel();
        let call = client
            .call::<u32>("count_unassigned", ())
            .on_progress(move |it| seen.send(it).unwrap());
        assert_eq!(call.await.unwrap(), 1200);
        let report = reports.try_recv().unwrap();
        assert_eq!(
            (report.total, report.message),
            (Some(1200.0), Some(format!("{} unassigned so far", report.progress)))
        );
    })
    .await;
}

#[tokio::test]
async fn the_extension_works_for_clients_that_declare_it() {
    everywhere(1500, &[], true, async |client, desk, _| {
        assert_eq!(client.capabilities().extension(EXTENSION), Some(&json!({ "schema": 1 })));
        client.request::<Value>("tracker/export", json!({ "after": 1 })).await.unwrap();
        let batches = desk.notifications.lock().unwrap().clone();
        assert_eq!(Vec::from_iter(batches.iter().map(|it| &it["ids"][0])), [2, 1002]);
        let refused = client.request::<Value>("tracker/export", json!({ "after": "x" })).await;
        assert_eq!(refused.unwrap_err().code(), Some(-32602));

        let mut changes = client.subscribe([Change::Resource("issue://7".into())]).await.unwrap();
        client.notify("notifications/tracker/viewed", json!({ "id": 7 })).await.unwrap();
        changes.next().await.unwrap().unwrap();
        assert_eq!(read(&client, 7).await["views"], 1);
    })
    .await;
    everywhere(1, &[], false, async |client, _, _| {
        assert_eq!(
            client.request::<Value>("tracker/stats", ()).await.unwrap_err().code(),
            Some(-32021)
        );
    })
    .await;
}
