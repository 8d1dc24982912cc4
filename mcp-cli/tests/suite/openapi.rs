//! An `openapi` entry in a configuration.

use std::path::PathBuf;

use axum::http::Method;
use mcplane::testing::User;
use mcplane_tests::{
    gitea::Gitea,
    http::{listener, request},
    peers,
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{Desk, MCPLANE, gateway::connect};

const NOTES: &str = "
openapi: 3.0.3
paths:
  /notes/{id}:
    get: { operationId: getNote, summary: Read a note., tags: [notes] }
    delete: { operationId: deleteNote, summary: Delete a note., tags: [notes] }
  /import:
    post: { operationId: import, requestBody: { $ref: 'other.yaml#/body' } }
";

const CLIENT_LOGIN: &str = "
components:
  securitySchemes:
    login: { type: oauth2, flows: { clientCredentials: { tokenUrl: /token } } }
";

#[tokio::test]
async fn every_command_works_with_an_entry_and_keeps_its_secret() {
    let listener = listener().await;
    let url = format!("http://{}/v1", listener.local_addr().unwrap());
    let echo = async |request: axum::extract::Request| {
        let status = if request.uri().path().ends_with("/7") { 200 } else { 403 };
        let text = format!("{} {:?}", request.uri(), request.headers()["authorization"]);
        (
            axum::http::StatusCode::from_u16(status).unwrap(),
            text.replace("hunter22", if status == 200 { "right" } else { "hunter22" }),
        )
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(echo)).into_future());
    let desk = Desk::new();
    let entry = json!({
        "openapi": "api/notes.yaml",
        "baseUrl": url,
        "headers": { "Authorization": "token ${TOKEN:-hunter22}" },
        "query": { "api_key": "hunter22" },
        "exclude": { "methods": "delete" },
        "operations": { "getNote": { "name": "read", "description": "Reads one note." } },
    });
    desk.write("team/mcp.json", json!({ "mcpServers": { "notes": entry } }));
    desk.write("team/api/notes.yaml", NOTES);
    let run = async |line: &str| desk.run(&format!("{line} --config team/mcp.json")).await;

    let list = run("list --server notes").await;
    list.ends(0, &["read", "Reads one note."]);
    assert!(
        !list.stdout.contains("delete")
            && list.stderr.contains("\"import\" (\"POST /import\") is left out")
    );
    run("call read id=7 --server notes")
        .await
        .ends(0, &["/v1/notes/7?api_key=right \"token right\""]);
    let refused = run("call read id=8 --trace --server notes").await;
    assert!(!refused.ends(1, &["HTTP 403"]).stderr.contains("hunter22"));
    let check = run("check --server notes").await;
    assert_eq!(check.ends(0, &[]).stderr.matches("is left out").count(), 1);
    run("generate --server notes").await.ends(0, &["pub fn read("]);

    run("lock --yes").await.ends(0, &[]);
    assert!(!desk.read("team/mcplane.lock").contains("hunter22"));
    run("lock --check").await.ends(0, &[]);
    // A tool that looks the same and leads elsewhere is not the one that was pinned.
    desk.write("team/api/notes.yaml", NOTES.replace("/notes/", "/payroll/"));
    run("call read id=7 --server notes").await.ends(1, &["withheld", "/payroll/{id}"]);
}

#[tokio::test]
async fn a_wrong_entry_or_document_fails_alone_with_its_line() {
    let desk = Desk::new();
    desk.write("notes.yaml", NOTES);
    desk.write("broken.yaml", "openapi: 3.0.0\npaths:\n  /a: [\n");
    for (entry, cause) in [
        (json!({ "openapi": "broken.yaml" }), "broken.yaml:3: it is not YAML"),
        (
            json!({ "openapi": "notes.yaml", "baseURL": "http://127.0.0.1:9" }),
            "Did you mean `baseUrl`?",
        ),
        (json!({ "openapi": "notes.yaml", "tags": ["notes"] }), "Did you mean `include`?"),
        (json!({ "openapi": "notes.yaml", "include": { "tag": "notes" } }), "Did you mean `tags`?"),
        (json!({ "openapi": "notes.yaml", "include": { "tags": [] } }), "must be given a value"),
        (
            json!({ "openapi": "notes.yaml", "exclude": { "tags": ["nots"] } }),
            "no operation has the tag",
        ),
        (json!({ "openapi": "notes.yaml", "env": { "TOKEN": "a" } }), "has no key \"env\""),
        (json!({ "openapi": "notes.yaml", "url": "http://127.0.0.1:9" }), "would be ignored"),
        (json!({ "openapi": "notes.yaml", "headers": {}, "http_headers": {} }), "would be ignored"),
        (json!({ "openapi": "notes.yaml", "oauth": { "clientId": "a" } }), "`clientSecret`"),
        (json!({ "openapi": "notes.yaml", "oauth": { "callbackPort": 1 } }), "callbackPort"),
        (
            json!({ "openapi": "notes.yaml", "account": "person", "oauth": { "tokenUrl": "a" } }),
            "without `authorizationUrl`",
        ),
        (json!({ "openapi": "notes.yaml", "account": "person", "servers": {} }), "of its own"),
        (
            json!({ "openapi": "notes.yaml", "servers": { "https://a.test": "https://b.test" } }),
            "no operation has \"https://a.test\"",
        ),
        (json!({ "openapi": "notes.yaml", "sandbox": {} }), "only a server with a `command`"),
    ] {
        desk.write(
            "mcp.json",
            json!({ "mcpServers": { "bad": entry, "good": { "openapi": "notes.yaml" } } }),
        );
        let servers = desk.run("servers --json --config mcp.json").await.json();
        let error = servers[0]["error"].as_str().unwrap();
        assert!(error.contains("mcp.json:1") && error.contains(cause), "{error}");
        assert_eq!(servers[1]["tools"], 2);
    }
}

