//! Sources, and routers with middleware of their own.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, atomic::Ordering::SeqCst},
    time::Duration,
};

use mcplane::{
    Caller, Era, Limits, Request, Response,
    client::{Client, ClientError},
    middleware::{Next, RateLimit, Timeout},
    prelude::*,
    protocol::{
        CallToolResult, Change, CompleteParams, CompleteResult, Completion, GetPromptResult,
        JsonObject, PartialArgument, Prompt, PromptArgument, PromptMessage, ReadResourceResult,
        Reference, Resource, ResourceContents, ResourceTemplate, Role, Tool,
    },
    source::{Arguments, Claims, Cursor, Definition, Kind, Mounted, Page, Source},
    testing,
};
use mcplane_tests::{
    http::{self, Site},
    sampler::Probe,
    wire::{self, Wire},
};
use serde_json::{Value, json};

use crate::{assert_says, serving};

fn object(value: Value) -> JsonObject {
    serde_json::from_value(value).unwrap()
}

fn said(text: impl Into<String>) -> Result<Response> {
    Ok(CallToolResult::new([Content::text(text)]).into())
}

async fn tools(client: &Client) -> Vec<String> {
    client.list_tools().await.unwrap().into_iter().map(|tool| tool.name).collect()
}

fn code<T: std::fmt::Debug>(outcome: Result<T, ClientError>) -> Option<i64> {
    outcome.unwrap_err().code()
}

/// Offers something of every kind, and goes wrong on request.
struct Wiki;

impl Source for Wiki {
    fn claims(&self) -> Claims {
        Claims::new("wiki")
            .tools(["wiki_*"])
            .prompts(["summary"])
            .resources(["wiki://*"])
            .completions()
    }

    async fn list(&self, ctx: &Context, kind: Kind, _: Cursor) -> Result<Page<Definition>> {
        assert!(ctx.request().meta("panic").is_none());
        let region = json!({ "type": "integer", "x-mcp-header": "N" });
        let count =
            object(json!({ "type": "object", "properties": { "n": region }, "required": ["n"] }));
        let plain =
            ["wiki_raw", "wiki_ask", "wiki_panic", "wiki_slow", "unclaimed"].map(Tool::named);
        Ok(Page::new(match kind {
            Kind::Tool => Vec::from_iter(
                plain.into_iter().map(Definition::from).chain([
                    Tool::new("wiki_count", count)
                        .output_schema(object(json!({ "type": "array", "maxItems": 1 })))
                        .into(),
                    Definition::from(Tool::named("wiki_purge")).scopes(["admin"]),
                ]),
            ),
            Kind::Prompt => vec![
                Prompt::new("summary")
                    .arguments([PromptArgument::new("page").required(true)])
                    .into(),
            ],
            Kind::Template => vec![ResourceTemplate::new("wiki://{page}", "page").into()],
            _ => vec![Resource::new("wiki://home", "home").into()],
        }))
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        match name {
            "wiki_raw" => said(arguments.raw()),
            "wiki_ask" => said(ctx.approve("Edit?").await?.idempotency_key().len().to_string()),
            "wiki_panic" => panic!("the hidden detail"),
            "wiki_slow" => std::future::pending().await,
            "wiki_count" => {
                let n = arguments.parse::<Value>()?["n"].as_u64().unwrap();
                Response::from_result(
                    json!({ "content": [], "structuredContent": Vec::from_iter(0..n) }),
                )
            }
            _ => said("purged"),
        }
    }

    async fn get_prompt(&self, _: Context, _: &str, arguments: Arguments) -> Result<Response> {
        let page = Content::text(arguments.parse::<Value>()?["page"].to_string());
        Ok(GetPromptResult::new([PromptMessage::new(Role::User, page)]).into())
    }

    async fn read_resource(&self, _: Context, uri: &str) -> Result<Response> {
        match uri {
            "wiki://home" => {
                Ok(ReadResourceResult::new([ResourceContents::new("").text("Welcome")]).into())
            }
            "wiki://confused" => said("a tool's result"),
            _ => Err(Error::not_found("No such page.")),
        }
    }

    async fn complete(&self, _: Context, params: CompleteParams) -> Result<Response> {
        let values = (0..500).map(|n| format!("{}{n}", params.argument.value));
        Ok(CompleteResult::new(Completion::new(Vec::from_iter(values))).into())
    }

    async fn watch(&self, _: &Context, uri: &str) -> Result<bool> {
        Ok(uri == "wiki://home")
    }
}

