//! A host that cannot ask has its server's questions shown in the browser.

use std::process::Stdio;

use mcplane::Era;
use mcplane_tests::{
    desktop::Desktop,
    peers,
    wire::{self, Wire, bounded},
};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::{SAMPLER, assert_says};

const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];

/// A host that declares nothing, and its server.
struct Host {
    wire: Wire,
    era: Era,
    desktop: Desktop,
    server: Child,
}

impl Host {
    async fn new(era: Era) -> Self {
        Self::start(era, Desktop::new(0), Command::new(SAMPLER).arg("browser")).await
    }

    async fn start(era: Era, desktop: Desktop, command: &mut Command) -> Self {
        command.env("PATH", desktop.path()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut server = command.spawn().unwrap();
        let mut wire = Wire::new(server.stdout.take().unwrap(), server.stdin.take().unwrap());
        if era == Era::Legacy {
            let mut initialize = wire::initialize("2025-11-25");
            initialize["params"]["capabilities"] = json!({});
            wire.ask(&initialize).await;
        }
        Self { wire, era, desktop, server }
    }

    async fn call(&mut self, id: u32, mut params: Value) {
        if self.era == Era::Legacy {
            return self.wire.send(&wire::request(id, "tools/call", params)).await;
        }
        params["_meta"]["io.modelcontextprotocol/clientCapabilities"] = json!({});
        self.wire.send(&wire::modern(id, "tools/call", params)).await;
    }

    fn confirming(&self, questions: &[&str]) -> Value {
        let arguments = json!({ "questions": questions, "file": self.desktop.file("acts") });
        json!({ "name": "confirm_each", "arguments": arguments })
    }

    fn acts(&self) -> usize {
        std::fs::read_to_string(self.desktop.file("acts")).unwrap_or_default().lines().count()
    }

    /// Waits until the server has read all that was sent.
    async fn sync(&mut self) {
        self.call(99, json!({ "name": "add", "arguments": { "a": 1, "b": 2 } })).await;
        assert_eq!(self.wire.receive().await["id"], 99);
    }
}

fn filling(message: &str, fields: Value, required: &[&str]) -> Value {
    let schema = json!({ "type": "object", "properties": fields, "required": required });
    json!({ "name": "fill", "arguments": { "message": message, "schema": schema } })
}

#[tokio::test]
async fn each_question_gets_a_page_that_takes_one_answer() {
    for era in ERAS {
        let mut host = Host::new(era).await;
        host.call(1, host.confirming(&["Pay a?", "Pay b?"])).await;
        let first = host.desktop.page(0).await;
        assert_says(first.html().await, &["sampler asks", "Pay a?", "confirm_each"]);
        first.accept().await;
        let second = host.desktop.page(1).await;
        let (status, html) = first.post("action=decline").await;
        assert!(status == StatusCode::NOT_FOUND && html.contains("You have accepted"), "{html}");
        assert_says(second.post("action=decline").await.1, &["You have declined"]);
        assert_eq!((wire::text(&host.wire.receive().await), host.acts()), ("1", 1));
    }
}

#[tokio::test]
async fn a_host_that_shows_forms_gets_no_page() {
    let mut host = Host::new(Era::Modern).await;
    let response = host.wire.ask(&wire::modern(1, "tools/call", host.confirming(&["Pay?"]))).await;
    assert_eq!(response["result"]["resultType"], "input_required");
    assert!(host.desktop.opened().is_empty());
}

#[tokio::test]
async fn a_waiting_call_sends_rising_progress_that_never_has_the_address() {
    let mut host = Host::new(Era::Legacy).await;
    let mut params = host.confirming(&["Pay?"]);
    params["_meta"] = json!({ "progressToken": "t" });
    host.call(1, params).await;
    let mut seen = vec![host.wire.receive().await, host.wire.receive().await];
    assert_says(&seen[1], &["notifications/progress", "browser"]);
    let page = host.desktop.page(0).await;
    page.accept().await;
    while seen.last().unwrap()["id"] != 1 {
        seen.push(host.wire.receive().await);
    }
    let progress: Vec<_> = seen.iter().filter_map(|it| it["params"]["progress"].as_f64()).collect();
    assert!(progress.is_sorted_by(|a, b| a < b) && progress.ends_with(&[2.0]), "{progress:?}");

    host.wire.finish().await;
    let log = String::from_utf8(host.server.wait_with_output().await.unwrap().stderr).unwrap();
    assert!(!format!("{seen:?}{log}").contains(page.0.path()));
}

#[tokio::test]
async fn the_same_call_takes_up_the_same_question() {
    for (era, cancels) in [(Era::Modern, true), (Era::Legacy, true), (Era::Legacy, false)] {
        let mut host = Host::new(era).await;
        host.call(1, host.confirming(&["Pay?"])).await;
        let page = host.desktop.page(0).await;
        if cancels {
            host.wire.send(&wire::cancel(1)).await;
        }
        host.call(2, host.confirming(&["Pay?"])).await;
        if !cancels {
            assert_says(host.wire.receive().await, &[r#""id":1"#, "made again"]);
        }
        host.sync().await;
        page.accept().await;
        let response = host.wire.receive().await;
        assert_eq!((&response["id"], wire::text(&response)), (&json!(2), "1"));
        assert_eq!((host.acts(), host.desktop.opened().len()), (1, 1));
    }
}

#[tokio::test]
async fn a_yes_after_the_host_has_given_up_acts_once() {
    let mut host = Host::new(Era::Legacy).await;
    host.call(1, host.confirming(&["Pay a?", "Pay b?"])).await;
    let page = host.desktop.page(0).await;
    host.wire.send(&wire::cancel(1)).await;
    host.sync().await;
    page.accept().await;
    let page = host.desktop.page(1).await;
    assert_eq!(host.acts(), 1);
    page.accept().await;
    host.sync().await;

    host.call(2, host.confirming(&["Pay a?", "Pay b?"])).await;
    assert_eq!((wire::text(&host.wire.receive().await), host.acts()), ("2", 2));
    // The result is given once, and the call after that is a new one.
    host.call(3, host.confirming(&["Pay a?", "Pay b?"])).await;
    assert_says(host.desktop.page(2).await.html().await, &["Pay a?"]);
}

#[tokio::test]
async fn a_page_takes_no_answer_from_another_origin_or_host() {
    let mut host = Host::new(Era::Modern).await;
    host.call(1, host.confirming(&["Pay?"])).await;
    let page = host.desktop.page(0).await;
    let own = page.0.origin().ascii_serialization();
    let post = || page.request(Method::POST).body("action=accept");
    for request in [
        post(),
        post().header("origin", "null"),
        post().header("origin", "http://127.0.0.1:1"),
        post().header("origin", &own).header("host", "example.com"),
        page.request(Method::GET).header("host", "example.com"),
    ] {
        assert_eq!(request.send().await.unwrap().status(), StatusCode::FORBIDDEN);
    }
    assert_eq!(page.post("action=maybe").await.0, StatusCode::UNPROCESSABLE_ENTITY);
    assert_eq!(host.acts(), 0);
    page.accept().await;
}

#[tokio::test]
async fn a_form_that_does_not_fit_is_shown_again_with_what_was_typed() {
    let mut host = Host::new(Era::Legacy).await;
    let fields =
        json!({ "action": { "type": "string" }, "age": { "type": "integer", "minimum": 18 } });
    host.call(1, filling("Who?", fields, &["age"])).await;
    let page = host.desktop.page(0).await;
    let (status, html) = page.post("action=%22%3E%EA%B3%A0&age=17&action_=accept").await;
    assert_eq!(status, StatusCode::UNPROCESSABLE_ENTITY);
    assert_says(html, &["cannot be used", "18", r#"value="&quot;&gt;고""#]);
    page.post("action=&age=18&action_=accept").await;
    assert_eq!(wire::text(&host.wire.receive().await), r#"{"age":18}"#);
}

#[tokio::test]
async fn a_form_is_read_as_a_browser_posts_it() {
    let mut host = Host::new(Era::Legacy).await;
    let (number, flag) = (json!({ "type": "number" }), json!({ "type": "boolean" }));
    let fields = json!({ "half": number, "agent": { "type": "integer" }, "needed": flag, "untouched": flag });
    host.call(1, filling("Who?", fields, &["needed"])).await;
    host.desktop.page(0).await.post("half=.5&agent=007&untouched=&action=accept").await;
    assert_eq!(wire::text(&host.wire.receive().await), r#"{"half":0.5,"agent":7,"needed":false}"#);
}

#[tokio::test]
async fn without_a_browser_the_call_fails_at_once_with_its_question() {
    for era in ERAS {
        for cause in ["failed with exit status: 3", "is not installed"] {
            let desktop = Desktop::new(3);
            if cause == "is not installed" {
                std::fs::remove_file(desktop.file("xdg-open")).unwrap();
            }
            let mut host = Host::start(era, desktop, Command::new(SAMPLER).arg("browser")).await;
            host.call(1, host.confirming(&["Pay?"])).await;
            let response = host.wire.receive().await;
            assert_says(&response, &["Pay?", "xdg-open", cause, "not carried out"]);
            assert!(!response.to_string().contains("127.0.0.1"));
            assert_eq!(response["error"]["code"] == -32021, era == Era::Modern);
        }
    }
}

#[tokio::test]
async fn the_opener_gets_the_desktop_that_the_host_has_stripped() {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", r#"/usr/bin/env -i "$0" browser; exit"#, SAMPLER]).env("DISPLAY", ":77");
    let mut host = Host::start(Era::Modern, Desktop::new(0), &mut command).await;
    host.call(1, host.confirming(&["Pay?"])).await;
    host.desktop.page(0).await;
    assert_eq!(host.desktop.opened()[0].1, ":77");
}

#[tokio::test]
async fn an_open_page_does_not_keep_the_server_from_ending() {
    let mut host = Host::new(Era::Legacy).await;
    host.call(1, host.confirming(&["Pay?"])).await;
    host.desktop.page(0).await;
    assert_says(json!(host.wire.finish().await), &["closed the connection", "Pay?"]);
    assert!(bounded(host.server.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_model_cannot_open_pages_without_end() {
    let mut host = Host::new(Era::Modern).await;
    for id in 0..33 {
        host.call(id, host.confirming(&[&format!("Pay {id}?")])).await;
    }
    assert_says(host.wire.receive().await, &["Too many calls wait for the user"]);
}

#[tokio::test]
async fn results_that_nobody_has_fetched_make_room_for_a_new_page() {
    let mut host = Host::new(Era::Modern).await;
    for id in 0..34 {
        host.call(id, host.confirming(&[&format!("Pay {id}?")])).await;
        let page = host.desktop.page(id as usize).await;
        host.wire.send(&wire::cancel(id)).await;
        host.sync().await;
        assert_eq!(page.post("action=decline").await.0, StatusCode::OK);
    }
}

/// A request of a host that follows tasks, and cannot ask.
fn with_tasks(method: &str, mut params: Value) -> Value {
    let can = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    params["_meta"] = json!({ "io.modelcontextprotocol/clientCapabilities": can });
    wire::modern(1, method, params)
}

/// Starts a task, accepts its first page, and gives the parameters that name the task.
async fn task_at_second_page(host: &mut Host) -> Value {
    let started = host.wire.ask(&with_tasks("tools/call", json!({ "name": "asking_job" }))).await;
    host.desktop.page(0).await.accept().await;
    host.desktop.page(1).await;
    json!({ "taskId": started["result"]["taskId"] })
}

#[tokio::test]
async fn a_task_asks_in_the_browser_too() {
    let mut host = Host::new(Era::Modern).await;
    let get = with_tasks("tasks/get", task_at_second_page(&mut host).await);
    host.desktop.page(1).await.post("action=decline").await;
    let ended = bounded(async {
        loop {
            let task = host.wire.ask(&get).await;
            if task["result"]["status"] != "working" {
                return task;
            }
        }
    });
    assert_eq!(wire::text(&ended.await["result"]), "true false");
}

#[tokio::test]
async fn a_task_can_be_cancelled_at_a_page() {
    let mut host = Host::new(Era::Modern).await;
    let task = task_at_second_page(&mut host).await;
    host.wire.ask(&with_tasks("tasks/cancel", task.clone())).await;
    assert_eq!(
        host.wire.ask(&with_tasks("tasks/get", task)).await["result"]["status"],
        "cancelled"
    );
}

#[tokio::test]
#[ignore = "needs root, to act as another user"]
async fn another_user_of_the_machine_cannot_load_a_page() {
    let mut host = Host::new(Era::Modern).await;
    host.call(1, host.confirming(&["Pay?"])).await;
    let url = host.desktop.page(0).await.0.to_string();
    let load =
        "import sys, urllib.request as r; r.build_opener(r.ProxyHandler({})).open(sys.argv[1])";
    for (user, is_let_in) in [(0, true), (65534, false)] {
        let mut python = Command::new("/usr/bin/python3");
        let output = python.args(["-c", load, &url]).uid(user).output().await.unwrap();
        assert_eq!(output.status.success(), is_let_in, "{output:?}");
    }
}

#[tokio::test]
#[ignore = "needs the npm peers and Chromium"]
async fn chromium_shows_a_form_as_text_and_only_its_own_page_answers_it() {
    let mut host = Host::new(Era::Legacy).await;
    let message = "Book a flight for <b>you</b>?\n<script>document.title = 'run'</script>\u{202e}";
    let seats = json!([{ "const": "w", "title": "By the window" }, { "const": "a", "title": "<i>Aisle</i>" }]);
    let fields = json!({
        "name": { "type": "string", "title": "Name", "maxLength": 9, "description": "As in your <u>passport</u>." },
        "bags": { "type": "integer", "title": "Bags", "default": 1, "maximum": 3 },
        "day": { "type": "string", "title": "Day", "format": "date" },
        "seat": { "type": "string", "title": "Seat", "oneOf": seats },
        "meals": { "type": "array", "title": "Meals", "items": { "type": "string", "enum": ["lunch", "\"tea\""] } },
        "insured": { "type": "boolean", "title": "Insurance", "default": true },
    });
    host.call(1, filling(message, fields, &["name", "seat"])).await;
    let url = host.desktop.page(0).await.0.to_string();

    let mut node = peers::node_on_loopback();
    node.arg(peers::path("question.mjs")).arg(url).args(std::env::var_os("MCPLANE_SCREENSHOTS"));
    let output = bounded(node.output()).await.unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let expected = json!({
        "title": "sampler asks",
        "question": message.replace('\u{202e}', "\\u202e"),
        "markup": 0,
        "formsInFrame": 0,
        "foreignPost": 403,
        "outOfRange": 1,
        "problem": true,
        "end": "You have accepted",
    });
    assert_eq!(serde_json::from_slice::<Value>(&output.stdout).unwrap(), expected);
    let filled = json!({ "name": "고객", "bags": 2, "day": "2027-03-04", "seat": "a", "meals": ["\"tea\""], "insured": false });
    assert_eq!(wire::text(&host.wire.receive().await), filled.to_string());
}
