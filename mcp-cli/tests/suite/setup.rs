//! `install` and `new`.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::{Desk, MCPLANE};

#[cfg(unix)]
#[tokio::test]
async fn install_keeps_everything_else() {
    use std::os::unix::fs::PermissionsExt;

    const OLD: &str = "\u{feff}{\r\n\t// mine\r\n\t\"servers\": {\r\n\t\t\"a\": { \"command\": \"a\" }, // first\r\n\t},\r\n\t\"big\": 1.50\r\n}\r\n";
    let desk = Desk::new();
    desk.write("dotfiles/mcp.json", OLD);
    fs::set_permissions(desk.path("dotfiles/mcp.json"), fs::Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(desk.path(".vscode")).unwrap();
    std::os::unix::fs::symlink("../dotfiles/mcp.json", desk.path(".vscode/mcp.json")).unwrap();

    desk.run("install vscode --dry-run -- ./b").await.ends(0, &["// mine", "\"stdio\""]);
    desk.run("install vscode --name a -- b").await.ends(2, &["--force"]);
    assert_eq!(desk.read("dotfiles/mcp.json"), OLD);
    for _ in 0..2 {
        desk.on(&[crate::binary("incident-triage")], r#"install vscode --env 'K=a"\b'"#)
            .await
            .ends(0, &[]);
    }
    let new = desk.read("dotfiles/mcp.json");
    let mut lines = new.split_inclusive('\n');
    assert!(
        OLD.split_inclusive('\n').all(|old| lines.any(|line| line == old))
            && new.contains(r#""a\"\\b""#),
        "{new}"
    );
    assert_eq!(
        desk.path("dotfiles/mcp.json").metadata().unwrap().permissions().mode() & 0o777,
        0o640
    );
    desk.run("list --server incident-triage --config .vscode/mcp.json")
        .await
        .ends(0, &["check_pool"]);

    desk.write(".mcp.json", "{ broken");
    desk.run("install claude-code -- b").await.ends(2, &["was not changed", "line 1"]);
}

#[tokio::test]
async fn install_knows_each_clients_file() {
    let desk = Desk::new();
    let desktop = cfg!(target_os = "linux")
        .then_some(("claude-desktop", "home/Claude/claude_desktop_config.json"));
    for (client, file) in
        [("claude-code", ".mcp.json"), ("cursor", ".cursor/mcp.json")].into_iter().chain(desktop)
    {
        desk.run(&format!("install {client} -- npx -y @scope/memory")).await.ends(0, &[]);
        assert_eq!(
            serde_json::from_str::<Value>(&desk.read(file)).unwrap(),
            json!({ "mcpServers": { "memory": { "command": "npx", "args": ["-y", "@scope/memory"] } } })
        );
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn each_host_can_start_what_was_installed_and_its_file_keeps_the_rest() {
    let (desk, site) =
        (Desk::new(), mcplane_tests::http::Site::new(mcplane_tests::sampler::server()).await);
    desk.write("shop/index.sh", format!("exec {:?}", crate::binary("incident-triage")));
    for (host, file) in crate::adopt::HOSTS {
        let mine =
            if host == "codex" { "theme = 'dark' # mine" } else { "\"theme\": \"dark\", // mine" };
        desk.write(
            file,
            if host == "codex" {
                format!("{mine}\n")
            } else {
                format!("{{\n  {mine}\n  \"size\": 1\n}}\n")
            },
        );
        desk.run(&format!("install {host} --name shop -- sh shop/index.sh")).await.ends(0, &[]);
        desk.run(&format!("install {host} --name web -H 'X-Team: ops' --url {}", site.url))
            .await
            .ends(0, &[]);
        assert!(desk.read(file).contains(mine), "{}", desk.read(file));

        let mut list =
            desk.command(&format!("list --server shop --config {}", desk.path(file).display()));
        assert!(
            list.current_dir("/").output().await.unwrap().status.success(),
            "{}",
            desk.read(file)
        );
        match host {
            "claude-desktop" => assert!(desk.read(file).contains("mcp-remote")),
            _ => drop(
                desk.run(&format!("call --config {file} --server web header name=x-team"))
                    .await
                    .ends(0, &["ops"]),
            ),
        }
    }
}

#[tokio::test]
async fn install_names_a_server_after_what_its_runner_starts() {
    for (words, name) in [
        ("-- npx -y @scope/server-memory@1.2", "server-memory"),
        ("-- uvx --python 3.12 mcp-server-git", "mcp-server-git"),
        ("-- docker run -i --rm -e TOKEN ghcr.io/github/github-mcp-server:v1", "github-mcp-server"),
        ("-- node weather/build/index.js", "weather"),
        ("--url https://mcp.example.com/mcp", "example"),
    ] {
        let file = Desk::new().run(&format!("install cursor --dry-run {words}")).await.json();
        assert!(file["mcpServers"][name].is_object(), "{file}");
    }
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn install_writes_where_the_hosts_variables_point() {
    let desk = Desk::new();
    desk.write("local/Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude/logs", "");
    for (host, variable, folder, file) in [
        ("claude-code --global", "CLAUDE_CONFIG_DIR", "work", ".claude.json"),
        ("codex --global", "CODEX_HOME", "work", "config.toml"),
        (
            "claude-desktop",
            "LOCALAPPDATA",
            "local",
            "Packages/Claude_pzs8sxrjxfjjc/LocalCache/Roaming/Claude/claude_desktop_config.json",
        ),
    ] {
        let mut install = desk.command(&format!("install {host} -- shop"));
        assert!(install.env(variable, desk.path(folder)).output().await.unwrap().status.success());
        assert!(desk.read(&format!("{folder}/{file}")).contains("shop"));
    }
}

#[tokio::test]
async fn new_overwrites_nothing() {
    let desk = Desk::new();
    desk.run("new notes --git https://example.com/mcplane").await.ends(0, &[]);
    assert!(
        desk.read("notes/Cargo.toml").contains(
            "mcplane = { git = \"https://example.com/mcplane\", features = [\"browser\"] }"
        )
    );
    desk.run("new notes").await.ends(2, &["exists"]);
    let checkout = std::path::absolute(concat!(env!("CARGO_MANIFEST_DIR"), "/..")).unwrap();
    desk.run(&format!("new local --path '{}'", checkout.display())).await.ends(0, &[]);
    assert!(!desk.read("local/Cargo.toml").contains('?'));
    desk.run("new 7up").await.ends(2, &["cannot name a crate"]);
    desk.run("new other --path .").await.ends(2, &["checkout"]);
}

#[tokio::test]
#[ignore = "builds a crate, which takes a minute"]
async fn a_new_crate_passes_its_test_and_the_check() {
    let (desk, target) = (Desk::new(), Path::new(MCPLANE).parent().unwrap().join("../new"));
    desk.run("new notes").await.ends(0, &[]);
    fs::copy(concat!(env!("CARGO_MANIFEST_DIR"), "/../Cargo.lock"), desk.path("notes/Cargo.lock"))
        .unwrap();
    let mut cargo = std::process::Command::new(env!("CARGO"));
    // With a test beside it, Cargo builds the binary in the same go.
    desk.write("notes/tests/builds.rs", "");
    let output = cargo
        .args(["test", "--offline"])
        .current_dir(desk.path("notes"))
        .env("CARGO_TARGET_DIR", &target)
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .output()
        .unwrap();
    assert!(
        String::from_utf8_lossy(&output.stdout).contains("it_greets ... ok")
            && output.status.success(),
        "{output:?}"
    );
    desk.on(&[target.join("debug/notes").to_str().unwrap().into()], "check").await.ends(0, &[]);
}