#[tool]
async fn wiki_raw() -> &'static str {
    "mounted"
}

#[tool(read_only)]
async fn add(a: i64, b: i64) -> i64 {
    a + b
}

#[tokio::test]
async fn a_source_answers_for_every_kind_beside_the_mounted_functions() {
    testing::both_eras(
        || serving(Wiki).mount(routes![add]),
        async |client, user| {
            assert_eq!(
                tools(&client).await,
                [
                    "add",
                    "wiki_raw",
                    "wiki_ask",
                    "wiki_panic",
                    "wiki_slow",
                    "wiki_count",
                    "wiki_purge"
                ]
            );
            assert_eq!(
                client.call::<Vec<u8>>("wiki_count", json!({ "n": "1" })).await.unwrap(),
                [0]
            );
            assert_says(
                client.call_tool("wiki_count", ()).await.unwrap().text(),
                &["`n`: missing"],
            );
            assert_says(
                client.call_tool("wiki_count", json!({ "n": 2 })).await.unwrap().text(),
                &["Internal error"],
            );
            user.accept();
            assert_eq!(client.call::<u8>("wiki_ask", ()).await.unwrap(), 22);
            for unknown in ["wiki_missing", "unclaimed"] {
                assert_eq!(code(client.call_tool(unknown, ()).await), Some(-32602));
            }

            assert_eq!(client.list_resources().await.unwrap()[0].uri, "wiki://home");
            assert_eq!(
                client.list_resource_templates().await.unwrap()[0].uri_template,
                "wiki://{page}"
            );
            assert_eq!(
                client.read_resource("wiki://home").await.unwrap().contents[0].uri,
                "wiki://home"
            );
            assert_says(client.read_resource("wiki://x").await.unwrap_err(), &["No such page."]);
            assert_eq!(code(client.read_resource("wiki://confused").await), Some(-32603));

            assert_says(
                json!(client.get_prompt("summary", json!({ "page": "Rust" })).await.unwrap()),
                &["Rust"],
            );
            assert_eq!(code(client.get_prompt("summary", ()).await), Some(-32602));
            let params = CompleteParams::new(
                Reference::prompt("summary"),
                PartialArgument::new("page", "a"),
            );
            let completion = client.complete(params).await.unwrap();
            assert_eq!((completion.values.len(), completion.has_more), (100, Some(true)));

            let watch = async |uri: &str| {
                client
                    .subscribe([Change::Resource(uri.into())])
                    .await
                    .is_ok_and(|it| !it.granted().is_empty())
            };
            assert!(watch("wiki://home").await && !watch("wiki://other").await);
        },
    )
    .await;
}

