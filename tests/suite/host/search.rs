//! Search in a gateway and in the agent loop.

use std::sync::{Arc, Mutex};

use mcplane::{
    Era, Server,
    host::{
        Policy,
        model::{Api, Dialect, HttpModel, Message, Model, Reply, Request, ToolCall},
    },
    protocol::Tool,
    search::Search,
    testing,
};
use mcplane_tests::{
    puppet::{Puppet, audited},
    sampler::{self, Probe},
};
use serde_json::{Value, json};

use super::{
    PUPPET, Person,
    agent::{Script, results},
    host, inside, named, redefine,
};
use crate::{
    assert_says,
    search::{calling, found, listed, real_data},
    serving,
};

#[tokio::test]
async fn policy_questions_progress_and_the_audit_log_see_the_real_tool() {
    for (front, back) in
        [Era::Modern, Era::Legacy].into_iter().flat_map(|it| [(it, Era::Modern), (it, Era::Legacy)])
    {
        let (probe, folder) = (Probe::new(), tempfile::tempdir().unwrap());
        let audit = folder.path().join("audit");
        let builder = host()
            .server(inside("shop", sampler::with_probe(&probe).revisions([back.newest()])))
            .policy(Policy::new().allow("*").ask("refund").deny("echo"))
            .search(Search::new().keep("shop/add").keep("echo"))
            .audit_file(&audit);
        let (_host, server) = builder.gateway(Server::builder("g", "1")).await.unwrap();
        let (client, user) = testing::connect(&server, front).await;
        assert_eq!(
            listed(&client).await,
            ["search_tools", "call_tool", "call_read_only_tool", "shop__add"]
        );
        assert_says(
            client.list_tools().await.unwrap()[0].description.as_ref().unwrap(),
            &["shop ("],
        );
        assert_eq!(found(&client, "refund").await[0], "shop__refund");
        assert!(!found(&client, "echo").await.contains(&"shop__echo".into()));
        assert_eq!(client.read_resource("note://chess/7").await.unwrap().text(), "Chess 7");

        user.accept().accept();
        client
            .call::<String>("call_tool", calling("shop__refund", json!({ "dollars": 5 })))
            .await
            .unwrap();
        assert_eq!((probe.actions(), user.questions().len()), (1, 2));
        assert_says(&user.questions()[0].message, &["refund"]);
        let steps = Arc::new(Mutex::new(0));
        let counter = steps.clone();
        let call = client.call_tool("call_tool", calling("shop__count", json!({ "to": 1 })));
        call.on_progress(move |_| *counter.lock().unwrap() += 1).await.unwrap();
        assert!(*steps.lock().unwrap() > 0);
        probe.gate.add_permits(1);
        assert_eq!(
            client.call::<String>("call_tool", json!({ "name": "shop__job" })).await.unwrap(),
            "passed"
        );
        client
            .call_tool("call_tool", calling("shop__echo", json!({ "text": "a" })))
            .await
            .unwrap_err();

        let decisions = audited(&audit, "decision");
        let tools: Vec<_> = decisions.iter().filter_map(|it| it["tool"].as_str()).collect();
        assert_eq!(
            (&tools[..3], tools.last()),
            (&["refund", "count", "job"][..], Some(&"echo")),
            "{decisions:?}"
        );
        assert_eq!(decisions.last().unwrap()["reason"], "policy");
    }
}

#[tokio::test]
async fn a_tool_that_has_left_its_pin_is_not_found() {
    let server = serving(named("read", "Reads apples."))
        .mount(named("write", "Writes pears."))
        .build()
        .unwrap();
    let builder = host()
        .server(mcplane::host::ServerConfig::in_process("s", server.clone()))
        .search(Search::new());
    let (host, gateway) = builder.gateway(Server::builder("g", "1")).await.unwrap();
    let (client, _) = testing::connect(&gateway, Era::Modern).await;
    redefine(&server, "read", "Reads plums.");
    host.refresh().await;
    assert_eq!((found(&client, "apples").await.len(), found(&client, "plums").await.len()), (0, 1));
    host.pin(&host.review("s").unwrap()).unwrap();
    redefine(&server, "read", "Reads plums and pears.");
    host.refresh().await;
    assert_eq!(found(&client, "plums or pears").await, ["s__write"]);
    client.call_tool("call_tool", json!({ "name": "s__read" })).await.unwrap_err();
}

pub(super) fn script(calls: &[(&str, Value)]) -> Arc<Script> {
    let reply = |(tool, arguments): &(&str, Value)| {
        Reply::new("").call(ToolCall::new("1", *tool, arguments))
    };
    Arc::new(Script { replies: Mutex::new(calls.iter().map(reply).collect()), ..Script::default() })
}

