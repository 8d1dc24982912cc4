//! Prompts and their completion.

use mcplane::{
    Revision,
    prelude::*,
    protocol::{CompleteParams, PartialArgument, Reference},
    testing,
};
use mcplane_tests::sampler;
use serde_json::json;

use crate::{assert_says, serving};

/// Plan a trip.
#[prompt(rename_all = "camelCase")]
async fn trip(
    /// Where to.
    #[param(complete = cities)]
    to_city: String,
    nights: Option<u8>,
) -> String {
    format!("{to_city} {nights:?}")
}

async fn cities(_: Context, typed: String) -> Result<Vec<String>> {
    Ok((0..150).map(|n| format!("{typed}{n}")).collect())
}

#[tokio::test]
async fn arguments_are_listed_and_parsed_from_strings() {
    testing::both_eras(|| serving(routes![trip]), async |client, _| {
        let arguments = json!([{ "name": "toCity", "description": "Where to.", "required": true }, { "name": "nights", "required": false }]);
        assert_eq!(json!(client.list_prompts().await.unwrap()[0].arguments), arguments);
        for (nights, expected) in [(json!(3), "7 Some(3)"), (json!(""), "7 None"), (json!(null), "7 None")] {
            let result = client.get_prompt("trip", json!({ "toCity": "7", "nights": nights })).await.unwrap();
            assert_eq!((result.messages[0].content.as_text(), result.description.as_deref()), (Some(expected), Some("Plan a trip.")));
        }
        let error = client.get_prompt("trip", json!({ "nights": "many" })).await.unwrap_err();
        assert_says(error, &["`toCity`: missing", "`nights`: expected integer", "-32602"]);
        assert_eq!(client.get_prompt("holiday", ()).await.unwrap_err().code(), Some(-32602));
    })
    .await;
}

#[tokio::test]
async fn completion_gives_at_most_a_hundred_values_and_says_so() {
    testing::both_eras(
        || serving(routes![trip]),
        async |client, _| {
            let complete = |name| {
                client.complete(CompleteParams::new(
                    Reference::prompt("trip"),
                    PartialArgument::new(name, "S"),
                ))
            };
            let many = complete("toCity").await.unwrap();
            assert_eq!(
                (many.values.len(), &*many.values[0], many.total, many.has_more),
                (100, "S0", Some(150), Some(true))
            );
            assert!(complete("nights").await.unwrap().values.is_empty());
        },
    )
    .await;
}

#[tokio::test]
async fn a_prompt_embeds_a_resource_and_older_peers_get_newer_content_as_text() {
    let server = sampler::server().build().unwrap();
    for (revision, audio, link) in [
        (Revision::V2024_11_05, "text", "text"),
        (Revision::V2025_03_26, "audio", "text"),
        (Revision::V2025_06_18, "audio", "resource_link"),
    ] {
        let (client, _) = testing::connect(&server, revision).await;
        let messages =
            json!(client.get_prompt("review", json!({ "hobby": "chess" })).await.unwrap().messages);
        let embedded =
            json!({ "uri": "doc://readme", "mimeType": "text/markdown", "text": "Read me." });
        assert_eq!(
            (&messages[1]["content"]["resource"], &messages[2]["content"]["type"]),
            (&embedded, &json!(audio))
        );
        let blocks = json!(client.call_tool("media", ()).await.unwrap().content);
        assert_eq!((&blocks[1]["type"], &blocks[2]["type"]), (&json!(audio), &json!(link)));
        assert_says(&blocks[2], &["doc://readme"]);
    }
}
