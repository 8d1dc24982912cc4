//! The official clients walk the scenario, and report what they saw.

use std::{path::PathBuf, process::Command};

use mcplane::serde_json::{self, Value, json};
use mcplane_tests::{http::Process, peers};

use crate::BINARY;

fn walk(interpreter: PathBuf, script: &str, flavour: &str, target: &str) {
    let mut command = Command::new("timeout");
    let output = command
        .arg("100")
        .arg(interpreter)
        .arg(peers::path(script))
        .args([flavour, target])
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let mut seen: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(seen["log"].take().to_string().contains("connection pool exhausted"));
    assert!(seen["schema"].take().to_string().contains("CREATE TABLE orders"));
    let question = "Cancel ORD-20251124-001 and refund $129.00?";
    let expected = json!({
        "revision": if flavour == "modern" { "2026-07-28" } else { "2025-11-25" },
        "tools": ["scale_connection_pool", "cancel_order", "check_pool"],
        "log": null,
        "severities": ["CRITICAL"],
        "schema": null,
        "progress": 20,
        "updated": "log://server/errors/today",
        "failed": [15, 0],
        "refused": [true, true],
        "questions": [question, question],
        "refund": { "refundNumber": "REF-000001", "orderId": "ORD-20251124-001", "amount": "$129.00", "reason": "고객 요청" },
    });
    assert_eq!(seen, expected, "{script} {flavour}");
}

#[test]
#[ignore = "needs the npm peers"]
fn typescript_over_stdio() {
    for flavour in ["v1", "modern", "legacy"] {
        walk(peers::node(), "triage.mjs", flavour, BINARY);
    }
}

#[test]
#[ignore = "needs the Python peer"]
fn python_over_stdio() {
    for flavour in ["modern", "legacy"] {
        walk(peers::python(), "triage.py", flavour, BINARY);
    }
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn typescript_over_http() {
    for flavour in ["v1", "modern", "legacy"] {
        walk(peers::node(), "triage.mjs", flavour, &Process::http(BINARY).await.url());
    }
}

#[tokio::test]
#[ignore = "needs the Python peer"]
async fn python_over_http() {
    for flavour in ["modern", "legacy"] {
        walk(peers::python(), "triage.py", flavour, &Process::http(BINARY).await.url());
    }
}
