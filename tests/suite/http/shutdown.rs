//! Winding down.

use std::time::Duration;

use mcplane::Limits;
use mcplane_tests::{
    http::{Events, Site},
    sampler, wire,
};
use serde_json::json;

use super::legacy_call;
use crate::assert_says;

#[cfg(unix)]
#[tokio::test]
async fn sigterm_drains_running_calls_and_closes_streams_cleanly() {
    use mcplane_tests::{
        http::{self, Process, Session},
        wire::bounded,
    };

    let mut server = Process::http(crate::SAMPLER).await;
    let session = Session::open(&server.url(), "2025-11-25").await;
    let (mut modern, mut legacy, mut listening, mut changes) = tokio::join!(
        Events::open(http::post(&server.url(), &wire::call(1, "sleep", json!({ "ms": 1000 })))),
        Events::open(session.post(&legacy_call(1, "sleep", json!({ "ms": 1000 })))),
        Events::open(http::post(&server.url(), &super::listen("a://1"))),
        Events::open(session.request(reqwest::Method::GET)),
    );
    listening.message().await;
    server.terminate();
    for call in [&mut modern, &mut legacy] {
        assert_eq!(wire::text(&call.message().await.unwrap()), "slept");
    }
    assert_eq!(listening.message().await.unwrap()["result"]["resultType"], "complete");
    assert_eq!((listening.message().await, changes.message().await), (None, None));
    assert!(bounded(server.child.wait()).await.unwrap().success());
}

#[tokio::test]
async fn a_call_that_outlasts_the_drain_gets_an_error() {
    let site = Site::new(
        sampler::server().limits(Limits::default().drain_time(Duration::from_millis(200))),
    )
    .await;
    let session = site.session("2025-11-25").await;
    let calls = [
        site.post(&wire::call(1, "wait", json!({}))),
        session.post(&legacy_call(1, "wait", json!({}))),
    ];
    let calls = futures_util::future::join_all(calls.map(Events::open)).await;
    site.stop().await;
    for mut call in calls {
        assert_says(call.message().await.unwrap(), &["shut down"]);
    }
}

#[tokio::test]
async fn an_address_that_cannot_be_used_is_named() {
    let (site, server) = (Site::new(sampler::server()).await, sampler::server().build().unwrap());
    for address in [site.address.to_string(), "8080".to_owned()] {
        assert_says(
            server.serve_http(&address).await.unwrap_err(),
            &[&address, "cannot be listened on"],
        );
    }
}

/// It runs itself as a child, which serves until its first SIGTERM and then sends itself another.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn signals_do_what_they_did_once_serving_has_ended() {
    use std::os::unix::process::ExitStatusExt;

    use rustix::process::{Signal, getpid, kill_process};
    use tokio::signal::unix::{SignalKind, signal};

    const ROLE: &str = "MCPLANE_TEST_SIGNALS";
    if let Ok(role) = std::env::var(ROLE) {
        let mut own = (role == "handles").then(|| signal(SignalKind::terminate()).unwrap());
        let server = || mcplane::Server::builder("test", "1").build().unwrap();
        let terminate = || kill_process(getpid(), Signal::TERM).unwrap();
        for _ in 0..2 {
            let serve = || server().serve_http("127.0.0.1:0");
            let (first, second, ()) = tokio::join!(biased; serve(), serve(), async { terminate() });
            first.and(second).unwrap();
        }
        println!("served");
        if let Some(own) = &mut own {
            own.recv().await;
        }
        terminate();
        match &mut own {
            Some(own) => return own.recv().await.unwrap(),
            None => std::future::pending().await,
        }
    }
    for (role, ending) in [("leaves", Some(Signal::TERM.as_raw())), ("handles", None)] {
        let mut child = tokio::process::Command::new(std::env::current_exe().unwrap());
        child.args(["signals_do_what_they_did", "--nocapture"]).env(ROLE, role).kill_on_drop(true);
        let output = wire::bounded(child.output()).await.unwrap();
        assert_says(String::from_utf8_lossy(&output.stdout), &["served"]);
        assert_eq!((output.status.signal(), output.status.success()), (ending, ending.is_none()));
    }
}
