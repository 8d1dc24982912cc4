//! `gateway --daemon`.

use std::{fs, os::unix::fs::PermissionsExt, path::Path, time::Duration};

use futures_util::future::join_all;
use mcplane::{
    Era,
    client::{Client, Command, Handler},
    protocol::{CallToolResult, ClientCapabilities, ElicitParams, ElicitResult, Root, RpcError},
};
use mcplane_tests::wire::bounded;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{Desk, MCPLANE, binary};

const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];

fn clerk(mut entry: Value) -> Value {
    entry["command"] = json!(binary("clerk"));
    entry
}

fn desk_with(servers: Value) -> Desk {
    let desk = Desk::new();
    desk.write("mcp.json", json!({ "mcpServers": servers, "policy": { "default": "allow" } }));
    desk
}

/// Says yes only to a question that has its name, and has that name as its root.
struct Named(String);

impl Handler for Named {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms().with_roots()
    }

    async fn elicit(&self, question: ElicitParams) -> Result<ElicitResult, RpcError> {
        let action = if question.message.ends_with(&self.0) { "accept" } else { "decline" };
        Ok(serde_json::from_value(json!({ "action": action })).unwrap())
    }

    async fn roots(&self) -> Result<Vec<Root>, RpcError> {
        Ok(vec![Root::new(format!("file:///{}", self.0))])
    }
}

fn member(desk: &Desk, program: impl AsRef<Path>) -> Command {
    Command::new(program.as_ref())
        .args(["gateway", "--daemon", "--idle", "1", "--config"])
        .arg(desk.path("mcp.json"))
        .current_dir(desk.path(""))
        .env("MCPLANE_HOME", desk.path("home"))
}

async fn open(command: Command, era: Era, name: &str) -> Client {
    let client = Client::builder("test", "1").revision(era).handler(Named(name.to_owned()));
    bounded(client.spawn(command)).await.unwrap()
}

async fn session(desk: &Desk) -> Client {
    open(member(desk, MCPLANE), Era::Legacy, "").await
}

async fn whereabouts(client: &Client, server: &str) -> Value {
    bounded(client.call(&format!("{server}__whereabouts"), ())).await.unwrap()
}

/// The process of the daemon that has started the server `a` for `client`.
async fn daemon_of(client: &Client) -> i32 {
    let status =
        fs::read_to_string(format!("/proc/{}/status", whereabouts(client, "a").await["pid"]))
            .unwrap();
    status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap().trim().parse().unwrap()
}

