//! Everything that our client and server say to each other fits their revision's schema.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use mcplane::{
    Revision,
    client::Client,
    protocol::{Change, CompleteParams, LogLevel, PartialArgument, Reference},
    testing::User,
};
use mcplane_tests::{
    sampler::{self, Probe},
    wire::Wire,
};
use serde_json::{Value, json};

/// Uses every feature. A revision that lacks one answers with a failure, which must fit too.
async fn exercise(client: &Client, user: &User, server: &mcplane::Server, probe: &Probe) {
    let watched =
        [Change::Tools, Change::Prompts, Change::Resources, Change::Resource("doc://logo".into())];
    let mut changes = client.subscribe(watched).await.unwrap();
    client.list_tools().await.unwrap();
    client.list_resources().await.unwrap();
    client.list_resource_templates().await.unwrap();
    client.list_prompts().await.unwrap();
    user.fill(json!({ "fullName": "A", "hobby": "chess" }))
        .accept()
        .fill(json!({ "all": ["chess"] }))
        .accept();
    user.model_says("Short.").model_says("Looked.").works_in(["file:///a"]);
    for tool in [
        "survey",
        "refund",
        "hobbies",
        "visit",
        "summarise",
        "delegate",
        "folders",
        "media",
        "primes",
        "boom",
        "add",
    ] {
        let arguments = if tool == "refund" { json!({ "dollars": 1 }) } else { json!({}) };
        client.call_tool(tool, arguments).await.unwrap();
    }
    client.call_tool("count", json!({ "to": 2 })).on_progress(|_| ()).await.unwrap();
    client.call_tool("missing", ()).await.unwrap_err();
    client.read_resource("doc://readme").await.unwrap();
    client.read_resource("doc://logo").await.unwrap();
    client.read_resource("doc://missing").await.unwrap_err();
    client.get_prompt("review", json!({ "hobby": "chess" })).await.unwrap();
    client
        .complete(CompleteParams::new(
            Reference::prompt("review"),
            PartialArgument::new("hobby", ""),
        ))
        .await
        .unwrap();
    tokio::select! {
        _ = client.call_tool("wait", ()) => unreachable!("the gate is closed"),
        () = probe.started.notified() => {}
    }
    probe.ended.notified().await;
    server.resource_updated("doc://logo");
    assert!(
        server.remove_tool("echo")
            && server.remove_prompt("review")
            && server.remove_resource("doc://logo")
    );
    for _ in 0..4 {
        changes.next().await.unwrap().unwrap();
    }
}

/// Each message of a conversation, with whether the client sent it.
async fn record(revision: Revision) -> Vec<(bool, Value)> {
    let (probe, transcript) = (Probe::new(), Arc::new(Mutex::new(Vec::new())));
    let server = sampler::with_probe(&probe).build().unwrap();
    let ((mut near, transport), mut far) = (Wire::pair(), Wire::to(&server));
    std::mem::swap(&mut near.writer, &mut far.writer);
    let relay = |from_client, mut wire: Wire| {
        let transcript = transcript.clone();
        tokio::spawn(async move {
            while let Some(message) = wire.next().await {
                transcript.lock().unwrap().push((from_client, message.clone()));
                wire.send(&message).await;
            }
        })
    };
    let _relays = (relay(true, near), relay(false, far));
    let user = User::default();
    let client =
        crate::client().revision(revision).handler(user.clone()).log_level(LogLevel::Debug);
    exercise(&client.connect(transport).await.unwrap(), &user, &server, &probe).await;
    transcript.lock().unwrap().clone()
}

struct Schema {
    root: Value,
    section: &'static str,
}

impl Schema {
    /// The definition whose `method` is this one.
    fn of_method(&self, method: &Value) -> String {
        let definitions = self.root[self.section].as_object().unwrap().iter();
        let mut matching =
            definitions.filter(|(_, it)| it["properties"]["method"]["const"] == *method);
        matching.next().unwrap_or_else(|| panic!("this revision has no {method}")).0.clone()
    }

    fn check(&self, definition: &str, value: &Value) {
        let mut schema = self.root.clone();
        schema["$ref"] = json!(format!("#/{}/{definition}", self.section));
        if let Err(error) = jsonschema::validate(&schema, value) {
            panic!("{definition}: {error}\n{value}");
        }
    }
}

#[tokio::test]
#[ignore = "needs the specification's schemas"]
async fn what_we_send_fits_the_schema_of_each_revision() {
    for &revision in Revision::ALL {
        let root = super::read(&super::folder(revision).join("schema.json"));
        let schema = Schema {
            section: if root.get("$defs").is_some() { "$defs" } else { "definitions" },
            root,
        };
        let (mut requests, mut seen) = (HashMap::new(), BTreeSet::new());
        for (from_client, message) in record(revision).await {
            schema.check("JSONRPCMessage", &message);
            let (definition, part) = if let Some(method) = message.get("method") {
                requests.insert((from_client, message["id"].to_string()), schema.of_method(method));
                (schema.of_method(method), &message)
            } else if let Some(result) = message.get("result") {
                let named = requests[&(!from_client, message["id"].to_string())]
                    .replace("Request", "Result");
                match schema.root[schema.section].get(&named) {
                    _ if result["resultType"] == "input_required" => {
                        ("InputRequiredResult".into(), result)
                    }
                    Some(_) => (named, result),
                    None => ("EmptyResult".into(), result),
                }
            } else {
                continue;
            };
            schema.check(&definition, part);
            seen.insert(definition);
        }
        assert!(seen.len() >= 27, "{revision} exercised only {seen:?}");
    }
}
