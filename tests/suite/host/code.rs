//! Code mode in a gateway and in the agent loop.

use mcplane::{
    Era, Route, Router, Server,
    client::Client,
    code::Code,
    host::{Host, HostBuilder, Policy, Rate},
    protocol::{JsonObject, Tool},
    testing::{self, User},
};
use serde_json::{Value, json};

use super::{Person, agent::results, host, inside, named, search::script};
use crate::{assert_says, serving};

fn office() -> HostBuilder {
    let large = Route::tool(Tool::named("large"), |_, ()| async { "x".repeat(50_000) });
    let post = Route::tool(Tool::named("post"), |_, _: JsonObject| async { "sent" });
    let tools = [named("notes", "Reads notes."), named("page", "Gets a page."), large, post];
    host().server(inside("s", serving(Router::from_iter(tools)))).code(Code::new())
}

async fn gateway(builder: HostBuilder, era: Era) -> (Host, Client, User) {
    let (host, server) = builder.gateway(Server::builder("gateway", "1")).await.unwrap();
    let (client, user) = testing::connect(&server, era).await;
    (host, client, user)
}

async fn run(client: &Client, code: &str) -> String {
    client.call_tool("run_code", json!({ "code": code })).await.unwrap().text()
}

#[tokio::test]
async fn each_call_of_a_script_is_judged_and_logged() {
    for era in [Era::Modern, Era::Legacy] {
        let log = tempfile::NamedTempFile::new().unwrap();
        let policy = Policy::new().allow("s/notes").deny("s/page");
        let (_host, client, user) =
            gateway(office().policy(policy).audit_file(log.path()), era).await;
        user.accept();
        let code = "const outcomes = await Promise.allSettled(['notes', 'page', 'post'].map(it => tools.call('s__' + it)));
            return outcomes.map(it => it.value ?? 'refused')";
        assert_eq!(run(&client, code).await, r#"["notes","refused","sent"]"#);
        assert_eq!(user.questions().len(), 1);
        let lines = std::fs::read_to_string(log.path()).unwrap();
        let lines = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        let decisions = lines.filter(|it| it["event"] == "decision");
        let mut decisions =
            Vec::from_iter(decisions.map(|it| format!("{} {}", it["tool"], it["decision"])));
        decisions.sort();
        assert_eq!(decisions, [r#""notes" "allow""#, r#""page" "deny""#, r#""post" "allow""#]);
    }
}

#[tokio::test]
async fn a_call_that_was_not_sent_is_not_said_to_have_acted() {
    let code = "await tools.call('s__post').catch(() => {}); await tools.call('s__psot')";
    for era in [Era::Modern, Era::Legacy] {
        for policy in [Policy::new().deny("s/post"), Policy::new().ask("s/post")] {
            let (_host, client, user) = gateway(office().policy(policy), era).await;
            user.decline();
            let phrases = ["has made no other call", "did nothing:\n- s__post", "- s__psot"];
            assert_says(run(&client, code).await, &phrases);
        }
    }
}

#[tokio::test]
async fn each_call_of_a_script_counts_against_a_rate_limit() {
    let policy =
        Policy::new().allow("*").rate_limit(Rate::new(3, std::time::Duration::from_secs(3600)));
    let (_host, client, _) = gateway(office().policy(policy), Era::Modern).await;
    assert_says(
        run(&client, "for (;;) await tools.call('s__notes')").await,
        &["rate limit", "3 of s__notes"],
    );
}

#[tokio::test]
async fn a_script_cannot_send_out_unasked_what_it_has_read() {
    let policy = Policy::new().allow("*").private("s/notes").untrusted("s/page").outbound("s/post");
    let (_host, client, user) = gateway(office().policy(policy), Era::Modern).await;
    user.decline();
    let code = "await tools.call('s__page'); await tools.call('s__post', { text: await tools.call('s__notes') })";
    assert_says(run(&client, code).await, &["could send private data out"]);
    assert_eq!(user.questions().len(), 1);
}

#[tokio::test]
async fn only_what_a_script_returns_is_shortened() {
    let builder = office().policy(Policy::new().allow("*")).max_result(2000);
    let (_host, client, _) = gateway(builder, Era::Modern).await;
    assert_eq!(run(&client, "return (await tools.call('s__large')).length").await, "50000");
    let short = run(&client, "return tools.call('s__large')").await;
    assert!(short.len() < 3000 && short.contains("read_result"), "{short}");
}

#[tokio::test]
async fn an_agent_runs_a_script_under_the_policy() {
    let builder = office().policy(Policy::new().allow("s/notes")).user(Person::saying(false));
    let host = builder.start().await.unwrap();
    let code = "const notes = await tools.call('mcp__s__notes');\nawait tools.call('mcp__s__post', { notes })";
    let model = script(&[
        ("search_tools", json!({ "query": "notes" })),
        ("run_code", json!({ "code": code })),
    ]);
    let mut agent = host.agent(model);
    agent.run("Post the notes.", |_| {}).await.unwrap();
    let results = results(agent.history());
    assert_says(&results[0], &["mcp__s__notes", "=> Promise<"]);
    assert_says(
        &results[1],
        &[
            "true The script failed at line 2",
            "did nothing:\n- mcp__s__post",
            "was not run",
            "1 of mcp__s__notes",
        ],
    );
}
