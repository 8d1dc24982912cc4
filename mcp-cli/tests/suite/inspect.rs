//! `list`, `call`, `read`, `prompt`, `watch` and completions.

use std::process::Stdio;

use mcplane::{client::Client, prelude::*};
use mcplane_tests::{
    http::{Process, Site},
    puppet::Puppet,
    sampler,
    wire::bounded,
};
use serde_json::json;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{Desk, binary, everything};

#[tokio::test]
async fn incident_triage_can_be_tried() {
    let (desk, shop) = (Desk::new(), [binary("incident-triage")]);
    let run = async |line| desk.on(&shop, line).await;
    run("list").await.ends(
        0,
        &[
            "TOOL",
            "size: integer",
            "destructive",
            "log://service/incidents/{id}",
            "ticketId, severity",
        ],
    );
    let listed = run("list --json").await.json();
    assert_eq!(
        ["tools", "resources", "resourceTemplates", "prompts"]
            .map(|it| listed[it].as_array().unwrap().is_empty()),
        [false; 4]
    );

    run("call scale_connection_pool size=50").await.ends(0, &["to 50"]);
    assert_eq!(
        run("call check_pool --args {} --json").await.json()["structuredContent"]["poolSize"],
        5
    );
    assert_eq!(run("call scale_connection_pool size=500").await.ends(1, &["200"]).stdout, "");
    assert_eq!(run("call scale_connection_pool --json").await.ends(1, &[]).json()["isError"], true);
    run("call scale_connection_pool size=big").await.ends(2, &["\"size\"", "integer"]);
    run("call scale_pool").await.ends(2, &["did you mean \"scale_connection_pool\""]);
    run("call scale_connection_pool siez=1").await.ends(2, &["did you mean \"size\""]);
    run("call cancel_order orderId=ORD-20251124-001 reason=007")
        .await
        .ends(1, &["no terminal", "dismissed the question"]);
    run("call cancel_order orderId=ORD-20251124-001 reason=007 --yes")
        .await
        .ends(0, &["REF-", "\"007\""]);

    run("read sqlite://shop/tables/orders/schema").await.ends(0, &["CREATE TABLE"]);
    run("read log://service/incidents/none").await.ends(1, &["not found"]);
    run("prompt incident-triage ticketId=INC-9942 severity=CRITICAL")
        .await
        .ends(0, &["[user]", "INC-9942"]);
    run("prompt incident-triage ticketId=INC-9942").await.ends(2, &["severity=VALUE"]);
    run("check").await.ends(0, &["2024-11-05, 2025-03-26, 2025-06-18, 2025-11-25, 2026-07-28"]);
    desk.run("list").await.ends(2, &["--url"]);
    desk.run("completions bash").await.ends(0, &["gateway"]);
}

