//! Each case of the scenario, with the servers on stdio and on HTTP.

use std::{fs, process::Stdio};

use futures_util::{StreamExt, stream};
use mcplane::serde_json::{self, Value, json};
use mcplane_tests::{http::Process, wire::bounded};
use tokio::{io::AsyncWriteExt, process::Command};

const ASSISTANT: &str = env!("CARGO_BIN_EXE_ops-assistant");
const STATUS: &str = "Get the status of the service.";

async fn run(args: &[&str], request: &str) -> Value {
    let mut child = Command::new(ASSISTANT)
        .args(args)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(request.as_bytes()).await.unwrap();
    let output = bounded(child.wait_with_output()).await.unwrap();
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(output.status.success(), result["status"] != "error");
    result
}

/// Servers, and the configuration that leads to them.
struct Bench {
    folder: tempfile::TempDir,
    _servers: Vec<Process>,
}

impl Bench {
    /// Each name is that of a built-in server, or of a fault.
    async fn new(over_http: bool, names: &[&str]) -> Self {
        let (folder, mut servers, mut entries) =
            (tempfile::tempdir().unwrap(), Vec::new(), json!({}));
        let path = |name: &str| folder.path().join(name).to_str().unwrap().to_owned();
        fs::create_dir(path("project")).unwrap();
        fs::write(path("project/notes.txt"), "고객 요청").unwrap();
        fs::write(path("project/plan.pdf"), b"%PDF-1.7\xff").unwrap();
        #[cfg(unix)]
        std::os::unix::fs::symlink(path("mcp.json"), path("project/outside.txt")).unwrap();
        for &name in names {
            let is_ours = ["filesystem", "tickets", "email"].contains(&name);
            let (program, args, flag) = match is_ours {
                true => (
                    ASSISTANT,
                    vec![
                        "serve".into(),
                        name.into(),
                        "--root".into(),
                        path("project"),
                        "--outbox".into(),
                        path("log"),
                    ],
                    Some("--http"),
                ),
                false => {
                    (env!("CARGO_BIN_EXE_faulty-server"), vec![name.to_owned(), path("log")], None)
                }
            };
            entries[name] = match (name, over_http) {
                ("down", true) => {
                    json!({ "url": format!("http://{}/mcp", mcplane_tests::http::free_address().await) })
                }
                ("down", false) => json!({ "command": path("absent") }),
                (_, false) => json!({ "command": program, "args": args }),
                (_, true) => {
                    let mut command = Command::new(program);
                    command.args(args).args(flag);
                    let start = |port| {
                        command.arg(format!("127.0.0.1:{port}"));
                        command
                    };
                    servers.push(Process::listening(start).await);
                    json!({ "url": servers.last().unwrap().url() })
                }
            };
        }
        fs::write(path("mcp.json"), json!({ "mcpServers": entries }).to_string()).unwrap();
        Self { folder, _servers: servers }
    }

    async fn ask(&self, request: Value, flags: &[&str]) -> Value {
        let config = self.folder.path().join("mcp.json");
        run(&[&["--config", config.to_str().unwrap()], flags].concat(), &request.to_string()).await
    }

    async fn say(&self, input: &str) -> Value {
        self.ask(json!({ "input": input }), &[]).await
    }

    /// The calls that reached a faulty server, and the messages in the outbox.
    fn log(&self) -> Vec<String> {
        fs::read_to_string(self.folder.path().join("log"))
            .unwrap_or_default()
            .lines()
            .map(str::to_owned)
            .collect()
    }
}

#[track_caller]
fn assert_ends(result: &Value, status: &str, phrase: &str) {
    assert!(
        result["status"] == status && result["response"].as_str().unwrap().contains(phrase),
        "{result:#}"
    );
    assert!(status != "needs_review" || result["fallback_reason"].is_string());
}

