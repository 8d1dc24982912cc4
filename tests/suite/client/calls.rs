//! Calls: their types, their time, and whatever else a server sends meanwhile.

use std::{sync::Mutex, time::Duration};

use mcplane::{
    Era, Limits,
    client::{ClientError, Handler},
    protocol::{ClientCapabilities, Content, ElicitParams, ElicitResult, RpcError},
    testing,
};
use mcplane_tests::{sampler, wire};
use serde_json::{Value, json};

use super::mock;
use crate::{assert_says, client};

#[tokio::test]
async fn typed_calls_read_data_or_text_and_say_what_does_not_fit() {
    #[derive(serde::Serialize)]
    struct Sum {
        a: i64,
        b: i64,
    }
    testing::both_eras(sampler::server, async |client, _| {
        assert_eq!(client.call::<i64>("add", Sum { a: i64::MAX, b: 0 }).await.unwrap(), i64::MAX);
        assert_eq!(client.call::<String>("add", Sum { a: 1, b: 2 }).await.unwrap(), "3");
        assert_eq!(
            client.call::<String>("echo", json!({ "text": "\"q\"" })).await.unwrap(),
            "\"q\""
        );
        assert_eq!(client.call::<Vec<u8>>("primes", ()).await.unwrap(), [2, 3, 5]);
        assert_says(
            client.call::<Vec<bool>>("primes", ()).await.unwrap_err(),
            &["Vec<bool>", "[0]"],
        );
        assert!(matches!(client.call::<i64>("add", ()).await, Err(ClientError::Tool(_))));
        assert_says(client.call_tool("add", [1, 2]).await.unwrap_err(), &["use a struct"]);
    })
    .await;
}

#[tokio::test]
async fn an_output_whose_one_member_is_called_result_is_read_whole_or_unwrapped() {
    #[derive(serde::Deserialize)]
    struct Whole {
        result: i64,
    }
    let (client, mut server) = mock(client(), Era::Legacy).await;
    let mut result = wire::said("5");
    result["structuredContent"] = json!({ "result": 5 });
    let (whole, _) =
        tokio::join!(client.call::<Whole>("t", ()), server.answer("tools/call", result.clone()));
    let (inner, _) =
        tokio::join!(client.call::<Value>("t", ()), server.answer("tools/call", result));
    assert_eq!((whole.unwrap().result, inner.unwrap()), (5, json!(5)));
}

#[tokio::test]
async fn a_template_is_filled_in_with_each_value_escaped() {
    let (client, mut server) = mock(client(), Era::Legacy).await;
    let variables = json!({ "id": "a/b?", "path": ["x y", "z"], "page": 2, "q": null });
    let read = client.read_template("note://{id}{/path*}{?page,q,other}", variables);
    let (_, sent) = tokio::join!(read, server.answer("resources/read", json!({ "contents": [] })));
    assert_eq!(sent["params"]["uri"], "note://a%2Fb%3F/x%20y/z?page=2");
    assert_says(
        client.read_template("note://{id", ()).await.unwrap_err(),
        &["note://{id", "cannot be filled in"],
    );
}

#[tokio::test]
async fn arguments_are_always_an_object_on_one_line() {
    let (client, mut server) = mock(client(), Era::Legacy).await;
    let (_, sent) =
        tokio::join!(client.call_tool("t", ()), server.answer("tools/call", wire::said("")));
    assert_eq!(sent["params"], json!({ "name": "t", "arguments": {} }));
    let pretty = serde_json::value::RawValue::from_string("{\n\"a\": 1\n}".into()).unwrap();
    let (_, sent) =
        tokio::join!(client.call_tool("t", pretty), server.answer("tools/call", wire::said("")));
    assert_eq!(sent["params"]["arguments"], json!({ "a": 1 }));
}

#[derive(Default)]
struct Slow(std::sync::Arc<Mutex<Vec<String>>>);

