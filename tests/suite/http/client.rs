//! Our client against our server, over HTTP.

use mcplane::{
    Era, Revision,
    client::{Client, Http},
    protocol::Change,
    testing::User,
};
use mcplane_tests::{
    http::{Process, Session, Site, send},
    sampler::{self, Probe},
    wire::bounded,
};
use serde_json::json;

use crate::{assert_says, client};

pub async fn use_the_sampler(endpoint: Http, revision: Revision) {
    let user = User::default();
    let client =
        client().revision(revision).handler(user.clone()).connect_http(endpoint).await.unwrap();
    assert_eq!(client.call::<i64>("add", json!({ "a": 1, "b": 2 })).await.unwrap(), 3);
    let place = json!({ "region": " 고객\r\nX-Forged: 1", "floor": -2 });
    assert_eq!(
        client.call::<String>("locate", place).await.unwrap(),
        r#"Some(" 고객\r\nX-Forged: 1") Some(-2)"#
    );
    user.model_says("Short.");
    assert_eq!(client.call::<String>("summarise", ()).await.unwrap(), "Short.");
    let change = Change::Resource("a://고".into());
    let mut changes = client.subscribe([change.clone()]).await.unwrap();
    client.call::<()>("touch", json!({ "uri": "a://고" })).await.unwrap();
    assert_eq!(bounded(changes.next()).await.unwrap().unwrap(), change);

    // The first report must come while the call still runs, which it does for a minute.
    let (report, mut reports) = tokio::sync::mpsc::unbounded_channel();
    let counting = client
        .call::<()>("count", json!({ "to": 600, "pause_ms": 100 }))
        .on_progress(move |it| _ = report.send(it.progress));
    tokio::select! {
        biased;
        _ = counting => panic!("progress was held back"),
        first = reports.recv() => assert_eq!(first, Some(1.0)),
    }
    client.close().await;
}

#[tokio::test]
async fn one_endpoint_serves_every_revision_and_each_is_detected() {
    let site = Site::new(sampler::server()).await;
    for &revision in Revision::ALL {
        use_the_sampler(Http::new(&site.url), revision).await;
        let only = Site::new(sampler::server().revisions([revision])).await;
        assert_eq!(client().connect_http(&only.url).await.unwrap().revision(), revision);
    }
}

#[tokio::test]
async fn custom_headers_reach_the_handler_also_through_a_proxy() {
    // A proxy gets the whole URL in its request line, which a server takes too.
    let site = Site::new(sampler::server().allow_hosts(["mcp.invalid"])).await;
    let proxied = Http::new("http://mcp.invalid/mcp").proxy(format!("http://{}", site.address));
    for (endpoint, era) in [(Http::new(&site.url), Era::Modern), (proxied, Era::Legacy)] {
        let client =
            client().revision(era).connect_http(endpoint.header("X-User", "ops")).await.unwrap();
        assert_eq!(
            client.call::<String>("header", json!({ "name": "x-user" })).await.unwrap(),
            "ops"
        );
    }
}

#[tokio::test]
async fn wrong_settings_are_named_and_their_secrets_are_not() {
    let free = mcplane_tests::http::free_address().await;
    let url = format!("http://{free}/mcp?key=hunter2");
    for (endpoint, phrase) in [
        (Http::new("localhost:8080?key=hunter2"), "must be like http://"),
        (Http::new(&url).header("Authorization", "hunter2\r\n"), "Authorization"),
        (Http::new(&url).trust("hunter2"), "PEM"),
        (Http::new(&url), &format!("the server at http://{free} cannot be reached")),
    ] {
        let shown = format!("{endpoint:?}");
        let error = client().connect_http(endpoint).await.unwrap_err();
        assert_says(&error, &[phrase]);
        assert!(!format!("{shown} {error} {error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn dropping_a_call_cancels_it_in_both_eras_and_a_released_call_is_resumed() {
    let probe = Probe::new();
    let site = Site::new(sampler::with_probe(&probe)).await;
    for era in [Era::Modern, Era::Legacy] {
        let client = client().revision(era).connect_http(&site.url).await.unwrap();
        tokio::select! {
            _ = client.call_tool("wait", ()) => panic!("it was answered"),
            () = probe.started.notified() => {}
        }
        bounded(probe.ended.notified()).await;
        probe.gate.add_permits(1);
        assert_eq!(client.call::<String>("released", ()).await.unwrap(), "passed");
        tokio::join!(probe.started.notified(), probe.ended.notified());
    }
    assert_eq!(probe.actions(), 2);
}

#[tokio::test]
async fn a_tool_whose_headers_have_changed_is_listed_again() {
    #[mcplane::tool(name = "echo")]
    async fn mirrored(#[param(header = "Text")] text: String) -> String {
        text
    }
    let site = Site::new(sampler::server()).await;
    let client = client().connect_http(&site.url).await.unwrap();
    let echo = async || client.call::<String>("echo", json!({ "text": "hi" })).await.unwrap();
    assert_eq!(echo().await, "hi");
    site.server.remove_tool("echo");
    site.server.add(mcplane::routes![mirrored]).unwrap();
    assert_eq!(echo().await, "hi");
}

async fn restart(server: &mut Process) {
    server.child.kill().await.unwrap();
    let mut command = tokio::process::Command::new(crate::SAMPLER);
    server.child =
        command.arg("--http").arg(server.address.to_string()).kill_on_drop(true).spawn().unwrap();
}

#[tokio::test]
async fn after_a_restart_subscriptions_come_back_and_report_what_they_may_have_missed() {
    let mut server = Process::http(crate::SAMPLER).await;
    for era in [Era::Modern, Era::Legacy] {
        let client: Client = client().revision(era).connect_http(server.url()).await.unwrap();
        let change = Change::Resource("a://1".into());
        let mut changes = client.subscribe([change.clone()]).await.unwrap();
        restart(&mut server).await;
        assert_eq!(bounded(changes.next()).await.unwrap().unwrap(), change);
        client.call::<()>("touch", json!({ "uri": "a://1" })).await.unwrap();
        assert_eq!(bounded(changes.next()).await.unwrap().unwrap(), change);
    }
}

#[tokio::test]
async fn calls_that_find_their_session_gone_share_one_new_one() {
    let site = Site::new(sampler::server().limits(mcplane::Limits::default().sessions(1))).await;
    let client = client().revision(Era::Legacy).connect_http(&site.url).await.unwrap();
    let id = client.call("header", json!({ "name": "mcp-session-id" })).await.unwrap();
    assert_eq!(
        send(Session { url: site.url.clone(), id }.request(reqwest::Method::DELETE)).await.0,
        200
    );
    let calls = (0..10).map(|a| client.call::<i64>("add", json!({ "a": a, "b": 0 })).into_future());
    assert_eq!(futures_util::future::try_join_all(calls).await.unwrap(), Vec::from_iter(0..10));
}
