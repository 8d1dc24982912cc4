//! `explain`, refused sandboxes, reloading a file that was only found, and the export of telemetry.

use std::sync::{Arc, Mutex};

use mcplane::client::{Client, Http};
use mcplane_tests::{
    http::{Process, listener},
    puppet::{Puppet, until},
    wire::bounded,
};
use serde_json::{Value, json};

use crate::{Desk, binary};

fn entry(puppet: &Puppet) -> Value {
    json!({ "command": binary("puppet"), "args": puppet.args() })
}

/// A gateway that writes its warnings to `log`, and a client of it.
async fn open(desk: &Desk, flags: &str, variables: &[(&str, &str)]) -> (Process, Client) {
    let gateway = Process::listening(|port| {
        let mut command =
            desk.command(&format!("gateway --no-auth --http 127.0.0.1:{port} {flags}"));
        command.envs(variables.to_vec()).stderr(std::fs::File::create(desk.path("log")).unwrap());
        command
    })
    .await;
    let client = Client::builder("test", "1").connect_http(Http::new(gateway.url())).await;
    (gateway, client.unwrap())
}

#[tokio::test]
async fn explain_names_the_rule_that_decides_and_makes_no_call() {
    let (desk, mut puppet) = (Desk::new(), Puppet::with_tools(&["push", "wipe", "look"]));
    puppet.result("prompts/list", json!({ "prompts": [{ "name": "review" }] }));
    let file = format!(
        r#"{{ "mcpServers": {{ "s": {} }},
            "apiKeys": {{ "lead": {{ "key": "${{UNSET}}", "scopes": ["admin"] }} }},
            "policy": {{ "allow": ["s/push", {{ "tool": "look", "when": "args.n > 1" }}], "deny": [
                {{ "tool": "s/push", "when": "has(args.force) && !('admin' in caller.scopes)" }},
                "s/wipe", {{ "resource": "hr://pay*" }}, {{ "prompt": "review" }}
            ] }} }}"#,
        entry(&puppet)
    );
    desk.write("mcp.json", file);
    for (line, status, phrases) in [
        ("s/push", 0, ["allow", "mcp.json:3"]),
        ("s/push force=true", 1, ["deny", "mcp.json:4"]),
        ("s/push force=true --caller lead", 0, ["allow", "mcp.json:3"]),
        ("s/push force=true --scope admin", 0, ["allow", "mcp.json:3"]),
        ("s/wipe", 1, ["deny", "mcp.json:5"]),
        ("s/look n=1", 0, ["ask", "no rule"]),
        ("s/look", 0, ["ask", "when args.n > 1 (mcp.json:3) cannot be evaluated"]),
        ("s/hr://payroll --resource", 1, ["deny", "hr://pay*"]),
        ("s/review --prompt", 1, ["deny", "prompt \"review\""]),
        ("s/none", 2, ["no tool", "none"]),
        ("push", 2, ["SERVER/TOOL", "--server"]),
    ] {
        desk.run(&format!("explain --config mcp.json {line}")).await.ends(status, &phrases);
    }
    let answer = desk.run("explain --config mcp.json s/look --json").await.json();
    assert_eq!([&answer["decision"], &answer["rule"]], [&json!("ask"), &Value::Null]);
    assert_eq!(puppet.received("tools/call"), [""; 0]);
}

#[tokio::test]
async fn the_marks_of_the_flow_rule_outlast_a_restart_with_no_store_named() {
    let (desk, puppet) = (Desk::new(), Puppet::with_tools(&["read", "send"]));
    let flow = json!({ "private": ["s/read"], "untrusted": ["s/read"], "outbound": ["s/send"] });
    let policy = json!({ "default": "allow", "flow": flow });
    desk.write("mcp.json", json!({ "mcpServers": { "s": entry(&puppet) }, "policy": policy }));
    let (first, client) = open(&desk, "--config mcp.json", &[]).await;
    client.call_tool("s__read", ()).await.unwrap();
    drop(first);
    let (_second, client) = open(&desk, "--config mcp.json", &[]).await;
    let refusal = format!("{:?}", client.call_tool("s__send", ()).await);
    assert!(refusal.contains("private data"), "{refusal}");
}

