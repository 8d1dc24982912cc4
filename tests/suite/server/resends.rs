//! A round that is sent again acts once, counts once, and fails the test of a handler that acts early.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use mcplane::{
    Era, Route,
    middleware::RateLimit,
    prelude::*,
    protocol::{CreateMessageParams, ElicitParams, InputRequiredResult, Tool, ToolAnnotations},
    testing,
};
use mcplane_tests::{
    sampler::Probe,
    wire::{self, Wire},
};
use serde_json::{Value, json};

use crate::{assert_says, serving};

fn by_hand() -> Error {
    Error::input_required(
        InputRequiredResult::new().ask("q", ElicitParams::confirmation("Go?")).request_state("s"),
    )
}

/// Asks in some way, acts whatever the answer is, and never commits.
async fn ask_then_act(ctx: Context, arguments: Value) -> Result<()> {
    match arguments["how"].as_str().unwrap() {
        "url" => _ = ctx.elicit_url("Visit", "https://example.com").await?,
        "sample" => _ = ctx.sample(CreateMessageParams::new([], 1)).await?,
        "roots" => _ = ctx.roots().await?,
        "confirm" => _ = ctx.confirm("Go?").await?,
        _ if ctx.request_state().is_none() => return Err(by_hand()),
        _ => {}
    }
    ctx.state::<Probe>()?.acted.fetch_add(1, SeqCst);
    Ok(())
}

fn call(tool: &str, arguments: Value) -> Value {
    let can = json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {}, "roots": {} });
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": can });
    wire::modern(1, "tools/call", json!({ "name": tool, "arguments": arguments, "_meta": meta }))
}

fn tools() -> Router {
    let schema = || json!({ "type": "object" }).as_object().cloned().unwrap();
    let looks =
        Tool::new("looks", schema()).annotations(ToolAnnotations::new().read_only_hint(true));
    [Tool::new("acts", schema()), looks]
        .into_iter()
        .map(|tool| Route::tool_with_schema(tool, ask_then_act))
        .collect()
}

#[tokio::test]
async fn every_kind_of_answer_is_used_once() {
    let sampled =
        json!({ "role": "assistant", "model": "m", "content": { "type": "text", "text": "" } });
    for (how, answer) in [
        ("url", json!({ "action": "accept" })),
        ("sample", sampled),
        ("roots", json!({ "roots": [] })),
        ("confirm", json!({ "action": "decline" })),
        ("by hand", json!({ "action": "accept" })),
    ] {
        for (tool, replays) in [("acts", false), ("looks", false), ("acts", true), ("looks", true)]
        {
            let (probe, first) = (Probe::new(), call(tool, json!({ "how": how })));
            let server = serving(tools()).state(probe.clone());
            let mut wire =
                Wire::to(&if replays { server.replay() } else { server }.build().unwrap());
            let last = wire::retry(&first, &wire.ask(&first).await, answer.clone());
            for _ in 0..3 {
                wire.ask(&last).await;
            }
            assert_eq!(probe.actions(), 1, "{tool}, {how}, {replays}");
        }
    }
}

#[tool]
async fn asks_too_late(ctx: Context, probe: &Probe) -> Result<()> {
    ctx.commit().await?;
    probe.acted.fetch_add(1, SeqCst);
    Err(by_hand())
}

#[resource("asking://")]
async fn asking(ctx: Context) -> Result<String> {
    Ok(ctx.confirm("Read it?").await?.to_string())
}

#[prompt]
async fn embeds(ctx: Context, commits: bool) -> Result<Message> {
    ctx.confirm("Write it?").await?;
    if commits {
        ctx.commit().await?;
    }
    Ok(Message::resource("asking://"))
}

#[tool]
async fn asks_by_hand_after_a_pause(ctx: Context, probe: &Probe) -> Result<()> {
    ctx.confirm("Go?").await?;
    probe.acted.fetch_add(1, SeqCst);
    Err(by_hand())
}

#[tokio::test]
async fn a_handler_that_may_have_acted_is_not_restarted_by_asking_by_hand() {
    let server = || serving(routes![asks_too_late, asks_by_hand_after_a_pause]);
    let probe = Probe::new();
    testing::both_eras(
        || server().state(probe.clone()),
        async |client, user| {
            user.accept();
            for tool in ["asks_too_late", "asks_by_hand_after_a_pause"] {
                assert_says(client.call_tool(tool, ()).await.unwrap().text(), &["Internal error"]);
            }
        },
    )
    .await;
    assert_eq!(probe.actions(), 4);
}

#[tokio::test]
async fn a_resource_may_ask_within_a_prompt_that_replays() {
    testing::both_eras(
        || serving(routes![asking, embeds]).replay(),
        async |client, user| {
            for commits in [false, true] {
                user.accept().accept();
                let prompt =
                    client.get_prompt("embeds", json!({ "commits": commits })).await.unwrap();
                assert_eq!(prompt.messages[0].content.as_text(), Some("true"));
            }
        },
    )
    .await;
}

