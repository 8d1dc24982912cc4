//! Whom the gateway asks: its host, the browser, or nobody.

use std::process::Stdio;

use mcplane::{
    Era,
    client::{Client, Command, Http},
    testing::User,
};
use mcplane_tests::{
    desktop::Desktop,
    http::{Process, Site},
    sampler,
    wire::{self, Wire},
};
use serde_json::{Value, json};

use crate::{Desk, MCPLANE, gateway::connect};

fn order() -> Value {
    json!({ "orderId": "ORD-20251124-001", "reason": "x" })
}

/// A host that cannot ask.
async fn mute_host(desk: &Desk, desktop: &Desktop, era: Era) -> Client {
    let command = Command::new(MCPLANE)
        .args(["gateway", "--config", "mcp.json", "--audit", "audit.jsonl"])
        .current_dir(desk.path(""))
        .env("MCPLANE_HOME", desk.path("home"))
        .env("PATH", desktop.path());
    Client::builder("test", "1").revision(era).spawn(command).await.unwrap()
}

/// The reason of each decision in the audit log.
fn reasons(desk: &Desk) -> Vec<String> {
    let log = desk.read("audit.jsonl");
    let lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let decisions = lines.filter(|line| line["event"] == "decision");
    decisions.map(|line| line["reason"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn its_own_question_and_its_servers_go_to_the_browser() {
    let old = Site::new(sampler::server().revisions([Era::Legacy.newest()])).await;
    for era in [Era::Modern, Era::Legacy] {
        let (desk, desktop) = (Desk::with(json!({ "old": { "url": old.url } })), Desktop::new(0));
        let host = mute_host(&desk, &desktop, era).await;
        let calls = async {
            let refund: Value = host.call("shop__cancel_order", order()).await.unwrap();
            assert_eq!(refund["refundNumber"], "REF-000001");
            host.call::<String>("old__refund", json!({ "dollars": 5 })).await.unwrap();
        };
        let person = async {
            let questions =
                ["Run the tool", "asks: Cancel ORD", "Run the tool", "asks: Refund $5?"];
            for (earlier, question) in questions.into_iter().enumerate() {
                let page = desktop.page(earlier).await;
                let html = page.html().await;
                assert!(html.contains("mcplane-gateway asks") && html.contains(question), "{html}");
                page.accept().await;
            }
        };
        tokio::join!(calls, person);
        assert_eq!(reasons(&desk), ["approved", "approved"]);
    }
}

#[tokio::test]
async fn the_questions_of_a_servers_task_go_to_the_browser() {
    let site = Site::new(sampler::server()).await;
    let (desk, desktop) = (Desk::with(json!({ "jobs": { "url": site.url } })), Desktop::new(0));
    let host = mute_host(&desk, &desktop, Era::Modern).await;
    let person = async {
        // The first page is the gateway's own.
        for earlier in 0..3 {
            desktop.page(earlier).await.accept().await;
        }
    };
    let (result, ()) = tokio::join!(host.call::<String>("jobs__asking_job", ()), person);
    assert_eq!(result.unwrap(), "true true");
}

#[tokio::test]
async fn without_a_browser_its_refusal_quotes_the_question() {
    for era in [Era::Modern, Era::Legacy] {
        let (desk, desktop) = (Desk::with(json!({})), Desktop::new(3));
        let host = mute_host(&desk, &desktop, era).await;
        let refusal = host.call_tool("shop__cancel_order", order()).await.unwrap().text();
        assert!(refusal.contains("nobody to ask") && refusal.contains("Run the tool"), "{refusal}");
        assert_eq!(reasons(&desk), ["nobody-to-ask"]);
    }
}

#[tokio::test]
async fn a_caller_over_http_opens_no_page_on_the_gateways_machine() {
    let (desk, desktop) = (Desk::with(json!({})), Desktop::new(3));
    let gateway = Process::listening(|port| {
        let flags = "--config mcp.json --no-auth --host-asks --http";
        let mut command = desk.command(&format!("gateway {flags} 127.0.0.1:{port}"));
        command.env("PATH", desktop.path());
        command
    })
    .await;
    let host = Client::builder("test", "1").connect_http(Http::new(gateway.url())).await.unwrap();
    let refusal = host.call::<Value>("shop__cancel_order", order()).await.unwrap_err().to_string();
    assert!(refusal.contains("Cancel ORD-20251124-001"), "{refusal}");
    assert!(desktop.opened().is_empty());
}

#[tokio::test]
async fn a_call_that_its_user_has_approved_outlasts_sigterm() {
    let probe = sampler::Probe::new();
    let site = Site::new(sampler::with_probe(&probe)).await;
    let desk = Desk::with(json!({ "slow": { "url": site.url } }));
    let mut command = desk.command("gateway --config mcp.json");
    let mut gateway = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut wire = Wire::new(gateway.stdout.take().unwrap(), gateway.stdin.take().unwrap());
    let call = wire::call(1, "slow__wait", json!({}));
    let yes = wire::retry(&call, &wire.ask(&call).await, json!({ "action": "accept" }));
    wire.send(&yes).await;
    probe.started.notified().await;

    let mut kill = std::process::Command::new("kill");
    assert!(kill.arg(gateway.id().unwrap().to_string()).status().unwrap().success());
    // A gateway that does not wait has ended by then.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    probe.gate.add_permits(1);
    assert_eq!(wire::bounded(gateway.wait()).await.unwrap().code(), Some(130));
    assert_eq!(probe.actions(), 1);
}

#[tokio::test]
async fn a_dismissed_question_is_called_dismissed() {
    let (desk, user) = (Desk::with(json!({})), User::default());
    let host = connect(&desk, &user, &["--audit", "audit.jsonl"]).await;
    user.cancel().decline();
    for word in ["dismissed", "declined"] {
        assert!(host.call_tool("shop__cancel_order", order()).await.unwrap().text().contains(word));
    }
    assert_eq!(reasons(&desk), ["dismissed", "declined"]);
}

#[tokio::test]
async fn a_host_that_asks_is_left_only_the_calls_that_nothing_covers() {
    for (policy, expected) in [
        (json!({}), "host-asks"),
        (json!({ "ask": ["shop/scale_*"] }), "declined"),
        (json!({ "default": "ask" }), "declined"),
        (json!({ "default": "deny" }), "policy"),
    ] {
        let (desk, user) = (Desk::with(json!({})), User::default());
        let mut config: Value = serde_json::from_str(&desk.read("mcp.json")).unwrap();
        config["policy"] = policy;
        desk.write("mcp.json", config);
        let host = connect(&desk, &user, &["--host-asks", "--audit", "audit.jsonl"]).await;
        user.decline();
        let outcome =
            host.call::<String>("shop__scale_connection_pool", json!({ "size": 9 })).await;
        assert_eq!(outcome.is_ok(), expected == "host-asks");
        assert_eq!(reasons(&desk), [expected]);
    }
}
