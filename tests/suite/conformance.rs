//! The official conformance suite. Some scenarios pass with no checks, so the checks are counted.

use std::path::Path;

use mcplane_tests::{http::Process, peers};
use serde_json::Value;

const SERVER: &str = env!("CARGO_BIN_EXE_conformance-server");

/// Runs the suite, and gives how many scenarios ran and how many checks succeeded.
async fn run(args: &[&str]) -> (usize, usize) {
    run_but_for(&[], args).await
}

/// The same, where exactly the checks `excused` do not succeed.
async fn run_but_for(excused: &[&str], args: &[&str]) -> (usize, usize) {
    let (results, mut command) = (tempfile::tempdir().unwrap(), peers::node_on_loopback());
    command
        .arg(peers::path("node_modules/.bin/conformance"))
        .args(args)
        .arg("-o")
        .arg(results.path());
    let output = command.output().await.unwrap();
    assert!(
        output.status.success() || !excused.is_empty(),
        "{}",
        String::from_utf8_lossy(&[output.stdout, output.stderr].concat())
    );
    // Unscored scenarios do not count in the exit status, so every check is looked at.
    let scenarios = scenarios(results.path());
    let with = |statuses: &'static [&str]| {
        scenarios
            .iter()
            .flatten()
            .filter(|it| statuses.iter().any(|status| it["status"] == *status))
    };
    let mut failed: Vec<_> = with(&["FAILURE", "WARNING"]).collect();
    failed.sort_by_key(|check| check["id"].as_str());
    assert!(failed.iter().map(|check| &check["id"]).eq(excused.iter().copied()), "{failed:#?}");
    let mut skipped = with(&["SKIPPED"]).filter_map(|check| check["id"].as_str());
    assert_eq!(skipped.find(|id| id.starts_with("sep-2640")), None);
    (scenarios.len(), with(&["SUCCESS"]).count())
}

/// The checks of each scenario under `folder`. Those of `auth/` lie a level deeper.
fn scenarios(folder: &Path) -> Vec<Vec<Value>> {
    if let Ok(checks) = std::fs::read(folder.join("checks.json")) {
        return vec![serde_json::from_slice(&checks).unwrap()];
    }
    std::fs::read_dir(folder).unwrap().flat_map(|entry| scenarios(&entry.unwrap().path())).collect()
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

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn the_server_scenarios_pass_through_a_gateway() {
    const LEGACY: &str = "2025-11-25";
    const MODERN: &str = "2026-07-28";
    // `docs/protocol.md` has the reason.
    const EXCUSED: &[&str] = &["sep-2663-server-returns-missing-capability-when-required"];
    for (suite, server, excused, expected) in [
        (LEGACY, LEGACY, &[][..], (33, 80)),
        (LEGACY, MODERN, &[], (33, 80)),
        (MODERN, MODERN, EXCUSED, (50, 194)),
    ] {
        let gateway = Process::listening(|port| {
            let mut command = tokio::process::Command::new(SERVER);
            command.args(["--http", &format!("127.0.0.1:{port}"), "--behind-gateway", server]);
            command
        })
        .await;
        let args = ["server", "--url", &gateway.url(), "--requirements", suite];
        assert_eq!(run_but_for(excused, &args).await, expected, "{suite} to {server}");
    }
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
    for (revision, expected) in [("2025-11-25", (25, 328)), ("2026-07-28", (39, 477))] {
        let args =
            ["client", "--command", &command, "--requirements", revision, "--timeout", "120000"];
        assert_eq!(run(&args).await, expected, "{revision}");
    }
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn the_skills_scenarios_pass_directly_and_through_a_gateway() {
    let gateway = Process::listening(|port| {
        let mut command = tokio::process::Command::new(SERVER);
        command.args(["--http", &format!("127.0.0.1:{port}"), "--behind-gateway", "2026-07-28"]);
        command
    });
    for server in [Process::http(SERVER).await, gateway.await] {
        for (scenario, checks) in [("directory", 7), ("enumeration", 32), ("manifest", 6)] {
            let scenario = format!("sep-2640-skills-{scenario}");
            assert_eq!(
                run(&["server", "--url", &server.url(), "--scenario", &scenario]).await,
                (1, checks),
                "{scenario}"
            );
        }
    }
    let command = format!("'{}'", env!("CARGO_BIN_EXE_conformance-client"));
    for scenario in ["no-prefetch", "verify-digest", "verify-size", "verify-frontmatter"] {
        let scenario = format!("sep-2640-client-{scenario}");
        assert_eq!(
            run(&["client", "--command", &command, "--scenario", &scenario]).await,
            (1, 1),
            "{scenario}"
        );
    }
}
