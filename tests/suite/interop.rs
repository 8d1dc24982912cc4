//! Our client against the official servers.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::SeqCst},
};

use mcplane::{
    Era,
    client::{Client, Command},
    protocol::{Change, CompleteParams, Content, PartialArgument, Reference},
    testing::User,
};
use mcplane_tests::{
    http::{Process, Site},
    peers, sampler,
    wire::bounded,
};
use serde_json::{Value, json};

use crate::{assert_says, client};

fn npm_server(name: &str) -> Command {
    Command::new(peers::node())
        .arg(peers::path(&format!("node_modules/@modelcontextprotocol/{name}/dist/index.js")))
}

async fn reports_of(client: &Client, tool: &str, arguments: Value) -> usize {
    let reports = Arc::new(AtomicUsize::new(0));
    let counter = reports.clone();
    client
        .call::<String>(tool, arguments)
        .on_progress(move |_| _ = counter.fetch_add(1, SeqCst))
        .await
        .unwrap();
    reports.load(SeqCst)
}

async fn use_everything(client: &Client, user: &User) {
    let tools = client.list_tools().await.unwrap();
    assert!(tools.len() > 10 && tools.problems().is_empty(), "{:?}", tools.problems());
    assert_says(client.call::<String>("get-sum", json!({ "a": 2, "b": 3 })).await.unwrap(), &["5"]);
    let image = client.call_tool("get-tiny-image", ()).await.unwrap();
    assert!(image.content.iter().any(
        |block| matches!(block, Content::Image(it) if it.bytes().unwrap().starts_with(b"\x89PNG"))
    ));
    let weather: Value =
        client.call("get-structured-content", json!({ "location": "Chicago" })).await.unwrap();
    assert!(weather["temperature"].is_number());
    assert_eq!(
        reports_of(
            client,
            "trigger-long-running-operation",
            json!({ "duration": 0.3, "steps": 3 })
        )
        .await,
        3
    );

    user.model_says("Forty-two.").fill(json!({ "name": "고객" }));
    assert_says(
        client.call::<String>("trigger-sampling-request", json!({ "prompt": "?" })).await.unwrap(),
        &["Forty-two."],
    );
    assert_says(client.call::<String>("trigger-elicitation-request", ()).await.unwrap(), &["고객"]);

    let uri = client.list_resources().await.unwrap()[0].uri.clone();
    assert!(!client.read_resource(&uri).await.unwrap().text().is_empty());
    assert!(!client.list_resource_templates().await.unwrap().is_empty());
    let mut changes = client.subscribe([Change::Resource(uri.clone())]).await.unwrap();
    client.call_tool("toggle-subscriber-updates", ()).await.unwrap();
    assert_eq!(bounded(changes.next()).await.unwrap().unwrap(), Change::Resource(uri));

    let prompt = client.get_prompt("args-prompt", json!({ "city": "Seoul" })).await.unwrap();
    assert_says(prompt.messages[0].content.as_text().unwrap(), &["Seoul"]);
    let params = CompleteParams::new(
        Reference::prompt("completable-prompt"),
        PartialArgument::new("department", "E"),
    );
    assert_eq!(client.complete(params).await.unwrap().values, ["Engineering"]);
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn server_everything_over_stdio() {
    let user = User::default();
    let client =
        client().handler(user.clone()).spawn(npm_server("server-everything")).await.unwrap();
    use_everything(&client, &user).await;
    client.close().await;
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn server_filesystem() {
    let folder = tempfile::tempdir().unwrap();
    let client = client().spawn(npm_server("server-filesystem").arg(folder.path())).await.unwrap();
    let file = folder.path().join("고객.txt");
    client.call::<Value>("write_file", json!({ "path": file, "content": "요청\n" })).await.unwrap();
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "요청\n");
    assert_eq!(
        client.call::<Value>("read_text_file", json!({ "path": file })).await.unwrap()["content"],
        "요청\n"
    );
    assert_says(
        client.call::<Value>("list_directory", json!({ "path": folder.path() })).await.unwrap(),
        &["고객.txt"],
    );
    assert!(
        client
            .call_tool("read_text_file", json!({ "path": folder.path().join("missing") }))
            .await
            .unwrap()
            .failed()
    );
}

/// Uses `server.py` or `server.mjs`, which offer the same things.
async fn use_small_server(client: &Client, user: &User) {
    assert_eq!(client.call::<i64>("add", json!({ "a": 2, "b": 3 })).await.unwrap(), 5);
    assert!(client.call_tool("add", json!({ "a": "x" })).await.unwrap().failed());
    assert_eq!(reports_of(client, "count", json!({})).await, 3);
    user.fill(json!({ "name": "고객" }));
    assert_eq!(client.call::<String>("greet", ()).await.unwrap(), "Hello, 고객!");
    assert_eq!(client.read_resource("note://7").await.unwrap().text(), "note 7");
    assert_eq!(
        client.get_prompt("review", json!({ "code": "x" })).await.unwrap().messages[0]
            .content
            .as_text(),
        Some("Review x")
    );
    if client.revision().era() == Era::Modern {
        let note = Change::Resource("note://7".into());
        let mut changes = client.subscribe([note.clone()]).await.unwrap();
        client.call_tool("touch", ()).await.unwrap();
        assert_eq!(bounded(changes.next()).await.unwrap().unwrap(), note);
    }
}

#[tokio::test]
#[ignore = "needs the Python peer"]
async fn python_server_over_stdio() {
    for (builder, era) in [(client(), Era::Modern), (client().revision(Era::Legacy), Era::Legacy)] {
        let (user, command) =
            (User::default(), Command::new(peers::python()).arg(peers::path("server.py")));
        let client = builder.handler(user.clone()).spawn(command).await.unwrap();
        assert_eq!(client.revision().era(), era);
        use_small_server(&client, &user).await;
    }
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn server_everything_over_http_and_the_older_sse() {
    for (transport, path) in [("streamableHttp", "mcp"), ("sse", "sse")] {
        let script =
            peers::path("node_modules/@modelcontextprotocol/server-everything/dist/index.js");
        let server = Process::listening(|port| {
            let mut command = peers::node_on_loopback();
            command.arg(script).arg(transport).env("PORT", port.to_string());
            command
        });
        let (server, user) = (server.await, User::default());
        let client = client()
            .handler(user.clone())
            .connect_http(format!("http://{}/{path}", server.address))
            .await
            .unwrap();
        use_everything(&client, &user).await;
        client.close().await;
    }
}

async fn use_over_http(interpreter: std::path::PathBuf, script: &str) {
    let server = Process::listening(|port| {
        let mut command = tokio::process::Command::new(interpreter);
        command.arg(peers::path(script)).arg(port.to_string());
        command
    });
    let server = server.await;
    for (builder, era) in [(client(), Era::Modern), (client().revision(Era::Legacy), Era::Legacy)] {
        let user = User::default();
        let client = builder.handler(user.clone()).connect_http(server.url()).await.unwrap();
        assert_eq!(client.revision().era(), era);
        use_small_server(&client, &user).await;
        client.close().await;
    }
}

#[tokio::test]
#[ignore = "needs the Python peer"]
async fn python_server_over_http() {
    use_over_http(peers::python(), "server.py").await;
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn typescript_server_over_http() {
    use_over_http(peers::node(), "server.mjs").await;
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn the_inspector_lists_and_calls_our_tools() {
    let (site, home) = (Site::new(sampler::server()).await, tempfile::tempdir().unwrap());
    for target in [&*site.url, crate::SAMPLER] {
        let inspect = async |args: &[&str]| {
            let mut command = peers::node_on_loopback();
            command
                .arg(peers::path("node_modules/.bin/mcp-inspector"))
                .args(["--cli", target, "--method"])
                .args(args);
            let output = bounded(command.env("HOME", home.path()).output()).await.unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            serde_json::from_slice::<Value>(&output.stdout).unwrap()
        };
        assert_eq!(inspect(&["tools/list"]).await["tools"][0]["name"], "add");
        assert_eq!(
            inspect(&["tools/call", "--tool-name", "add", "--tool-arg", "a=2", "b=3"]).await["content"]
                [0]["text"],
            "5"
        );
    }
}
