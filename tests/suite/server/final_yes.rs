//! Nothing that ends a process or a request cuts an approved act in half.

use std::{os::unix::process::ExitStatusExt, path::Path, time::Duration};

use mcplane::{
    Era, Limits,
    client::{ClientError, Command},
    testing::User,
};
use mcplane_tests::{
    http::{Site, send},
    sampler::{self, Probe},
    wire::{self, Wire, bounded},
};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::{process::Child, time::sleep};

use crate::{SAMPLER, client};

/// Long enough for a process to end at a signal, or for a drain to pass.
const MOMENT: Duration = Duration::from_millis(500);

async fn exists(file: &Path) {
    bounded(async {
        while !file.exists() {
            sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

async fn start_act(args: &[&str], folder: &Path) -> (Wire, Child) {
    let (mut wire, child) = Wire::spawn(SAMPLER, args);
    let call = wire::call(1, "slow_act", json!({ "folder": folder, "asks": true }));
    let yes = wire::retry(&call, &wire.ask(&call).await, json!({ "action": "accept" }));
    wire.send(&yes).await;
    exists(&folder.join("begun")).await;
    (wire, child)
}

fn send_signal(child: &Child, signal: Signal) {
    kill_process(Pid::from_raw(child.id().unwrap() as i32).unwrap(), signal).unwrap();
}

#[tokio::test]
async fn a_signal_ends_a_stdio_server_only_after_its_act() {
    for signal in [Signal::TERM, Signal::INT] {
        let folder = tempfile::tempdir().unwrap();
        let (_wire, mut child) = start_act(&[], folder.path()).await;
        send_signal(&child, signal);
        sleep(MOMENT).await;
        std::fs::write(folder.path().join("go"), "").unwrap();
        assert_eq!(bounded(child.wait()).await.unwrap().signal(), Some(signal.as_raw()));
        assert!(folder.path().join("ended").exists());
    }
}

#[tokio::test]
async fn a_signal_after_an_act_ends_the_server_at_once() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("go"), "").unwrap();
    let (mut wire, mut child) = start_act(&[], folder.path()).await;
    wire.receive().await;
    send_signal(&child, Signal::TERM);
    assert_eq!(bounded(child.wait()).await.unwrap().signal(), Some(Signal::TERM.as_raw()));
}

#[tokio::test]
async fn an_act_that_outlasts_the_drain_of_stdio_gives_its_result() {
    let folder = tempfile::tempdir().unwrap();
    let (mut wire, _child) = start_act(&["impatient"], folder.path()).await;
    let (last, ()) = tokio::join!(wire.finish(), async {
        sleep(MOMENT).await;
        std::fs::write(folder.path().join("go"), "").unwrap();
    });
    assert!(last[0]["result"].is_object(), "{last:?}");
}

#[tokio::test]
async fn an_act_that_outlasts_the_drain_of_http_gives_its_result() {
    let (probe, limits) = (Probe::new(), Limits::default().drain_time(MOMENT / 2));
    let site = Site::new(sampler::with_probe(&probe).limits(limits)).await;
    let response = tokio::spawn(send(site.post(&wire::call(1, "commit_and_wait", json!({})))));
    probe.started.notified().await;
    tokio::join!(site.stop(), async {
        sleep(MOMENT * 3).await;
        probe.gate.add_permits(1);
    });
    assert!(response.await.unwrap().1["result"].is_object());
}

#[tokio::test]
async fn a_client_neither_cancels_nor_kills_what_its_user_has_approved() {
    // A tool that does not ask knows of no yes, and would stop at a cancellation.
    for (era, asks) in [(Era::Modern, true), (Era::Legacy, true), (Era::Modern, false)] {
        let (folder, user) = (tempfile::tempdir().unwrap(), User::default());
        user.accept();
        let server = Command::new(SAMPLER).exit_grace(Duration::from_millis(50));
        let client = client().revision(era).handler(user).spawn(server).await.unwrap();
        let call = client.call_tool("slow_act", json!({ "folder": folder.path(), "asks": asks }));
        let call = if asks { call } else { call.approved() };
        assert!(matches!(call.timeout(MOMENT * 4).await, Err(ClientError::Timeout(_))));
        let closing = async {
            if asks {
                client.close().await;
            }
        };
        tokio::join!(closing, async {
            sleep(MOMENT).await;
            std::fs::write(folder.path().join("go"), "").unwrap();
        });
        exists(&folder.path().join("ended")).await;
    }
}
