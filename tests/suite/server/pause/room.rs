//! How many handlers may pause, and what happens at each limit.

use super::*;

#[tokio::test]
async fn a_request_counts_for_the_memory_that_it_takes_once_decoded() {
    let (server, _) = server(routes());
    let mut wire =
        Wire::to(&server.limits(Limits::default().paused_bytes(1 << 20)).build().unwrap());
    let mut call = wire::call(1, "pay", json!({}));
    call["params"]["inputResponses"] = json!({ "unasked": vec![0; 50_000] });
    assert_says(wire::text(&wire.ask(&call).await), &["too large to wait"]);
}

#[tokio::test]
async fn one_caller_cannot_use_up_the_room_of_the_others() {
    let (server, _) = server(routes());
    let server = with_callers(server).limits(Limits::default().paused_calls(8));
    let mut wire = Wire::to(&server.build().unwrap());
    let mut last = Value::Null;
    for _ in 0..4 {
        last = wire.ask(&call_as("ann")).await;
    }
    assert_says(
        wire::text(&wire.ask(&call_as("ann")).await),
        &["Too many calls of yours", "Pay a?"],
    );
    assert_eq!(wire.ask(&call_as("bo")).await["result"]["resultType"], "input_required");

    // A call keeps its place from one question to the next.
    for _ in 0..3 {
        last = wire.ask(&wire::retry(&call_as("ann"), &last, answer("accept"))).await;
    }
    assert_eq!(wire::text(&last), "paid");
}

#[tokio::test]
async fn one_caller_of_a_gateway_cannot_use_up_the_gateways_room() {
    let (server, _) = server(routes());
    let mut wire = Wire::to(&server.limits(Limits::default().paused_calls(64)).build().unwrap());
    let mut pauses = async |name: String| {
        let params = json!({ "name": "pay", "_meta": { "mcplane/onBehalfOf": name } });
        wire.ask(&wire::modern(1, "tools/call", params)).await["result"]["requestState"].is_string()
    };
    let mut paused = 0;
    while pauses("ann".into()).await {
        paused += 1;
    }
    assert_eq!(paused, 16);
    // However many names it gives, the gateway gets only its own share.
    while pauses(format!("caller {paused}")).await {
        paused += 1;
    }
    assert_eq!(paused, 32);
}

#[tokio::test]
async fn the_open_questions_of_a_legacy_client_hold_up_no_other_call() {
    let (server, _) = server(routes());
    let mut wire = Wire::to(&server.limits(Limits::default().running_requests(2)).build().unwrap());
    wire.handshake("2025-11-25").await;
    for id in 0..10 {
        let question = wire.ask(&wire::request(id, "tools/call", json!({ "name": "pay" }))).await;
        assert_says(question, &["Pay a?"]);
    }
    assert!(wire.ask(&wire::request(10, "tools/list", json!({}))).await["result"].is_object());
}

#[tokio::test]
async fn a_call_may_ask_a_hundred_questions() {
    #[tool]
    async fn many(ctx: Context) -> Result<usize> {
        let mut confirmed = 0;
        for _ in 0..100 {
            confirmed += usize::from(ctx.confirm("One more?").await?);
        }
        Ok(confirmed)
    }

    testing::both_eras_resending(
        || serving(routes![many]),
        async |client, user| {
            for _ in 0..100 {
                user.accept();
            }
            assert_eq!(client.call::<usize>("many", ()).await.unwrap(), 100);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_yes_is_carried_out_when_there_is_no_room_for_its_task() {
    let (server, ledger) = server(routes());
    let mut wire = Wire::to(&server.limits(Limits::default().tasks(1)).build().unwrap());
    let can = json!({ "elicitation": {}, "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": can });
    let call = |name| wire::modern(1, "tools/call", json!({ "name": name, "_meta": meta }));
    let mut response = wire.ask(&call("pay_before_task")).await;
    assert_eq!(wire.ask(&call("transfer_in_task")).await["result"]["resultType"], "task");
    for _ in 0..3 {
        response =
            wire.ask(&wire::retry(&call("pay_before_task"), &response, answer("accept"))).await;
    }
    assert_eq!((wire::text(&response), &*ledger.take()), ("paid", "start,a,b,c"));
}