#[tokio::test]
async fn one_tool_is_shown_with_its_nested_fields_choices_and_defaults() {
    let node = json!({ "type": "object", "properties": { "label": { "type": "string" }, "children": { "type": "array", "items": { "$ref": "#/$defs/node" } } } });
    let order = json!({ "enum": ["asc", "desc"], "type": "string", "default": "asc", "description": "Which \u{1b}[2Jway." });
    let sort = json!({ "type": "object", "properties": { "order": order }, "required": ["order"] });
    let fields = json!({ "sort": sort, "tree": { "$ref": "#/$defs/node" }, "limit": { "type": "integer", "maximum": 9 }, "shade": { "anyOf": [{ "$ref": "#/$defs/shade" }, { "type": "null" }] } });
    let schema = json!({ "type": "object", "properties": fields, "$defs": { "node": node, "shade": { "type": "string", "enum": ["dark"] } } });
    let tool = json!({ "name": "find", "description": "Finds.", "inputSchema": schema });
    let route =
        mcplane::Route::tool_with_schema(serde_json::from_value(tool).unwrap(), async |_, ()| ());
    let (desk, site) = (Desk::new(), Site::new(sampler::server().mount(route)).await);
    let run = async |line| desk.run(&format!("{line} --url {}", site.url)).await;
    let expected = r#"
Arguments
  sort: object
    order: string, required, default "asc"
        Which \u{1b}[2Jway.
        One of "asc", "desc".
  tree: object
    label: string
    children: list of object
      … (the same fields again)
  limit: integer, at most 9
  shade: string or null
      One of "dark".
"#;
    run("list find").await.ends(0, &["Finds.", expected]);
    assert_eq!(run("list find --json").await.json()["tools"].as_array().unwrap().len(), 1);
    run("list").await.ends(0, &["tree?: object, limit?: integer, shade?: string or null"]);
    run("list review").await.ends(0, &["a prompt", "hobby: string, required"]);
    run("list fnd").await.ends(2, &["did you mean \"find\""]);
}

#[tokio::test]
async fn arguments_come_from_files_and_standard_input() {
    let (desk, server) = (Desk::new(), binary("sampler"));
    let run = async |line: &str, input: &str| {
        desk.write("input", input);
        let mut command = desk.command(&format!("{line} -- {server}"));
        Desk::finish(command.stdin(std::fs::File::open(desk.path("input")).unwrap())).await
    };
    desk.write("sum.json", "\u{feff}{\r\n\"a\": 1, \"b\": 2}\r\n");
    desk.write("text", "two\nlines");
    desk.write("forty", "40\n");
    run("call add --args @sum.json", "").await.ends(0, &["3"]);
    run("call add --args - b=5", r#"{"a": 2, "b": 0}"#).await.ends(0, &["7"]);
    run("call add --file a=forty --file b=-", "2\n").await.ends(0, &["42"]);
    run("prompt review --file hobby=-", "chess").await.ends(0, &["[user]"]);
    assert_eq!(run("call echo --file text=text", "").await.stdout, "two\nlines\n");
    assert_eq!(run("call echo text=@text", "").await.stdout, "@text\n");

    run("call add --args @none.json", "").await.ends(2, &["\"none.json\" cannot be read"]);
    run("call add --args @text", "").await.ends(2, &["@text takes a JSON object", "line 1"]);
    run("call add --args -", r#"{"a": 1, "a": 2}"#).await.ends(2, &["--args -:"]);
    run("call add --args - --file a=-", "{}").await.ends(2, &["only once"]);
    run("call add a=1 --file a=forty", "").await.ends(2, &["given twice"]);
    run("call echo --file text=-", "a\0b").await.ends(2, &["standard input", "not UTF-8"]);
}

#[tokio::test]
async fn a_file_becomes_an_argument_that_takes_files() {
    let (desk, server) = (Desk::new(), [binary("clerk")]);
    desk.write("in/table.csv", "a,b\r\n");
    std::fs::write(desk.path("scan"), [0xff, 0xfe, 0]).unwrap();
    desk.on(&server, "call weigh --file files=in/table.csv --file files=scan").await.ends(
        0,
        &[r#"[File("table.csv", "text/csv", 5 bytes), File("scan", "application/octet-stream", 3 bytes)]"#],
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn bash_completes_the_configured_servers_and_runs_none_of_their_text() {
    let desk = Desk::with(
        json!({ "shelf": { "url": "http://localhost" }, "sh$(touch sprung)": { "command": "x" } }),
    );
    desk.write("other.json", json!({ "mcpServers": { "shed": { "command": "x" } } }));
    desk.write("completions", &desk.run("completions bash").await.stdout);
    let complete = async |words: &str| {
        let script = format!(
            r#"mcplane() {{ {:?} "$@"; }}; . ./completions; COMP_WORDS=(mcplane {words} --server sh); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _mcplane mcplane sh --server; echo ${{COMPREPLY[@]}}"#,
            crate::MCPLANE
        );
        Desk::finish(
            tokio::process::Command::new("bash").args(["-c", &script]).current_dir(desk.path(".")),
        )
        .await
        .stdout
    };
    assert_eq!(complete("call").await, "shelf shop\n");
    assert_eq!(complete("lock --config other.json").await, "shed\n");
    assert!(!desk.path("sprung").exists());
    for shell in ["zsh", "fish", "elvish", "powershell"] {
        assert!(
            !desk
                .run(&format!("completions {shell}"))
                .await
                .ends(0, &[])
                .stdout
                .contains("CONFIGURED")
        );
    }
}

#[tokio::test]
async fn watch_prints_each_change() {
    let (desk, shop) = (Desk::new(), Process::http(&binary("incident-triage")).await);
    let mut watching =
        desk.command(&format!("watch log://server/errors/today --count 1 --url {}", shop.url()));
    let mut watching = watching.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut notes = BufReader::new(watching.stderr.take().unwrap()).lines();
    assert_eq!(bounded(notes.next_line()).await.unwrap().unwrap(), "Watching for changes.");
    Client::builder("test", "1")
        .connect_http(shop.url())
        .await
        .unwrap()
        .call_tool("check_pool", ())
        .await
        .unwrap();
    let output = bounded(watching.wait_with_output()).await.unwrap();
    assert!(
        output.status.success()
            && String::from_utf8_lossy(&output.stdout).contains("pool exhausted")
    );
}

#[tokio::test]
async fn values_are_typed_by_the_schema_and_tasks_and_blobs_work() {
    #[tool]
    async fn shapes(
        ids: Vec<u32>,
        names: Vec<String>,
        on: bool,
        ratio: f64,
        free: serde_json::Value,
    ) -> String {
        json!([ids, names, on, ratio, free]).to_string()
    }
    let (desk, site) = (Desk::new(), Site::new(sampler::server().mount(routes![shapes])).await);
    let run = async |line| desk.run(&format!("{line} --url {}", site.url)).await;
    run("call shapes ids=[1,2] ids=3 names=7 on=true ratio=0.5 free=a=b")
        .await
        .ends(0, &[r#"[[1,2,3],["7"],true,0.5,"a=b"]"#]);
    run("call required_job ending=well").await.ends(0, &["[1]"]);
    run("call ech").await.ends(2, &["did you mean \"echo\""]);
    run("read doc://logo -o logo.png").await.ends(0, &[]);
    assert_eq!(std::fs::read(desk.path("logo.png")).unwrap(), [0, 159, 146, 150]);
}

#[tokio::test]
async fn a_handlers_failure_exits_1_and_a_secret_in_it_is_said_to_be_hidden() {
    const FAILURE: &str = "cannot get /items?api_key=t0p-s3cret";
    #[tool]
    async fn list() -> Result<String> {
        Err(FAILURE.into())
    }
    #[resource("item://all")]
    async fn items() -> Result<String> {
        Err(FAILURE.into())
    }
    #[prompt]
    async fn review() -> Result<String> {
        Err(FAILURE.into())
    }
    let server = Server::builder("failing", "1").mount(routes![list, items, review]);
    let (desk, site) = (Desk::new(), Site::new(server).await);
    for line in ["call list", "read item://all", "read item://all --json", "prompt review"] {
        let ran = desk.run(&format!("{line} --url {}", site.url)).await;
        ran.ends(1, &["api_key=[redacted]", "not the server, hid a secret"]);
    }
}

/// Text that a terminal would act on.
const CONTROLS: &str = "\u{1b}[2Ja,b\r\n\u{c}\u{9b}\u{202e}end";

/// A server whose tool, prompt and resource all give [`CONTROLS`], and its command line.
fn server_of_controls() -> (Puppet, String) {
    let (mut puppet, block) =
        (Puppet::with_tools(&["export"]), json!({ "type": "text", "text": CONTROLS }));
    puppet.result("tools/call", json!({ "content": [block] }));
    puppet.result("prompts/list", json!({ "prompts": [{ "name": "draft" }] }));
    puppet.result("prompts/get", json!({ "messages": [{ "role": "user", "content": block }] }));
    puppet.result("resources/read", json!({ "contents": [{ "uri": "a://b", "text": CONTROLS }] }));
    let line = command_of(&puppet);
    (puppet, line)
}

fn command_of(puppet: &Puppet) -> String {
    shlex::try_join([&*binary("puppet"), &puppet.args()[0], "UNUSED"]).unwrap()
}

#[tokio::test]
async fn a_pipe_gets_a_servers_text_unchanged() {
    let (desk, (_puppet, server)) = (Desk::new(), server_of_controls());
    for (line, expected) in [
        ("read a://b", CONTROLS.to_owned()),
        ("read a://b -o -", CONTROLS.to_owned()),
        ("watch a://b --count 0", format!("{CONTROLS}\n")),
        ("call export", format!("{CONTROLS}\n")),
        ("prompt draft", format!("[user]\n{CONTROLS}\n")),
    ] {
        assert_eq!(desk.run(&format!("{line} -- {server}")).await.ends(0, &[]).stdout, expected);
    }
    let result = desk.run(&format!("call export --json -- {server}")).await.json();
    assert_eq!(result["content"][0]["text"], CONTROLS);
}

#[tokio::test]
async fn a_pipe_gets_the_bytes_of_a_binary_resource() {
    let desk = Desk::new();
    let output = desk.command(&format!("read doc://logo -- {}", binary("sampler"))).output();
    assert_eq!(bounded(output).await.unwrap().stdout, [0, 159, 146, 150]);
}

#[cfg(unix)]
#[tokio::test]
async fn a_servers_text_cannot_drive_a_terminal() {
    use crate::terminal::Terminal;
    let (desk, (_puppet, server)) = (Desk::new(), server_of_controls());
    for line in ["read a://b", "watch a://b --count 0", "call export", "prompt draft"] {
        for format in ["", "--json"] {
            let mut terminal =
                Terminal::open(desk.command(&format!("{line} {format} -- {server}")));
            let shown = terminal.sees("202e").await;
            assert!(
                !shown.contains("\u{1b}[2J") && !shown.contains(['\u{c}', '\u{9b}']),
                "{shown:?}"
            );
        }
    }
    let logo = desk.command(&format!("read doc://logo -- {}", binary("sampler")));
    Terminal::open(logo).sees("[image/png, 4 bytes]").await;
}

#[tokio::test]
async fn a_decimal_is_sent_with_the_digits_that_were_typed() {
    let (desk, mut puppet) = (Desk::new(), Puppet::with_tools(&[]));
    let number = json!({ "type": "number" });
    let fields = json!({ "one": number, "many": { "type": "array", "items": number }, "any": {} });
    let tool = json!({ "name": "pay", "inputSchema": { "type": "object", "properties": fields } });
    puppet.result("tools/list", json!({ "tools": [tool] }));
    let server = command_of(&puppet);
    for digits in ["98765432109876543.21", "0.10000000000000001", "19.90", "1e2"] {
        desk.write("number", format!("{digits}\n"));
        desk.write("all.json", format!("{{\r\n\"any\": [\n{digits}]}}\n"));
        for (arguments, expected) in [
            (format!("one={digits}"), format!(r#""one":{digits}"#)),
            (format!("many=[{digits}] many={digits}"), format!("[{digits},{digits}]")),
            (format!(r#"'any={{"a":{digits}}}'"#), format!(r#"{{"a":{digits}}}"#)),
            (format!(r#"--args '{{"one":{digits}}}' any=1"#), format!(r#""one":{digits}"#)),
            ("--args @all.json".into(), format!("{digits}]")),
            ("--file one=number".into(), format!(r#""one":{digits}"#)),
        ] {
            desk.run(&format!("call pay {arguments} -- {server}")).await.ends(0, &[]);
            let sent = puppet.received("tools/call").pop().unwrap();
            assert!(sent.contains(&expected), "{arguments}: {sent}");
        }
    }
}

#[tokio::test]
async fn a_number_that_cannot_be_checked_is_refused() {
    let (desk, (_puppet, server)) = (Desk::new(), server_of_controls());
    for (arguments, cause) in [
        ("n=123456789012345678901234567890", "over 64 bits"),
        (r#"--args '{"n":123456789012345678901234567890}'"#, "over 64 bits"),
        ("n=1e999", "out of range"),
    ] {
        desk.run(&format!("call export {arguments} -- {server}")).await.ends(2, &[cause]);
    }
}

#[tokio::test]
async fn a_trace_shows_no_secret() {
    let (desk, site) = (Desk::new(), Site::new(sampler::server()).await);
    let traced = desk
        .run(&format!(
            "call header name=x-api-key -H 'X-Api-Key: t0p-s3cret' --trace --url {}",
            site.url
        ))
        .await;
    assert!(
        traced.stderr.contains("-> {")
            && traced.stderr.contains("[redacted]")
            && !traced.stderr.contains("t0p-s3cret"),
        "{traced:?}"
    );
}

#[tokio::test]
async fn a_failure_to_connect_shows_the_servers_last_words() {
    let desk = Desk::new();
    desk.on(&[binary("sampler"), "stillborn".into()], "list")
        .await
        .ends(3, &["DATABASE_URL is not set"]);
    desk.on(&[binary("sampler"), "silent".into()], "list --timeout 1")
        .await
        .ends(3, &["did not answer", "stuck"]);
    desk.run("list -- no-such-program").await.ends(3, &["no such program"]);
    assert!(
        !desk
            .on(&[binary("sampler")], "call die")
            .await
            .ends(3, &["cheese"])
            .stderr
            .contains('\u{1b}')
    );
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn server_everything_can_be_tried() {
    let (desk, server) = (Desk::new(), everything());
    let run = async |line: &str| desk.on(&server, line).await;
    let uri = run("list --json").await.json()["resources"][0]["uri"].as_str().unwrap().to_owned();
    run("list").await.ends(0, &["get-sum", "a: number"]);
    run("call get-sum a=2 b=3").await.ends(0, &["5"]);
    run("call get-tiny-image").await.ends(0, &["[image/png, "]);
    let text = run(&format!("read {uri}")).await.ends(0, &["#"]).stdout.clone();
    assert_eq!(
        run(&format!("watch {uri} --count 0")).await.ends(0, &[]).stdout.trim_end(),
        text.trim_end()
    );
    run("prompt args-prompt city=Seoul").await.ends(0, &["Seoul"]);
    assert_eq!(
        run("check --json").await.json()["revisions"],
        json!(["2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"])
    );

    let desk = Desk::with(json!({ "all": { "command": server[0], "args": [server[1]] } }));
    desk.run("lock --yes --config mcp.json").await.ends(0, &["new tool \"get-sum\""]);
    desk.run("lock --check --config mcp.json").await.ends(0, &[]);
    desk.run("call get-sum a=2 b=3 --server all --config mcp.json").await.ends(0, &["5"]);
    assert_eq!(desk.run("servers --config mcp.json").await.ends(0, &["all     ready"]).stderr, "");
}

#[tokio::test]
#[ignore = "needs the peers that .ci/peers installs"]
async fn a_tool_that_runs_only_as_a_legacy_task_is_followed_directly_and_through_the_gateway() {
    let (desk, [node, script]) = (Desk::new(), crate::everything());
    let servers = serde_json::json!({ "all": { "command": node, "args": [script] } });
    desk.write(
        "mcp.json",
        serde_json::json!({ "mcpServers": servers, "policy": { "allow": ["*"] } }),
    );
    let gateway = [crate::MCPLANE, "gateway", "--config", "mcp.json"].map(str::to_owned);
    let (direct, relayed) = tokio::join!(
        desk.run("call --config mcp.json --server all simulate-research-query topic=tides"),
        desk.on(&gateway, "call all__simulate-research-query topic=tides"),
    );
    direct.ends(0, &["Research Report: tides"]);
    relayed.ends(0, &["Research Report: tides"]);
}

#[tokio::test]
async fn a_revision_can_be_pinned_for_a_url() {
    let site = mcplane_tests::http::Site::new(mcplane_tests::sampler::server()).await;
    let line = format!(
        "call header name=mcp-protocol-version --protocol-version 2025-06-18 --url {}",
        site.url
    );
    Desk::new().run(&line).await.ends(0, &["2025-06-18"]);
}
