//! Every example decodes into our types, with nothing left unknown, and encodes to the same JSON.

use std::collections::BTreeMap;

use mcplane::Revision;
use mcplane_core::{
    jsonrpc::{Frame, Message, encode},
    types::*,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// Members that our types leave in `extra` on purpose.
const KEPT_RAW: [&str; 1] = ["resultType"];

fn through<T: Serialize + DeserializeOwned + std::fmt::Debug>(example: &Value) -> Value {
    let decoded: T = serde_json::from_str(&example.to_string())
        .unwrap_or_else(|error| panic!("{error}: {example}"));
    let shown = format!("{decoded:?}");
    for extra in shown.split("extra: {\"").skip(1) {
        assert!(
            KEPT_RAW.iter().any(|name| extra.starts_with(name)),
            "a member is not modelled: {shown}"
        );
    }
    assert!(!shown.contains("Unknown("), "{shown}");
    json!(decoded)
}

fn as_field_of_a_form(field: &Value) -> Value {
    let form = json!({ "message": "", "requestedSchema": { "type": "object", "properties": { "f": field } } });
    through::<ElicitParams>(&form)["requestedSchema"]["properties"]["f"].take()
}

/// The round trip for one of the specification's definitions.
fn round_trip(name: &str, example: &Value) -> Value {
    if example.get("jsonrpc").is_some() {
        return message(name, example);
    }
    let trip = match name {
        "CallToolRequestParams" => through::<CallToolParams>,
        "CallToolResult" => through::<CallToolResult>,
        "CancelledNotificationParams" => through::<CancelledParams>,
        "ClientCapabilities" => through::<ClientCapabilities>,
        "CompleteRequestParams" => through::<CompleteParams>,
        "CompleteResult" => through::<CompleteResult>,
        "CreateMessageRequestParams" => through::<CreateMessageParams>,
        "CreateMessageResult" => through::<CreateMessageResult>,
        "DiscoverResult" => through::<DiscoverResult>,
        "ElicitRequestFormParams" | "ElicitRequestURLParams" => through::<ElicitParams>,
        "ElicitResult" => through::<ElicitResult>,
        "GetPromptRequestParams" => through::<GetPromptParams>,
        "GetPromptResult" => through::<GetPromptResult>,
        "InputRequests" => through::<BTreeMap<String, InputRequest>>,
        "InputRequiredResult" => through::<InputRequiredResult>,
        "ListPromptsResult" => through::<ListPromptsResult>,
        "ListResourceTemplatesResult" => through::<ListResourceTemplatesResult>,
        "ListResourcesResult" => through::<ListResourcesResult>,
        "ListRootsResult" => through::<ListRootsResult>,
        "ListToolsResult" => through::<ListToolsResult>,
        "LoggingMessageNotificationParams" => through::<LogMessage>,
        "ModelPreferences" => through::<ModelPreferences>,
        "ProgressNotificationParams" => through::<Progress>,
        "ReadResourceRequestParams" | "ResourceUpdatedNotificationParams" => {
            through::<ResourceParams>
        }
        "ReadResourceResult" => through::<ReadResourceResult>,
        "Resource" => through::<Resource>,
        "Root" => through::<Root>,
        "SamplingMessage" => through::<SamplingMessage>,
        "ServerCapabilities" => through::<ServerCapabilities>,
        "SubscriptionsListenRequestParams" | "SubscriptionsAcknowledgedNotificationParams" => {
            through::<ListenParams>
        }
        "SubscriptionsListenResult" => through::<EmptyResult>,
        "Tool" => through::<Tool>,
        "CreateMessageRequest" | "ElicitRequest" => through::<InputRequest>,
        // We always write `params`, and the id of this one is its key in `inputRequests`.
        "ListRootsRequest" => {
            |example: &Value| json!({ "id": example["id"], "method": through::<InputRequest>(example)["method"] })
        }
        "InputResponses" => |example: &Value| {
            through::<CallToolParams>(&json!({ "name": "", "inputResponses": example }))["inputResponses"].take()
        },
        "EmbeddedResource" | "ResourceLink" => through::<Content>,
        _ if name.ends_with("ResourceContents") => through::<ResourceContents>,
        _ if name.ends_with("Content") => through::<Content>,
        _ if name.ends_with("Error") => through::<RpcError>,
        _ if name.ends_with("Schema") => as_field_of_a_form,
        _ if name.ends_with("Params") => through::<ListParams>,
        _ => panic!("no type stands for {name}"),
    };
    trip(example)
}

/// The round trip for a whole message, through the envelope's reader and writer.
fn message(name: &str, example: &Value) -> Value {
    let params = |payload: &mcplane_core::jsonrpc::Payload| {
        round_trip(&format!("{name}Params"), &payload.parse().unwrap())
    };
    let Frame::Single(message) = Frame::parse(example.to_string().into_bytes(), 128, 1) else {
        panic!("{example}")
    };
    let bytes = match message {
        Message::Request(it) => {
            encode::call(Some(&it.id), &it.method, |out| encode::append(out, &params(&it.params)))
        }
        Message::Notification(it) => encode::notification(&it.method, &params(&it.params)),
        Message::Response(it) => match it.outcome {
            Ok(result) => {
                let result =
                    round_trip(name.trim_end_matches("Response"), &result.parse().unwrap());
                encode::result(&it.id.unwrap(), |out| encode::append(out, &result))
            }
            Err(error) => encode::error(it.id.as_ref(), &error),
        },
        Message::Malformed(it) => panic!("{it:?}"),
    };
    let mut again: Value = serde_json::from_slice(&bytes).unwrap();
    if example.get("params").is_none() && again["params"] == json!({}) {
        again.as_object_mut().unwrap().remove("params");
    }
    again
}

#[test]
#[ignore = "needs the specification's schemas"]
fn every_example_round_trips() {
    let mut count = 0;
    for definition in
        std::fs::read_dir(super::folder(Revision::V2026_07_28).join("examples")).unwrap()
    {
        let definition = definition.unwrap();
        for file in std::fs::read_dir(definition.path()).unwrap() {
            let example = super::read(&file.unwrap().path());
            let again = round_trip(definition.file_name().to_str().unwrap(), &example);
            // `const` compares as JSON does, where 50 equals 50.0.
            assert!(
                jsonschema::is_valid(&json!({ "const": example }), &again),
                "{example}\nbecame\n{again}"
            );
            count += 1;
        }
    }
    assert!(count >= 120, "only {count} examples were found");
}
