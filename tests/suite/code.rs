//! Code mode in a server.

use std::{sync::Mutex, time::Duration};

use mcplane::{
    Era, Request,
    client::Client,
    code::Code,
    middleware::Next,
    prelude::*,
    protocol::CallToolResult,
    testing::{self, User},
};
use mcplane_tests::wire::{self, Wire, bounded};
use serde_json::{Value, json};
use tokio::sync::Barrier;

use crate::{assert_says, serving};

const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];

#[derive(Default)]
struct Paid(Mutex<Vec<String>>);

/// Give back a number.
#[tool(read_only)]
async fn echo(
    /// Any number.
    number: u64,
) -> Json<u64> {
    Json(number)
}

/// Wait for two other calls.
#[tool(read_only)]
async fn meet(barrier: &Barrier) {
    barrier.wait().await;
}

/// Pay a bill.
#[tool]
async fn pay(ctx: Context, paid: &Paid, bill: String) -> Result<String> {
    let ctx = ctx.approve(format!("Pay {bill}?")).await?;
    paid.0.lock().unwrap().push(bill);
    Ok(ctx.idempotency_key().to_owned())
}

/// Pay a bill, and be run again at the answer.
#[tool(replay)]
async fn pay_again(ctx: Context, bill: String) -> Result<String> {
    let bill = ctx.once("bill", async { Ok::<_, Error>(bill) }).await?;
    ctx.approve(format!("Pay {bill}?")).await?;
    Ok(bill)
}

/// List what has been paid.
#[tool(read_only)]
async fn payments(paid: &Paid) -> String {
    paid.0.lock().unwrap().join(",")
}

/// Work as a task.
#[tool(task)]
async fn export() -> &'static str {
    "exported"
}

/// Be refused by the server's middleware.
#[tool]
async fn forbidden() {}

async fn connect(code: Code, era: Era) -> (Client, User) {
    let routes = routes![echo, meet, pay, pay_again, payments, export, forbidden];
    let server = serving(code.over(routes)).state(Paid::default()).state(Barrier::new(3));
    let server = server.middleware(async |request: Request, next: Next| {
        if request.target() == Some("forbidden") {
            return Err(Error::tool("Not for you."));
        }
        next.run(request).await
    });
    testing::connect(&server.build().unwrap(), era).await
}

async fn run(client: &Client, code: &str) -> CallToolResult {
    bounded(client.call_tool("run_code", json!({ "code": code }))).await.unwrap()
}

async fn returned(client: &Client, code: &str) -> String {
    let result = run(client, code).await;
    assert!(!result.failed(), "{code}: {result:?}");
    result.text()
}

async fn failure(client: &Client, code: &str) -> String {
    let result = run(client, code).await;
    assert!(result.failed(), "{code}: {result:?}");
    result.text()
}

#[tokio::test]
async fn the_search_shows_signatures() {
    let (client, _) = connect(Code::new(), Era::Modern).await;
    let names = Vec::from_iter(client.list_tools().await.unwrap().iter().map(|it| it.name.clone()));
    assert_eq!(names, ["search_tools", "run_code", "call_tool"]);
    let found: Value = client.call("search_tools", json!({ "query": "echo" })).await.unwrap();
    assert_says(
        found["tools"][0]["signature"].as_str().unwrap(),
        &["(args: { number: number /* Any number.", "=> Promise<number>"],
    );
}

#[tokio::test]
async fn what_a_script_returns_is_its_result() {
    for era in ERAS {
        let (client, _) = connect(Code::new(), era).await;
        for (code, text) in [
            ("return 1 + await tools.call('echo', { number: 2 })", "3"),
            ("return 'a' // A comment ends it.", "a"),
            ("return tools.call('export')", "exported"),
            (
                "return [new Set([1]), new Map([['a', 2]]), '😀'.slice(1)]",
                "[[1],{\"a\":2},\"\u{fffd}\"]",
            ),
            (
                "try { await tools.call('forbidden') } catch (error) { return error.message }",
                "Not for you.",
            ),
            ("", "The script has ended, and returned nothing."),
        ] {
            assert_eq!(returned(&client, code).await, text);
        }
        assert_eq!(
            run(&client, "return { a: 1 }").await.structured_content,
            Some(json!({ "a": 1 }))
        );
        assert_says(
            returned(&client, "console.log('seen', { a: 1 }); return 1").await,
            &["seen {\"a\":1}"],
        );
    }
}

#[tokio::test]
async fn no_number_is_rounded_in_silence() {
    let (client, _) = connect(Code::new(), Era::Modern).await;
    let twice = "return tools.call('echo', { number: await tools.call('echo', { number: 9007199254740993n }) })";
    assert_eq!(returned(&client, twice).await, "9007199254740993");
    assert_eq!(
        returned(&client, "return JSON.parse('[9007199254740993]')").await,
        "[9007199254740993]"
    );
    assert_says(
        failure(&client, "await tools.call('echo', { number: 9007199254740993 })").await,
        &["BigInt"],
    );
    assert_says(failure(&client, "await tools.call('echo', { number: 0 / 0 })").await, &["NaN"]);
}

#[tokio::test]
async fn calls_that_are_joined_run_together() {
    let (client, _) = connect(Code::new(), Era::Modern).await;
    let code =
        "return (await Promise.all(Array.from({ length: 300 }, () => tools.call('meet')))).length";
    assert_eq!(returned(&client, code).await, "300");
}

