//! Middleware, and what each caller may see.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane::{
    Era, Request,
    middleware::{Next, RateLimit, Timeout, Trace},
    prelude::*,
    protocol::{CacheHint, Change, CompleteParams, PartialArgument, Reference},
    testing,
};
use mcplane_tests::{
    sampler,
    wire::{self, Wire},
};
use serde_json::{Value, json};

use crate::assert_says;

#[tokio::test]
async fn middleware_runs_in_order_and_may_refuse_or_change_a_result() {
    let tag = |tag: &'static str| {
        move |request: Request, next: Next| async move {
            if request.arguments().contains("forbidden") {
                return Err(Error::tool(format!("{tag} refuses {}", request.target().unwrap())));
            }
            assert!(!request.arguments().contains("panic"));
            let mut response = next.run(request).await?;
            response.tool_result_mut().unwrap().content.push(tag.into());
            Ok(response)
        }
    };
    testing::both_eras(
        || sampler::server().middleware(tag("outer")).middleware(tag("inner")),
        async |client, _| {
            let echo = async |text| {
                client.call_tool("echo", json!({ "text": text })).await.unwrap().text()
            };
            assert_says(echo("panic").await, &["Internal error"]);
            assert_eq!(echo("hi").await, "hi\ninner\nouter");
            assert_eq!(echo("forbidden").await, "outer refuses echo");
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_timeout_bounds_the_handler_and_not_the_user() {
    let server =
        sampler::server().middleware(Timeout::new(Duration::from_secs(1))).build().unwrap();
    let mut wire = Wire::to(&server);
    assert_says(
        wire::text(&wire.ask(&wire::call(1, "sleep", json!({ "ms": 1001 }))).await),
        &["Timed out after 1s"],
    );
    wire.handshake("2025-11-25").await;
    let question = wire.ask(&wire::request(2, "tools/call", json!({ "name": "survey" }))).await;
    tokio::time::advance(Duration::from_secs(60)).await;
    wire.reply(&question, json!({ "action": "decline" })).await;
    assert_eq!(wire::text(&wire.receive().await), "Declined");
}

#[tokio::test(start_paused = true)]
async fn a_rate_limit_allows_a_burst_for_each_key_and_refills() {
    let limit = || {
        RateLimit::new(2, Duration::from_secs(10))
            .per(|request| request.target().unwrap().to_owned())
    };
    testing::both_eras(
        || sampler::server().middleware(limit()),
        async |client, _| {
            let call = async |tool| client.call_tool(tool, ()).error_for_failure().await;
            assert!(call("primes").await.is_ok() && call("primes").await.is_ok());
            let refusal = call("primes").await.unwrap_err();
            assert_says(refusal, &["5000 ms"]);
            assert!(call("media").await.is_ok() && client.list_tools().await.is_ok());
            tokio::time::advance(Duration::from_secs(5)).await;
            assert!(call("primes").await.is_ok() && call("primes").await.is_err());
        },
    )
    .await;
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl std::io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().unwrap().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_span_names_the_request_and_holds_no_argument_or_control_character() {
    let (log, writer) = {
        let log = Log::default();
        (log.clone(), move || log.clone())
    };
    let _guard =
        crate::log_to(tracing_subscriber::fmt().with_ansi(false).with_writer(writer).finish());
    let (client, _) =
        testing::connect(&sampler::server().middleware(Trace::new()).build().unwrap(), Era::Modern)
            .await;
    client.call_tool("echo", json!({ "text": "hunter2" })).await.unwrap();
    client.call_tool("\u{1b}[2J\nforged", ()).await.unwrap_err();
    let log = String::from_utf8(log.0.lock().unwrap().clone()).unwrap();
    assert_says(
        &log,
        &[
            r#"mcp.request{otel.name="tools/call echo" otel.kind="server""#,
            r#"outcome="ok""#,
            r#"outcome="error""#,
        ],
    );
    assert!(
        !log.contains("hunter2") && !log.contains('\u{1b}') && log.lines().count() == 2,
        "{log}"
    );
}

struct Admin;

fn guarded() -> mcplane::ServerBuilder {
    let secret = ["echo", "doc://readme", "note://{hobby}/{id}"];
    sampler::server()
        .list_cache(CacheHint::public(Duration::from_secs(5)))
        .middleware(async |mut request: Request, next: Next| {
            if request.meta("token") == Some(json!("admin")) {
                request.insert(Admin);
            }
            next.run(request).await
        })
        .visibility(move |request, item| {
            request.extension::<Admin>().is_some() || !secret.contains(&item.id())
        })
}

#[tokio::test]
async fn what_a_caller_may_not_see_does_not_exist_for_any_method() {
    testing::both_eras(guarded, async |client, _| {
        let list = |token| client.request::<Value>("tools/list", ()).meta("token", token);
        assert_says(list("admin").await.unwrap(), &["echo"]);
        let hidden = list("guest").await.unwrap();
        assert!(!hidden.to_string().contains("echo") && hidden["cacheScope"] != "public");

        let echo = || client.call::<String>("echo", json!({ "text": "hi" }));
        assert_eq!(echo().meta("token", "admin").await.unwrap(), "hi");
        assert_says(echo().await.unwrap_err(), &["Unknown tool"]);
        assert!(!client.call_tool("ech", ()).await.unwrap_err().to_string().contains("echo"));

        assert_eq!(client.list_resources().await.unwrap().len(), 1);
        assert!(client.list_resource_templates().await.unwrap().is_empty());
        assert_says(client.read_resource("note://chess/1").await.unwrap_err(), &["not found"]);
        assert_says(
            client.get_prompt("review", json!({ "hobby": "chess" })).await.unwrap_err(),
            &["not found"],
        );
        let params = CompleteParams::new(
            Reference::template("note://{hobby}/{id}"),
            PartialArgument::new("hobby", ""),
        );
        assert_says(client.complete(params).await.unwrap_err(), &["Unknown resource template"]);
        let watching = client.subscribe([Change::Resource("doc://readme".into())]).await;
        assert!(!watching.is_ok_and(|subscription| !subscription.granted().is_empty()));
    })
    .await;
}
