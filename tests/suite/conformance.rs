//! The official conformance suite. Some scenarios pass with no checks, so the checks are counted.

use std::path::Path;

use mcplane_tests::{http::Process, peers};
use serde_json::Value;

const SERVER: &str = env!("CARGO_BIN_EXE_conformance-server");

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
    let scenarios = scenarios(results.path());
    (scenarios.len(), scenarios.iter().sum())
}

/// The successes of each scenario under `folder`. Those of `auth/` lie a level deeper.
fn scenarios(folder: &Path) -> Vec<usize> {
    if folder.join("checks.json").exists() {
        return vec![successes(folder)];
    }
    std::fs::read_dir(folder).unwrap().flat_map(|entry| scenarios(&entry.unwrap().path())).collect()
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
    check_server(&Process::http(SERVER).await).await;
}

#[tokio::test]
#[ignore = "needs the npm peers, Redis and nginx"]
async fn every_server_scenario_passes_on_three_replicas_behind_a_balancer() {
    check_server(&mcplane_tests::replicas::Cluster::start(SERVER, &[]).await.balancer).await;
}

async fn check_server(server: &Process) {
    for (revision, expected) in [("2025-11-25", (33, 83)), ("2026-07-28", (50, 196))] {
        assert_eq!(
            run(&["server", "--url", &server.url(), "--requirements", revision]).await,
            expected
        );
    }
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn every_client_scenario_passes() {
    let command = format!("'{}'", env!("CARGO_BIN_EXE_conformance-client"));
    for (revision, expected) in [("2025-11-25", (25, 327)), ("2026-07-28", (39, 475))] {
        let args =
            ["client", "--command", &command, "--requirements", revision, "--timeout", "120000"];
        assert_eq!(run(&args).await, expected, "{revision}");
    }
}
