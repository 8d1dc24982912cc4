//! Search in front of a server's own tools.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::http::{HeaderMap, StatusCode};
use mcplane::{
    Caller, Era, Request, Route,
    apps::{self, View},
    client::{Client, Handler},
    middleware::{Next, RateLimit},
    prelude::*,
    protocol::{ClientCapabilities, Tool},
    search::{Embeddings, Search},
    source::Definition,
    testing,
};
use mcplane_tests::http::listener;
use serde_json::{Value, json};

use crate::{assert_says, client, join, serving};

/// The names of the tools that a search for `query` gives.
pub(crate) async fn found(client: &Client, query: &str) -> Vec<String> {
    let hits: Value = client.call("search_tools", json!({ "query": query })).await.unwrap();
    hits["tools"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["name"].as_str().unwrap().to_owned())
        .collect()
}

pub(crate) async fn listed(client: &Client) -> Vec<String> {
    client.clear_cache();
    client.list_tools().await.unwrap().iter().map(|it| it.name.clone()).collect()
}

pub(crate) fn calling(name: &str, arguments: Value) -> Value {
    json!({ "name": name, "arguments": arguments })
}

/// Refund an order.
#[tool(destructive)]
async fn refund(ctx: Context, dollars: u32) -> Result<String> {
    let ctx = ctx.approve("Refund?").await?;
    ctx.progress(1, 1).await;
    Ok(format!("Refunded {dollars}."))
}

/// Count the orders.
#[tool(read_only, task)]
async fn count() -> Json<Vec<u64>> {
    Json(vec![u64::MAX])
}

/// Erase the orders.
#[tool(scopes = ["admin"])]
async fn erase() {}

/// Read the secret orders.
#[tool]
async fn secret() {}

#[tokio::test]
async fn a_search_is_no_way_round_the_servers_middleware() {
    let guard = async |request: Request, next: Next| match request.target() {
        Some("secret") => Err(Error::tool("Closed.")),
        _ => next.run(request).await,
    };
    let server = serving(Search::new().over(routes![secret])).middleware(guard);
    let result = client_of(server).await.call_tool("call_tool", calling("secret", json!({}))).await;
    assert_eq!(result.unwrap().text(), "Closed.");
}

async fn client_of(server: mcplane::ServerBuilder) -> Client {
    testing::connect(&server.build().unwrap(), Era::Modern).await.0
}

#[tokio::test]
async fn a_call_through_a_search_counts_once_against_a_rate() {
    for era in [Era::Modern, Era::Legacy] {
        let limit = RateLimit::new(2, Duration::from_secs(3600));
        let server = serving(Search::new().over(routes![refund])).middleware(limit);
        let (client, user) = testing::connect(&server.build().unwrap(), era).await;
        user.accept().accept();
        for expected in ["Refunded", "Refunded", "Rate limit reached"] {
            let call = client.call_tool("call_tool", calling("refund", json!({ "dollars": 5 })));
            assert_says(call.await.unwrap().text(), &[expected]);
        }
    }
}

#[tokio::test]
async fn a_rate_for_each_tool_holds_through_a_search() {
    let limit = RateLimit::new(1, Duration::from_secs(3600))
        .per(|request| request.target().unwrap_or_default().to_owned());
    let client = client_of(serving(Search::new().over(routes![secret])).middleware(limit)).await;
    assert!(!client.call_tool("secret", ()).await.unwrap().failed());
    let again = client.call_tool("call_tool", calling("secret", json!({}))).await.unwrap();
    assert_says(again.text(), &["Rate limit reached"]);
}

