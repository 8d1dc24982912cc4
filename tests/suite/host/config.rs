//! The configuration files of other hosts.

use mcplane::host::{Config, Decision, Policy, Status};
use mcplane_tests::{http::Site, sampler};
use serde_json::{Value, json};

use super::host;
use crate::assert_says;

const JSON: &str = "{\n  // browser tests\n  \"mcpServers\": {\n    \"고객\": { \"command\": \"npx\", \"args\": [\"-y\", \"${PKG}\",], \"autoApprove\": [] },\n    \"off\": { \"url\": \"https://example.com/mcp\", \"disabled\": true },\n  },\n}";
const TOML: &str = "model = \"x\"\n[mcp_servers.\"고객\"]\ncommand = \"npx\"\nargs = [\"-y\", \"${PKG}\"]\n[mcp_servers.off]\nurl = \"https://example.com/mcp\"\nenabled = false\n";

fn summary(config: Config) -> Value {
    config.servers.iter().map(|it| json!([it.name(), it.source(), it.is_disabled()])).collect()
}

#[test]
fn each_dialect_and_encoding_reads_the_same() {
    let expected = json!([["고객", { "command": "npx", "args": ["-y", "${PKG}"] }, false], ["off", { "url": "https://example.com/mcp" }, true]]);
    for (text, path) in [
        (JSON, "mcp.json"),
        (&JSON.replace("mcpServers", "servers"), "mcp.json"),
        (TOML, "config.toml"),
        (TOML, "config"),
        (JSON, "config"),
    ] {
        let marked = format!("\u{feff}{text}");
        for bytes in [
            text.into(),
            text.replace('\n', "\r\n").into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            marked.clone().into_bytes(),
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        ] {
            assert_eq!(summary(Config::parse(bytes, path).unwrap()), expected);
        }
    }
}

#[test]
fn an_error_gives_file_line_and_cause_and_no_secret() {
    for (text, path, expected) in [
        (
            "{\n\"servers\": {\n\"a\": {\"env\": {\"K\": \"s3cret\"} \"command\": \"x\"}}}",
            "a.json",
            "a.json:3: it is not JSON",
        ),
        ("[mcp_servers.a]\nkey = \"s3cret\n", "a.toml", "a.toml:2: it is not TOML"),
        (
            "{\"servers\": {\"a\": {},\n\"a\": {}}}",
            "a.json",
            "a.json:2: the key \"a\" stands twice",
        ),
        (
            "{\"servers\": {},\n\"policy\": {\"denny\": []}}",
            "a.json",
            "a.json:2: `policy` has no key \"denny\"",
        ),
        ("{\n\"servers\": []}", "a.json", "a.json:2: `servers` must be an object"),
        ("{\"mcpservers\": {}}", "a.json", "no `mcpServers`"),
        (" ", "a.json", "empty"),
    ] {
        let error = Config::parse(text, path).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("s3cret"), "{error}");
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic() {
    let mut random = fastrand::Rng::with_seed(6);
    for _ in 0..2000 {
        let mut bytes = [JSON, TOML][random.usize(..2)].as_bytes().to_vec();
        let at = random.usize(..bytes.len());
        bytes.splice(
            at..(at + random.usize(..4)).min(bytes.len()),
            random.choice(*b"{}[]\",:$\\\xff\0="),
        );
        match Config::parse(bytes, "file") {
            Ok(config) => assert!(config.servers.iter().all(|server| server.secrets().is_empty())),
            Err(error) => assert!(error.to_string().starts_with("file")),
        }
    }
}

#[tokio::test]
async fn variables_are_expanded_and_a_wrong_entry_fails_alone() {
    let site = Site::new(sampler::server()).await;
    let text = r#"{"servers": {
        "web": {"url": "${env:SITE}", "headers": {"X-Team": "${TEAM}/${MCPLANE_UNSET:-${TEAM:-x}}/${MCPLANE_UNSET:-none}"}},
        "unset": {"url": "${MCPLANE_UNSET}"},
        "wrong": {"command": "x", "args": "-y"}
    }, "policy": {"allow": ["web/header"]}}"#;
    let mut config = Config::parse(text, "mcp.json").unwrap();
    config.servers[0] =
        config.servers[0].clone().variable("SITE", &site.url).variable("TEAM", "${blue}");
    let host = host().config(config).start().await.unwrap();
    assert_eq!(
        host.call_tool("mcp__web__header", json!({ "name": "x-team" })).await.unwrap().text(),
        "${blue}/${blue}/none"
    );
    for (server, expected) in [
        ("unset", ["mcp.json:3", "\"MCPLANE_UNSET\" is not set"]),
        ("wrong", ["mcp.json:4", "`servers.wrong.args` must be a list"]),
    ] {
        let Status::Failed(cause) = host.catalog().server(server).unwrap().status.clone() else {
            panic!("{server} is up")
        };
        assert_says(cause, &expected);
    }
}

#[test]
fn the_strictest_rule_holds_and_no_server_borrows_anothers() {
    let policy = Policy::new()
        .deny("*/delete_*")
        .allow("files/*")
        .allow("mcp__web__get")
        .ask("write")
        .deny("a__b")
        .deny("files/repos/*")
        .allow("db__*");
    for (server, tool, expected) in [
        ("files", "read", Some(Decision::Allow)),
        ("files", "write", Some(Decision::Ask)),
        ("files", "delete_all", Some(Decision::Deny)),
        ("web", "get", Some(Decision::Allow)),
        ("evil", "mcp__web__get", None),
        ("evil", "files/read", None),
        ("files", "repos/delete", Some(Decision::Deny)),
        ("mcp", "db__drop", None),
        ("files", "a__b", Some(Decision::Deny)),
    ] {
        assert_eq!(policy.decide(server, tool), expected, "{server} {tool}");
    }
}
