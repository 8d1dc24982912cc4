//! The tools, resources and prompts that ask nothing.

use std::time::Duration;

use mcplane::{
    Route,
    prelude::*,
    protocol::{ResourceContents, Tool},
};
use serde_json::{Value, json};

pub fn routes() -> Router {
    routes![test_simple_text, test_image_content, test_audio_content, test_embedded_resource]
        .merge(routes![test_multiple_content_types, test_tool_with_logging, test_logging_tool])
        .merge(routes![
            test_error_handling,
            test_tool_with_progress,
            test_reconnection,
            test_headers
        ])
        .merge(routes![test_trigger_tool_change, test_trigger_prompt_change])
        .merge(contact_tool())
        .merge(routes![static_text, static_binary, watched, template])
        .merge(routes![test_simple_prompt, test_prompt_with_arguments])
        .merge(routes![test_prompt_with_embedded_resource, test_prompt_with_image])
}

/// One red pixel.
const PNG: &[u8] =
    b"\x89PNG\x0d\x0a\x1a\x0a\0\0\0\x0dIHDR\0\0\0\x01\0\0\0\x01\x08\x02\0\0\0\x90wS\xde\
    \0\0\0\x0cIDATx\x9cc\xf8\xcf\xc0\0\0\x03\x01\x01\0\xc9\xfe\x92\xef\
    \0\0\0\0IEND\xaeB\x60\x82";
/// No samples, at 8 kHz.
const WAV: &[u8] =
    b"RIFF$\0\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data\0\0\0\0";

async fn pause() {
    tokio::time::sleep(Duration::from_millis(50)).await;
}

fn embedded(uri: &str, mime_type: &str, text: &str) -> Content {
    ResourceContents::new(uri).mime_type(mime_type).text(text).into()
}

/// Returns text.
#[tool]
async fn test_simple_text() -> &'static str {
    "This is a simple text response for testing."
}

/// Returns an image.
#[tool]
async fn test_image_content() -> Content {
    Content::image(PNG, "image/png")
}

/// Returns a sound.
#[tool]
async fn test_audio_content() -> Content {
    Content::audio(WAV, "audio/wav")
}

/// Returns a resource.
#[tool]
async fn test_embedded_resource() -> Content {
    embedded("test://embedded-resource", "text/plain", "This is an embedded resource content.")
}

/// Returns text, an image and a resource.
#[tool]
async fn test_multiple_content_types() -> Vec<Content> {
    let data = embedded(
        "test://mixed-content-resource",
        "application/json",
        r#"{"test":"data","value":123}"#,
    );
    vec!["Multiple content types test:".into(), Content::image(PNG, "image/png"), data]
}

/// Logs three times.
#[tool]
async fn test_tool_with_logging(ctx: Context) -> &'static str {
    for message in ["Tool execution started", "Tool processing data", "Tool execution completed"] {
        ctx.log(LogLevel::Info, message).await;
        pause().await;
    }
    "Logged."
}

/// Logs, for a client that has not asked for logs.
#[tool]
async fn test_logging_tool(ctx: Context) -> &'static str {
    test_tool_with_logging(ctx).await
}

/// Fails.
#[tool]
async fn test_error_handling() -> Result<()> {
    Err(Error::tool("This tool intentionally returns an error for testing"))
}

/// Reports progress three times.
#[tool]
async fn test_tool_with_progress(ctx: Context) -> &'static str {
    for done in [0, 50, 100] {
        ctx.progress(done, 100).await;
        pause().await;
    }
    "Done."
}

/// Makes its client come back for the result.
#[tool]
async fn test_reconnection(ctx: Context) -> &'static str {
    ctx.release_connection().await;
    pause().await;
    "Done."
}

/// Takes an argument that is repeated in a header.
#[tool]
async fn test_headers(#[param(header = "Region")] region: String) -> String {
    region
}

/// A gateway announces a change only when the list differs, whereas replicas must keep listing the same.
fn changes_last() -> bool {
    std::env::args().any(|it| it == "--behind-gateway")
}

/// Comes and goes.
#[tool]
async fn passing_tool() {}

/// Comes and goes.
#[prompt]
async fn passing_prompt() -> &'static str {
    "Hello."
}

/// Changes the list of tools.
#[tool]
async fn test_trigger_tool_change(ctx: Context) -> Result<()> {
    if !ctx.server().remove_tool("passing_tool") {
        ctx.server().add(routes![passing_tool])?;
        if !changes_last() {
            ctx.server().remove_tool("passing_tool");
        }
    }
    Ok(())
}

/// Changes the list of prompts.
#[tool]
async fn test_trigger_prompt_change(ctx: Context) -> Result<()> {
    if !ctx.server().remove_prompt("passing_prompt") {
        ctx.server().add(routes![passing_prompt])?;
        if !changes_last() {
            ctx.server().remove_prompt("passing_prompt");
        }
    }
    Ok(())
}

/// A tool whose schema has the keywords that the suite wants to see kept.
fn contact_tool() -> Route {
    let (text, needs) = (json!({ "type": "string" }), |name| json!({ "required": [name] }));
    let schema = json!({
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "$defs": {
            "address": { "$anchor": "addressDef", "type": "object", "properties": { "street": text, "city": text } },
        },
        "properties": {
            "name": text,
            "address": { "$ref": "#/$defs/address" },
            "contactMethod": { "type": "string", "enum": ["phone", "email"] },
            "phone": text,
            "email": text,
        },
        "allOf": [{ "anyOf": [needs("phone"), needs("email")] }],
        "if": { "properties": { "contactMethod": { "const": "phone" } }, "required": ["contactMethod"] },
        "then": needs("phone"),
        "else": needs("email"),
        "additionalProperties": false,
    });
    let tool =
        Tool::new("json_schema_2020_12_tool", schema.as_object().cloned().unwrap_or_default());
    Route::tool_with_schema(tool.description("Takes a contact."), async |_, contact: Value| {
        contact.to_string()
    })
}

/// Text.
#[resource("test://static-text")]
async fn static_text() -> &'static str {
    "This is the content of the static text resource."
}

/// An image.
#[resource("test://static-binary", mime = "image/png")]
async fn static_binary() -> &'static [u8] {
    PNG
}

/// Something to subscribe to.
#[resource("test://watched-resource")]
async fn watched() -> &'static str {
    "Watched."
}

/// Data by id.
#[resource("test://template/{id}/data")]
async fn template(id: String) -> Json<Value> {
    Json(json!({ "id": id, "templateTest": true, "data": format!("Data for ID: {id}") }))
}

/// Has no arguments.
#[prompt]
async fn test_simple_prompt() -> &'static str {
    "This is a simple prompt for testing."
}

/// Has two arguments.
#[prompt]
async fn test_prompt_with_arguments(
    #[param(complete = places)] arg1: String,
    arg2: String,
) -> String {
    format!("Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")
}

async fn places(_: Context, typed: String) -> Result<Vec<String>> {
    Ok(["paris", "park"]
        .into_iter()
        .filter(|place| place.starts_with(&typed))
        .map(Into::into)
        .collect())
}

/// Embeds a resource.
#[prompt(rename_all = "camelCase")]
async fn test_prompt_with_embedded_resource(resource_uri: String) -> Vec<Message> {
    let resource = embedded(&resource_uri, "text/plain", "Embedded resource content for testing.");
    vec![Message::user(resource), Message::user("Please process the embedded resource above.")]
}

/// Shows an image.
#[prompt]
async fn test_prompt_with_image() -> Vec<Message> {
    vec![
        Message::user(Content::image(PNG, "image/png")),
        Message::user("Please analyze the image above."),
    ]
}
