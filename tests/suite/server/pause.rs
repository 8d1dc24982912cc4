//! A question pauses its handler, and a yes is final.

mod room;

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane::{
    Caller, Era, Limits, MemoryBus, MemoryStore, Request, Response, ServerBuilder,
    client::Started,
    middleware::{Next, Timeout},
    prelude::*,
    protocol::TaskStatus,
    source::{Arguments, Claims, Mounted, Source},
    testing,
};
use mcplane_tests::wire::{self, Wire, bounded};
use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use crate::{assert_says, serving, with_callers};

const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];

/// All that the handlers have done.
#[derive(Default)]
struct Ledger(watch::Sender<Vec<String>>);

impl Ledger {
    fn act(&self, what: impl Into<String>) {
        self.0.send_modify(|acts| acts.push(what.into()));
    }

    fn take(&self) -> String {
        self.0.send_replace(Vec::new()).join(",")
    }

    async fn until(&self, what: &str) {
        let mut acts = self.0.subscribe();
        bounded(acts.wait_for(|acts| acts.iter().any(|act| act == what))).await.unwrap();
    }
}

/// Notes that its handler is gone.
struct Gone<'a>(&'a Ledger);

impl Drop for Gone<'_> {
    fn drop(&mut self) {
        self.0.act("gone");
    }
}

async fn pay_bills(ctx: &Context, ledger: &Ledger) -> Result<&'static str> {
    ledger.act("start");
    for bill in ["a", "b", "c"] {
        if ctx.confirm(format!("Pay {bill}?")).await? {
            ledger.act(bill);
        }
    }
    Ok("paid")
}

#[tool]
async fn pay(ctx: Context, ledger: &Ledger) -> Result<&'static str> {
    pay_bills(&ctx, ledger).await
}

#[tool(task)]
async fn pay_in_task(ctx: Context, ledger: &Ledger) -> Result<&'static str> {
    pay_bills(&ctx, ledger).await
}

#[tool(task, ask_first)]
async fn pay_before_task(ctx: Context, ledger: &Ledger) -> Result<&'static str> {
    pay_bills(&ctx, ledger).await?;
    ctx.commit().await?;
    sleep(Duration::from_secs(1)).await;
    Ok("paid")
}

#[tool(replay)]
async fn pay_by_replay(ctx: Context, ledger: &Ledger) -> Result<&'static str> {
    pay_bills(&ctx, ledger).await
}

#[resource("bills://")]
async fn bills(ctx: Context, ledger: &Ledger) -> Result<&'static str> {
    pay_bills(&ctx, ledger).await
}

#[prompt]
async fn report(ctx: Context, ledger: &Ledger) -> Result<Message> {
    ledger.act("write");
    ctx.confirm("Add the bills?").await?;
    Ok(Message::resource("bills://"))
}

async fn move_money(ledger: &Ledger) {
    ledger.act("debit");
    sleep(Duration::from_secs(120)).await;
    ledger.act("credit");
}

/// Acts in two steps after a yes, and then asks again.
async fn transfer_and_ask(ctx: &Context, ledger: &Ledger, joins: bool) -> Result<()> {
    let _gone = Gone(ledger);
    if !ctx.confirm("Transfer?").await? {
        ledger.act("declined");
        std::future::pending::<()>().await;
    }
    if joins {
        tokio::join!(move_money(ledger), ctx.confirm("Receipt?")).1?;
    } else {
        move_money(ledger).await;
        ctx.confirm("Receipt?").await?;
    }
    ledger.act("receipt");
    Ok(())
}

#[tool]
async fn transfer(ctx: Context, ledger: &Ledger, #[serde(default)] joins: bool) -> Result<()> {
    transfer_and_ask(&ctx, ledger, joins).await
}

#[tool(task)]
async fn transfer_in_task(ctx: Context, ledger: &Ledger) -> Result<()> {
    transfer_and_ask(&ctx, ledger, false).await
}

