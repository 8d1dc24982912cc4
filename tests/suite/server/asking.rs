//! The kinds of question, in both eras.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU32, Ordering::SeqCst},
};

use mcplane::{
    Era, Limits, Revision,
    prelude::*,
    protocol::{CreateMessageParams, ElicitParams, InputRequiredResult},
    testing,
    transport::Memory,
};
use mcplane_tests::{
    sampler::{self, Probe},
    wire::{self, Wire},
};
use serde_json::json;

use crate::{assert_says, client, serving};

#[tokio::test]
async fn each_kind_of_question_gets_its_answer() {
    testing::both_eras(sampler::server, async |client, user| {
        let ask = async |tool| client.call::<String>(tool, ()).await.unwrap();
        user.fill(json!({ "fullName": "고객", "hobby": "chess" })).decline().cancel();
        assert_eq!(ask("survey").await, "고객 None Chess false");
        assert_eq!(ask("survey").await, "Declined");
        assert_eq!(ask("survey").await, "Cancelled");
        user.fill(json!({ "all": ["rowing", "chess"] })).accept();
        assert_eq!(ask("hobbies").await, "Some([Rowing, Chess])");
        assert_eq!(ask("visit").await, "Accepted(())");
        user.model_says("Short.").model_says("Looked.").works_in(["file:///a", "file:///b"]);
        assert_eq!(ask("summarise").await, "Short.");
        assert_eq!(ask("delegate").await, "Looked.");
        assert_eq!(user.samplings()[1].tools.as_ref().unwrap()[0].name, "look");
        assert_eq!(ask("folders").await, "file:///a file:///b");
    })
    .await;
}

#[tokio::test]
async fn a_form_is_flat_and_titles_its_choices_as_each_revision_can() {
    let server = sampler::server().build().unwrap();
    let titled = json!({ "type": "string", "oneOf": [
        { "const": "chess", "title": "Playing chess" }, { "const": "rowing", "title": "Rowing a boat" },
    ] });
    let named = json!({ "type": "string", "enum": ["chess", "rowing"], "enumNames": ["Playing chess", "Rowing a boat"] });
    for (revision, hobby) in [(Revision::V2026_07_28, titled), (Revision::V2025_06_18, named)] {
        let (client, user) = testing::connect(&server, revision).await;
        user.decline();
        client.call_tool("survey", ()).await.unwrap();
        let fields = json!({
            "fullName": { "type": "string", "description": "What to call you." },
            "age": { "type": "integer", "minimum": 18, "maximum": 255 },
            "hobby": hobby,
            "subscribe": { "type": "boolean", "default": false },
        });
        let expected =
            json!({ "type": "object", "properties": fields, "required": ["fullName", "hobby"] });
        assert_eq!(json!(user.questions()[0].requested_schema), expected);
    }
}

#[tokio::test]
async fn an_answer_that_does_not_fit_is_asked_for_again() {
    testing::both_eras(sampler::server, async |client, user| {
        user.fill(json!({ "fullName": "A", "hobby": "chess", "age": 17 }));
        user.fill(json!({ "fullName": "A", "hobby": "chess", "age": "18" }));
        assert_eq!(client.call::<String>("survey", ()).await.unwrap(), "A Some(18) Chess false");
    })
    .await;
}

#[tool]
async fn careless(ctx: Context, probe: &Probe) {
    if ctx.confirm("Go?").await.unwrap_or(true) {
        probe.acted.fetch_add(1, SeqCst);
    }
}