#[tokio::test]
async fn raw_arguments_are_the_text_that_was_sent() {
    let (mut wire, arguments) =
        (Wire::to(&serving(Wiki).build().unwrap()), r#"{"n": 20000000000000000001}"#);
    wire.send_bytes(
        wire::call(1, "wiki_raw", json!("ARGUMENTS"))
            .to_string()
            .replace(r#""ARGUMENTS""#, arguments)
            + "\n",
    )
    .await;
    assert_eq!(wire::text(&wire.receive().await), arguments);
}

#[tokio::test]
async fn a_source_that_panics_costs_one_request() {
    testing::both_eras(
        || serving(Wiki),
        async |client, _| {
            let text = client.call_tool("wiki_panic", ()).await.unwrap().text();
            assert!(text.contains("Internal error") && !text.contains("hidden"), "{text}");
            assert_eq!(
                code(client.request::<Value>("tools/list", ()).meta("panic", true).await),
                Some(-32603)
            );
            assert!(client.call_tool("wiki_raw", ()).meta("panic", true).await.unwrap().failed());
            assert_eq!(client.call::<Value>("wiki_raw", ()).await.unwrap(), json!({}));
        },
    )
    .await;
}

async fn as_reader(mut request: Request, next: Next) -> Result<Response> {
    request.insert(Caller::new("reader").with_scopes(["read"]));
    next.run(request).await
}

#[tokio::test(start_paused = true)]
async fn middleware_visibility_scopes_and_limits_apply_to_a_source() {
    let server = || {
        serving(Wiki)
            .middleware(as_reader)
            .middleware(Timeout::new(Duration::from_secs(1)))
            .visibility(|_, item| !["wiki_raw", "wiki://home", "summary"].contains(&item.id()))
            .limits(Limits::default().page_size(2).uri_bytes(20))
    };
    testing::both_eras(server, async |client, _| {
        assert_eq!(tools(&client).await, ["wiki_ask", "wiki_panic", "wiki_slow", "wiki_count"]);
        let first: Value = client.request("tools/list", ()).await.unwrap();
        assert_eq!(first["tools"].as_array().unwrap().len(), 2);
        assert_eq!(code(client.call_tool("wiki_raw", ()).await), Some(-32602));
        assert_eq!(code(client.call_tool("wiki_purge", ()).await), Some(-31001));
        assert_says(client.call_tool("wiki_slow", ()).await.unwrap().text(), &["Timed out"]);
        assert!(
            client.list_resources().await.unwrap().is_empty()
                && client.list_prompts().await.unwrap().is_empty()
        );
        assert_says(client.read_resource("wiki://home").await.unwrap_err(), &["not found"]);
        assert_says(
            client.read_resource("wiki://a-page-with-a-long-name").await.unwrap_err(),
            &["20 bytes"],
        );
        assert_eq!(code(client.get_prompt("summary", json!({ "page": "a" })).await), Some(-32602));
    })
    .await;
    let whole = || {
        serving(Router::new().scopes(["write"]).merge(Wiki).merge(routes![add]))
            .middleware(as_reader)
    };
    testing::both_eras(whole, async |client, _| {
        assert!(tools(&client).await.is_empty());
        assert_eq!(code(client.read_resource("wiki://home").await), Some(-31001));
        assert_eq!(code(client.call_tool("add", ()).await), Some(-31001));
    })
    .await;
}

#[tokio::test]
async fn the_headers_that_repeat_a_sources_arguments_are_checked() {
    let (site, call) =
        (Site::new(serving(Wiki)).await, wire::call(1, "wiki_count", json!({ "n": 1 })));
    assert_eq!(
        http::send(site.post(&call).header("mcp-param-n", "2")).await.1["error"]["code"],
        -32020
    );
    assert_eq!(
        http::send(site.post(&call).header("mcp-param-n", "1")).await.1["result"]["structuredContent"],
        json!([0])
    );
}

/// Claims what it is told to, and says its name.
struct Named(&'static str, &'static str);

impl Source for Named {
    fn claims(&self) -> Claims {
        Claims::new(self.0).tools([self.1])
    }

    async fn find(&self, _: &Context, _: Kind, name: &str) -> Result<Option<Definition>> {
        Ok(Some(Tool::named(name).into()))
    }

    async fn call_tool(&self, _: Context, name: &str, _: Arguments) -> Result<Response> {
        said(format!("{} {name}", self.0))
    }
}

#[test]
fn two_that_want_one_name_are_both_named() {
    let problem = |router: Router| serving(router).build().unwrap_err().to_string();
    let two = Router::from(Named("first", "x")).merge(Named("second", "x"));
    assert_says(problem(two), &["tool `x`", "the source `first`", "the source `second`"]);
    assert_says(
        problem(Router::from(Wiki).merge(Named("other", "wiki_*"))),
        &["`wiki_*`", "`wiki`", "`other`"],
    );
    assert_says(
        problem(routes![add].merge(Named("sums", "add"))),
        &["the function `add` (", "sources.rs:", "`sums`"],
    );
    assert_says(
        problem(Named("odd", "a*b").into()),
        &["the source `odd`", "`*` can only stand at the end"],
    );

    let server = serving(Named("sums", "add")).build().unwrap();
    assert_says(server.add(routes![add]).unwrap_err(), &["`sums`", "the function `add`"]);
}

#[tokio::test]
async fn the_most_exact_claim_wins_and_nothing_is_listed_twice() {
    let server = || {
        serving(Named("any", "*"))
            .mount(Wiki)
            .mount(routes![wiki_raw])
            .mount(Router::new().nest("eu", Named("nested", "*")))
    };
    testing::both_eras(server, async |client, _| {
        for (tool, answer) in [
            ("wiki_raw", "mounted"),
            ("wiki_purge", "purged"),
            ("eu_x", "nested x"),
            ("y", "any y"),
        ] {
            assert_eq!(client.call::<String>(tool, ()).await.unwrap(), answer);
        }
        let page: Value = client.request("tools/list", ()).await.unwrap();
        assert_eq!(page.to_string().matches("wiki_raw").count(), 1);
    })
    .await;
}

/// Hides every tool behind one that finds them and one that calls them, after asking.
struct Finder(Mounted);

impl Source for Finder {
    fn claims(&self) -> Claims {
        self.0.claims().tools(["find", "run"])
    }

    fn inner(&self) -> Option<&Mounted> {
        Some(&self.0)
    }

    async fn list(&self, _: &Context, _: Kind, _: Cursor) -> Result<Page<Definition>> {
        Ok(Page::new(["find", "run"].map(|name| Tool::named(name).into())))
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        if name == "find" {
            let page = self.0.list(&ctx, Kind::Tool, Cursor::new(None, 100)).await?;
            return said(Vec::from_iter(page.items.iter().map(Definition::id)).join(" "));
        }
        let arguments: Value = serde_json::from_str(arguments.raw())?;
        if arguments["asks"] == true && !ctx.confirm("Run it?").await? {
            return said("not run");
        }
        self.0
            .call_tool(
                ctx,
                arguments["name"].as_str().unwrap(),
                object(arguments["with"].clone()).into(),
            )
            .await
    }
}

#[tool(destructive)]
async fn wipe(ctx: Context, probe: &Probe) -> Result<usize> {
    ctx.approve("Wipe?").await?;
    Ok(probe.acted.fetch_add(1, SeqCst) + 1)
}

#[tool(task)]
async fn later(ctx: Context) -> Result<bool> {
    tokio::task::yield_now().await;
    Ok(ctx.confirm("Later?").await? && !ctx.is_cancelled())
}

#[tool(scopes = ["admin"])]
async fn purge() {}

#[tokio::test]
async fn what_a_wrapper_passes_on_is_served_as_if_the_client_had_asked() {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let server = || {
        let seen = seen.clone();
        let inner = routes![add, wipe, later, purge, wiki_raw].middleware(
            move |request: Request, next: Next| {
                seen.lock().unwrap().insert(request.target().unwrap().to_owned());
                next.run(request)
            },
        );
        serving(inner.wrap(Finder))
            .state(Probe::new())
            .middleware(as_reader)
            .visibility(|_, item| item.id() != "wiki_raw")
    };
    testing::both_eras_resending(server, async |client, user| {
        let run = |name: &str, with: Value, asks: bool| {
            client.call_tool("run", json!({ "name": name, "with": with, "asks": asks }))
        };
        assert_eq!(tools(&client).await, ["find", "run"]);
        assert_eq!(client.call::<String>("find", ()).await.unwrap(), "add wipe later");
        assert_eq!(run("add", json!({ "a": 1, "b": "2" }), false).await.unwrap().text(), "3");
        assert_says(run("add", json!({ "a": 1 }), false).await.unwrap().text(), &["`b`: missing"]);
        assert_eq!(code(run("purge", json!({}), false).await), Some(-31001));
        assert_eq!(code(run("wiki_raw", json!({}), false).await), Some(-32602));
        assert_eq!(code(client.call_tool("add", json!({ "a": 1, "b": 2 })).await), Some(-32602));
        assert_eq!(code(client.call_tool("purge", ()).await), Some(-31001));
        for times in ["1", "2"] {
            user.accept().accept();
            assert_eq!(run("wipe", json!({}), true).await.unwrap().text(), times);
        }
        user.accept().accept();
        assert_eq!(run("later", json!({}), true).await.unwrap().text(), "true");
    })
    .await;
    assert_eq!(Vec::from_iter(seen.lock().unwrap().clone()), ["add", "later", "wipe"]);
}

#[test]
fn the_routes_in_a_wrapper_are_checked_at_build() {
    assert_says(
        serving(routes![wipe].wrap(Finder)).build().unwrap_err(),
        &["tool `wipe`", "needs state"],
    );
}

#[resource("vault://{id}")]
async fn vault(ctx: Context, id: u32) -> String {
    format!("{id} for {}", ctx.request().extension::<&str>().unwrap())
}

#[prompt]
async fn show(id: u32) -> Message {
    Message::resource(format!("vault://{id}"))
}

#[tokio::test]
async fn a_routers_middleware_wraps_its_own_routes_wherever_they_are_used() {
    let guard = async |mut request: Request, next: Next| {
        if request.target() == Some("vault://2") {
            return Err(Error::tool("Locked."));
        }
        request.insert("the guard");
        next.run(request).await
    };
    let server = || {
        let limited = Router::new()
            .middleware(RateLimit::new(1, Duration::from_secs(3600)))
            .merge(routes![wiki_raw]);
        serving(routes![vault].middleware(guard)).mount(routes![show, add]).mount(limited)
    };
    testing::both_eras(server, async |client, _| {
        assert_says(
            json!(client.get_prompt("show", json!({ "id": 1 })).await.unwrap()),
            &["1 for the guard"],
        );
        assert_says(client.read_resource("vault://2").await.unwrap_err(), &["Locked."]);
        assert_says(client.get_prompt("show", json!({ "id": 2 })).await.unwrap_err(), &["Locked."]);
        assert_says(
            client.subscribe([Change::Resource("vault://2".into())]).await.unwrap_err(),
            &["Locked."],
        );

        client.call::<()>("wiki_raw", ()).await.unwrap();
        assert_says(client.call_tool("wiki_raw", ()).await.unwrap().text(), &["Rate limit"]);
        client.call::<()>("add", json!({ "a": 1, "b": 2 })).await.unwrap();
    })
    .await;
}

#[derive(Deserialize, JsonSchema)]
struct Topic {
    limit: Option<u8>,
}

#[tool]
async fn by_macro(#[args] topic: Topic) -> String {
    format!("{:?}", topic.limit)
}

/// Has the arguments of `by_macro`, and keeps the resources of what it wraps but one.
struct Typed(Mounted);

impl Source for Typed {
    fn claims(&self) -> Claims {
        self.0.claims().without(Kind::Tool).tools(["typed", "no_object"]).prompts(["typed"])
    }

    fn inner(&self) -> Option<&Mounted> {
        Some(&self.0)
    }

    async fn list(&self, _: &Context, kind: Kind, _: Cursor) -> Result<Page<Definition>> {
        Ok(match kind {
            Kind::Prompt => {
                Page::new([Definition::from(Prompt::new("typed")).arguments::<Topic>()?])
            }
            _ => Page::new([
                Definition::from(Tool::named("typed")).arguments::<Topic>()?,
                Tool::new("no_object", object(json!({ "a": { "type": "string" } }))).into(),
            ]),
        })
    }

    async fn find_resource(&self, ctx: &Context, uri: &str) -> Result<Option<Definition>> {
        Ok(self.0.find_resource(ctx, uri).await?.filter(|_| uri != "paged://2"))
    }

    async fn call_tool(&self, _: Context, _: &str, arguments: Arguments) -> Result<Response> {
        Response::tool(format!("{:?}", arguments.parse::<Topic>()?.limit))
    }

    async fn get_prompt(&self, ctx: Context, _: &str, arguments: Arguments) -> Result<Response> {
        let key = arguments.parse::<Topic>()?.limit.unwrap();
        Response::prompt(&ctx, Message::resource(format!("paged://{key}"))).await
    }
}

#[resource("paged://{key}")]
async fn numbered(key: u32) -> String {
    format!("Row {key}")
}

#[tokio::test]
async fn a_source_derives_its_arguments_and_embeds_as_a_function_does() {
    let server = || serving(routes![by_macro]).mount(routes![numbered, add].wrap(Typed));
    testing::both_eras(server, async |client, _| {
        assert_eq!(tools(&client).await, ["by_macro", "typed"]);
        let listed = client.list_tools().await.unwrap();
        assert_eq!(listed[0].input_schema, listed[1].input_schema);
        for arguments in [json!({ "limit": "3" }), json!({ "limt": 3 }), json!({ "limit": 300 })] {
            let text = async |tool| client.call_tool(tool, &arguments).await.unwrap().text();
            assert_eq!(text("typed").await, text("by_macro").await);
        }
        assert_eq!(code(client.call_tool("add", json!({ "a": 1, "b": 2 })).await), Some(-32602));

        let prompt = client.get_prompt("typed", json!({ "limit": "1" })).await.unwrap();
        assert_says(json!(prompt).to_string(), &["Row 1"]);
        assert!(client.get_prompt("typed", json!({ "limit": "2" })).await.is_err());
    })
    .await;
}

#[tool]
async fn maybe() -> Json<Option<std::collections::BTreeMap<String, u8>>> {
    Json(Some([("n".to_owned(), 1)].into()))
}

#[tokio::test]
async fn output_that_middleware_remakes_is_still_wrapped_for_a_legacy_client() {
    async fn remake(request: Request, next: Next) -> Result<Response> {
        Response::from_result(next.run(request).await?.result())
    }
    for server in [
        serving(routes![maybe].middleware(remake)),
        serving(routes![maybe].wrap(|mounted| mounted)).middleware(remake),
    ] {
        let (client, _) = testing::connect(&server.build().unwrap(), Era::Legacy).await;
        let result: Value = client.request("tools/call", json!({ "name": "maybe" })).await.unwrap();
        assert_eq!(result["structuredContent"], json!({ "result": { "n": 1 } }));
    }
}