#[tokio::test]
async fn a_hit_is_a_whole_definition_and_its_call_is_the_same_as_a_direct_one() {
    for era in [Era::Modern, Era::Legacy] {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = seen.clone();
        let routes = routes![refund, count].middleware(move |request: Request, next: Next| {
            log.lock().unwrap().push(request.target().unwrap().to_owned());
            next.run(request)
        });
        let server = serving(Search::new().keep("co*").over(routes)).build().unwrap();
        let (client, user) = testing::connect(&server, era).await;
        assert_eq!(listed(&client).await, ["search_tools", "call_tool", "count"]);
        assert_says(
            client.list_tools().await.unwrap()[0].description.as_ref().unwrap(),
            &["refund, count"],
        );

        let (plain, _) = testing::connect(&serving(routes![refund]).build().unwrap(), era).await;
        let hits: Value = client
            .call("search_tools", json!({ "query": "refunding orders", "limit": "1" }))
            .await
            .unwrap();
        assert_eq!(hits, json!({ "tools": plain.list_tools().await.unwrap()[..] }));

        user.accept().accept();
        let (sender, mut progress) = tokio::sync::mpsc::unbounded_channel();
        let call = client.call::<String>("call_tool", calling("refund", json!({ "dollars": "5" })));
        assert_eq!(call.on_progress(move |it| drop(sender.send(it))).await.unwrap(), "Refunded 5.");
        assert_eq!(progress.recv().await.unwrap().progress, 1.0);
        let written = calling("refund", json!("{\n\"dollars\": 6}"));
        assert_eq!(client.call::<String>("call_tool", written).await.unwrap(), "Refunded 6.");
        let direct = client.call_tool("count", ()).await.unwrap();
        let through = client.call_tool("call_tool", json!({ "name": "count" })).await.unwrap();
        assert_eq!(
            (through.content, through.structured_content),
            (direct.content, direct.structured_content)
        );
        assert!(seen.lock().unwrap().iter().all(|it| it == "refund" || it == "count"));

        for (tool, arguments, phrase) in [
            ("call_tool", calling("refund", json!({})), "`dollars`"),
            ("call_tool", calling("refnd", json!({})), "did you mean \"refund\""),
            ("call_tool", calling("call_tool", json!({})), "Unknown tool"),
            ("call_tool", calling("refund", json!([5])), "must be a JSON object"),
            ("call_tool", json!({ "name": "refund", "dollars": 5 }), "no \"dollars\""),
            ("search_tools", json!({ "query": " " }), "`query`"),
            ("search_tools", json!({ "query": "a", "limit": 0 }), "`limit`"),
        ] {
            assert_says(client.call::<String>(tool, arguments).await.unwrap_err(), &[phrase]);
        }
    }
}

#[tokio::test]
async fn a_caller_never_finds_or_calls_a_tool_that_they_may_not_use() {
    let server = serving(Search::new().over(routes![count, erase, secret]))
        .visibility(|request, item| item.id() != "secret" || request.meta("admin").is_some())
        .middleware(async |mut request: Request, next: Next| {
            let scopes = request.meta("admin").map(|_| "admin");
            request.insert(Caller::new("ann").with_scopes(scopes));
            next.run(request).await
        });
    let (client, _) = testing::connect(&server.build().unwrap(), Era::Modern).await;
    let all =
        client.call::<Value>("search_tools", json!({ "query": "orders" })).meta("admin", true);
    assert_eq!(all.await.unwrap()["tools"].as_array().unwrap().len(), 3);
    for query in ["orders", "secret", "erase"] {
        assert!(found(&client, query).await.iter().all(|it| it == "count"));
    }
    assert_says(
        client.list_tools().await.unwrap()[0].description.as_ref().unwrap(),
        &["The tools are count."],
    );
    for (name, phrase) in [("secret", "Unknown tool"), ("erase", "admin")] {
        assert_says(
            client.call_tool("call_tool", json!({ "name": name })).await.unwrap_err(),
            &[phrase],
        );
    }
}

