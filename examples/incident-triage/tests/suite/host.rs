//! One host with this server and three official ones.

use mcplane::{
    host::{Config, Host, Status},
    serde_json::json,
};
use mcplane_tests::peers;

#[tokio::test]
#[ignore = "needs the npm and Python peers"]
async fn four_servers_work_together_and_none_is_flagged() {
    let folder = tempfile::tempdir().unwrap();
    let script = |name: &str| {
        peers::path(&format!("node_modules/@modelcontextprotocol/server-{name}/dist/index.js"))
    };
    let config = json!({ "policy": { "default": "allow" }, "mcpServers": {
        "files": { "command": peers::node(), "args": [script("filesystem"), folder.path()] },
        "everything": { "command": peers::node(), "args": [script("everything")] },
        "python": { "command": peers::python(), "args": [peers::path("server.py")] },
        "shop": { "command": env!("CARGO_BIN_EXE_incident-triage") },
    } });
    let config = Config::parse(config.to_string(), "mcp.json").unwrap();
    let host = Host::builder("test", "1")
        .config(config)
        .lock_file(folder.path().join("mcplane.lock"))
        .start()
        .await
        .unwrap();
    for server in host.catalog().servers() {
        assert_eq!(server.status, Status::Ready);
        host.pin(&host.review(&server.name).unwrap().without_flagged()).unwrap();
    }
    host.refresh().await;
    assert_eq!(host.catalog().withheld(), []);

    let results = tokio::try_join!(
        host.call_tool("mcp__files__list_directory", json!({ "path": folder.path() })),
        host.call_tool("mcp__everything__get-sum", json!({ "a": "40", "b": 2 })),
        host.call_tool("mcp__python__add", json!({ "a": 40, "b": 3 })),
        host.call_tool("mcp__shop__scale_connection_pool", json!({ "size": 44 })),
    );
    for (result, expected) in
        <[_; 4]>::from(results.unwrap()).iter().zip(["mcplane.lock", "42", "43", "44"])
    {
        assert!(result.text().contains(expected), "{result:?}");
    }
    host.close().await;
}