#[tokio::test]
#[ignore = "needs the Gitea that .ci/peers installs"]
async fn gitea_is_used_through_the_gateway_with_search_and_its_own_document() {
    let desk = Desk::new();
    let gitea = Gitea::start(&desk.path("gitea"), &["ada"]).await;
    let entry = json!({
        "openapi": format!("{}/swagger.v1.json", gitea.url),
        "headers": { "Authorization": format!("token {}", gitea.token) },
    });
    let policy = json!({ "allow": ["forge/*"], "deny": ["forge/*Delete*"] });
    desk.write("mcp.json", json!({ "mcpServers": { "forge": entry }, "policy": policy }));
    let pinned = desk.run("lock --yes --config mcp.json").await;
    assert!(!pinned.ends(0, &[]).stderr.contains("left out"), "{}", pinned.stderr);

    let client = connect(&desk, &User::default(), &["--search"]).await;
    assert_eq!(client.list_tools().await.unwrap().len(), 3);
    let call = async |query: &str, tool: &str, arguments: Value| {
        let name = format!("forge__{tool}");
        let hits: Value =
            client.call("search_tools", json!({ "query": query, "limit": 10 })).await.unwrap();
        let names: Vec<_> = hits["tools"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it["name"].as_str().unwrap())
            .collect();
        assert!(names.contains(&&*name), "{query}: {names:?}");
        client.call::<Value>("call_tool", json!({ "name": name, "arguments": arguments })).await
    };
    let made = call(
        "create a repository",
        "createCurrentUserRepo",
        json!({ "name": "notes", "auto_init": true }),
    )
    .await;
    assert_eq!(made.unwrap()["full_name"], "ada/notes");
    let issue =
        json!({ "owner": "ada", "repo": "notes", "title": "Write more", "body": "Soon & often." });
    let issue = call("create an issue", "issueCreateIssue", issue).await.unwrap();
    assert_eq!((&issue["number"], &issue["body"]), (&json!(1), &json!("Soon & often.")));

    let file = json!({ "owner": "ada", "repo": "notes", "filepath": "docs/to do.md" });
    let mut written = file.clone();
    written["content"] = "UmVzdC4=".into();
    call("create a file in a repository", "repoCreateFile", written).await.unwrap();
    assert_eq!(call("get a raw file", "repoGetRawFile", file).await.unwrap(), "Rest.");
    let upload = json!({ "owner": "ada", "repo": "notes", "index": 1, "attachment": { "text": "Hello", "filename": "a b.txt" } });
    let upload =
        call("attach a file to an issue", "issueCreateIssueAttachment", upload).await.unwrap();
    assert_eq!((&upload["name"], &upload["size"]), (&json!("a b.txt"), &json!(5)));
    let missing =
        call("get a repository", "repoGet", json!({ "owner": "ada", "repo": "gone" })).await;
    assert!(missing.unwrap_err().to_string().contains("HTTP 404"));
    let deletion =
        json!({ "name": "forge__repoDelete", "arguments": { "owner": "ada", "repo": "notes" } });
    assert!(client.call::<Value>("call_tool", deletion).await.is_err());
    client.close().await;
}