#[tokio::test]
async fn it_works_with_its_own_servers_and_prints_json_for_any_failure() {
    let result = run(&[], r#"{"input": "List the files in the managed project folder.", "server_priority": ["filesystem"]}"#).await;
    assert_eq!(
        result["selected_capability"],
        json!({ "server": "filesystem", "type": "tool", "name": "list_directory" })
    );
    assert_eq!(
        (&result["mcp_result_summary"], &result["errors"]),
        (&json!({ "success": true, "item_count": 2 }), &json!([]))
    );
    assert_ends(&run(&[], "[").await, "error", "could not");
    assert_ends(
        &run(&["--config", "absent.json"], r#"{"input": "List files"}"#).await,
        "error",
        "could not",
    );
}

#[tokio::test]
async fn requests_are_matched_to_what_was_discovered() {
    for over_http in [false, true] {
        let bench = Bench::new(over_http, &["filesystem", "tickets", "email"]).await;
        let empty = bench.say("  ").await;
        assert_eq!((&empty["status"], &empty["manifest"]), (&json!("error"), &json!([])));
        let hello = bench.say("Hello, what is MCP?").await;
        assert_eq!(
            (&hello["status"], &hello["intent"], &hello["manifest"]),
            (&json!("ok"), &json!("none"), &json!([]))
        );

        assert_ends(&bench.say("What's in the project directory?").await, "ok", "notes.txt");
        assert_ends(&bench.say("Read notes.txt.").await, "ok", "고객 요청");
        assert_ends(&bench.say("Read plan.pdf").await, "needs_review", "opaque");
        for outside in ["Read outside.txt", "Read ../mcp.json", "List the files in ../"] {
            let result = bench.say(outside).await;
            assert!(result["mcp_result_summary"]["success"] != true, "{result:#}");
        }
        assert_eq!(
            bench.say("Find open high-priority tickets").await["mcp_result_summary"]["item_count"],
            2
        );
        let prompt = bench.say("Use the ticket summary prompt").await;
        assert_ends(&prompt, "ok", "Summarize these");
        assert_eq!(prompt["selected_capability"]["type"], "prompt");
        for unmet in ["Book a flight to Lisbon", "Delete the files in the project folder"] {
            assert_ends(&bench.say(unmet).await, "ok", "well enough");
        }
        assert_ends(&Bench::new(over_http, &[]).await.say(STATUS).await, "ok", "no server");
    }
}

#[tokio::test]
async fn a_message_needs_its_parameters_and_approval() {
    for over_http in [false, true] {
        let (bench, input) = (
            Bench::new(over_http, &["email"]).await,
            "Email ops@example.com with subject \"Deploy\" saying it is done.",
        );
        assert_ends(
            &bench.ask(json!({ "input": "Send an email saying hi", "approved": true }), &[]).await,
            "needs_review",
            "does not give to",
        );
        assert_ends(&bench.say(input).await, "needs_review", "needs approval");
        assert!(bench.log().is_empty());
        assert_ends(
            &bench.ask(json!({ "input": input, "approved": true }), &[]).await,
            "ok",
            "outbox",
        );
        assert_ends(
            &bench.ask(json!({ "input": input }), &["--allow", "email/send_email"]).await,
            "ok",
            "outbox",
        );
        assert_eq!(
            bench.log(),
            [r#"{"to":"ops@example.com","subject":"Deploy","body":"it is done."}"#; 2]
        );
    }
}

#[tokio::test]
async fn a_fault_gets_review_and_at_most_one_other_try() {
    let mut checks = Vec::new();
    for over_http in [false, true] {
        for (servers, status, phrase, calls) in [
            (&["down"][..], "needs_review", "unavailable", &[][..]),
            (&["corrupt"], "needs_review", "corrupt", &[]),
            (&["forbid", "good"], "needs_review", "authorization", &["forbid"]),
            (&["hang", "good"], "ok", "healthy", &["hang", "good"]),
            (&["flaky", "hang", "good"], "needs_review", "did not answer", &["flaky", "hang"]),
            (&["pdf"], "needs_review", "opaque", &["pdf"]),
            (&["oversized"], "needs_review", "oversized", &["oversized"]),
            (&["malformed"], "needs_review", "malformed", &["malformed"]),
            (&["off-schema"], "needs_review", "output schema", &["off-schema"]),
            (&["poisoned"], "needs_review", "poisoning", &["poisoned"]),
        ] {
            checks.push(async move {
                let bench = Bench::new(over_http, servers).await;
                let result = bench.ask(json!({ "input": STATUS }), &["--timeout", "4"]).await;
                assert_ends(&result, status, phrase);
                assert!(bench.log() == calls && result["errors"] != json!([]), "{result:#}");
            });
        }
    }
    // Some wait for the timeout, and the others go on meanwhile.
    stream::iter(checks).for_each_concurrent(10, |check| check).await;
}
