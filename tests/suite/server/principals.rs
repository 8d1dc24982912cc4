//! The same subject at another issuer, or in another tenant, is another caller.

use mcplane::{Caller, ServerBuilder, auth::ApiKeys, protocol::JsonObject};
use mcplane_tests::{
    http::{Site, post, send},
    sampler, wire,
};
use serde_json::{Value, json};

use crate::assert_says;

const OWN: &str = "the-key-of-the-first";
const OTHERS: [&str; 4] = [
    "the-key-of-another-issuer",
    "the-key-of-another-claim",
    "the-key-of-another-tenant",
    "the-key-of-no-issuer",
];

async fn site(server: ServerBuilder) -> Site {
    let first = Caller::new("42").with_issuer("a");
    let others = [
        Caller::new("42").with_issuer("b"),
        Caller::new("42").with_claims(JsonObject::from_iter([("iss".into(), "c".into())])),
        first.clone().with_tenant("t"),
        Caller::new("42"),
    ];
    let keys = OTHERS.into_iter().zip(others);
    let keys = keys.fold(ApiKeys::new().key(OWN, first), |all, (key, caller)| all.key(key, caller));
    Site::new(server.auth(keys)).await
}

async fn ask(site: &Site, key: &str, message: &Value) -> Value {
    send(site.post(message).bearer_auth(key)).await.1
}

#[tokio::test]
async fn a_task_is_only_its_principals() {
    let site = site(sampler::server()).await;
    let can = json!({ "extensions": { "io.modelcontextprotocol/tasks": {} } });
    let meta = json!({ "io.modelcontextprotocol/clientCapabilities": can });
    let call = wire::modern(1, "tools/call", json!({ "name": "job", "_meta": meta }));
    let id = ask(&site, OWN, &call).await["result"]["taskId"].take();
    let get = wire::modern(2, "tasks/get", json!({ "taskId": id, "_meta": meta }));
    for key in OTHERS {
        assert_says(ask(&site, key, &get).await, &["no such task"]);
    }
    assert_eq!(ask(&site, OWN, &get).await["result"]["status"], "working");
}

#[tokio::test]
async fn a_question_is_only_its_principals_to_answer() {
    for server in [sampler::server(), sampler::server().replay()] {
        let site = site(server).await;
        let call = wire::call(1, "refund", json!({ "dollars": 5 }));
        let yes = wire::retry(&call, &ask(&site, OWN, &call).await, json!({ "action": "accept" }));
        for key in OTHERS {
            assert_says(ask(&site, key, &yes).await, &["another caller"]);
        }
        assert!(ask(&site, OWN, &yes).await["result"]["isError"].is_null());
    }
}

#[tokio::test]
async fn a_session_is_only_its_principals() {
    let site = site(sampler::server()).await;
    let opening = post(&site.url, &wire::initialize("2025-11-25")).bearer_auth(OWN);
    let id = opening.send().await.unwrap().headers()["mcp-session-id"].clone();
    let status = async |key| {
        let ping = post(&site.url, &wire::request(1, "ping", json!({})));
        send(ping.header("mcp-session-id", &id).bearer_auth(key)).await.0
    };
    for key in OTHERS {
        assert_eq!(status(key).await, 404);
    }
    assert_eq!(status(OWN).await, 200);
}
