//! Fits requests for input to what a client has declared and its revision can carry.

use serde_json::Value;

use super::content::{as_text, sampling_block};
use crate::{
    Revision,
    types::{
        ClientCapabilities, Content, CreateMessageParams, CreateMessageResult, ElicitParams,
        InputRequest, SamplingMessage,
    },
};

/// Why a client cannot be asked something.
#[derive(Debug)]
pub struct Unaskable {
    /// What the client lacks, in words.
    pub lacks: &'static str,
    /// Adds the capability that it would need.
    pub add: fn(ClientCapabilities) -> ClientCapabilities,
}

fn need(
    has: bool,
    lacks: &'static str,
    add: fn(ClientCapabilities) -> ClientCapabilities,
) -> Result<(), Unaskable> {
    if has { Ok(()) } else { Err(Unaskable { lacks, add }) }
}

/// Fits `request` to a client. `id` names it, for the revision that wants visits to URLs named.
pub fn input_request(
    request: &mut InputRequest,
    id: &str,
    revision: Revision,
    client: &ClientCapabilities,
) -> Result<(), Unaskable> {
    match request {
        InputRequest::Elicit(params) if params.is_url() => {
            let has = client.has_urls() && revision >= Revision::V2025_11_25;
            need(has, "URL elicitation", ClientCapabilities::with_urls)?;
            let given = params.elicitation_id.take();
            if revision == Revision::V2025_11_25 {
                params.elicitation_id = given.or_else(|| Some(id.to_owned()));
            }
            Ok(())
        }
        InputRequest::Elicit(params) => form(params, revision, client),
        InputRequest::Sample(params) => sampling(params, revision, client),
        InputRequest::Roots(_) => {
            need(client.roots.is_some(), "roots", ClientCapabilities::with_roots)
        }
        InputRequest::Unknown(_) => Ok(()),
    }
}

fn form(
    params: &mut ElicitParams,
    revision: Revision,
    client: &ClientCapabilities,
) -> Result<(), Unaskable> {
    let has = client.has_forms() && revision >= Revision::V2025_06_18;
    need(has, "form elicitation", ClientCapabilities::with_forms)?;
    if revision >= Revision::V2025_11_25 {
        return Ok(());
    }
    let flat = params.fields().all(|(_, field)| field["type"] != "array");
    need(flat, "forms with multiple choice", ClientCapabilities::with_forms)?;
    params.mode = None;
    let schema = params.requested_schema.as_mut();
    let fields = schema.and_then(|schema| schema.get_mut("properties")?.as_object_mut());
    for field in fields.into_iter().flatten().filter_map(|(_, field)| field.as_object_mut()) {
        if let Some(Value::Array(options)) = crate::json::remove(field, "oneOf") {
            let column = |name: &str| options.iter().map(|option| option[name].clone()).collect();
            field.insert("enum".into(), column("const"));
            field.insert("enumNames".into(), column("title"));
        }
    }
    Ok(())
}

fn sampling(
    params: &mut CreateMessageParams,
    revision: Revision,
    client: &ClientCapabilities,
) -> Result<(), Unaskable> {
    let offered = client.sampling.as_ref();
    if params.tools.is_some() || params.tool_choice.is_some() {
        let has = offered.is_some_and(|sampling| sampling.tools.is_some());
        let has = has && revision >= Revision::V2025_11_25;
        need(has, "sampling with tools", ClientCapabilities::with_sampling_tools)?;
    }
    need(offered.is_some(), "sampling", ClientCapabilities::with_sampling)?;
    if revision >= Revision::V2025_11_25 && offered.is_some_and(|has| has.context.is_none()) {
        params.include_context = None;
    }
    for tool in params.tools.iter_mut().flatten() {
        *tool = super::tool(tool, revision.era()).into_owned();
    }
    for block in params.messages.iter_mut().flat_map(|message| &mut message.content) {
        sampling_block(block, revision);
    }
    if revision < Revision::V2025_11_25 {
        let split = |SamplingMessage { role, content, .. }| {
            content.into_iter().map(move |block| SamplingMessage::new(role, [block]))
        };
        params.messages = params.messages.drain(..).flat_map(split).collect();
    }
    Ok(())
}

/// Fits a model's answer to the revision of the server that asked.
pub fn sampling_result(result: &mut CreateMessageResult, revision: Revision) {
    for block in result.content.iter_mut() {
        sampling_block(block, revision);
    }
    if revision < Revision::V2025_11_25 && result.content.len() != 1 {
        result.content = result.content.iter().map(as_text).collect();
        result.content = vec![Content::text(result.text())];
    }
}