async fn ended(process: impl std::fmt::Display) {
    let is_running =
        || fs::read_to_string(format!("/proc/{process}/stat")).is_ok_and(|it| !it.contains(") Z "));
    bounded(async {
        while is_running() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Begins a call that has acted, and that goes on until the file `stamps` is removed.
async fn begin_stamp(desk: &Desk, client: &Client) -> JoinHandle<CallToolResult> {
    let (progress, mut stamped) = mpsc::unbounded_channel();
    let call = client.call_tool("a__stamp", json!({ "file": desk.path("stamps") }));
    let call = call.on_progress(move |_| _ = progress.send(()));
    let running = tokio::spawn(async move { call.await.unwrap() });
    bounded(stamped.recv()).await.unwrap();
    running
}

#[tokio::test]
async fn sessions_that_start_together_share_one_gateway() {
    let desk = desk_with(json!({ "a": clerk(json!({})) }));
    let clients = join_all((0..6).map(|it| open(member(&desk, MCPLANE), ERAS[it % 2], ""))).await;
    let mut pids = Vec::new();
    for client in &clients {
        pids.push(whereabouts(client, "a").await["pid"].clone());
    }
    pids.dedup();
    assert_eq!(pids.len(), 1);
    assert_eq!(desk.path("home/daemon").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[tokio::test]
async fn it_outlasts_its_first_session_but_not_its_last() {
    let desk = desk_with(json!({ "a": clerk(json!({})) }));
    let (first, second) = (session(&desk).await, session(&desk).await);
    let (daemon, before) = (daemon_of(&first).await, whereabouts(&first, "a").await);
    first.close().await;
    assert_eq!(whereabouts(&second, "a").await, before);
    second.close().await;
    ended(daemon).await;
    ended(&before["pid"]).await;
}

#[tokio::test]
async fn only_a_server_that_would_differ_is_not_shared() {
    let desk = desk_with(json!({
        "a": clerk(json!({ "cwd": "." })),
        "folder": clerk(json!({})),
        "variable": clerk(json!({ "cwd": ".", "env": { "DESK": "${PLACE}" } })),
        "session": clerk(json!({ "cwd": ".", "share": "session" })),
    }));
    desk.write("other/.keep", "");
    let elsewhere = desk.path("other").canonicalize().unwrap();
    // The first session cannot start one of them, which must not matter to the others.
    let unset = session(&desk).await;
    let here =
        open(member(&desk, MCPLANE).env("PLACE", "left").env("NOISE", "1"), Era::Modern, "").await;
    let there =
        open(member(&desk, MCPLANE).env("PLACE", "right").current_dir(&elsewhere), Era::Legacy, "")
            .await;
    let twin = open(member(&desk, MCPLANE).env("PLACE", "left"), Era::Legacy, "").await;

    assert_eq!(whereabouts(&unset, "a").await, whereabouts(&there, "a").await);
    assert_eq!(whereabouts(&there, "folder").await["folder"], json!(elsewhere));
    assert_eq!(whereabouts(&here, "folder").await, whereabouts(&unset, "folder").await);
    assert_eq!(whereabouts(&here, "variable").await["desk"], "left");
    assert_eq!(whereabouts(&there, "variable").await["desk"], "right");
    assert_eq!(whereabouts(&twin, "variable").await, whereabouts(&here, "variable").await);
    assert!(unset.call::<Value>("variable__whereabouts", ()).await.is_err());
    assert_ne!(whereabouts(&here, "session").await, whereabouts(&twin, "session").await);
}

#[tokio::test]
async fn a_server_that_keeps_roots_has_only_its_sessions_roots() {
    let desk = desk_with(json!({ "a": clerk(json!({ "protocolVersion": "legacy" })) }));
    let mut seen = Vec::new();
    for (name, era) in
        [("x", Era::Legacy), ("y", Era::Modern), ("x", Era::Modern), ("y", Era::Legacy)]
    {
        let client = open(member(&desk, MCPLANE), era, name).await;
        let answer: Value = bounded(client.call("a__roots", ())).await.unwrap();
        assert_eq!(answer["roots"], json!([format!("file:///{name}")]));
        seen.push((client, answer));
    }
    assert_eq!([&seen[0].1, &seen[1].1], [&seen[2].1, &seen[3].1]);
}

#[tokio::test]
async fn sessions_whose_first_calls_ask_for_roots_together_get_their_own() {
    let desk = desk_with(json!({ "a": clerk(json!({ "protocolVersion": "legacy" })) }));
    let names = ["w", "x", "y", "z"];
    let clients = join_all(names.map(|it| open(member(&desk, MCPLANE), Era::Legacy, it))).await;
    whereabouts(&clients[0], "a").await;
    let answers = clients.iter().map(|client| bounded(client.call::<Value>("a__roots", ())));
    for (name, answer) in names.iter().zip(join_all(answers).await) {
        assert_eq!(answer.unwrap()["roots"], json!([format!("file:///{name}")]));
    }
}

#[tokio::test]
async fn a_question_during_another_sessions_call_waits_until_its_own_session_is_known() {
    let desk = desk_with(json!({ "a": clerk(json!({ "protocolVersion": "legacy" })) }));
    let (asker, busy) =
        (open(member(&desk, MCPLANE), Era::Legacy, "mine").await, session(&desk).await);
    let running = begin_stamp(&desk, &busy).await;
    let (progress, mut begun) = mpsc::unbounded_channel();
    let asking = asker.call::<bool>("a__ask_later", json!({ "text": "mine" }));
    let asking = tokio::spawn(asking.on_progress(move |_| _ = progress.send(())).into_future());
    bounded(begun.recv()).await.unwrap();
    fs::remove_file(desk.path("stamps")).unwrap();
    assert!(!running.await.unwrap().failed());
    assert!(bounded(asking).await.unwrap().unwrap());
}

/// A legacy server that ignores a cancellation. `late` asks "late" once `quiet` is running, which then ends with the
/// answer. `own` asks "mine".
const STUBBORN: &str = r#"
reply() { echo "{\"jsonrpc\":\"2.0\",\"id\":$1,\"result\":$2}"; }
ask() { echo "{\"jsonrpc\":\"2.0\",\"id\":\"q\",\"method\":\"elicitation/create\",\"params\":{\"message\":\"$1\",\"requestedSchema\":{\"type\":\"object\",\"properties\":{}}}}"; }
tool() { echo "{\"name\":\"$1\",\"inputSchema\":{\"type\":\"object\"}}"; }
while read -r line; do
  id=${line#*\"id\":}; id=${id%%,*}
  case $line in
    *'"initialize"'*) reply $id '{"protocolVersion":"2025-11-25","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}' ;;
    *'"tools/list"'*) reply $id "{\"tools\":[$(tool late),$(tool quiet),$(tool own)]}" ;;
    *'"ping"'*) reply $id '{}' ;;
    *'"late"'*) echo > begun ;;
    *notifications/cancelled*) echo > cancelled ;;
    *'"quiet"'*) call=$id; ask late ;;
    *'"own"'*) call=$id; ask mine ;;
    *'"error"'*) reply $call '{"content":[{"type":"text","text":"refused"}]}' ;;
    *'"action"'*) reply $call '{"content":[{"type":"text","text":"asked"}]}' ;;
  esac