#[tool(task)]
async fn impatient(ctx: Context, ledger: &Ledger) -> &'static str {
    let answer = tokio::time::timeout(Duration::from_secs(5), ctx.confirm("Quickly?")).await;
    ledger.act("went on");
    if answer.is_ok() { "answered" } else { "gave up" }
}

fn routes() -> Router {
    routes![pay, pay_in_task, pay_before_task, pay_by_replay, bills, report].merge(routes![
        transfer,
        transfer_in_task,
        impatient
    ])
}

fn server(routes: impl Into<Router>) -> (ServerBuilder, Arc<Ledger>) {
    let ledger = Arc::new(Ledger::default());
    (serving(routes).state(ledger.clone()), ledger)
}

fn answer(action: &str) -> Value {
    json!({ "action": action })
}

/// Makes a call and answers its first question, and gives the id of the request that is then running.
async fn call_and_answer(wire: &mut Wire, era: Era, params: Value, action: &str) -> u32 {
    if era == Era::Modern {
        let call = wire::modern(1, "tools/call", params);
        let retry = wire::retry(&call, &wire.ask(&call).await, answer(action));
        wire.send(&retry).await;
    } else {
        wire.handshake("2025-11-25").await;
        let question = wire.ask(&wire::request(1, "tools/call", params)).await;
        wire.reply(&question, answer(action)).await;
    }
    1
}

#[tokio::test(start_paused = true)]
async fn a_loop_pays_each_bill_once_in_every_kind_of_handler() {
    for era in ERAS {
        let (server, ledger) = server(routes());
        let (client, user) = testing::connect(&server.build().unwrap(), era).await;
        for tool in ["pay", "pay_in_task", "pay_before_task"] {
            user.accept().decline().accept();
            assert_eq!(client.call::<String>(tool, ()).await.unwrap(), "paid");
            assert_eq!(ledger.take(), "start,a,c", "{tool}, {era:?}");
        }
        user.accept().accept().accept();
        assert_eq!(client.read_resource("bills://").await.unwrap().text(), "paid");
        assert_eq!(ledger.take(), "start,a,b,c");

        user.accept().accept().accept().accept();
        client.get_prompt("report", ()).await.unwrap();
        assert_eq!(ledger.take(), "write,start,a,b,c");
    }
}

#[tokio::test]
async fn replay_is_chosen_by_name() {
    for era in ERAS {
        for (tool, is_whole_server) in [("pay_by_replay", false), ("pay", true)] {
            let (server, ledger) = server(routes());
            let server = if is_whole_server { server.replay() } else { server };
            let (client, user) = testing::connect(&server.build().unwrap(), era).await;
            user.decline().decline().accept();
            client.call::<String>(tool, ()).await.unwrap();
            assert_eq!(ledger.take(), "start,start,start,start,c");
        }
    }
}

/// Asks a question of its own before it passes a call on.
struct Toll(Mounted);

impl Source for Toll {
    fn claims(&self) -> Claims {
        self.0.claims()
    }