#[tokio::test]
async fn a_question_pauses_the_script_without_repeating_anything() {
    for era in ERAS {
        let (client, user) = connect(Code::new(), era).await;
        user.accept().decline().accept();
        let code = "const keys = new Set();
            for (const bill of ['a', 'b', 'c']) keys.add(await tools.call('pay', { bill }).catch(() => 'no'));
            return [keys.size, await tools.call('payments')]";
        assert_eq!(returned(&client, code).await, r#"[3,"a,c"]"#);
        assert_eq!(user.questions().len(), 3);
    }
}

#[tokio::test]
async fn each_call_has_its_own_journal() {
    for era in ERAS {
        let (client, user) = connect(Code::new(), era).await;
        user.accept().accept();
        let code = "return Promise.all(['a', 'b'].map(bill => tools.call('pay_again', { bill })))";
        assert_eq!(returned(&client, code).await, r#"["a","b"]"#);
    }
}

#[tokio::test]
async fn a_failure_gives_its_line_with_the_calls_that_have_acted() {
    let (client, user) = connect(Code::new(), Era::Modern).await;
    user.accept();
    let code = "await tools.call('echo', { number: 1 });\nawait tools.call('pay', { bill: 'rent' });\nawait tools.call('echo', {});";
    let acted = "already acted, so do not repeat them:\n- pay {\"bill\":\"rent\"}";
    assert_says(failure(&client, code).await, &["line 3", "number", acted, "1 of echo"]);
    for (code, phrases) in [
        ("\nconst a = ;", ["line 2", "SyntaxError"]),
        ("\n\nnull.a", ["line 3", "TypeError"]),
        ("tools.call('nothing'); return 1", ["line 1", "nothing"]),
        ("return { late: tools.call('payments') }", ["failed", "not been awaited"]),
        ("await new Promise(() => {})", ["failed", "nothing will settle"]),
        ("throw 'up'", ["failed", "it threw \"up\""]),
    ] {
        assert_says(failure(&client, code).await, &phrases);
    }
}

#[tokio::test]
async fn a_failure_tells_refused_calls_from_those_that_may_have_acted() {
    for era in ERAS {
        let (client, user) = connect(Code::new(), era).await;
        user.decline();
        let code =
            "for (const [name, bill] of [['pay', 'rent'], ['forbidden'], ['pay'], ['nothing']])
                await tools.call(name, { bill }).catch(() => {});
            throw 'up'";
        let report = failure(&client, code).await;
        let (begun, refused) = report.split_once("were refused, and did nothing:").unwrap();
        assert_says(begun, &["may still have acted:\n- pay {\"bill\":\"rent\"}"]);
        assert_says(refused, &["- forbidden {}", "- pay {}", "- nothing {}"]);
    }
}

#[tokio::test]
async fn a_script_that_is_given_up_at_a_question_lists_its_calls() {
    let server = serving(Code::new().over(routes![pay, export])).state(Paid::default());
    let mut wire = Wire::to(&server.build().unwrap());
    wire.handshake("2025-11-25").await;
    let code = "await tools.call('export'); await tools.call('pay', { bill: 'rent' })";
    let params = json!({ "name": "run_code", "arguments": { "code": code } });
    let question = wire.ask(&wire::request(1, "tools/call", params)).await;
    let error = json!({ "code": -32603, "message": "broken" });
    let result = wire.ask(&json!({ "jsonrpc": "2.0", "id": question["id"], "error": error })).await;
    let phrases = ["broken", "do not repeat them:\n- export {}", "may have acted:\n- pay"];
    assert_says(wire::text(&result), &phrases);
}

#[tokio::test]
async fn a_long_error_leaves_room_for_the_list_of_calls() {
    let (client, _) = connect(Code::new(), Era::Modern).await;
    let report =
        failure(&client, "await tools.call('export'); throw Error('e'.repeat(9000))").await;
    assert!(report.len() < 1200 && report.ends_with("- export {}"), "{report}");
}

#[tokio::test]
async fn a_repeated_argument_of_a_script_or_a_search_is_refused() {
    let server = serving(Code::new().over(routes![export])).build().unwrap();
    let mut wire = Wire::to(&server);
    for (tool, member) in [("run_code", "code"), ("call_tool", "name"), ("search_tools", "query")] {
        let call = wire::call(1, tool, json!({ member: "export", "TWIN": "1" })).to_string();
        wire.send_bytes(call.replace("TWIN", member) + "\n").await;
        assert_says(wire::text(&wire.receive().await), &[member, "is repeated"]);
    }
}

#[tokio::test]
async fn a_script_has_nothing_but_tools() {
    let (client, _) = connect(Code::new(), Era::Modern).await;
    let kinds = "return [typeof require, typeof process, typeof fetch, typeof std, typeof os, typeof setTimeout]";
    assert_eq!(returned(&client, kinds).await, json!(vec!["undefined"; 6]).to_string());
    for module in ["std", "qjs:os", "node:fs", "/etc/hostname"] {
        failure(&client, &format!("await import('{module}')")).await;
    }
}

#[tokio::test]
async fn each_limit_costs_one_call() {
    let code = Code::new()
        .cpu_time(Duration::from_secs(1))
        .memory_bytes(8 << 20)
        .calls(5)
        .output_bytes(100);
    let (client, _) = connect(code, Era::Modern).await;
    for (code, phrase) in [
        ("for (;;) try { for (;;); } catch {}", "CPU time"),
        ("await tools.call('payments'); for (;;) await 0", "CPU time"),
        ("const all = []; for (;;) all.push('x'.repeat(1 << 16) + all.length)", "memory limit"),
        ("(function again() { again() })()", "stack"),
        ("for (;;) await tools.call('payments').catch(() => {})", "may make 5 calls"),
        ("return 'x'.repeat(101)", "may return 100"),
    ] {
        assert_says(failure(&client, code).await, &[phrase]);
        assert_eq!(returned(&client, "return 1").await, "1");
    }
}