done"#;

#[tokio::test]
async fn the_question_of_a_cancelled_call_reaches_no_other_session() {
    let entry = json!({ "command": "sh", "args": ["stubborn.sh"], "protocolVersion": "legacy" });
    let desk = desk_with(json!({ "a": entry }));
    desk.write("stubborn.sh", STUBBORN);
    let (quitter, other) = (session(&desk).await, session(&desk).await);
    let appears = async |name| {
        while !desk.path(name).exists() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        outcome = quitter.call_tool("a__late", ()).into_future() => panic!("{outcome:?}"),
        () = bounded(appears("begun")) => {}
    }
    bounded(appears("cancelled")).await;
    assert_eq!(bounded(other.call::<String>("a__quiet", ())).await.unwrap(), "refused");
    // The server is now known to ask, so this goes to a process that has no such call.
    assert_eq!(bounded(other.call::<String>("a__own", ())).await.unwrap(), "asked");
}

#[tokio::test]
async fn each_question_goes_to_the_session_that_caused_it() {
    for revision in ["legacy", "modern"] {
        let desk = desk_with(json!({ "a": clerk(json!({ "protocolVersion": revision })) }));
        let asking = async |number: usize| {
            let name = format!("session {number}");
            let client = open(member(&desk, MCPLANE), ERAS[number % 2], &name).await;
            for _ in 0..20 {
                assert!(
                    bounded(client.call::<bool>("a__ask", json!({ "text": name }))).await.unwrap()
                );
            }
        };
        join_all((0..4).map(asking)).await;
    }
}

#[tokio::test]
async fn a_long_call_does_not_hold_up_another_session() {
    let desk = desk_with(json!({ "a": clerk(json!({ "protocolVersion": "legacy" })) }));
    let (busy, other) = (session(&desk).await, session(&desk).await);
    let running = begin_stamp(&desk, &busy).await;
    whereabouts(&other, "a").await;
    fs::remove_file(desk.path("stamps")).unwrap();
    assert!(!running.await.unwrap().failed());
}

#[tokio::test]
async fn after_a_kill_the_session_goes_on_without_repeating_its_call() {
    for era in ERAS {
        let desk = desk_with(json!({ "a": clerk(json!({})) }));
        let client = open(member(&desk, MCPLANE), era, "").await;
        let daemon = daemon_of(&client).await;
        let running = begin_stamp(&desk, &client).await;
        kill_process(Pid::from_raw(daemon).unwrap(), Signal::KILL).unwrap();
        let cut = bounded(running).await.unwrap();
        assert!(cut.failed() && cut.text().contains("may have taken effect"), "{cut:?}");
        assert_ne!(daemon_of(&client).await, daemon);
        assert_eq!(desk.read("stamps"), "stamped\n");
    }
}