#[tokio::test]
async fn a_client_that_cannot_be_asked_is_told_so_and_nothing_happens() {
    let probe = Probe::new();
    let server = serving(routes![careless]).state(probe.clone()).build().unwrap();
    let connect = async |era| {
        let (ours, theirs) = Memory::pair();
        tokio::spawn(server.serve(theirs));
        client().revision(era).connect(ours).await.unwrap()
    };
    let Err(mcplane::client::ClientError::Rpc(error)) =
        connect(Era::Modern).await.call_tool("careless", ()).await
    else {
        panic!("the call was not refused");
    };
    assert_eq!(error.code, -32021);
    assert_says(&error.message, &["\"Go?\""]);
    assert_eq!(
        error.data,
        Some(json!({ "requiredCapabilities": { "elicitation": { "form": {} } } }))
    );

    let result = connect(Era::Legacy).await.call_tool("careless", ()).await.unwrap();
    assert!(result.failed());
    assert_says(result.text(), &["form elicitation", "\"Go?\"", "not carried out"]);

    // This revision has no elicitation, whatever the client declares.
    let (old, _) = testing::connect(&server, Revision::V2025_03_26).await;
    assert!(old.call_tool("careless", ()).await.unwrap().failed());
    assert_eq!(probe.actions(), 0);
}

#[tool]
async fn joined(ctx: Context) -> Result<String> {
    let (sure, draft) = tokio::join!(
        ctx.confirm("Sure?").key("sure"),
        ctx.sample(CreateMessageParams::prompt("Draft it.", 10)).key("draft"),
    );
    Ok(format!("{} {}", sure?, draft?.text()))
}

#[tokio::test]
async fn joined_questions_go_in_one_round_and_only_a_missing_answer_is_asked_again() {
    let mut wire = Wire::to(&serving(routes![joined]).build().unwrap());
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": { "elicitation": {}, "sampling": {} } });
    let mut call = wire::modern(1, "tools/call", json!({ "name": "joined", "_meta": meta }));
    let first = wire.ask(&call).await;
    assert!(first["result"]["inputRequests"].as_object().unwrap().keys().eq(["draft", "sure"]));

    call["params"]["requestState"] = first["result"]["requestState"].clone();
    call["params"]["inputResponses"] = json!({ "sure": { "action": "accept" }, "surplus": 1 });
    let second = wire.ask(&call).await;
    assert!(second["result"]["inputRequests"].as_object().unwrap().keys().eq(["draft"]));

    let draft = json!({ "model": "m", "role": "assistant", "content": { "type": "text", "text": "Done." } });
    assert_eq!(wire::text(&wire.ask(&wire::retry(&call, &second, draft)).await), "true Done.");
}

#[tool(replay)]
async fn interview(ctx: Context, quotes: &AtomicU32) -> Result<String> {
    ctx.log(LogLevel::Info, "before").await;
    ctx.progress(1, 3).await;
    let quote = ctx.once("quote", async { Ok::<_, Error>(quotes.fetch_add(1, SeqCst)) }).await?;
    let mut more = 0;
    while ctx.confirm(format!("More at {quote}?")).await? {
        more += 1;
        ctx.log(LogLevel::Info, format!("more {more}")).await;
    }
    ctx.progress(2, 3).await;
    Ok(format!("{more} at {quote}"))
}

#[tokio::test]
async fn replayed_code_repeats_no_step_log_or_progress() {
    let server = || serving(routes![interview]).state(AtomicU32::new(7));
    testing::both_eras(server, async |client, user| {
        user.accept().accept().decline();
        let progress = Arc::new(Mutex::new(Vec::new()));
        let seen = progress.clone();
        let call = client
            .call::<String>("interview", ())
            .on_progress(move |p| seen.lock().unwrap().push(p.progress));
        assert_eq!(call.await.unwrap(), "2 at 7");
        assert_eq!(*progress.lock().unwrap(), [1.0, 2.0]);
        assert!(user.logs().iter().map(|log| &log.data).eq(["before", "more 1", "more 2"].iter()));
    })
    .await;
}

#[tool(replay)]
async fn restless(ctx: Context, runs: &AtomicU32) -> Result<bool> {
    Ok(ctx.confirm(format!("Run {}?", runs.fetch_add(1, SeqCst))).await?)
}

#[tokio::test]
async fn a_question_that_keeps_changing_ends_at_the_round_limit() {
    let server = || {
        serving(routes![restless])
            .state(AtomicU32::new(0))
            .limits(Limits::default().input_rounds(2))
    };
    testing::both_eras(server, async |client, user| {
        user.accept().accept();
        assert_says(client.call::<bool>("restless", ()).await.unwrap_err(), &["after 2 rounds"]);
    })
    .await;
}

