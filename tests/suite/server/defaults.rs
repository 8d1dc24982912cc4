//! What a server does for an author who has set no option.

use anyhow::Context as _;
use mcplane::{
    Era, FromRequest, Limits, Route, ServerBuilder,
    middleware::RateLimit,
    prelude::*,
    protocol::{Change, JsonObject, Resource, ResourceTemplate},
    source::{Cursor, Page},
    testing,
};
use mcplane_tests::{
    http::{Site, send},
    wire::{self, Wire, bounded},
};
use serde_json::{Value, json};

use crate::{assert_says, serving, with_callers};

const ADDRESS: &str = "postgres://shop:hunter22@x@db.internal/shop";

#[tool(task)]
async fn fail(how: String) -> Result<()> {
    match &*how {
        "passed on" => Err(std::io::Error::other("refused")).context(format!("at {ADDRESS}"))?,
        "string" => Err(format!("Nothing is at {ADDRESS}"))?,
        "str" => Err(how.as_str())?,
        "missing" => Err(Error::not_found(format!("Nothing is at {ADDRESS}"))),
        _ => Err(Error::tool(format!("Nothing is at {ADDRESS}"))),
    }
}

#[tokio::test]
async fn over_http_only_the_authors_own_messages_are_shown() {
    let site = Site::new(serving(routes![fail])).await;
    // One client has the call run as a task, and the other does not.
    for era in [Era::Modern, Era::Legacy] {
        let client = crate::client().revision(era).connect_http(&*site.url).await.unwrap();
        let text =
            async |how| client.call_tool("fail", json!({ "how": how })).await.unwrap().text();
        assert!(text("passed on").await.starts_with("Internal error (reference"));
        assert_eq!(text("str").await, "str");
        for how in ["string", "tool", "missing"] {
            assert_eq!(
                text(how).await,
                "Nothing is at postgres://shop:[redacted]@db.internal/shop"
            );
        }
    }
}

#[tokio::test]
async fn an_error_that_is_shown_has_no_credential() {
    let (client, _) = testing::connect(&serving(routes![fail]).build().unwrap(), Era::Modern).await;
    let result = client.call_tool("fail", json!({ "how": "passed on" })).await.unwrap();
    assert_eq!(result.text(), "at postgres://shop:[redacted]@db.internal/shop: refused");
}

#[resource("note://{name}{?beside}")]
async fn note(name: String, beside: Option<String>) -> String {
    format!("{name} {beside:?}")
}

#[resource("tree://root/{+path}")]
async fn tree(path: String) -> String {
    path
}

#[resource("disk://{+path}")]
async fn disk(#[param(any_path)] path: String) -> String {
    path
}

#[tokio::test]
async fn a_variable_holds_no_path_that_leaves_a_folder() {
    let server = serving(routes![note, tree, disk]).build().unwrap();
    let (client, _) = testing::connect(&server, Era::Modern).await;
    for uri in [
        "note://..",
        "note://..%2Fprivate",
        "note://%2e%2E%5Cprivate",
        "note://%2Fetc%2Fpasswd",
        "note://C:%5Cprivate",
        "note://a?beside=../private",
        "tree://root/a/../../private",
        "tree://root//etc/passwd",
    ] {
        assert_says(
            client.read_resource(uri).await.unwrap_err(),
            &["absolute path or a `..` step"],
        );
    }
    for (uri, text) in [
        ("note://a..b", "a..b None"),
        ("note://a%2Fb?beside=...", "a/b Some(\"...\")"),
        ("tree://root/.git/a", ".git/a"),
        ("disk:///srv/../a", "/srv/../a"),
    ] {
        assert_eq!(client.read_resource(uri).await.unwrap().text(), text);
    }
}

#[test]
fn a_misspelt_exception_for_paths_is_refused() {
    let route = Route::resource(Resource::new("a://b", "b"), async |_, ()| "").any_path("pth");
    assert_says(serving(route).build().unwrap_err(), &["`pth`", "no variable"]);
}

#[resource("mail://{who}", list = mailboxes)]
async fn mail(who: String) -> String {
    who
}

async fn mailboxes(cursor: Cursor) -> Result<Page<Resource>> {
    let after: String = cursor.parse()?.unwrap_or_default();
    let all = ["ada%40corp", "boss%40corp", "cy%40corp"].into_iter();
    let rows = all.filter(|who| **who > *after).take(cursor.limit()).collect();
    let page = Page::of_rows(rows, &cursor, |who| who.to_string());
    Ok(page.map(|who| Resource::new(format!("mail://{who}"), "mailbox")))
}

fn post_office() -> ServerBuilder {
    let fixed = Route::resource(Resource::new("mail://root@corp", "root"), async |_, ()| "root");
    serving(routes![mail])
        .mount(fixed.visible_if(|_| false))
        .visibility(|request, _| request.target() != Some("mail://boss@corp"))
}