#[tokio::test]
async fn after_a_kill_the_flow_rule_assumes_the_worst() {
    let desk = Desk::new();
    let flow = json!({ "private": ["a/stamp"], "untrusted": ["a/stamp"], "outbound": ["b/*"] });
    let servers = json!({ "a": clerk(json!({})), "b": clerk(json!({})) });
    let policy = json!({ "default": "allow", "flow": flow });
    desk.write("mcp.json", json!({ "mcpServers": servers, "policy": policy }));
    let client = open(member(&desk, MCPLANE), Era::Legacy, "nobody").await;
    whereabouts(&client, "b").await;
    let daemon = daemon_of(&client).await;
    let running = begin_stamp(&desk, &client).await;
    kill_process(Pid::from_raw(daemon).unwrap(), Signal::KILL).unwrap();
    assert!(bounded(running).await.unwrap().failed());
    let refused = bounded(client.call_tool("b__whereabouts", ())).await.unwrap();
    assert!(refused.failed() && refused.text().contains("was not run"), "{refused:?}");
}

#[tokio::test]
async fn a_newer_command_takes_over_once_the_running_calls_have_ended() {
    let desk = desk_with(json!({ "a": clerk(json!({})) }));
    let (busy, idle) = (session(&desk).await, session(&desk).await);
    let old = daemon_of(&busy).await;
    let running = begin_stamp(&desk, &busy).await;

    // A copy that this process made could still be open for writing in another test's child.
    let copying = tokio::process::Command::new("cp").arg(MCPLANE).arg(desk.path("newer")).status();
    assert!(copying.await.unwrap().success());
    let newcomer = open(member(&desk, desk.path("newer")), Era::Modern, "").await;
    let new = daemon_of(&newcomer).await;
    assert_ne!(new, old);
    assert_eq!(daemon_of(&idle).await, new);

    fs::remove_file(desk.path("stamps")).unwrap();
    assert!(!bounded(running).await.unwrap().failed());
    assert_eq!(daemon_of(&busy).await, new);
    ended(old).await;
}

#[tokio::test]
async fn each_session_has_its_own_rules() {
    let desk = desk_with(json!({ "a": clerk(json!({})) }));
    let strict = open(member(&desk, MCPLANE).args(["--deny", "a/ask"]), Era::Modern, "").await;
    let scripted = open(member(&desk, MCPLANE).arg("--code"), Era::Modern, "").await;
    assert!(strict.list_tools().await.unwrap().iter().all(|tool| tool.name != "a__ask"));
    let code = json!({ "code": "return tools.call('a__whereabouts')" });
    assert_eq!(
        scripted.call::<Value>("run_code", code).await.unwrap(),
        whereabouts(&strict, "a").await
    );
}

#[tokio::test]
async fn a_changed_entry_reaches_every_session() {
    let entry = |desk: &str| json!({ "a": clerk(json!({ "env": { "DESK": desk } })) });
    let desk = desk_with(entry("old"));
    let clients = [session(&desk).await, session(&desk).await];
    let old = whereabouts(&clients[0], "a").await;
    desk.write("mcp.json", json!({ "mcpServers": entry("new"), "policy": { "default": "allow" } }));
    ended(&old["pid"]).await;
    let new = whereabouts(&clients[0], "a").await;
    assert_eq!(new["desk"], "new");
    assert_eq!(whereabouts(&clients[1], "a").await, new);
}

#[tokio::test]
async fn a_session_fails_as_a_gateway_of_its_own_would() {
    let desk = desk_with(json!({}));
    desk.run("gateway --daemon --idle 0").await.ends(2, &["is not trusted"]);
    desk.write("bad.json", "{");
    desk.run("gateway --daemon --idle 0 --config bad.json")
        .await
        .ends(2, &["bad.json", "not JSON"]);
}

#[tokio::test]
async fn adopt_gives_a_browser_to_each_session_until_it_is_undone() {
    let desk = Desk::new();
    let servers =
        json!({ "mcpServers": { "playwright": clerk(json!({})), "notes": clerk(json!({})) } });
    desk.write(".cursor/mcp.json", &servers);
    desk.run("adopt cursor --daemon --yes")
        .await
        .ends(0, &["\"--daemon\"", "each session gets its own"]);
    let moved: Value =
        serde_json::from_str(&desk.read(".cursor/.mcplane/cursor/mcp.json")).unwrap();
    let shares = ["playwright", "notes"].map(|name| &moved["mcpServers"][name]["share"]);
    assert_eq!(shares, [&json!("session"), &Value::Null]);
    desk.run("adopt cursor --undo --yes").await.ends(0, &[]);
    assert_eq!(desk.read(".cursor/mcp.json"), servers.to_string());
}
