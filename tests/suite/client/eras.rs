//! The client finds out which era a server speaks.

use mcplane::{
    Era, Revision,
    client::{ClientBuilder, ClientError},
    transport::Memory,
};
use mcplane_tests::{
    sampler,
    wire::{self, Wire},
};
use serde_json::json;

use crate::{assert_says, client};

async fn detect(
    builder: ClientBuilder,
    play: impl AsyncFnOnce(&mut Wire),
) -> Result<Revision, ClientError> {
    let (mut server, transport) = Wire::pair();
    tokio::join!(builder.connect(transport), play(&mut server)).0.map(|client| client.revision())
}

#[tokio::test]
async fn the_newest_revision_of_our_own_server_is_found() {
    for revision in Revision::ALL {
        let (ours, theirs) = Memory::pair();
        let older = Revision::ALL.iter().copied().filter(|other| other <= revision);
        tokio::spawn(sampler::server().revisions(older).build().unwrap().serve(theirs));
        let client = client().connect(ours).await.unwrap();
        assert_eq!(
            (client.revision(), client.instructions()),
            (*revision, Some("Try everything."))
        );
        assert_eq!(client.server_info().unwrap().version, "1.2.3");
    }
}

#[tokio::test(start_paused = true)]
async fn any_refusal_that_is_not_modern_means_legacy() {
    let error = |id, code| {
        json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": "no" } })
            .to_string()
    };
    let empty = json!({ "jsonrpc": "2.0", "id": 1, "result": {} }).to_string();
    for answer in [
        error(json!(1), -32601),
        error(json!(1), -32602),
        error(json!(1), -32000),
        error(json!(null), -32600),
        empty,
        "Unknown method".to_owned(),
        String::new(),
    ] {
        let revision = detect(client(), async |server| {
            server.expect("server/discover").await;
            server.send_bytes(format!("{answer}\n")).await;
            server.answer("initialize", wire::greeting("2025-06-18")).await;
            server.expect("notifications/initialized").await;
        });
        assert_eq!(revision.await.unwrap(), Revision::V2025_06_18, "{answer}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_slow_modern_server_is_still_recognised() {
    for answers_probe_first in [true, false] {
        let revision = detect(client(), async |server| {
            let probe = server.expect("server/discover").await;
            let initialize = server.expect("initialize").await;
            if answers_probe_first {
                server.reply(&probe, wire::discovery()).await;
            }
            server.refuse(&initialize, -32022, json!({ "supported": ["2026-07-28"] })).await;
            if !answers_probe_first {
                server.answer("server/discover", wire::discovery()).await;
            }
        });
        assert_eq!(revision.await.unwrap(), Revision::V2026_07_28);
    }
}

#[tokio::test]
async fn a_modern_refusal_is_not_followed_by_a_handshake() {
    let outcome = detect(client(), async |server| {
        let probe = server.expect("server/discover").await;
        server.refuse(&probe, -32022, json!({ "supported": ["2099-01-01"] })).await;
        assert_eq!(server.next().await, None);
    });
    assert_eq!(outcome.await.unwrap_err().code(), Some(-32022));
}

#[tokio::test]
async fn a_pinned_era_is_not_probed_and_an_unknown_revision_is_refused() {
    let outcome = detect(client().revision(Era::Legacy), async |server| {
        server.answer("initialize", wire::greeting("2023-01-01")).await;
    });
    assert_says(outcome.await.unwrap_err(), &["2023-01-01"]);
}

#[tokio::test(start_paused = true)]
async fn a_silent_server_times_out() {
    assert!(matches!(detect(client(), async |_| ()).await, Err(ClientError::Timeout(_))));
}
