//! What a caller learns of a failure.

use anyhow::Context as _;
use mcplane::{Limits, prelude::*, protocol::RpcError, testing};
use mcplane_tests::sampler;
use serde_json::json;

use crate::{assert_says, serving};

#[tool]
async fn fail(how: String) -> Result<()> {
    match how.as_str() {
        "tool" => Err(Error::tool("Out of stock.")),
        "internal" => Err(Error::internal("password=hunter2")),
        "mismatch" => Err(RpcError::new(RpcError::HEADER_MISMATCH, "Upstream.").into()),
        "protocol" => Err(RpcError::new(4711, "Custom.").into()),
        _ => Ok(how.parse::<u8>().map(drop).context("cannot read the count")?),
    }
}

#[tool]
async fn with_anyhow(ctx: Context) -> anyhow::Result<()> {
    anyhow::ensure!(ctx.confirm("Sure?").await?, "Not sure.");
    ctx.commit().await?;
    Ok(())
}

#[tool]
fn blocking_panic() -> u8 {
    panic!("the hidden detail")
}

#[resource("app://broken")]
async fn broken() -> std::io::Result<String> {
    Err(std::io::Error::other("The disk is gone."))
}

fn server() -> mcplane::ServerBuilder {
    serving(routes![fail, with_anyhow, blocking_panic, broken])
}

async fn failure(
    client: &mcplane::client::Client,
    tool: &str,
    arguments: serde_json::Value,
) -> String {
    let result = client.call_tool(tool, arguments).await.unwrap();
    assert!(result.failed(), "{result:?}");
    result.text()
}

#[tokio::test]
async fn an_error_is_a_result_with_its_message_and_causes() {
    testing::both_eras(server, async |client, user| {
        assert_eq!(failure(&client, "fail", json!({ "how": "tool" })).await, "Out of stock.");
        let chained = failure(&client, "fail", json!({ "how": "x" })).await;
        assert_eq!(chained, "cannot read the count: invalid digit found in string");
        user.decline();
        assert_eq!(failure(&client, "with_anyhow", json!({})).await, "Not sure.");
        let custom = client.call_tool("fail", json!({ "how": "protocol" })).await.unwrap_err();
        assert_eq!(custom.code(), Some(4711));
        // A client takes -32020 to mean that nothing ran.
        assert_eq!(
            client.call_tool("fail", json!({ "how": "mismatch" })).await.unwrap_err().code(),
            Some(-32603)
        );
        assert_says(
            client.read_resource("app://broken").await.unwrap_err(),
            &["The disk is gone.", "-32603"],
        );
    })
    .await;
}

#[tokio::test]
async fn masking_hides_all_but_what_was_written_for_the_caller() {
    testing::both_eras(
        || server().mask_errors(),
        async |client, _| {
            assert_eq!(failure(&client, "fail", json!({ "how": "tool" })).await, "Out of stock.");
            assert_says(failure(&client, "fail", json!({})).await, &["`how`: missing"]);
            assert!(
                failure(&client, "fail", json!({ "how": "x" }))
                    .await
                    .starts_with("Internal error (reference ")
            );
            assert!(
                !client
                    .read_resource("app://broken")
                    .await
                    .unwrap_err()
                    .to_string()
                    .contains("disk")
            );
        },
    )
    .await;
}

#[tokio::test]
async fn a_panic_or_internal_error_shows_only_a_reference_and_the_server_lives() {
    testing::both_eras(
        || sampler::server().mount(routes![fail, blocking_panic]),
        async |client, _| {
            for (tool, arguments) in [
                ("boom", json!({})),
                ("blocking_panic", json!({})),
                ("fail", json!({ "how": "internal" })),
            ] {
                let text = failure(&client, tool, arguments).await;
                assert!(
                    text.starts_with("Internal error (reference ") && text.len() == 43,
                    "{text}"
                );
            }
            assert_eq!(client.call::<i64>("add", json!({ "a": 1, "b": 2 })).await.unwrap(), 3);
        },
    )
    .await;
}

#[tokio::test]
async fn a_response_over_the_limit_becomes_an_error_that_names_it() {
    let server = || sampler::server().limits(Limits::default().response_bytes(1000));
    testing::both_eras(server, async |client, _| {
        let error =
            client.call_tool("echo", json!({ "text": "x".repeat(2000) })).await.unwrap_err();
        assert_says(error, &["limit of 1000 bytes"]);
    })
    .await;
}
