//! Against servers and a model that we did not write.

use mcplane::host::{
    Policy,
    model::{Api, HttpModel, Message, Model, Request, Stop, ToolResult},
};
use mcplane::{prelude::*, protocol::Tool};
use serde_json::json;

use super::host;
use crate::serving;

/// Set how many database connections the shop may open.
#[tool]
async fn scale_connection_pool(size: u32) -> String {
    format!("Scaled the connection pool to {size}.")
}

#[tokio::test]
#[ignore = "needs llama.cpp's server at MCPLANE_MODEL_URL"]
async fn each_adapter_completes_a_call_and_the_turn_after_it() {
    let url = std::env::var("MCPLANE_MODEL_URL").expect("MCPLANE_MODEL_URL is set");
    let host = host()
        .builtin(serving(routes![scale_connection_pool]).build().unwrap())
        .policy(Policy::new().allow("*"))
        .start()
        .await
        .unwrap();
    let tools: Vec<Tool> = host.catalog().definitions();
    for api in [Api::Anthropic, Api::OpenAiResponses, Api::OpenAiChat] {
        for streams in [true, false] {
            let model = HttpModel::new(api, "local")
                .base_url(&url)
                .option("temperature", 0)
                .option("max_tokens", 60);
            let model = if streams { model } else { model.without_streaming() };
            let mut request =
                Request::new([Message::user("Scale the connection pool to size 50.")]);
            request.tools.clone_from(&tools);
            let reply = model.complete(&request, &|_| {}).await.unwrap();
            assert_eq!((&reply.stop, reply.calls.len()), (&Stop::ToolUse, 1), "{api:?} {reply:?}");
            let (call, read) = (reply.calls[0].clone(), reply.usage.input_tokens);
            assert_eq!(json!(call.parse().unwrap()), json!({ "size": 50 }));

            let result = host.call_tool(&call.name, call.parse().unwrap()).await.unwrap();
            request.messages.extend([
                Message::Assistant(reply),
                Message::Results(vec![ToolResult::new(call.id, result)]),
            ]);
            let reply = model.complete(&request, &|_| {}).await.unwrap();
            assert!(
                read > 0 && reply.usage.input_tokens > read && reply.usage.output_tokens > 0,
                "{api:?} {reply:?}"
            );
            assert!(!reply.text.is_empty() || !reply.calls.is_empty());
            println!("{api:?}, streamed: {streams}: {:?} {:?}", reply.stop, reply.text);
        }
    }
}
