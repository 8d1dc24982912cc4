//! Views and skills in the command, and views in a real browser.

use mcplane::{
    Route, Server,
    apps::{RouteExt, View},
    protocol::Tool,
};
use mcplane_tests::{
    http::{Process, Site},
    peers,
    puppet::{Puppet, audited},
    wire::bounded,
};
use serde_json::{Value, json};

use crate::{Desk, binary};

const RUNBOOK: &str = "skill://pool-runbook/SKILL.md";

#[tokio::test]
async fn list_check_and_lock_show_skills_and_views() {
    let desk = Desk::with(json!({}));
    let run = async |line| desk.run(&format!("{line} --config mcp.json")).await;
    let rows = ["SKILL", RUNBOOK, "VIEW", "ui://shop/pool", "views only"];
    run("list --server shop").await.ends(0, &rows);
    desk.on(&[binary("incident-triage")], "list").await.ends(0, &rows);
    assert_eq!(run("list --json --server shop").await.json()["skills"][0]["uri"], RUNBOOK);
    run("check --server shop").await.ends(0, &[RUNBOOK]);
    run("lock --yes --verbose")
        .await
        .ends(0, &["new skill", RUNBOOK, "new view", "sha256:", "newest_incident"]);
    run("lock --check").await.ends(0, &["is as it was pinned"]);
    run("read ui://shop/pool --server shop").await.ends(0, &["Connection pool"]);

    desk.write("mcplane.lock", desk.read("mcplane.lock").replace("\"sha256:", "\"sha256:0"));
    run("lock --check").await.ends(1, &["changed view", "changed skill"]);
    run("read ui://shop/pool --server shop").await.ends(1, &["has changed since it was pinned"]);
    run(&*format!("read {RUNBOOK} --server shop").leak()).await.ends(1, &["withheld skill"]);
}

#[tokio::test]
async fn check_finds_a_missing_view_and_a_skill_that_is_not_as_its_entry_says() {
    let mut puppet = Puppet::with_tools(&[]);
    let tool = json!({ "name": "a", "description": "A.", "inputSchema": { "type": "object", "properties": {} }, "_meta": { "ui": { "resourceUri": "ui://a" } } });
    let file = json!({ "uri": "skill://a/SKILL.md", "size": 1, "digest": format!("sha256:{}", "0".repeat(64)) });
    let skill = json!({ "uri": file["uri"], "frontmatter": { "name": "a", "description": "A." }, "resources": [file] });
    puppet.set("greeting", json!({ "capabilities": { "tools": {}, "extensions": { "io.modelcontextprotocol/skills": {} } } }));
    puppet
        .result("tools/list", json!({ "tools": [tool] }))
        .result("skills/list", json!({ "skills": [skill] }));
    puppet.result("resources/read", json!({ "contents": [{ "uri": "x", "text": "x" }] }));
    let server = [&[binary("puppet")][..], &puppet.args()].concat();
    Desk::new()
        .on(&server, "check")
        .await
        .ends(1, &["view ui://a", "media type", "digest differs"]);
}