#[tokio::test]
async fn an_agent_searches_and_then_calls_under_the_policy() {
    let (user, policy) = (Person::saying(true), Policy::new().deny("echo"));
    let builder = host().server(inside("s", sampler::server())).policy(policy).user(user.clone());
    let host = builder.search(Search::new().keep("s/primes")).start().await.unwrap();
    let model = script(&[
        ("search_tools", json!({ "query": "add or echo" })),
        ("call_tool", calling("mcp__s__add", json!({ "a": 2, "b": 3 }))),
        ("call_tool", calling("mcp__s__echo", json!({ "text": "a" }))),
    ]);
    let mut agent = host.agent(model.clone());
    agent.run("Add.", |_| {}).await.unwrap();
    let request = model.requests.lock().unwrap().pop().unwrap();
    assert_eq!(
        Vec::from_iter(request.tools.iter().map(|it| &it.name)),
        ["search_tools", "call_tool", "mcp__s__primes"]
    );
    assert!(request.deferred_tools.is_empty());
    let results = results(agent.history());
    assert!(
        results[0].contains(r#""name":"mcp__s__add""#) && !results[0].contains("echo"),
        "{results:?}"
    );
    assert_eq!(results[1], "1 false 5");
    assert_says(&results[2], &["true", "the policy denies it"]);
    assert_eq!(user.asked(), [r#"s/add {"a":2,"b":3}"#]);
}

#[tokio::test]
async fn a_provider_that_defers_tools_gets_them_all_and_does_the_searching() {
    struct Deferring(Arc<Script>);
    impl Model for Deferring {
        fn complete<'a>(
            &'a self,
            request: &'a Request,
            on_delta: &'a (dyn Fn(mcplane::host::model::Delta<'_>) + Sync),
        ) -> mcplane::BoxFuture<'a, Result<Reply, mcplane::host::model::ModelError>> {
            self.0.complete(request, on_delta)
        }

        fn defers_tools(&self) -> bool {
            true
        }
    }
    let routes =
        mcplane::Router::from_iter((0..300).map(|at| named(&format!("t{at:03}"), "Reads.")));
    let host = host()
        .server(inside("s", serving(routes)))
        .search(Search::new().keep("t000"))
        .start()
        .await
        .unwrap();
    let model = script(&[]);
    host.agent(Deferring(model.clone())).run("Go.", |_| {}).await.unwrap();
    let mut request = model.requests.lock().unwrap().pop().unwrap();
    assert_eq!((request.tools.len(), request.deferred_tools.len()), (300, 299));

    let references =
        ["mcp__s__t001", "gone"].map(|name| json!({ "type": "tool_reference", "tool_name": name }));
    let mut reply = Reply::new("Found.");
    reply.native = Some((
        Api::Anthropic,
        json!([{ "type": "tool_search_tool_result", "content": { "tool_references": references } }]),
    ));
    request.messages.extend([Message::Assistant(reply), Message::user("And?")]);
    let body = |api: Api| api.translate("m", &request, Dialect::Plain).body;
    for (api, search) in
        [(Api::Anthropic, "tool_search_tool_bm25_20251119"), (Api::OpenAiResponses, "tool_search")]
    {
        let tools = body(api)["tools"].take();
        assert_eq!(
            (&tools[0]["defer_loading"], &tools[299]["defer_loading"]),
            (&Value::Null, &json!(true))
        );
        assert_eq!(
            (&tools[299]["cache_control"], &tools[300]["type"]),
            (&Value::Null, &json!(search))
        );
        assert!(HttpModel::new(api, "m").defer_tools().defers_tools());
    }
    assert_eq!(
        body(Api::Anthropic)["messages"][1]["content"][0]["content"]["tool_references"],
        json!(references[..1])
    );
    assert!(!body(Api::OpenAiChat).to_string().contains("defer_loading"));
    assert!(!HttpModel::new(Api::OpenAiChat, "m").defer_tools().defers_tools());
}

/// Queries that a language model wrote and labelled, with the tool that each is after.
const QUERIES: [(&str, &str); 20] = [
    ("what time is it in Tokyo", "time__get_current_time"),
    ("convert a time between timezones", "time__convert_time"),
    ("show the commit history", "git__git_log"),
    ("switch to another branch", "git__git_checkout"),
    ("stage files for a commit", "git__git_add"),
    ("rename a file", "files__move_file"),
    ("make a new folder or directory", "files__create_directory"),
    ("read the contents of a text file", "files__read_text_file"),
    ("run a SELECT query", "sqlite__read_query"),
    ("which tables does the database have", "sqlite__list_tables"),
    ("create a Jira ticket", "atlassian__jira_create_issue"),
    ("comment on a Confluence page", "atlassian__confluence_add_comment"),
    ("log work on an issue", "atlassian__jira_add_worklog"),
    ("take a screenshot of the page", "playwright__browser_take_screenshot"),
    ("record a performance trace", "chrome__performance_start_trace"),
    ("list network requests", "chrome__list_network_requests"),
    ("create a page in Notion", "notion__API-post-page"),
    ("remember facts about entities in the knowledge graph", "memory__create_entities"),
    ("sum two numbers", "everything__get-sum"),
    ("think through a problem step by step", "thinking__sequentialthinking"),
];

#[tokio::test]
#[ignore = "needs the real catalogs beside MCP_SCHEMA_DIR"]
async fn eleven_real_catalogs_are_listed_in_under_4_kb_and_their_tools_are_found() {
    let (mut builder, mut puppets) = (host().search(Search::new()), Vec::new());
    for path in std::fs::read_dir(real_data("catalogs")).unwrap().map(|it| it.unwrap().path()) {
        let mut puppet = Puppet::with_tools(&[]);
        puppet.result(
            "tools/list",
            std::fs::read_to_string(&path).unwrap().parse::<Value>().unwrap(),
        );
        builder =
            builder.server(puppet.config(path.file_stem().unwrap().to_str().unwrap(), PUPPET));
        puppets.push(puppet);
    }
    let (host, server) = builder.gateway(Server::builder("g", "1")).await.unwrap();
    host.catalog_when(|catalog| catalog.tools().len() == 237).await;
    let (client, _) = testing::connect(&server, Era::Modern).await;
    let tools: Vec<Tool> = client.list_tools().await.unwrap().into_iter().collect();
    assert!(json!(tools).to_string().len() < 4000);
    assert_says(tools[0].description.as_ref().unwrap(), &["atlassian (", "time (2)"]);
    let mut missed = Vec::new();
    for (query, tool) in QUERIES {
        let found = found(&client, query).await;
        missed.extend((!found.iter().any(|it| it == tool)).then_some((query, found)));
    }
    // Words alone do not know that a ticket is an issue, or that to log work is to add a worklog.
    assert!(missed.len() <= 2, "{missed:#?}");
}
