//! The scenario, against the real binary.

mod host;
mod official_clients;
mod replicas;

use std::{
    io::Write,
    process::{Command, Stdio},
};

use mcplane::{
    Era,
    client::{self, Client},
    protocol::{CompleteParams, PartialArgument, Reference},
    serde_json::{Value, json},
    testing::User,
};

const BINARY: &str = env!("CARGO_BIN_EXE_incident-triage");

async fn connect(era: Era, args: &[&std::ffi::OsStr]) -> (Client, User) {
    let (user, command) = (User::default(), client::Command::new(BINARY).args(args));
    (
        Client::builder("test", "1")
            .revision(era)
            .handler(user.clone())
            .spawn(command)
            .await
            .unwrap(),
        user,
    )
}

fn demo(args: &[&str], typed: &str) -> String {
    let mut child = Command::new(BINARY)
        .arg("demo")
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_demo_acts_only_with_approval() {
    for (args, typed, state, refunds) in [
        (&["--yes"][..], "", "is resolved", true),
        (&[], "y\ny\nyes\n", "is resolved", true),
        (&[], "y\ny\nn\n", "is resolved", false),
        (&[], "", "is still open", false),
    ] {
        let output = demo(args, typed);
        assert!(output.contains(state) && output.contains("REF-000001") == refunds, "{output}");
    }
}

#[tokio::test]
async fn the_demo_uses_a_server_at_a_url() {
    let server = mcplane_tests::http::Process::http(BINARY).await;
    let output = demo(&["--yes", "--url", &server.url()], "");
    assert!(output.contains("is resolved") && output.contains("REF-000001"), "{output}");
}

#[tokio::test]
async fn the_pool_is_exhausted_and_logs_it_until_it_is_scaled() {
    for era in [Era::Modern, Era::Legacy] {
        let (client, _) = connect(era, &[]).await;
        let check = async || {
            let report: Value = client.call("check_pool", ()).await.unwrap();
            let log = client.read_resource("log://server/errors/today").await.unwrap().text();
            (report["failed"].clone(), log.matches("pool exhausted").count())
        };
        assert_eq!(check().await, (json!(15), 15));
        assert!(
            client.call_tool("scale_connection_pool", json!({ "size": 0 })).await.unwrap().failed()
        );
        client.call::<String>("scale_connection_pool", json!({ "size": 50 })).await.unwrap();
        assert_eq!(check().await, (json!(0), 15));
    }
}

#[tokio::test]
async fn incidents_are_listed_and_completed_and_text_stays_text_in_sql() {
    let (client, _) = connect(Era::Modern, &[]).await;
    assert!(
        client
            .list_resources()
            .await
            .unwrap()
            .iter()
            .any(|it| it.uri == "log://service/incidents/INC-9942")
    );
    for (typed, expected) in [("inc-994", vec!["INC-9942"]), ("%", vec![])] {
        let params = CompleteParams::new(
            Reference::prompt("incident-triage"),
            PartialArgument::new("ticketId", typed),
        );
        assert_eq!(client.complete(params).await.unwrap().values, expected);
    }
    let error = client.read_resource("sqlite://shop/tables/x' OR '1'='1/schema").await.unwrap_err();
    assert!(error.to_string().contains("not found"));
}

#[tokio::test]
async fn a_refund_is_paid_once_and_kept_in_a_named_database() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("shop.db");
    let args = ["--database".as_ref(), path.as_os_str()];
    let order = json!({ "orderId": "ORD-20251124-001", "reason": "고객 요청" });

    let (client, user) = connect(Era::Modern, &args).await;
    user.accept().accept();
    let (first, second) = tokio::join!(
        client.call_tool("cancel_order", &order),
        client.call_tool("cancel_order", &order)
    );
    assert_ne!(first.unwrap().failed(), second.unwrap().failed());
    client.close().await;

    let (client, user) = connect(Era::Legacy, &args).await;
    let again = client.call_tool("cancel_order", &order).await.unwrap();
    assert!(again.failed() && again.text().contains("REF-000001") && user.questions().is_empty());
}

#[test]
fn a_file_that_is_not_the_shops_database_is_refused_and_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "my notes, which are not a database at all").unwrap();
    let output = Command::new(BINARY).arg("--database").arg(file.path()).output().unwrap();
    assert!(
        !output.status.success()
            && String::from_utf8_lossy(&output.stderr).contains("not a database")
    );
    assert!(std::fs::read_to_string(&file).unwrap().starts_with("my notes"));
}

#[test]
fn the_mcp_layer_takes_at_most_a_hundred_lines() {
    assert!(include_str!("../../src/mcp.rs").lines().count() <= 100);
}
