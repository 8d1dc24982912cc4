//! Methods, notifications and extensions of an author's own, and middleware for any result.

use std::{
    sync::atomic::{AtomicI64, Ordering::SeqCst},
    time::Duration,
};

use mcplane::{
    Caller, Era, Limits, Request, Response, Route,
    client::ClientError,
    middleware::{Next, RateLimit},
    prelude::*,
    protocol::{Change, ListToolsResult, Tool},
    testing,
    transport::Memory,
};
use mcplane_tests::{
    http::{self, Site},
    sampler::{self, Probe},
    wire::{self, Wire, bounded},
};
use serde_json::{Value, json};

use crate::{assert_says, client, serving};

#[derive(Default)]
struct Counter(AtomicI64);

#[mcplane::router]
impl Counter {
    /// Add to the total.
    #[tool]
    async fn bump(&self, by: i64) -> i64 {
        self.0.fetch_add(by, SeqCst) + by
    }

    /// The total.
    #[resource("counter://total")]
    async fn total(&self) -> String {
        self.read().to_string()
    }

    fn read(&self) -> i64 {
        self.0.load(SeqCst)
    }

    #[mcplane::notification("notifications/counter/set", scopes = ["write"])]
    async fn set(&self, ctx: Context, to: i64) {
        self.0.store(to, SeqCst);
        ctx.resource_updated("counter://total");
    }
}

#[derive(Serialize)]
struct Version {
    version: u32,
}

#[mcplane::method("counter/version")]
async fn version(plus: Option<u32>) -> Json<Version> {
    Json(Version { version: 7 + plus.unwrap_or(0) })
}

fn open() -> mcplane::ServerBuilder {
    Server::builder("open", "1.0.0")
        .mount(Counter::default().into_router())
        .mount(routes![version])
        .extension("com.example/counter", json!({ "schema": 7 }))
}

#[tokio::test]
async fn a_router_a_method_and_an_extension_work_in_both_eras() {
    testing::both_eras(open, async |client, _| {
        assert_eq!(
            client.capabilities().extensions,
            json!({ "com.example/counter": { "schema": 7 } }).as_object().cloned()
        );
        assert_eq!(
            client.list_tools().await.unwrap()[0].description.as_deref(),
            Some("Add to the total.")
        );
        assert_eq!(client.call::<i64>("bump", json!({ "by": 2 })).await.unwrap(), 2);
        assert_eq!(
            client.read_resource("counter://total").await.unwrap().contents[0].text.as_deref(),
            Some("2")
        );

        let request = |method, params| client.request::<Value>(method, params);
        let result = request("counter/version", json!({ "plus": 1 })).await.unwrap();
        assert_eq!(
            (&result["version"], result.get("resultType").is_some()),
            (&json!(8), client.revision().era() == Era::Modern)
        );
        for bad in [json!({ "plus": "x" }), json!({ "plus": -1 }), json!({ "pluss": 1 })] {
            let error = request("counter/version", bad).await.unwrap_err();
            assert!(
                error.code() == Some(-32602) && error.to_string().contains("`plus`"),
                "{error}"
            );
        }
        for unknown in ["counter/other", "notifications/counter/set", "tasks/get"] {
            assert_eq!(request(unknown, json!({})).await.unwrap_err().code(), Some(-32601));
        }
    })
    .await;
}

