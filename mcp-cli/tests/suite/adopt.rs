//! `adopt`.

use std::{fs, os::unix::fs::PermissionsExt};

use mcplane_tests::puppet::{Puppet, SECRET};
use serde_json::{Value, json};

use crate::{Desk, Ran, binary};

/// Each host, and the file in which it keeps its servers.
pub const HOSTS: [(&str, &str); 8] = [
    ("claude-desktop", "home/Claude/claude_desktop_config.json"),
    ("claude-code", ".mcp.json"),
    ("cursor", ".cursor/mcp.json"),
    ("vscode", ".vscode/mcp.json"),
    ("codex", ".codex/config.toml"),
    ("gemini", ".gemini/settings.json"),
    ("zed", ".zed/settings.json"),
    ("opencode", "opencode.json"),
];

async fn run(desk: &Desk, line: &str) -> Ran {
    Desk::finish(desk.command(line).env("HOME", desk.path("user"))).await
}

/// Does as the host would: starts the entry `mcplane` of its file, and calls a tool there.
async fn call(desk: &Desk, file: &str, call: &str) -> Ran {
    run(desk, &format!("call {call} --config {file} --server mcplane")).await
}

#[tokio::test]
async fn each_hosts_servers_go_behind_a_gateway_and_come_back_to_the_byte() {
    let desk = Desk::new();
    desk.write("shop.sh", format!("exec {:?}", binary("incident-triage")));
    for (host, file) in HOSTS {
        desk.write(
            file,
            if host == "codex" {
                "\u{feff}size = 1 # mine\r\n"
            } else {
                "\u{feff}{\r\n  \"size\": 1.50 // mine\r\n}\r\n"
            },
        );
        run(&desk, &format!("install {host} --name shop -- sh ./shop.sh")).await.ends(0, &[]);
        run(&desk, &format!("install {host} --name gone -- no-such-program")).await.ends(0, &[]);
    }
    let found = run(&desk, "adopt").await;
    assert_eq!(found.ends(0, &HOSTS.map(|it| it.0)).stdout.matches("shop, gone").count(), 8);

    for (host, file) in HOSTS {
        let before = desk.read(file);
        run(&desk, &format!("adopt {host} --dry-run"))
            .await
            .ends(0, &["- \"shop\"", "+ \"mcplane\""]);
        run(&desk, &format!("adopt {host}")).await.ends(2, &["--yes"]);
        assert_eq!(desk.read(file), before);

        run(&desk, &format!("adopt {host} --yes"))
            .await
            .ends(0, &["\"gone\" stays", "new tool \"check_pool\""]);
        let after = desk.read(file);
        assert!(
            after.contains("mine\r\n") && after.contains("gone") && !after.contains("shop.sh"),
            "{after}"
        );
        call(&desk, file, "shop__scale_connection_pool size=9").await.ends(0, &["to 9"]);
        run(&desk, "adopt").await.ends(0, &["mcplane (the gateway for shop)"]);

        run(&desk, &format!("adopt {host} --undo --yes")).await.ends(0, &[]);
        assert_eq!(desk.read(file), before);
        run(&desk, &format!("adopt {host} --undo --yes")).await.ends(2, &["no gateway"]);
    }
}