#[tokio::test]
async fn a_hidden_uri_is_hidden_with_its_escapes_too() {
    let (client, _) = testing::connect(&post_office().build().unwrap(), Era::Modern).await;
    for uri in
        ["mail://boss@corp", "mail://boss%40corp", "mail://%62oss%40corp", "mail://root%40corp"]
    {
        assert!(client.read_resource(uri).await.is_err(), "{uri}");
    }
    assert_eq!(client.read_resource("mail://ada%40corp").await.unwrap().text(), "ada@corp");
    let listed = client.list_resources().await.unwrap();
    assert!(listed.iter().map(|it| &it.uri).eq(["mail://ada%40corp", "mail://cy%40corp"]));
}

#[tokio::test]
async fn an_escape_gets_past_no_rule_of_a_route() {
    let template =
        |uri| Route::template(ResourceTemplate::new(uri, uri), async |_, _: JsonObject| "read");
    let open = template("files://{name}").visible_if(|it| it.target() != Some("files://a@b"));
    let server = serving(open).mount(template("files://admin/{name}").visible_if(|_| false));
    let (client, _) = testing::connect(&server.build().unwrap(), Era::Modern).await;
    for (uri, is_read) in
        [("files://a%40b", false), ("files://admin%2Fx", false), ("files://a%2Fx", true)]
    {
        assert_eq!(client.read_resource(uri).await.is_ok(), is_read, "{uri}");
    }
}