#[test]
fn a_reserved_or_repeated_name_fails_the_build_with_both_named() {
    #[mcplane::method("counter/version")]
    async fn again() {}
    #[mcplane::method("tools/list")]
    async fn own_list() {}

    let problem = |server: mcplane::ServerBuilder| server.build().unwrap_err().to_string();
    assert_says(
        problem(open().mount(routes![again])),
        &["method `counter/version`", "the function `version`", "the function `again`"],
    );
    assert_says(
        problem(serving(routes![own_list])),
        &["method `tools/list`", "reserved by the protocol", "the function `own_list`"],
    );
    for (name, phrase) in [
        ("tasks/get", "the tasks extension"),
        ("rpc.x", "JSON-RPC"),
        ("a b", "without spaces"),
        ("notifications/x", "#[notification]"),
    ] {
        assert_says(
            problem(serving(Route::method(name, async |_, ()| ()))),
            &[name, phrase, "extensions.rs:"],
        );
    }
    assert_says(
        problem(serving(Route::notification("notifications/cancelled", async |_, ()| ()))),
        &["reserved"],
    );
    for (id, settings, phrase) in [
        ("com.example/counter", json!({ "schema": 8 }), r#"{"schema":7} and {"schema":8}"#),
        ("counter", json!({}), "a prefix"),
        ("com.example/x", json!(7), "JSON object"),
        ("io.modelcontextprotocol/tasks", json!({}), "the option `task`"),
    ] {
        assert_says(problem(open().extension(id, settings)), &[id, phrase]);
    }
    open().extension("com.example/counter", json!({ "schema": 7 })).build().unwrap();
}

#[mcplane::method("probe/try")]
async fn attempt(ctx: Context, what: String) -> Result<Json<Value>> {
    Ok(Json(match &*what {
        "settings" => ctx.request().require_extension("com.example/ui")?.clone(),
        "ask" => json!({ "answer": ctx.confirm("Sure?").await? }),
        "list" => json!([1]),
        "meta" => json!({ "_meta": { "com.example/a": ctx.request().meta("com.example/a") } }),
        "panic" => panic!("the hidden detail"),
        method => json!({ "sent": ctx.notify(method, json!({ "n": 1 })).await? }),
    }))
}

#[tokio::test]
async fn a_method_sees_what_the_client_declares_and_fails_alone() {
    let server = serving(routes![attempt]).build().unwrap();
    for era in [Era::Modern, Era::Legacy] {
        let (plain, _) = testing::connect(&server, era).await;
        let ClientError::Rpc(error) =
            plain.request::<Value>("probe/try", json!({ "what": "settings" })).await.unwrap_err()
        else {
            panic!()
        };
        assert_eq!(
            (error.code, error.data),
            (
                -32021,
                Some(json!({ "requiredCapabilities": { "extensions": { "com.example/ui": {} } } }))
            )
        );
        for what in ["ask", "list", "panic", "notifications/progress"] {
            assert_eq!(
                plain
                    .request::<Value>("probe/try", json!({ "what": what }))
                    .await
                    .unwrap_err()
                    .code(),
                Some(-32603)
            );
        }

        let (ours, theirs) = Memory::pair();
        tokio::spawn(server.serve(theirs));
        let declaring = client()
            .revision(era)
            .extension("com.example/ui", json!({ "dark": true }))
            .connect(ours)
            .await
            .unwrap();
        assert_eq!(
            declaring.request::<Value>("probe/try", json!({ "what": "settings" })).await.unwrap()["dark"],
            true
        );
    }
    assert_says(
        client().extension("com.example/ui", 1).connect(Memory::pair().0).await.unwrap_err(),
        &["JSON object"],
    );
}

#[tokio::test]
async fn a_notification_of_the_servers_comes_before_its_response() {
    let mut wire = Wire::to(&serving(routes![attempt]).build().unwrap());
    let first = wire
        .ask(&wire::modern(1, "probe/try", json!({ "what": "notifications/probe/tick" })))
        .await;
    assert_eq!(first, wire::notification("notifications/probe/tick", json!({ "n": 1 })));
    assert_eq!(wire.receive().await["id"], 1);
}

#[tokio::test]
async fn the_meta_in_a_clients_raw_parameters_is_merged() {
    testing::both_eras(|| serving(routes![attempt]), async |client, _| {
        let meta = json!({ "com.example/a": 1, "progressToken": "own", "io.modelcontextprotocol/logLevel": "debug" });
        let request = || client.request::<Value>("probe/try", json!({ "what": "meta", "_meta": meta })).on_progress(drop);
        assert_eq!(request().await.unwrap()["_meta"]["com.example/a"], 1);
        assert_eq!(request().meta("com.example/a", 2).meta("com.example/a", 3).await.unwrap()["_meta"]["com.example/a"], 3);
        assert_says(client.request::<Value>("probe/try", json!({ "_meta": 1 })).await.unwrap_err(), &["`_meta` must be an object"]);
    })
    .await;
}

#[tokio::test]
async fn a_clients_notification_passes_middleware_and_scopes() {
    let sign_in = async |mut request: Request, next: Next| {
        assert_eq!(request.is_notification(), request.method().starts_with("notifications/"));
        let scopes = request.meta("scope").and_then(|it| Some(it.as_str()?.to_owned()));
        request.insert(Caller::new("ops").with_scopes(scopes));
        next.run(request).await
    };
    testing::both_eras(
        || open().middleware(sign_in),
        async |client, _| {
            let mut changes =
                client.subscribe([Change::Resource("counter://total".into())]).await.unwrap();
            for (to, scope) in [(json!("x"), "write"), (json!(5), "write"), (json!(6), "read")] {
                client
                    .notify(
                        "notifications/counter/set",
                        json!({ "to": to, "_meta": { "scope": scope } }),
                    )
                    .await
                    .unwrap();
            }
            client.notify("notifications/unknown", ()).await.unwrap();
            assert_says(
                client.notify("notifications/cancelled", ()).await.unwrap_err(),
                &["reserved"],
            );
            changes.next().await.unwrap().unwrap();
            assert_eq!(client.call::<i64>("bump", json!({ "by": 0 })).await.unwrap(), 5);
        },
    )
    .await;
}

#[mcplane::notification("probe/wait")]
async fn wait(probe: &Probe) {
    probe.acted.fetch_add(1, SeqCst);
    probe.started.notify_one();
    probe.gate.acquire().await.unwrap().forget();
}

#[tokio::test(start_paused = true)]
async fn notifications_run_within_the_limit_on_requests() {
    let (probe, limits) = (Probe::new(), Limits::default().running_requests(3));
    let server = serving(routes![wait]).state(probe.clone()).limits(limits).build().unwrap();
    let (client, _) = testing::connect(&server, Era::Modern).await;
    for _ in 0..10 {
        client.notify("probe/wait", ()).await.unwrap();
    }
    for (released, started) in [(0, 3), (10, 10)] {
        probe.gate.add_permits(released);
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!(probe.actions(), started);
    }
}

#[tokio::test]
async fn a_notification_over_http_needs_no_meta_and_counts_against_a_rate_limit() {
    let probe = Probe::new();
    probe.gate.add_permits(9);
    let site = Site::new(
        serving(routes![wait])
            .state(probe.clone())
            .middleware(RateLimit::new(2, Duration::from_secs(3600))),
    )
    .await;
    for _ in 0..3 {
        let post = http::request(reqwest::Method::POST, &site.url)
            .header("content-type", "application/json")
            .body(wire::notification("probe/wait", json!({})).to_string());
        assert_eq!(bounded(post.send()).await.unwrap().status(), 202);
    }
    assert_eq!(probe.actions(), 2);
}

#[tokio::test]
async fn middleware_that_remakes_every_result_changes_nothing() {
    let remake = async |request: Request, next: Next| {
        let response = next.run(request).await?;
        assert_eq!(response.result().is_none(), response.needs_input());
        response.result().map_or(Ok(response), Response::from_result)
    };
    let requests = [
        ("tools/list", json!({})),
        ("resources/list", json!({})),
        ("resources/templates/list", json!({})),
        ("prompts/list", json!({})),
        ("tools/call", json!({ "name": "primes" })),
        ("tools/call", json!({ "name": "media" })),
        ("tools/call", json!({ "name": "refund", "arguments": { "dollars": 1 } })),
        ("tools/call", json!({ "name": "asking_job" })),
        ("resources/read", json!({ "uri": "counter://total" })),
        ("prompts/get", json!({ "name": "review", "arguments": { "hobby": "Chess" } })),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/prompt", "name": "review" }, "argument": { "name": "hobby", "value": "" } }),
        ),
        ("counter/version", json!({})),
    ];
    let server =
        || sampler::server().mount(Counter::default().into_router()).mount(routes![version]);
    for &revision in mcplane::Revision::ALL {
        let mut outcomes = Vec::new();
        for server in [server(), server().middleware(remake)] {
            let ((client, user), mut results) =
                (testing::connect(&server.build().unwrap(), revision).await, Vec::new());
            user.decline().decline();
            for (method, params) in &requests {
                results.push(
                    client.request::<Value>(method, params).await.map_err(|it| it.to_string()),
                );
            }
            let watching =
                client.subscribe([Change::Resource("counter://total".into())]).await.unwrap();
            assert_eq!(watching.granted().len(), 1);
            outcomes.push(results);
        }
        assert!(outcomes[0].iter().filter(|it| it.is_ok()).count() >= 10, "{:?}", outcomes[0]);
        assert_eq!(outcomes[0], outcomes[1], "{revision}");
    }
}

#[tokio::test]
async fn a_result_that_middleware_makes_is_fitted_to_the_revision() {
    let answer = async |request: Request, _: Next| match request.method() {
        "tools/list" => {
            let list = json!({ "type": "array" }).as_object().cloned().unwrap();
            Response::from_result(ListToolsResult::new([Tool::named("made").output_schema(list)]))
        }
        _ => Response::from_result(json!({ "content": 7 })),
    };
    testing::both_eras(
        || open().middleware(answer),
        async |client, _| {
            let (page, is_modern) = (
                client.request::<Value>("tools/list", ()).await.unwrap(),
                client.revision().era() == Era::Modern,
            );
            assert_eq!(page.get("ttlMs").is_some(), is_modern);
            assert_eq!(
                page["tools"][0]["outputSchema"]["type"],
                if is_modern { "array" } else { "object" }
            );
            assert_says(client.call_tool("made", ()).await.unwrap().text(), &["Internal error"]);
        },
    )
    .await;
}