/// What the view of `tool` has shown in the official Inspector, before and after a click.
async fn use_view(url: &str, tool: &str, kind: &str) -> Value {
    let mut command = peers::node_on_loopback();
    command.arg(peers::path("view.mjs")).args([url, tool, kind]).kill_on_drop(true);
    let output = bounded(command.output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

async fn assert_a_click_scales_the_pool(url: &str, tool: &str) -> Value {
    let seen = use_view(url, tool, "pool").await;
    let figures = json!([["Exhausted", "5", "5", "15"], ["Healthy", "50", "20", "0"], "", true]);
    assert_eq!(
        json!([seen["before"], seen["after"], seen["problem"], seen["followsTheme"]]),
        figures
    );
    seen
}

fn official_example(file: &str) -> std::path::PathBuf {
    peers::path(&format!("node_modules/@modelcontextprotocol/server-basic-vanillajs/dist/{file}"))
}

#[tokio::test]
#[ignore = "needs the npm peers and Chromium"]
async fn the_inspector_shows_the_pool_and_a_log_stays_text() {
    const LOG: &str =
        r#"</pre><script>document.title = "run"</script><img src=x onerror="document.title = 1">"#;
    let desk = Desk::new();
    let shop = [
        binary("incident-triage"),
        "--database".into(),
        desk.path("shop.db").display().to_string(),
    ];
    desk.on(&shop, "list").await.ends(0, &[]);
    let insert = "import sqlite3, sys\nwith sqlite3.connect(sys.argv[1]) as db: db.execute(\"INSERT INTO incidents VALUES ('INC-9999', ?)\", sys.argv[2:])";
    assert!(
        std::process::Command::new(peers::python())
            .args(["-c", insert, &shop[2], LOG])
            .status()
            .unwrap()
            .success()
    );
    let server = Process::listening(|port| {
        let mut command = tokio::process::Command::new(&shop[0]);
        command.args(&shop[1..]).args(["--http", &format!("127.0.0.1:{port}")]);
        command
    })
    .await;
    let seen = assert_a_click_scales_the_pool(&server.url(), "check_pool").await;
    assert_eq!(
        json!([seen["log"], seen["elementsInLog"], seen["title"]]),
        json!([LOG, 0, "Connection pool"])
    );
}

#[tokio::test]
#[ignore = "needs the npm peers and Chromium"]
async fn views_reach_their_own_servers_through_the_gateway_and_under_its_policy() {
    let shop = json!({ "command": binary("incident-triage") });
    let clock =
        json!({ "command": peers::node(), "args": [official_example("index.js"), "--stdio"] });
    let desk = Desk::with(json!({ "other.shop": shop, "clock": clock, "clock2": clock }));
    desk.run("lock --yes --config mcp.json").await.ends(0, &[]);
    let flags = "--config mcp.json --no-auth --audit audit --allow '*' --deny 'shop/scale_*'";
    let gateway = Process::listening(|port| {
        desk.command(&format!("gateway {flags} --http 127.0.0.1:{port}"))
    })
    .await;

    assert_a_click_scales_the_pool(&gateway.url(), "other_shop__check_pool").await;
    let denied = use_view(&gateway.url(), "shop__check_pool", "pool").await;
    assert_eq!(denied["after"], json!(["Exhausted", "5", "5", "15"]));
    assert!(
        denied["problem"].as_str().unwrap().contains("shop__scale_connection_pool"),
        "{denied}"
    );
    let time = use_view(&gateway.url(), "clock2__get-time", "time").await;
    assert!(time["second"].as_str() > time["first"].as_str(), "{time}");

    let acts = audited(desk.path("audit"), "decision")
        .into_iter()
        .filter(|it| it["tool"] == "scale_connection_pool" || it["tool"] == "get-time");
    let acts: Value = acts.map(|it| json!([it["server"], it["decision"]])).collect();
    assert_eq!(
        acts,
        json!([
            ["other.shop", "allow"],
            ["shop", "deny"],
            ["clock2", "allow"],
            ["clock2", "allow"]
        ])
    );
}

#[tokio::test]
#[ignore = "needs the npm peers and Chromium"]
async fn a_view_that_was_built_with_the_official_package_works() {
    let count = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(2000));
    let time = Route::tool(Tool::named("get-time"), move |_, ()| {
        let year = count.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        std::future::ready(mcplane::Json(std::collections::BTreeMap::from([(
            "time",
            format!("{year}-01-01"),
        )])))
    });
    let view =
        View::new("ui://clock", std::fs::read_to_string(official_example("mcp-app.html")).unwrap());
    let site =
        Site::new(Server::builder("clock", "1").mount(time.view("ui://clock")).mount(view)).await;
    assert_eq!(
        use_view(&site.url, "get-time", "time").await,
        json!({ "first": "2000-01-01", "second": "2001-01-01" })
    );
}