    fn inner(&self) -> Option<&Mounted> {
        Some(&self.0)
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        let ledger = ctx.state::<Ledger>()?;
        ctx.confirm("Pay the toll?").await?;
        ledger.act("toll");
        let response = self.0.call_tool(ctx, name, arguments).await;
        ledger.act("leave");
        response
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_runs_once_around_a_route_that_asks() {
    for era in ERAS {
        let (server, ledger) = server(routes().wrap(Toll).wrap(Toll));
        let (client, user) = testing::connect(&server.build().unwrap(), era).await;
        for tool in ["pay", "pay_by_replay", "pay_before_task"] {
            user.accept().accept().accept().decline().accept();
            assert_eq!(client.call::<String>(tool, ()).await.unwrap(), "paid");
            assert_eq!(ledger.take(), "toll,toll,start,a,c,leave,leave", "{tool}, {era:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn no_timeout_counts_the_time_that_the_user_takes() {
    let timeout = Timeout::new(Duration::from_secs(1));
    let (server, ledger) = server(routes().middleware(timeout).wrap(Toll).middleware(timeout));
    let mut wire = Wire::to(&server.middleware(timeout).build().unwrap());
    let call = wire::call(1, "pay", json!({}));
    let mut response = wire.ask(&call).await;
    for _ in 0..4 {
        sleep(Duration::from_secs(60)).await;
        response = wire.ask(&wire::retry(&call, &response, answer("accept"))).await;
    }
    assert_eq!((wire::text(&response), &*ledger.take()), ("paid", "toll,start,a,b,c,leave"));
}

#[tokio::test]
async fn a_handler_goes_on_within_the_middleware_of_the_request_that_answers() {
    tokio::task_local!(static ROUND: usize);

    #[tool]
    async fn rounds(ctx: Context) -> Result<String> {
        let before = ROUND.get();
        ctx.confirm("Go?").await?;
        Ok(format!("{before} {}", ROUND.get()))
    }

    let server = || {
        let count = Arc::new(Mutex::new(0));
        serving(routes![rounds]).middleware(move |request: Request, next: Next| {
            let mut count = count.lock().unwrap();
            *count += 1;
            ROUND.scope(*count, next.run(request))
        })
    };
    testing::both_eras(server, async |client, user| {
        user.accept();
        assert_eq!(client.call::<String>("rounds", ()).await.unwrap(), "1 2");
    })
    .await;
}

#[tokio::test]
async fn progress_after_an_answer_goes_to_the_request_that_brought_it() {
    #[tool]
    async fn reports(ctx: Context) -> Result<()> {
        ctx.confirm("Go?").await?;
        ctx.progress(1, 1).await;
        Ok(())
    }

    let mut wire = Wire::to(&serving(routes![reports]).build().unwrap());
    let call = wire::modern(
        1,
        "tools/call",
        json!({ "name": "reports", "_meta": { "progressToken": "old" } }),
    );
    let mut retry = wire::retry(&call, &wire.ask(&call).await, answer("accept"));
    retry["params"]["_meta"]["progressToken"] = json!("new");
    assert_eq!(wire.ask(&retry).await["params"]["progressToken"], "new");
}

#[tokio::test(start_paused = true)]
async fn after_a_yes_a_cancelled_handler_runs_to_its_next_question() {
    for era in ERAS {
        for replays in [false, true] {
            let (server, ledger) = server(routes());
            let mut wire =
                Wire::to(&if replays { server.replay() } else { server }.build().unwrap());
            let id = call_and_answer(&mut wire, era, json!({ "name": "transfer" }), "accept").await;
            ledger.until("debit").await;
            ledger.take();
            wire.send(&wire::cancel(id)).await;
            assert_eq!(wire.finish().await, [] as [Value; 0]);
            assert_eq!(ledger.take(), "credit,gone", "{era:?}, {replays}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_yes_work_that_is_joined_to_a_question_is_finished() {
    for era in ERAS {
        let (server, ledger) = server(routes());
        let mut wire = Wire::to(&server.build().unwrap());
        let params = json!({ "name": "transfer", "arguments": { "joins": true } });
        call_and_answer(&mut wire, era, params, "accept").await;
        assert_says(wire.receive().await, &["Receipt?"]);
        wire.finish().await;
        assert_eq!(ledger.take(), "debit,credit,gone", "{era:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_yes_a_timeout_does_not_cut_the_act() {
    for era in ERAS {
        let (server, ledger) = server(routes().middleware(Timeout::new(Duration::from_secs(1))));
        let mut wire = Wire::to(&server.build().unwrap());
        call_and_answer(&mut wire, era, json!({ "name": "transfer" }), "accept").await;
        assert_says(wire.receive().await, &["Timed out"]);
        ledger.until("gone").await;
        assert_eq!(ledger.take(), "debit,credit,gone");
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_no_a_cancellation_stops_the_handler() {
    for era in ERAS {
        let (server, ledger) = server(routes());
        let mut wire = Wire::to(&server.build().unwrap());
        let id = call_and_answer(&mut wire, era, json!({ "name": "transfer" }), "decline").await;
        ledger.until("declined").await;
        wire.send(&wire::cancel(id)).await;
        ledger.until("gone").await;
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_yes_a_task_can_be_cancelled_only_at_a_question() {
    let (server, ledger) = server(routes());
    let server = server.build().unwrap();
    let (client, _) = testing::connect(&server, Era::Modern).await;
    let Started::Task(task) = client.start("transfer_in_task", ()).await.unwrap() else { panic!() };
    let question = async || loop {
        match task.status().await.unwrap().input_requests {
            Some(questions) => break questions.into_keys().next().unwrap(),
            None => sleep(Duration::from_secs(1)).await,
        }
    };
    let answers = json!({ "taskId": task.id(), "inputResponses": { bounded(question()).await: answer("accept") } });
    client.request::<Value>("tasks/update", answers).await.unwrap();
    task.cancel().await.unwrap();
    bounded(question()).await;
    task.cancel().await.unwrap();
    ledger.until("gone").await;
    assert_eq!(ledger.take(), "debit,credit,gone");
    assert_eq!(task.status().await.unwrap().status, TaskStatus::CANCELLED);
}

#[tokio::test]
async fn no_round_of_a_paused_call_can_be_sent_twice() {
    let (server, ledger) = server(routes());
    let mut wire = Wire::to(&server.build().unwrap());
    let call = wire::call(1, "pay", json!({}));
    let mut response = wire.ask(&call).await;
    let mut rounds = Vec::new();
    for _ in 0..3 {
        rounds.push(wire::retry(&call, &response, answer("accept")));
        response = wire.ask(rounds.last().unwrap()).await;
        for used in &rounds {
            assert_says(wire::text(&wire.ask(used).await), &["answered already"]);
        }
    }
    assert_eq!((wire::text(&response), &*ledger.take()), ("paid", "start,a,b,c"));
}

fn call_as(caller: &str) -> Value {
    wire::modern(1, "tools/call", json!({ "name": "pay", "_meta": { "caller": caller } }))
}

#[tokio::test]
async fn a_handle_works_only_unaltered_for_its_own_call_and_caller() {
    let (server, ledger) = server(routes());
    let mut wire = Wire::to(&with_callers(server).build().unwrap());
    let call = call_as("ann");
    let retry = wire::retry(&call, &wire.ask(&call).await, answer("accept"));
    let state = retry["params"]["requestState"].as_str().unwrap();
    for (member, value, cause) in [
        ("/params/requestState", json!(state[..state.len() - 4]), "altered"),
        ("/params/name", json!("transfer"), "another request"),
        ("/params/_meta/caller", json!("bo"), "another caller"),
    ] {
        let mut forged = retry.clone();
        *forged.pointer_mut(member).unwrap() = value;
        assert_says(wire.ask(&forged).await, &[cause]);
    }
    assert_eq!(ledger.take(), "start");
    assert_says(wire.ask(&retry).await, &["Pay b?"]);
}

/// Has each call served by `guarded`, as a search does a call of the tool that it has found.
struct Dispatcher(Mounted);

impl Source for Dispatcher {
    fn claims(&self) -> Claims {
        self.0.claims()
    }

    fn inner(&self) -> Option<&Mounted> {
        Some(&self.0)
    }

    async fn call_tool(&self, ctx: Context, _: &str, arguments: Arguments) -> Result<Response> {
        self.0.call_tool(ctx, "guarded", arguments).await
    }
}

#[tokio::test]
async fn an_answer_needs_the_scopes_of_a_route_behind_a_wrapper() {
    #[tool(scopes = ["pay"])]
    async fn guarded(ctx: Context, ledger: &Ledger) -> Result<&'static str> {
        pay_bills(&ctx, ledger).await
    }

    let with_scope = async |mut request: Request, next: Next| {
        let scope = request.meta("scope").unwrap();
        request.insert(Caller::new("ann").with_scopes(scope.as_str()));
        next.run(request).await
    };
    let call = |scope| {
        wire::modern(1, "tools/call", json!({ "name": "pay", "_meta": { "scope": scope } }))
    };
    for answering_replica in [0, 1] {
        let (store, bus) = (MemoryStore::new(), MemoryBus::new());
        let mut replicas = [(); 2].map(|()| {
            let (server, ledger) = server(routes![pay, guarded].wrap(Dispatcher));
            let server = server.middleware(with_scope).state_keys([[1; 32]]);
            (Wire::to(&server.replica(store.clone(), bus.clone()).build().unwrap()), ledger)
        });
        let mut response = replicas[0].0.ask(&call("pay")).await;
        for scope in ["pay", "other"] {
            let retry = wire::retry(&call(scope), &response, answer("accept"));
            response = replicas[answering_replica].0.ask(&retry).await;
        }
        assert_eq!(response["error"]["code"], -31001, "{response}");
        assert_eq!(replicas[0].1.take(), "start,a");
    }
}

#[tokio::test(start_paused = true)]
async fn a_connection_does_not_wait_for_the_acts_of_another() {
    let (server, ledger) = server(routes());
    let server = server.build().unwrap();
    let (mut acting, mut idle) = (Wire::to(&server), Wire::to(&server));
    call_and_answer(&mut acting, Era::Modern, json!({ "name": "transfer" }), "accept").await;
    ledger.until("debit").await;
    idle.finish().await;
    assert_eq!(ledger.take(), "debit");
}

#[tokio::test]
async fn an_answer_after_a_restart_is_told_that_the_process_is_gone() {
    for keys in [vec![], vec![[1; 32]]] {
        let start = || {
            let (server, ledger) = server(routes());
            (Wire::to(&server.state_keys(keys.clone()).build().unwrap()), ledger)
        };
        let call = wire::call(1, "pay", json!({}));
        let retry = wire::retry(&call, &start().0.ask(&call).await, answer("accept"));
        let (mut wire, ledger) = start();
        assert_says(wire.ask(&retry).await, &["process that asked", "has ended", "may have acted"]);
        assert_eq!(ledger.take(), "");
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_gets_no_answer_is_dropped_after_input_time() {
    let (server, ledger) = server(routes());
    let limits = Limits::default().input_time(Duration::from_secs(30));
    let server = server.limits(limits).build().unwrap();
    let mut wire = Wire::to(&server);
    let (call, start) = (wire::call(1, "transfer", json!({})), tokio::time::Instant::now());
    let retry = wire::retry(&call, &wire.ask(&call).await, answer("accept"));
    ledger.until("gone").await;
    assert_eq!(start.elapsed().as_secs(), 30);
    assert_says(wire.ask(&retry).await, &["its call has ended"]);
    assert_eq!(ledger.take(), "gone");

    let (client, _) = testing::connect(&server, Era::Modern).await;
    let Started::Task(task) = client.start("transfer_in_task", ()).await.unwrap() else { panic!() };
    ledger.until("gone").await;
    assert_says(task.result().await.unwrap().text(), &["within 30s", "Transfer?"]);
}

#[tokio::test(start_paused = true)]
async fn a_handler_can_put_a_timeout_on_its_question() {
    let (server, ledger) = server(routes());
    let server = server.build().unwrap();
    let mut wire = Wire::to(&server);
    let call = wire::call(1, "impatient", json!({}));
    let retry = wire::retry(&call, &wire.ask(&call).await, answer("accept"));
    ledger.until("went on").await;
    assert_eq!(wire::text(&wire.ask(&retry).await), "gave up");

    wire.handshake("2025-11-25").await;
    let question = wire.ask(&wire::request(1, "tools/call", json!({ "name": "impatient" }))).await;
    assert_eq!(wire.expect("notifications/cancelled").await["params"]["requestId"], question["id"]);
    assert_eq!(wire::text(&wire.receive().await), "gave up");

    let (client, _) = testing::connect(&server, Era::Modern).await;
    let Started::Task(task) = client.start("impatient", ()).await.unwrap() else { panic!() };
    sleep(Duration::from_secs(6)).await;
    assert_eq!(task.result().await.unwrap().text(), "gave up");
}