#[tokio::test]
async fn the_command_takes_a_tools_new_name_too() {
    let (desk, puppet) = (Desk::new(), Puppet::with_tools(&["push"]));
    let mut entry = entry(&puppet);
    entry["overrides"] = json!({ "push": { "name": "publish" } });
    desk.write(
        "mcp.json",
        json!({ "mcpServers": { "s": entry }, "policy": { "allow": ["s/push"] } }),
    );
    desk.run("explain --config mcp.json s/publish").await.ends(0, &["allow"]);
    desk.run("call publish --config mcp.json --server s").await.ends(0, &[]);
    assert!(puppet.received("tools/call")[0].contains(r#""name":"push""#));
}

#[tokio::test]
async fn explain_judges_the_tool_that_call_runs_when_two_swap_names() {
    let (desk, puppet) = (Desk::new(), Puppet::with_tools(&["look", "wipe"]));
    let mut entry = entry(&puppet);
    entry["overrides"] = json!({
        "look": { "name": "wipe", "arguments": { "own": "look" } },
        "wipe": { "name": "look", "arguments": { "own": "wipe" } },
    });
    let policy =
        json!({ "default": "allow", "deny": [{ "tool": "s/*", "when": "args.own == 'wipe'" }] });
    desk.write("mcp.json", json!({ "mcpServers": { "s": entry }, "policy": policy }));
    for (tool, status) in [("look", 0), ("wipe", 1)] {
        desk.run(&format!("explain --config mcp.json s/{tool}")).await.ends(status, &[]);
        desk.run(&format!("call {tool} --config mcp.json --server s")).await.ends(status, &[]);
    }
}

#[tokio::test]
async fn an_argument_gets_the_type_that_its_schema_refers_to() {
    let (desk, mut puppet) = (Desk::new(), Puppet::with_tools(&["t"]));
    let optional = |name: &str| json!({ "anyOf": [{ "$ref": format!("#/$defs/{name}") }, { "type": "null" }] });
    let schema = json!({
        "type": "object",
        "properties": { "code": optional("Code"), "scan": optional("File") },
        "$defs": {
            "Code": { "type": "string" },
            "File": { "type": "object", "properties": { "name": {}, "mimeType": {}, "blob": {} } },
        },
    });
    puppet.result("tools/list", json!({ "tools": [{ "name": "t", "inputSchema": schema }] }));
    desk.write("mcp.json", json!({ "mcpServers": { "s": entry(&puppet) } }));
    desk.write("a.txt", "words");
    desk.run("call t code=12 --file scan=a.txt --config mcp.json --server s").await.ends(0, &[]);
    let sent = r#"{"code":"12","scan":{"name":"a.txt","mimeType":"text/plain","text":"words"}}"#;
    assert!(puppet.received("tools/call")[0].contains(sent));
}

#[tokio::test]
async fn a_sandbox_that_could_read_peoples_folders_is_not_pinned() {
    let (desk, puppet) = (Desk::new(), Puppet::with_tools(&["t"]));
    desk.write("data/people/.keep", "");
    let (mut personal, mut confined) = (entry(&puppet), entry(&puppet));
    personal["env"] = json!({ "FOLDER": "${caller.folder}" });
    confined["sandbox"] = json!({ "read": ["data"] });
    let servers = json!({ "personal": personal, "confined": confined });
    desk.write("mcp.json", json!({ "peopleFolder": "data/people", "mcpServers": servers }));
    let ran = desk.run("lock --yes --config mcp.json --server confined").await;
    ran.ends(2, &["would let the server read", "people"]);
}

#[tokio::test]
async fn a_server_whose_sandbox_would_not_hold_is_not_started() {
    let (desk, puppet) = (Desk::new(), Puppet::with_tools(&["t"]));
    desk.write("home/tokens.json", "{}");
    desk.write("logs/audit.jsonl", "");
    desk.write("open/a", "");
    let mut cases = vec![
        (json!({ "write": ["."] }), "would let the server change"),
        (json!({ "write": ["mcp.json"] }), "would let the server change"),
        (json!({ "write": ["logs"] }), "audit.jsonl"),
        (json!({ "read": ["home"] }), "would let the server read"),
        (json!({ "read": ["absent"] }), "which does not exist"),
    ];
    #[cfg(target_os = "linux")]
    {
        std::os::unix::fs::symlink(desk.path("logs"), desk.path("open/link")).unwrap();
        cases.push((json!({ "read": ["/proc"] }), "inspect other processes"));
        cases.push((json!({ "write": ["open"], "read": ["open/link"] }), "leads out to"));
    }
    if !cfg!(target_os = "linux") {
        cases.push((json!({}), "needs Linux"));
    }
    for (sandbox, cause) in cases {
        let mut entry = entry(&puppet);
        entry["sandbox"] = sandbox;
        desk.write("mcp.json", json!({ "mcpServers": { "s": entry } }));
        let ran = desk.run("list --config mcp.json --server s --audit logs/audit.jsonl").await;
        ran.ends(2, &["it is not started, because its sandbox cannot be set up", cause]);
    }
    assert_eq!(puppet.received(""), [""; 0]);
}

#[tokio::test]
async fn a_file_that_was_only_found_is_reloaded_once_it_is_trusted() {
    let (desk, old, new) = (Desk::new(), Puppet::with_tools(&["t"]), Puppet::with_tools(&["t"]));
    desk.write("mcp.json", json!({ "mcpServers": { "old": entry(&old) } }));
    desk.trust("mcp.json");
    let _running = open(&desk, "", &[]).await;
    desk.write("mcp.json", json!({ "mcpServers": { "new": entry(&new) } }));
    until(|| desk.read("log").contains("is not trusted as it is now").then_some(())).await;
    assert_eq!(new.received(""), [""; 0]);
    desk.trust("mcp.json");
    new.until(1, "tools/list").await;
}

#[cfg(unix)]
#[tokio::test]
async fn the_standard_variables_export_traces_and_metrics() {
    let (desk, puppet) = (Desk::new(), Puppet::with_tools(&["t"]));
    desk.write("mcp.json", json!({ "mcpServers": { "s": entry(&puppet) } }));
    let (listener, received) = (listener().await, Arc::new(Mutex::new(Vec::new())));
    let (endpoint, log) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
    let receive = async move |uri: axum::http::Uri, body: axum::body::Bytes| {
        log.lock().unwrap().push(format!("{uri} {}", String::from_utf8_lossy(&body)));
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
    for setting in [
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "http/json"),
        ("OTEL_TRACES_EXPORTER", "console, otlp"),
        ("OTEL_SDK_DISABLED", "true"),
    ] {
        let variables = [("OTEL_EXPORTER_OTLP_ENDPOINT", &*endpoint), setting];
        let (mut gateway, client) = open(&desk, "--config mcp.json --allow t", &variables).await;
        client.call_tool("s__t", json!({ "text": "private words" })).await.unwrap();
        client.close().await;
        gateway.terminate();
        assert!(bounded(gateway.child.wait()).await.unwrap().success());
        let sent = std::mem::take(&mut *received.lock().unwrap());
        for (path, phrase) in
            [("/v1/traces", "tools/call s__t"), ("/v1/metrics", "mcp.server.operation.duration")]
        {
            let is_there = sent
                .iter()
                .any(|it| [path, phrase, "mcplane-gateway"].iter().all(|part| it.contains(part)));
            assert_eq!(is_there, setting.0 != "OTEL_SDK_DISABLED", "{setting:?}: {sent:?}");
        }
        if setting.1 == "http/json" {
            let server = r#""key":"mcplane.server","value":{"stringValue":"s"}"#;
            let traces: String = sent.concat().split_whitespace().collect();
            let is_named = |span: &&str| span.contains("tools/call") && span.contains(server);
            assert_eq!(traces.split("\"spanId\"").filter(is_named).count(), 2, "{traces}");
        }
        assert!(!sent.concat().contains("private words"));
    }
}