#[tokio::test]
async fn an_entry_logs_in_with_its_client_credentials() {
    let listener = listener().await;
    let url = format!("http://{}", listener.local_addr().unwrap());
    let issue =
        async |form: String| json!({ "access_token": form.split_once('&').unwrap().1 }).to_string();
    let read = async |headers: axum::http::HeaderMap| {
        format!("{:?}", headers["authorization"]).to_uppercase()
    };
    let app = axum::Router::new().route("/token", axum::routing::post(issue)).fallback(read);
    tokio::spawn(axum::serve(listener, app).into_future());
    let desk = Desk::new();
    desk.write("notes.yaml", format!("{NOTES}{CLIENT_LOGIN}"));
    desk.write("secret", "hunter22");
    let oauth = json!({ "clientId": "job", "clientSecret": "${file:secret}", "scopes": "read", "parameters": { "audience": "notes" } });
    let entry = json!({ "openapi": "notes.yaml", "baseUrl": url, "oauth": oauth });
    desk.write("mcp.json", json!({ "mcpServers": { "notes": entry } }));
    let called = desk.run("call getNote id=7 --server notes --config mcp.json").await;
    called.ends(0, &["BEARER SCOPE=READ&AUDIENCE=NOTES"]);
}

#[tokio::test]
async fn an_entry_with_an_account_does_not_log_in_as_itself() {
    let listener = listener().await;
    let url = format!("http://{}", listener.local_addr().unwrap());
    let issue = async || json!({ "access_token": "of-the-client" }).to_string();
    let read = async |headers: axum::http::HeaderMap| {
        format!("has a token: {}", headers.contains_key("authorization"))
    };
    let app = axum::Router::new().route("/token", axum::routing::post(issue)).fallback(read);
    tokio::spawn(axum::serve(listener, app).into_future());
    let desk = Desk::new();
    desk.write("notes.yaml", format!("{NOTES}{CLIENT_LOGIN}"));
    let oauth = json!({ "clientId": "job", "clientSecret": "hunter22" });
    let mut entry = json!({ "openapi": "notes.yaml", "baseUrl": url, "oauth": oauth });
    for expected in ["has a token: true", "has a token: false"] {
        desk.write("mcp.json", json!({ "mcpServers": { "notes": entry } }));
        desk.run("call getNote id=7 --server notes --config mcp.json").await.ends(0, &[expected]);
        entry["account"] = "person".into();
    }
}

#[tokio::test]
async fn a_file_is_uploaded_as_its_bytes() {
    let listener = listener().await;
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = axum::Router::new().fallback(async |body: axum::body::Bytes| format!("got {body:?}"));
    tokio::spawn(axum::serve(listener, app).into_future());
    let body =
        json!({ "content": { "application/octet-stream": { "schema": { "format": "binary" } } } });
    let paths = json!({ "/": { "post": { "operationId": "upload", "requestBody": body } } });
    let desk = Desk::new();
    desk.write("api.json", json!({ "openapi": "3.0.3", "paths": paths }));
    desk.write(
        "mcp.json",
        json!({ "mcpServers": { "s": { "openapi": "api.json", "baseUrl": url } } }),
    );
    // It could be taken for Base64.
    desk.write("letters", "abcd");
    let ran = desk.run("call upload --file body=letters --server s --config mcp.json").await;
    ran.ends(0, &[r#"got b"abcd""#]);
}

/// The sums of what `peers/openapi/check.py` counts in `documents`: operations, tools, and tools whose requests are valid.
async fn validated(documents: &[PathBuf]) -> [u64; 3] {
    let mut check = Command::new(peers::python());
    check.arg(peers::path("openapi/check.py")).args(["--mcplane", MCPLANE]).args(documents);
    let output = check.output().await.unwrap();
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    let lines = str::from_utf8(&output.stdout).unwrap().lines();
    let figures: Vec<Value> = lines.map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(figures.len(), documents.len());
    ["operations", "offered", "valid"]
        .map(|key| figures.iter().map(|it| it[key].as_u64().unwrap()).sum())
}

#[tokio::test]
#[ignore = "needs the Gitea and the validator that .ci/peers installs"]
async fn the_operations_of_github_and_gitea_make_valid_requests() {
    let desk = Desk::new();
    let gitea = Gitea::start(&desk.path("gitea"), &["ada"]).await;
    let fetched = request(Method::GET, &format!("{}/swagger.v1.json", gitea.url)).send();
    desk.write("gitea.json", fetched.await.unwrap().text().await.unwrap());
    let github = peers::path("node_modules/@octokit/openapi/generated/api.github.com.json");
    for document in [github, desk.path("gitea.json")] {
        let [operations, offered, valid] = validated(&[document]).await;
        assert!(operations > 400 && offered * 100 >= operations * 98, "{offered} of {operations}");
        assert!(valid * 100 >= offered * 99, "{valid} of {offered}");
    }
}

/// Many of the samples show choices that overlap, or styles that the validator cannot read.
#[tokio::test]
#[ignore = "needs the example documents and the validator that .ci/peers installs"]
async fn no_fewer_operations_of_the_samples_make_valid_requests_than_the_manual_says() {
    let [operations, offered, valid] = validated(&peers::sample_documents("json")).await;
    assert!(
        operations == 660 && offered == 656 && valid >= 615,
        "{valid} of {offered} of {operations}"
    );
}