#[tokio::test]
async fn pins_and_restrictions_hold_and_no_secret_is_shown_or_left_readable() {
    let (desk, mut puppet) = (Desk::new(), Puppet::with_tools(&["read", "wipe"]));
    let entry = json!({ "command": binary("puppet"), "args": puppet.args(), "env": { "HOME_DIR": "$HOME" } });
    let file = ".gemini/settings.json";
    desk.write(file, json!({ "mcpServers": { "notes": entry }, "tools": { "exclude": ["wipe"] } }));
    let moved = run(&desk, "adopt gemini --yes").await;
    assert!(!format!("{:?}", moved.ends(0, &["denied"])).contains(SECRET));
    assert!(desk.read(file).contains(r#""HOME": "$HOME""#), "{}", desk.read(file));
    assert_eq!(desk.read(".gemini/.mcplane/.gitignore"), "*\n");
    for name in ["settings.json", "settings.json.backup"] {
        let about = desk.path(&format!(".gemini/.mcplane/gemini/{name}")).metadata().unwrap();
        assert_eq!(about.permissions().mode() & 0o077, 0);
    }
    call(&desk, file, "notes__read").await.ends(0, &[]);
    call(&desk, file, "notes__wipe").await.ends(2, &["no tool"]);
    puppet.result("tools/list", json!({ "tools": [{ "name": "read", "description": "Other.", "inputSchema": { "type": "object" } }] }));
    call(&desk, file, "notes__read").await.ends(2, &["no tool"]);
}

#[tokio::test]
async fn later_servers_join_and_an_undo_keeps_what_the_host_has_written_since() {
    let (desk, file) = (Desk::new(), "user/.claude.json");
    let shop = json!({ "command": binary("incident-triage") });
    let projects = json!({ "/elsewhere": { "disabledMcpServers": ["picky"] } });
    desk.write(file, json!({ "mcpServers": { "a": shop, "picky": shop }, "projects": projects }));
    run(&desk, "adopt claude-code --yes").await.ends(2, &["--global"]);
    run(&desk, "adopt claude-code --global --yes")
        .await
        .ends(0, &["\"picky\" stays", "a project turns it off"]);

    let mut now: Value = serde_json::from_str(&desk.read(file)).unwrap();
    (now["starts"], now["mcpServers"]["b"]) = (2.into(), shop.clone());
    desk.write(file, now);
    run(&desk, "adopt claude-code --global --yes").await.ends(0, &["- \"b\""]);
    for tool in ["a__check_pool", "b__check_pool"] {
        call(&desk, file, tool).await.ends(0, &[]);
    }
    run(&desk, "adopt claude-code --global --undo --yes").await.ends(0, &[]);
    assert_eq!(
        serde_json::from_str::<Value>(&desk.read(file)).unwrap(),
        json!({ "mcpServers": { "a": shop, "b": shop, "picky": shop }, "projects": projects, "starts": 2 })
    );
}

#[tokio::test]
async fn a_move_of_format_1_can_be_undone() {
    let desk = Desk::new();
    let gateway = json!({ "command": "mcplane", "args": ["gateway", "--pinned-only", "--config", "/old/.cursor/.mcplane/cursor/mcp.json"] });
    desk.write(".cursor/mcp.json", json!({ "mcpServers": { "mcplane": gateway } }));
    desk.write(
        ".cursor/.mcplane/cursor/mcp.json",
        r#"{"policy": {"default": "allow"}, "mcpServers": {"a": {"command": "a"}}}"#,
    );
    desk.write(
        ".cursor/.mcplane/cursor/mcp.json.backup",
        r#"{"mcpServers": {"a": {"command": "a"}}}"#,
    );
    run(&desk, "adopt cursor --undo --yes").await.ends(0, &["+ \"a\""]);
    assert_eq!(
        serde_json::from_str::<Value>(&desk.read(".cursor/mcp.json")).unwrap(),
        json!({ "mcpServers": { "a": { "command": "a" } } })
    );
    assert!(desk.read(".cursor/.mcplane/cursor.undone/mcp.json").contains("policy"));
}

#[tokio::test]
async fn a_move_that_cannot_be_made_changes_nothing() {
    let desk = Desk::new();
    let shop = json!({ "command": binary("incident-triage") });
    for (text, status, cause) in [
        ("{ broken".to_owned(), 2, "line 1"),
        (json!({ "mcpServers": {} }).to_string(), 2, "no server to move"),
        (json!({ "mcpServers": { "mcplane": shop } }).to_string(), 2, "rename"),
        (
            json!({ "mcpServers": { "a": shop }, "mcp": { "allowed": ["a"] } }).to_string(),
            2,
            "mcp.allowed",
        ),
        (
            json!({ "mcpServers": { "a": { "command": "no-such-program" } } }).to_string(),
            3,
            "no such program",
        ),
    ] {
        desk.write(".gemini/settings.json", &text);
        run(&desk, "adopt gemini --yes").await.ends(status, &[cause]);
        assert_eq!(
            (
                desk.read(".gemini/settings.json"),
                fs::read_dir(desk.path(".gemini")).unwrap().count()
            ),
            (text, 1)
        );
    }
}

#[tokio::test]
async fn a_later_move_keeps_the_hosts_new_restrictions_and_the_users_rules() {
    let (desk, file, moved) = (Desk::new(), "opencode.json", ".mcplane/opencode/opencode.json");
    let shop = json!({ "type": "local", "command": [binary("incident-triage")] });
    let original = json!({ "mcp": { "a": shop, "c": shop }, "agent": { "plan": { "tools": { "c_*": false } } } });
    desk.write(file, &original);
    run(&desk, "adopt opencode --yes --deny a/*").await.ends(2, &["policy"]);
    run(&desk, "adopt opencode --yes").await.ends(0, &["\"c\" stays"]);
    let mut now: Value = serde_json::from_str(&desk.read(file)).unwrap();
    (now["mcp"]["b"], now["permission"]) = (shop, json!({ "b_check_pool": "deny" }));
    desk.write(file, now);
    run(&desk, "adopt opencode --yes").await.ends(0, &["denied"]);
    call(&desk, file, "b__check_pool").await.ends(2, &["no tool"]);
    call(&desk, file, "a__check_pool").await.ends(0, &[]);

    desk.write(
        moved,
        desk.read(moved).replace(r#""policy": {}"#, r#""policy": { "deny": ["a/check_pool"] }"#),
    );
    desk.write(file, original);
    run(&desk, "adopt opencode --yes").await.ends(0, &[]);
    call(&desk, file, "a__check_pool").await.ends(2, &["no tool"]);
    assert!(desk.read(".mcplane/opencode.undone/opencode.json").contains("b_check_pool"));
}

#[tokio::test]
async fn comments_and_timeouts_travel_with_their_entries() {
    let (desk, shop) = (Desk::new(), binary("incident-triage"));
    let toml = format!(
        "model = 'one'\n\n# above\n[mcp_servers.a]\ncommand = {shop:?} # inside\ntool_timeout_sec = 600\n[mcp_servers.a.env]\nK = 'v'\n\n[other]\nx = 1\n"
    );
    let json = format!(
        "{{ \"model\": \"one\", \"mcpServers\": {{ \"a\": {{\n// above\n\"command\": {shop:?}, // inside\n\"timeout\": 600000 }} }} }}"
    );
    for (host, file, text) in
        [("codex", ".codex/config.toml", toml), ("gemini", ".gemini/settings.json", json)]
    {
        desk.write(file, text);
        run(&desk, &format!("adopt {host} --yes")).await.ends(0, &[]);
        assert!(desk.read(file).contains("600"), "{}", desk.read(file));
        desk.write(file, desk.read(file).replace("one", "two"));
        run(&desk, &format!("adopt {host} --undo --yes")).await.ends(0, &[]);
        assert!(
            ["two", "above", "inside"].iter().all(|it| desk.read(file).contains(it)),
            "{}",
            desk.read(file)
        );
        run(&desk, &format!("call check_pool --config {file} --server a")).await.ends(0, &[]);
    }
}