impl Handler for Slow {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms()
    }

    async fn elicit(&self, _: ElicitParams) -> Result<ElicitResult, RpcError> {
        tokio::time::sleep(Duration::from_secs(100)).await;
        Ok(ElicitResult::accept())
    }

    fn notification(&self, method: &str, params: &str) {
        self.0.lock().unwrap().push(format!("{method} {params}"));
    }
}

#[tokio::test]
async fn junk_is_ignored_unknown_notifications_go_to_a_hook_and_unknown_requests_are_refused() {
    let handler = Slow::default();
    let heard = handler.0.clone();
    let (client, mut server) = mock(client().handler(handler), Era::Legacy).await;
    let block = json!({ "type": "hologram", "depth": 3 });
    let (result, ()) = tokio::join!(client.call_tool("t", ()), async {
        let call = server.expect("tools/call").await;
        server
            .send_bytes(
                "got it\n{\"level\":\"info\"}\n{\"jsonrpc\":\"2.0\",\"id\":9,\"method\":7}\n",
            )
            .await;
        server.send(&wire::notification("notifications/weather", json!({ "sky": "blue" }))).await;
        server
            .send(&wire::notification("notifications/progress", json!({ "progress": "much" })))
            .await;
        for (method, answer) in
            [("weather/get", "-32601"), ("roots/list", "-32601"), ("ping", r#""result":{}"#)]
        {
            assert_says(
                server.ask(&wire::request("s", method, json!({}))).await,
                &[r#""id":"s""#, answer],
            );
        }
        server.reply(&call, json!({ "content": [block], "future": true })).await;
    });
    let result = result.unwrap();
    assert!(matches!(result.content[0], Content::Unknown(_)));
    assert_eq!(json!(result), json!({ "content": [block], "future": true }));
    assert_eq!(*heard.lock().unwrap(), [r#"notifications/weather {"sky":"blue"}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_or_a_drop_tells_the_server_and_a_late_reply_is_ignored() {
    let (client, mut server) = mock(client(), Era::Modern).await;
    let limit = Duration::from_millis(50);
    assert!(
        matches!(client.call_tool("t", ()).timeout(limit).await, Err(ClientError::Timeout(given)) if given == limit)
    );
    assert!(tokio::time::timeout(limit, client.call_tool("t", ())).await.is_err());
    for _ in 0..2 {
        let call = server.expect("tools/call").await;
        assert_eq!(
            server.expect("notifications/cancelled").await["params"]["requestId"],
            call["id"]
        );
        server.reply(&call, wire::said("late")).await;
    }
    let (text, _) = tokio::join!(
        client.call::<String>("t", ()),
        server.answer("tools/call", wire::said("fresh"))
    );
    assert_eq!(text.unwrap(), "fresh");
}

#[tokio::test(start_paused = true)]
async fn progress_and_a_slow_user_extend_the_timeout_up_to_the_ceiling() {
    for era in [Era::Modern, Era::Legacy] {
        let (ours, theirs) = mcplane::transport::Memory::pair();
        tokio::spawn(sampler::server().build().unwrap().serve(theirs));
        let builder = client().revision(era).handler(Slow::default());
        let client = builder
            .timeout(Duration::from_secs(2))
            .max_time(Duration::from_secs(200))
            .connect(ours)
            .await
            .unwrap();
        let count = |to| client.call::<()>("count", json!({ "to": to, "pause_ms": 1000 }));
        assert!(matches!(count(5).await, Err(ClientError::Timeout(_))));
        count(5).on_progress(|_| ()).await.unwrap();
        assert_says(count(500).on_progress(|_| ()).await.unwrap_err(), &["within 200s"]);
        client.call::<String>("refund", json!({ "dollars": 1 })).await.unwrap();
    }
}

#[tokio::test]
async fn a_call_fails_at_once_when_its_answer_cannot_come() {
    let (client, mut server) =
        mock(client().limits(Limits::default().response_bytes(1000)), Era::Modern).await;
    for (result, cause) in [
        (wire::said(&"x".repeat(5000)), "limit of 1000 bytes"),
        (json!({ "resultType": "postponed" }), "unknown resultType"),
        (json!({ "content": 7 }), "cannot be read"),
    ] {
        assert_says(
            tokio::join!(client.call_tool("t", ()), server.answer("tools/call", result))
                .0
                .unwrap_err(),
            &[cause],
        );
    }
    let (outcome, ()) = tokio::join!(client.call_tool("t", ()), async {
        server.expect("tools/call").await;
        server.writer = None;
    });
    assert_says(outcome.unwrap_err(), &["closed"]);
    assert_says(client.call_tool("t", ()).await.unwrap_err(), &["closed"]);
}

#[tokio::test(start_paused = true)]
async fn each_round_has_a_new_id_the_exact_state_and_the_defaults_and_rounds_are_capped() {
    let (client, mut server) = mock(
        client().handler(Slow::default()).limits(Limits::default().input_rounds(2)),
        Era::Modern,
    )
    .await;
    let form =
        json!({ "type": "object", "properties": { "size": { "type": "integer", "default": 3 } } });
    let question = json!({ "method": "elicitation/create", "params": { "message": "?", "requestedSchema": form } });
    let (outcome, ()) = tokio::join!(client.call_tool("t", ()), async {
        let first = server
            .answer(
                "tools/call",
                json!({ "resultType": "input_required", "requestState": "\"고\"" }),
            )
            .await;
        let second = server
            .answer(
                "tools/call",
                json!({ "resultType": "input_required", "inputRequests": { "q": question } }),
            )
            .await;
        assert!(second["id"] != first["id"] && second["params"]["requestState"] == "\"고\"");
        let third = server
            .answer("tools/call", json!({ "resultType": "input_required", "requestState": "" }))
            .await;
        assert_eq!(
            third["params"]["inputResponses"],
            json!({ "q": { "action": "accept", "content": { "size": 3 } } })
        );
        assert_eq!(third["params"].get("requestState"), None::<&Value>);
    });
    assert_says(outcome.unwrap_err(), &["after 2 rounds"]);
}

#[tokio::test]
async fn a_servers_text_cannot_drive_a_terminal_through_an_error() {
    let (client, mut server) = mock(client(), Era::Legacy).await;
    let failure =
        json!({ "content": [{ "type": "text", "text": "\u{1b}[2J\r" }], "isError": true });
    let error = tokio::join!(client.call::<()>("t", ()), server.answer("tools/call", failure))
        .0
        .unwrap_err();
    assert_eq!(error.to_string(), r"the tool failed: \u{1b}[2J\r");
}

#[tokio::test(start_paused = true)]
async fn closing_ends_though_the_server_does_not_read() {
    let (client, _server) = mock(client(), Era::Modern).await;
    client.call_tool("t", json!({ "text": "x".repeat(1 << 20) })).await.unwrap_err();
    wire::bounded(client.close()).await;
}

#[tokio::test(start_paused = true)]
async fn a_fresh_result_is_reused_until_it_expires_or_changes() {
    let (client, mut server) = mock(client(), Era::Modern).await;
    let read = async || client.read_resource("a://1").await.unwrap().text();
    let contents = |text, ttl| json!({ "contents": [{ "uri": "a://1", "text": text }], "ttlMs": ttl, "cacheScope": "private" });
    tokio::join!(read(), server.answer("resources/read", contents("first", 1000)));
    assert_eq!(read().await, "first");
    tokio::time::advance(Duration::from_secs(1)).await;
    assert_eq!(
        tokio::join!(read(), server.answer("resources/read", contents("second", 1000))).0,
        "second"
    );

    server
        .send(&wire::notification("notifications/resources/updated", json!({ "uri": "a://1" })))
        .await;
    server.ask(&wire::request("p", "ping", json!({}))).await;
    for (text, ttl) in [("third", -1), ("fourth", 0), ("fifth", 1000)] {
        assert_eq!(
            tokio::join!(read(), server.answer("resources/read", contents(text, ttl))).0,
            text
        );
    }
    client.clear_cache();
    assert_eq!(
        tokio::join!(read(), server.answer("resources/read", contents("sixth", 0))).0,
        "sixth"
    );
}
