//! The official conformance suite. Some scenarios pass with no checks, so the checks are counted.

use std::path::Path;

use mcplane_tests::{http::Process, peers};
use serde_json::Value;

/// Runs the suite, and gives how many scenarios ran and how many checks succeeded.
async fn run(args: &[&str]) -> (usize, usize) {
    let (results, mut command) = (tempfile::tempdir().unwrap(), peers::node_on_loopback());
    command
        .arg(peers::path("node_modules/.bin/conformance"))
        .args(args)
        .arg("-o")
        .arg(results.path());
    let output = command.output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    let scenarios: Vec<_> = std::fs::read_dir(results.path())
        .unwrap()
        .map(|entry| successes(&entry.unwrap().path()))
        .collect();
    (scenarios.len(), scenarios.iter().sum())
}

/// Unscored scenarios do not count in the exit status, so every check is looked at.
fn successes(scenario: &Path) -> usize {
    let checks: Vec<Value> =
        serde_json::from_slice(&std::fs::read(scenario.join("checks.json")).unwrap()).unwrap();
    for check in &checks {
        assert!(
            check["status"] != "FAILURE" && check["status"] != "WARNING",
            "{scenario:?}: {check:#}"
        );
    }
    checks.iter().filter(|check| check["status"] == "SUCCESS").count()
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn every_server_scenario_passes() {
    let server = Process::http(env!("CARGO_BIN_EXE_conformance-server")).await;
    for (revision, expected) in [("2025-11-25", (33, 83)), ("2026-07-28", (50, 196))] {
        assert_eq!(
            run(&["server", "--url", &server.url(), "--requirements", revision]).await,
            expected
        );
    }
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn every_client_scenario_without_authorization_passes() {
    for (revision, scenario, checks) in [
        ("2025-11-25", "elicitation-sep1034-client-defaults", 5),
        ("2025-11-25", "initialize", 1),
        ("2025-11-25", "json-schema-2020-12-preservation", 9),
        ("2025-11-25", "sse-retry", 3),
        ("2025-11-25", "tools_call", 2),
        ("2026-07-28", "http-custom-headers", 18),
        ("2026-07-28", "http-invalid-tool-headers", 12),
        ("2026-07-28", "http-standard-headers", 9),
        ("2026-07-28", "json-schema-2020-12-preservation", 9),
        ("2026-07-28", "json-schema-ref-no-deref", 1),
        ("2026-07-28", "request-metadata", 8),
        ("2026-07-28", "sep-2322-client-request-state", 5),
        ("2026-07-28", "tools_call", 2),
    ] {
        let command = format!("'{}'", env!("CARGO_BIN_EXE_conformance-client"));
        let args =
            ["client", "--command", &command, "--scenario", scenario, "--spec-version", revision];
        assert_eq!(run(&args).await, (1, checks), "{scenario} at {revision}");
    }
}