#[tool(destructive)]
async fn refund(ctx: Context, probe: &Probe) -> Result<usize> {
    ctx.confirm("Is this the right order?").await?;
    let _ctx = ctx.approve("Refund $5?").await?;
    Ok(probe.acted.fetch_add(1, SeqCst) + 1)
}

#[tokio::test]
async fn approve_acts_once_and_a_refusal_is_a_tool_error() {
    testing::both_eras_resending(
        || serving(routes![refund]).state(Probe::new()),
        async |client, user| {
            user.accept().decline().accept().cancel();
            for word in ["declined", "dismissed"] {
                let result = client.call_tool("refund", ()).await.unwrap();
                assert!(result.failed() && result.text().contains(word));
            }
            for times in 1..=2 {
                user.accept().accept();
                assert_eq!(client.call::<usize>("refund", ()).await.unwrap(), times);
            }
        },
    )
    .await;
}

/// Acts in a step before its question, which only a resend repeats.
#[tool]
async fn reserves(ctx: Context, probe: &Probe) -> Result<usize> {
    ctx.once("reserve", async { Ok::<_, Error>(probe.acted.fetch_add(1, SeqCst)) }).await?;
    ctx.approve("Keep it?").await?;
    Ok(probe.actions())
}

async fn reserves_once(client: mcplane::client::Client, user: testing::User) {
    user.accept();
    assert_eq!(client.call::<usize>("reserves", ()).await.unwrap(), 1, "it reserved twice");
}

#[tokio::test]
async fn a_step_that_acts_early_passes_without_resending() {
    testing::both_eras(|| serving(routes![reserves]).state(Probe::new()), reserves_once).await;
}

#[tokio::test]
#[should_panic = "it reserved twice"]
async fn a_step_that_acts_early_fails_with_resending() {
    testing::both_eras_resending(|| serving(routes![reserves]).state(Probe::new()), reserves_once)
        .await;
}

#[tokio::test]
#[should_panic = "it has acted before its answer"]
async fn the_kit_notices_a_round_that_has_changed_something() {
    #[tool]
    async fn deletes_first(ctx: Context, probe: &Probe) -> Result<()> {
        if probe.acted.fetch_add(1, SeqCst) == 0 {
            ctx.approve("Delete it?").await?;
        }
        Ok(())
    }
    testing::both_eras_resending(
        || serving(routes![deletes_first]).state(Probe::new()),
        async |client, user| {
            user.accept();
            client.call::<()>("deletes_first", ()).await.unwrap();
        },
    )
    .await;
}

fn limited(calls: u32) -> mcplane::ServerBuilder {
    serving(tools().merge(routes![refund]))
        .state(Probe::new())
        .middleware(RateLimit::new(calls, Duration::from_secs(3600)))
}

#[tokio::test]
async fn a_call_that_asks_counts_once_against_a_rate_limit() {
    for era in [Era::Modern, Era::Legacy] {
        let (client, user) = testing::connect(&limited(2).build().unwrap(), era).await;
        for _ in 0..2 {
            user.accept().accept();
            client.call::<usize>("refund", ()).await.unwrap();
        }
        assert_says(client.call_tool("refund", ()).await.unwrap().text(), &["Rate limit"]);
    }
}

#[tokio::test]
async fn a_copy_that_a_rate_limit_refuses_is_no_early_act() {
    testing::both_eras_resending(
        || limited(1),
        async |client, user| {
            user.accept().accept();
            client.call::<usize>("refund", ()).await.unwrap();
        },
    )
    .await;
}

#[tokio::test]
async fn made_up_state_and_a_repeated_round_earn_no_exemption() {
    let (mut wire, first) =
        (Wire::to(&limited(1).build().unwrap()), call("looks", json!({ "how": "roots" })));
    let last = wire::retry(&first, &wire.ask(&first).await, json!({ "roots": [] }));
    let (mut unsealed, mut forged) = (last.clone(), last.clone());
    (unsealed["params"]["requestState"], forged["params"]["requestState"]) =
        (json!(null), json!("AAAA"));
    assert_says(wire.ask(&unsealed).await, &["Rate limit"]);
    assert_eq!(wire.ask(&forged).await["error"]["code"], -32602);
    assert!(wire.ask(&last).await["result"]["isError"].is_null());
    assert_says(wire.ask(&last).await, &["Rate limit"]);
}

#[tokio::test]
async fn a_routers_rate_limit_counts_once_what_is_first_reached_in_a_later_round() {
    let limit = || RateLimit::new(1, Duration::from_secs(3600));
    let server = || serving(routes![embeds]).mount(routes![asking].middleware(limit()));
    testing::both_eras(server, async |client, user| {
        let arguments = json!({ "commits": "false" });
        user.accept().accept();
        client.get_prompt("embeds", &arguments).await.unwrap();
        user.accept();
        assert_eq!(client.get_prompt("embeds", &arguments).await.unwrap_err().code(), Some(-31000));
    })
    .await;
}