#[tokio::test]
async fn tools_with_views_stay_listed_and_a_model_cannot_reach_those_of_views_alone() {
    /// Show the pool.
    #[tool(view = "ui://pool")]
    async fn show() {}
    /// Resize the pool.
    #[tool(view_only)]
    async fn resize() {}
    struct ShowsViews;
    impl Handler for ShowsViews {
        fn capabilities(&self) -> ClientCapabilities {
            ClientCapabilities::new().with_extension(apps::EXTENSION, apps::client_settings())
        }
    }
    let routes = routes![show, resize, count].merge(View::new("ui://pool", "<p>"));
    let server = serving(Search::new().over(routes)).build().unwrap();
    assert_eq!(listed(&join(client(), &server).await).await.len(), 2);
    let client = join(client().handler(ShowsViews), &server).await;
    assert_eq!(listed(&client).await[2..], ["show", "resize"]);
    assert_eq!(found(&client, "resize the pool").await, ["show"]);
    assert!(client.call_tool("call_tool", json!({ "name": "resize" })).await.unwrap().failed());
    assert!(!client.call_tool("resize", ()).await.unwrap().failed());
    client.read_resource("ui://pool").await.unwrap();
}

fn described(name: &str, description: &str) -> Tool {
    Tool::named(name).description(description)
}

async fn best(search: &Search, tools: &[Definition], query: &str) -> Option<String> {
    Some(tools[*search.rank(tools, query, 1).await.first()?].id().to_owned())
}

#[tokio::test]
async fn the_ranking_reads_identifiers_stems_parameters_and_unspaced_scripts() {
    let schema = json!({
        "type": "object",
        "properties": { "maxRetries": { "description": "Attempts before surrender." }, "how": { "$ref": "#/$defs/How" } },
        "$defs": { "How": { "enum": ["express"], "items": { "$ref": "#/$defs/How" } }, "Unused": { "enum": ["zebra"] } },
    });
    let tools = [
        Tool::named("getHTTPStatusCode"),
        Tool::named("git__list_branches"),
        described("a", "Opens a GitHub issue in a café."),
        Tool::new("b", schema.as_object().unwrap().clone()),
        described("c", "查询城市的天气预报"),
        described("d", "搜索火车票API"),
        described("e", "ファイルを削除します"),
        described("f", "고객의 주문을 조회합니다"),
        described("the", "Has a stop word for a name."),
    ];
    let (tools, search) = (tools.map(Definition::from), Search::new());
    for (query, expected) in [
        ("http status", Some("getHTTPStatusCode")),
        ("listing a branch", Some("git__list_branches")),
        ("github", Some("a")),
        ("CAFE", Some("a")),
        ("retry", Some("b")),
        ("surrendering", Some("b")),
        ("express", Some("b")),
        ("北京天气", Some("c")),
        ("票", Some("d")),
        ("api", Some("d")),
        ("ファイル削除", Some("e")),
        ("주문 조회", Some("f")),
        ("the", Some("the")),
        ("zebra", None),
        ("?!", None),
    ] {
        assert_eq!(best(&search, &tools, query).await.as_deref(), expected, "{query}");
    }
}