#[tool]
async fn by_hand(ctx: Context) -> Result<String> {
    match (ctx.input_responses().get("name"), ctx.request_state()) {
        (Some(answer), Some(state)) => Ok(format!("{} {state}", answer["content"]["name"])),
        _ => {
            let form = json!({ "type": "object", "properties": { "name": { "type": "string" } } });
            let question =
                ElicitParams::new("Who?").requested_schema(form.as_object().unwrap().clone());
            Err(Error::input_required(
                InputRequiredResult::new().ask("name", question).request_state("kept"),
            ))
        }
    }
}

#[resource("app://guarded", cache = mcplane::protocol::CacheHint::public(std::time::Duration::MAX))]
async fn guarded(ctx: Context) -> Result<Option<&'static str>> {
    Ok(ctx.confirm("Reveal?").await?.then_some("Revealed."))
}

#[prompt]
async fn embedding() -> Message {
    Message::resource("app://guarded")
}

#[tokio::test]
async fn a_handler_may_ask_by_hand_and_resources_and_prompts_may_ask_too() {
    testing::both_eras(
        || serving(routes![by_hand, guarded, embedding]),
        async |client, user| {
            user.fill(json!({ "name": "A" })).accept().accept();
            assert_eq!(client.call::<String>("by_hand", ()).await.unwrap(), r#""A" kept"#);
            let read = client.read_resource("app://guarded").await.unwrap();
            assert_eq!((read.text().as_str(), read.ttl_ms.unwrap_or(0)), ("Revealed.", 0));
            let prompt = client.get_prompt("embedding", ()).await.unwrap();
            assert_eq!(prompt.messages[0].content.as_text(), Some("Revealed."));
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_legacy_client_that_refuses_or_never_answers_ends_the_call() {
    let probe = Probe::new();
    let limits = Limits::default().input_time(std::time::Duration::from_secs(30));
    let mut wire = Wire::to(&sampler::with_probe(&probe).limits(limits).build().unwrap());
    wire.handshake("2025-11-25").await;
    let call =
        wire::request(1, "tools/call", json!({ "name": "refund", "arguments": { "dollars": 5 } }));
    let question = wire.ask(&call).await;
    wire.refuse(&question, -1, json!(null)).await;
    assert_says(
        wire::text(&wire.receive().await),
        &["did not answer elicitation/create", "refused"],
    );

    let question = wire.ask(&call).await;
    assert_eq!(wire.expect("notifications/cancelled").await["params"]["requestId"], question["id"]);
    assert_says(wire::text(&wire.receive().await), &["within 30s"]);
    assert_eq!(probe.actions(), 0);
}

#[tool(replay)]
async fn stepping(ctx: Context, runs: &AtomicU32, how: String) -> Result<u32> {
    let reserve = async || match runs.fetch_add(1, SeqCst) {
        0 => Err(Error::tool("Try again.")),
        number => Ok(number),
    };
    let mut reserved = ctx.once("reserve", reserve()).await;
    if reserved.is_err() || how == "twice" {
        reserved = ctx.once("reserve", reserve()).await;
    }
    match how.as_str() {
        "asks" => ctx.once("ask", ctx.confirm("Inside?").into_future()).await?,
        _ => reserved.is_ok() && ctx.confirm("Keep it?").await?,
    };
    reserved
}

#[tokio::test]
async fn a_failed_step_may_be_tried_again_and_a_misused_one_is_an_error() {
    testing::both_eras(
        || serving(routes![stepping]).state(AtomicU32::new(0)),
        async |client, user| {
            user.accept();
            assert_eq!(client.call::<u32>("stepping", json!({ "how": "well" })).await.unwrap(), 1);
            for how in ["twice", "asks"] {
                assert_says(
                    client.call::<u32>("stepping", json!({ "how": how })).await.unwrap_err(),
                    &["Internal error"],
                );
            }
        },
    )
    .await;
}
