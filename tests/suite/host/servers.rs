//! Many servers, one catalog.

use std::time::Duration;

use mcplane::{
    Router,
    host::{Policy, ServerConfig, Status},
};
use mcplane_tests::wire::bounded;
use serde_json::json;

use super::{host, inside, named, names};
use crate::{SAMPLER, assert_says, serving};

#[tokio::test]
async fn one_failure_stops_no_other_and_a_crash_is_mended() {
    let child = |name: &str, fault: &str| ServerConfig::command(name, SAMPLER).args([fault]);
    let builder = host()
        .server(child("silent", "silent"))
        .server(child("dead", "stillborn"))
        .server(child("good", ""));
    let builder = builder.clients(|client| client.connect_timeout(Duration::from_secs(5)));
    let host = builder.policy(Policy::new().allow("*")).start().await.unwrap();
    assert_says(
        format!("{:?}", host.catalog().servers()),
        &["did not answer", "DATABASE_URL is not set", "Ready"],
    );

    let before = names(&host);
    assert_says(host.call_tool("mcp__good__die", ()).await.unwrap_err(), &["cheese"]);
    bounded(host.catalog_when(|it| it.servers()[2].status != Status::Ready)).await;
    assert_eq!(names(&host), before);
    bounded(host.catalog_when(|it| it.servers()[2].status == Status::Ready)).await;
    assert_eq!(
        host.call_tool("mcp__good__add", json!({ "a": 1, "b": 2 })).await.unwrap().text(),
        "3"
    );
    host.close().await;
    assert_says(
        host.call_tool("mcp__good__add", json!({ "a": 1, "b": 2 })).await.unwrap_err(),
        &["is down"],
    );
}

#[cfg(unix)]
#[tokio::test]
async fn a_child_gets_its_own_variables_and_none_of_ours_and_its_secret_stays_hidden() {
    assert!(std::env::var_os("CARGO_MANIFEST_DIR").is_some());
    let server = ServerConfig::command("env", "sh")
        .args(["-c", "env >&2"])
        .env("COLOUR", "blue")
        .env("DB_PASSWORD", "s3cret-word");
    let status = format!("{:?}", host().server(server).start().await.unwrap().catalog().servers());
    assert_says(&status, &["COLOUR=blue", "PATH=", "DB_PASSWORD=[redacted]"]);
    assert!(!status.contains("CARGO_MANIFEST_DIR"));
}

#[tokio::test]
async fn every_name_suits_every_provider_and_reaches_its_own_tool() {
    let (long_server, long_tool) = ("s".repeat(36), "t".repeat(31));
    let servers = [
        ("a", vec!["files.read", "files_read", "b__c", "only.dot"]),
        ("a__b", vec!["c"]),
        ("고객 1", vec!["x"]),
        (&*long_server, vec![&*long_tool]),
    ];
    let mut builder = host()
        .policy(Policy::new().allow("*"))
        .builtin(serving(named("clock", "")).build().unwrap());
    for (name, tools) in &servers {
        builder = builder.server(inside(
            name,
            serving(Router::from_iter(tools.iter().map(|tool| named(tool, "")))),
        ));
    }
    let host = builder.start().await.unwrap();
    let all = names(&host);
    assert_eq!((all.len(), &*all[0]), (8, "clock"));
    assert_says(
        all.join(" ") + " ",
        &["mcp__a__files_read ", "mcp__a__b__c ", "mcp__a__only_dot ", &long_tool],
    );
    for entry in host.catalog().tools() {
        assert!(
            entry.name.len() <= 63
                && entry.name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
            "{entry:?}"
        );
        assert_eq!(host.call_tool(&entry.name, ()).await.unwrap().text(), entry.tool().name);
    }
    assert_says(host.call_tool("clok", ()).await.unwrap_err(), &["did you mean \"clock\""]);
}
