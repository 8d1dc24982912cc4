//! A call's own handler is used, or its question is refused.

use std::time::Duration;

use mcplane::{Era, testing::User};
use mcplane_tests::{
    sampler::{self, Probe},
    wire::{self, Wire},
};
use serde_json::{Value, json};

use super::mock;
use crate::{assert_says, client, join};

/// Plays a legacy server that asks, and gives the client's response.
async fn ask(server: &mut Wire) -> Value {
    let schema = json!({ "type": "object", "properties": {} });
    let params = json!({ "message": "Go?", "requestedSchema": schema });
    server.ask(&wire::request("q", "elicitation/create", params)).await
}

#[tokio::test]
async fn a_lone_call_has_its_own_handler_answer() {
    for era in [Era::Modern, Era::Legacy] {
        let (probe, general, own) = (Probe::new(), User::default(), User::default());
        let server = sampler::with_probe(&probe).build().unwrap();
        let client = join(client().revision(era).handler(general.clone()), &server).await;
        general.accept();
        own.decline();
        let refund = || client.call_tool("refund", json!({ "dollars": 5 }));
        assert_eq!(refund().handler(own.clone()).await.unwrap().text(), "Declined.");
        assert_eq!((probe.actions(), general.questions().len()), (0, 0));
        assert!(!refund().await.unwrap().failed());
    }
}

#[tokio::test]
async fn a_question_that_may_belong_to_either_of_two_calls_is_refused() {
    let (general, own) = (User::default(), User::default());
    let (client, mut server) = mock(client().handler(general.clone()), Era::Legacy).await;
    let calls = async {
        tokio::join!(client.call_tool("a", ()).handler(own.clone()), client.call_tool("b", ()))
    };
    let serving = async {
        let requests = [server.expect("tools/call").await, server.expect("tools/call").await];
        assert_says(&ask(&mut server).await["error"], &["cannot tell which call"]);
        for request in requests {
            server.reply(&request, wire::said("done")).await;
        }
    };
    let _ = tokio::join!(calls, serving);
    assert!(general.questions().is_empty() && own.questions().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_question_after_its_call_was_given_up_does_not_reach_the_clients_handler() {
    let general = User::default();
    let (client, mut server) = mock(client().handler(general.clone()), Era::Legacy).await;
    general.accept();
    tokio::select! {
        _ = client.call_tool("a", ()).handler(User::default()) => panic!("it was answered"),
        _ = server.expect("tools/call") => {}
    }
    server.expect("notifications/cancelled").await;
    assert_says(&ask(&mut server).await["error"], &["given up"]);
    tokio::time::sleep(Duration::from_secs(61)).await;
    assert_eq!(ask(&mut server).await["result"]["action"], "accept");
}

#[tokio::test]
async fn a_question_after_its_call_was_given_up_does_not_reach_another_calls_handler() {
    let own = User::default();
    let (client, mut server) = mock(client().handler(User::default()), Era::Legacy).await;
    tokio::select! {
        _ = client.call_tool("a", ()) => panic!("it was answered"),
        _ = server.expect("tools/call") => {}
    }
    server.expect("notifications/cancelled").await;
    let serving = async {
        let request = server.expect("tools/call").await;
        assert_says(&ask(&mut server).await["error"], &["given up"]);
        server.reply(&request, wire::said("done")).await;
    };
    let _ = tokio::join!(client.call_tool("b", ()).handler(own.clone()), serving);
    assert!(own.questions().is_empty());
}
