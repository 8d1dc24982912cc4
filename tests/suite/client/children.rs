//! Servers in child processes.

use std::time::Duration;

use mcplane::{
    Revision,
    client::{Client, ClientError, Command},
};
use mcplane_tests::wire::bounded;
use serde_json::json;

use crate::{SAMPLER, assert_says, client};

/// How the system words an exit, and the end of a child that outstays its time.
const EXIT: &str = if cfg!(windows) { "exit code" } else { "exit status" };
const KILLED: &str = if cfg!(windows) { "exit code: 1" } else { "SIGTERM" };

async fn spawn(fault: &str) -> Result<Client, ClientError> {
    client().spawn(Command::new(SAMPLER).arg(fault)).await
}

/// A server and a child of its own. Each holds the lock on a file until it ends.
struct Family(tempfile::TempDir);

impl Family {
    async fn of(client: &Client) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let files = ["server", "orphan"].map(|name| folder.path().join(name));
        client.call::<()>("orphan", json!({ "files": files })).await.unwrap();
        Self(folder)
    }

    fn has(&self, member: &str) -> bool {
        std::fs::File::open(self.0.path().join(member)).unwrap().try_lock().is_err()
    }

    /// There is no event for the end of a process that is not our own child.
    async fn ends(&self) {
        bounded(async {
            while self.has("server") || self.has("orphan") {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        })
        .await;
    }
}

#[tokio::test]
async fn a_server_that_exits_on_the_probe_is_started_again_and_its_junk_gets_no_reply() {
    let client = spawn("brittle").await.unwrap();
    assert_eq!(client.revision(), Revision::V2025_06_18);
    for expected in ["message 2", "message 3"] {
        assert_eq!(client.call::<String>("t", ()).await.unwrap(), expected);
    }
}

#[tokio::test]
async fn a_chatty_server_does_not_freeze_and_its_death_is_reported_with_its_last_words() {
    let client = spawn("chatty").await.unwrap();
    assert_eq!(client.call::<u8>("add", json!({ "a": 1, "b": 2 })).await.unwrap(), 3);
    let error = client.call_tool("die", ()).await.unwrap_err();
    assert_says(&error, &[&format!("{EXIT}: 3"), r"out of \u{1b}[31mcheese"]);
    assert!(
        matches!(error, ClientError::Exited { status, stderr, .. } if status.code() == Some(3) && stderr.len() == 8192)
    );
    assert!(matches!(client.closed().await, ClientError::Exited { .. }));
    assert!(matches!(client.list_tools().await, Err(ClientError::Exited { .. })));
}

#[tokio::test]
async fn servers_that_do_not_start_each_say_why_and_hold_up_no_other() {
    let impatient = client().connect_timeout(Duration::from_millis(200));
    let (healthy, stillborn, silent, missing, misplaced) = tokio::join!(
        spawn(""),
        spawn("stillborn"),
        impatient.spawn(Command::new(SAMPLER).arg("silent")),
        client().spawn(Command::new("no-such-mcp-server").arg("--token=hunter2")),
        client().spawn(Command::new(SAMPLER).current_dir("/no/such/folder")),
    );
    assert_eq!(healthy.unwrap().revision(), Revision::V2026_07_28);
    assert_says(stillborn.unwrap_err(), &[&format!("{EXIT}: 2"), "DATABASE_URL is not set"]);
    assert!(matches!(silent, Err(ClientError::Timeout(_))));
    let missing = missing.unwrap_err().to_string();
    assert!(
        missing.contains("\"no-such-mcp-server\"") && !missing.contains("hunter2"),
        "{missing}"
    );
    assert_says(misplaced.unwrap_err(), &["/no/such/folder"]);
}

#[tokio::test]
async fn the_process_group_ends_with_the_client() {
    for (fault, closes) in [("", true), ("", false), ("stubborn", true)] {
        let client = spawn(fault).await.unwrap();
        let family = Family::of(&client).await;
        assert!(family.has("server") && family.has("orphan"));
        if closes {
            client.close().await;
            assert!(!family.has("server"));
            assert_says(
                client.closed().await,
                &[&if fault.is_empty() { format!("{EXIT}: 0") } else { KILLED.into() }],
            );
        }
        drop(client);
        family.ends().await;
    }
}

#[test]
fn the_process_group_ends_with_the_runtime() {
    let runtime = || tokio::runtime::Runtime::new().unwrap();
    let (_client, family) = runtime().block_on(async {
        let client = spawn("stubborn").await.unwrap();
        let family = Family::of(&client).await;
        (client, family)
    });
    runtime().block_on(family.ends());
}

#[tokio::test]
async fn standard_error_can_be_followed_line_by_line() {
    let (sender, mut lines) = tokio::sync::mpsc::unbounded_channel();
    let command =
        Command::new(SAMPLER).env_clear().on_stderr(move |line| drop(sender.send(line.to_owned())));
    let _client = client().spawn(command).await.unwrap();
    assert_says(bounded(lines.recv()).await.unwrap(), &["logged before serving"]);
}

#[cfg(windows)]
#[tokio::test]
async fn a_script_starts_by_its_bare_name_as_npx_does() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("launcher.cmd"),
        format!("@\"{}\" %*\r\n", SAMPLER.replace('/', "\\")),
    )
    .unwrap();
    let command = Command::new("launcher").arg("brittle").env("PATH", folder.path());
    assert_eq!(client().spawn(command).await.unwrap().revision(), Revision::V2025_06_18);
}