#[tokio::test]
async fn any_text_can_be_indexed_and_asked_for() {
    let pieces = [
        "aB", "É", "ß", "İ", "天", "ー", "한", "'", "_", " ", "\0", "\u{301}", "😀", "9",
        "\u{202e}",
    ];
    let (mut random, search) = (fastrand::Rng::with_seed(17), Search::new());
    let mut text = || {
        (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>()
    };
    for _ in 0..300 {
        let long = text().repeat(500);
        let tools =
            [described(&text(), &long), described("x", &format!("{} needle {}", text(), text()))]
                .map(Definition::from);
        assert!(search.rank(&tools, &text(), 5).await.len() <= 2);
        assert_eq!(search.rank(&tools, "needles", 5).await, [1]);
    }
}

#[tokio::test]
async fn ten_thousand_tools_are_searched_and_listed_in_a_few_bytes() {
    let tool = |at| {
        Route::tool(described(&format!("tool_{at}"), &format!("Does job w{at}.")), |_, ()| async {})
    };
    let server = serving(Search::new().over(Router::from_iter((0..10_000).map(tool))));
    let (client, _) = testing::connect(&server.build().unwrap(), Era::Modern).await;
    assert!(json!(client.list_tools().await.unwrap()[..]).to_string().len() < 4000);
    assert_eq!(found(&client, "job w9876").await[0], "tool_9876");
    let hits: Value =
        client.call("search_tools", json!({ "query": "job", "limit": 1e9 })).await.unwrap();
    assert_eq!(hits["tools"].as_array().unwrap().len(), 50);
}

#[tokio::test]
async fn embeddings_find_what_words_do_not_and_a_failure_leaves_the_words() {
    let (texts, is_broken) = (Arc::new(Mutex::new(Vec::new())), Arc::new(AtomicBool::new(false)));
    let (log, fails) = (texts.clone(), is_broken.clone());
    let embed = async move |headers: HeaderMap, body: String| {
        if fails.load(SeqCst) || headers["authorization"] != "Bearer k" {
            return Err(StatusCode::UNAUTHORIZED);
        }
        let input: Vec<String> =
            serde_json::from_value(body.parse::<Value>().unwrap()["input"].take()).unwrap();
        let is_of_cars = |text: &str| text.contains("car") || text.contains("automobile");
        let vector = |(at, text): (usize, &String)| json!({ "index": at, "embedding": if is_of_cars(text) { [3, 0] } else { [0, 2] } });
        let data: Vec<_> = input.iter().enumerate().rev().map(vector).collect();
        log.lock().unwrap().extend(input);
        Ok(json!({ "data": data }).to_string())
    };
    let listener = listener().await;
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            listener,
            axum::Router::new().route("/v1/embeddings", axum::routing::post(embed)),
        )
        .into_future(),
    );

    let search = Search::new().embeddings(Embeddings::new(url, "m").key("k"));
    let tools =
        |last| [described("rent", "Hires a car."), described("bake", last)].map(Definition::from);
    assert_eq!(best(&search, &tools("Makes bread."), "automobile").await.unwrap(), "rent");
    assert_eq!(best(&search, &tools("Makes cake."), "dessert").await.unwrap(), "bake");
    let expected =
        ["automobile", "rent: Hires a car.", "bake: Makes bread.", "dessert", "bake: Makes cake."];
    assert_eq!(*texts.lock().unwrap(), expected);

    is_broken.store(true, SeqCst);
    assert_eq!(best(&search, &tools("Makes cake."), "cakes").await.unwrap(), "bake");
    is_broken.store(false, SeqCst);
    assert_eq!(best(&search, &tools("Makes cake."), "automobile").await, None);
    assert_eq!(texts.lock().unwrap().len(), expected.len());
}

pub(crate) fn real_data(path: &str) -> std::path::PathBuf {
    std::path::Path::new(&std::env::var("MCP_SCHEMA_DIR").unwrap()).join("../data").join(path)
}

#[tokio::test]
#[ignore = "needs ToolE beside MCP_SCHEMA_DIR"]
async fn recall_on_a_public_benchmark_holds() {
    let tools: Value =
        std::fs::read_to_string(real_data("toole/tools.json")).unwrap().parse().unwrap();
    let tools: Vec<_> = tools
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, it)| described(name, it.as_str().unwrap()).into())
        .collect();
    let (search, mut outcomes) = (Search::new(), Vec::new());
    for row in csv::Reader::from_path(real_data("toole/queries.csv")).unwrap().deserialize() {
        let (query, tool): (String, String) = row.unwrap();
        outcomes
            .push(search.rank(&tools, &query, 5).await.iter().any(|at| tools[*at].id() == tool));
    }
    let recall = outcomes.iter().filter(|it| **it).count() as f64 / outcomes.len() as f64;
    assert!(recall >= 0.62, "{recall}");
}