#[tokio::test]
async fn a_cursor_is_sealed_for_its_own_list() {
    use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

    let server = post_office().limits(Limits::default().page_size(2)).build().unwrap();
    let mut wire = Wire::to(&server);
    let mut list = async |method, cursor: &Value| {
        wire.ask(&wire::modern(1, method, json!({ "cursor": cursor }))).await
    };
    let cursor = list("resources/list", &Value::Null).await["result"]["nextCursor"].take();
    let bytes = URL_SAFE_NO_PAD.decode(cursor.as_str().unwrap()).unwrap();
    let hidden_key = URL_SAFE_NO_PAD.encode(r#"[1,"boss%40corp",null]"#);
    assert!(!String::from_utf8_lossy(&bytes).contains(&hidden_key[..12]));
    assert_says(list("resources/list", &cursor).await, &["mail://cy"]);
    for (method, cursor) in [("resources/templates/list", cursor), ("resources/list", json!("p0"))]
    {
        assert_says(list(method, &cursor).await, &["-32602", "cursor"]);
    }
}

#[tokio::test]
async fn a_picture_is_not_read_as_an_empty_text() {
    #[tool]
    async fn picture() -> Content {
        Content::image(b"png", "image/png")
    }

    let (client, _) =
        testing::connect(&serving(routes![picture]).build().unwrap(), Era::Modern).await;
    assert_says(client.call::<String>("picture", ()).await.unwrap_err(), &["no text", "call_tool"]);
    client.call::<()>("picture", ()).await.unwrap();
}

#[tokio::test]
async fn a_server_with_no_authorization_does_not_listen_beyond_loopback() {
    // This address is of no machine, so nothing would listen even without the check.
    let error =
        serving(routes![fail]).build().unwrap().serve_http("192.0.2.1:80").await.unwrap_err();
    assert_says(error, &["no authorization", "allow_anonymous"]);
}

#[tokio::test]
async fn a_model_can_read_a_rate_limit() {
    let limit = RateLimit::new(1, std::time::Duration::from_secs(3600));
    let site = Site::new(serving(routes![fail]).middleware(limit)).await;
    let call = wire::call(1, "fail", json!({ "how": "str" }));
    send(site.post(&call)).await;
    assert_says(wire::text(&send(site.post(&call)).await.1), &["Rate limit reached"]);
}

#[tokio::test]
async fn a_change_is_announced_without_await() {
    let server = serving(routes![fail]).build().unwrap();
    let (client, _) = testing::connect(&server, Era::Modern).await;
    let mut changes = client.subscribe([Change::Tools]).await.unwrap();
    server.tool_list_changed();
    assert_eq!(bounded(changes.next()).await.unwrap().unwrap(), Change::Tools);
}

struct Tenant(String);

impl FromRequest for Tenant {
    async fn from_request(ctx: &Context) -> Result<Self> {
        let caller = Caller::from_request(ctx).await?;
        Ok(Self(caller.subject().split_once('@').ok_or("You have no tenant.")?.1.to_owned()))
    }
}

#[tool]
fn whoami(
    _ctx: Context,
    caller: Caller,
    greeting: String,
    #[from_request] tenant: Tenant,
) -> String {
    format!("{greeting} {} of {}", caller.subject(), tenant.0)
}

#[resource("me://{what}", list = own_things)]
async fn own_thing(caller: Option<Caller>, what: String) -> String {
    format!("{what} of {}", caller.as_ref().map_or("nobody", Caller::subject))
}

async fn own_things(caller: Caller) -> Vec<Resource> {
    vec![Resource::new("me://desk", caller.subject())]
}

#[tokio::test]
async fn a_caller_comes_from_the_request_and_never_from_its_arguments() {
    let server = with_callers(serving(routes![whoami, own_thing])).build().unwrap();
    let (client, _) = testing::connect(&server, Era::Modern).await;
    let tools = client.list_tools().await.unwrap();
    assert_eq!(tools[0].input_schema["properties"], json!({ "greeting": { "type": "string" } }));

    let call = || client.call_tool("whoami", json!({ "greeting": "Hello" }));
    assert_eq!(call().meta("caller", "ann@corp").await.unwrap().text(), "Hello ann@corp of corp");
    assert_eq!(call().meta("caller", "ann").await.unwrap().text(), "You have no tenant.");
    assert_says(call().await.unwrap().text(), &["nobody is logged in"]);
    let forged = client.call_tool("whoami", json!({ "greeting": "", "caller": "bo@corp" }));
    assert_says(forged.await.unwrap().text(), &["`caller`: unknown"]);

    assert_eq!(client.read_resource("me://desk").await.unwrap().text(), "desk of nobody");
    let listed = client.request::<Value>("resources/list", json!({})).meta("caller", "ann");
    assert_eq!(listed.await.unwrap()["resources"][0]["name"], "ann");
}

/// Find a customer.
#[tool]
#[deprecated(since = "2.0.0", note = "use `search`.")]
async fn find() -> usize {
    7
}

#[tokio::test]
async fn a_deprecated_tool_says_what_to_use_instead() {
    let (client, _) = testing::connect(&serving(routes![find]).build().unwrap(), Era::Modern).await;
    let description = client.list_tools().await.unwrap()[0].description.clone();
    assert_eq!(description.unwrap(), "Deprecated: use `search`.\n\nFind a customer.");
    assert_eq!(client.call::<usize>("find", ()).await.unwrap(), 7);
}

#[tokio::test]
async fn only_gemini_cli_gets_structured_content_beside_a_number() {
    for (name, expected) in [("gemini-cli-mcp-client", Some(json!({}))), ("other", None)] {
        let mut wire = Wire::to(&serving(routes![find]).build().unwrap());
        let mut greeting = wire::initialize("2025-06-18");
        greeting["params"]["clientInfo"]["name"] = name.into();
        wire.ask(&greeting).await;
        let response = wire.ask(&wire::request(1, "tools/call", json!({ "name": "find" }))).await;
        assert_eq!(response["result"].get("structuredContent"), expected.as_ref());
        let unfit = json!({ "name": "find", "arguments": { "unknown": 1 } });
        let failure = wire.ask(&wire::request(2, "tools/call", unfit)).await["result"].take();
        assert_eq!((&failure["isError"], failure.get("structuredContent")), (&json!(true), None));
    }
}

#[tool(replay)]
async fn ship(ctx: Context, shipments: &std::sync::atomic::AtomicU8) -> Result<u8> {
    ctx.approve("Ship it?").await?;
    let count = shipments.fetch_add(1, std::sync::atomic::Ordering::Relaxed) + 1;
    ctx.progress(1, 1).await;
    ctx.confirm("Send a receipt?").await?;
    Ok(count)
}

#[tokio::test]
async fn a_context_stays_usable_after_an_approval() {
    let server = serving(routes![ship]).state(std::sync::atomic::AtomicU8::new(0));
    let (client, user) = testing::connect(&server.build().unwrap(), Era::Modern).await;
    user.accept().accept();
    assert_eq!(client.call::<u8>("ship", ()).await.unwrap(), 1);
}

mod beside_axum {
    use axum::{Json, Router, routing::post};
    use mcplane::prelude::*;

    #[tool]
    pub async fn sizes() -> Json<Vec<u8>> {
        Json(vec![1])
    }

    pub fn app() -> Router {
        Router::new().route("/echo", post(async |body: mcplane::Json<Vec<u8>>| body))
    }
}

#[tokio::test]
async fn either_json_serves_a_tool_and_an_axum_handler() {
    let server = serving(routes![beside_axum::sizes]).build().unwrap();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, beside_axum::app().merge(server.axum_router("/mcp"))).into_future(),
    );

    let client = crate::client().connect_http(format!("{site}/mcp")).await.unwrap();
    assert_eq!(client.call_tool("sizes", ()).await.unwrap().structured_content, Some(json!([1])));
    let echo = mcplane_tests::http::post(&format!("{site}/echo"), &json!([2]));
    assert_eq!(send(echo).await.1, json!([2]));
}
