//! Deferred loading: the provider is sent every tool, and shows the model those that it searches for.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::{Api, Message, tools::ShownTool};

/// How many tools a request that defers them may have. It is Anthropic's limit.
pub(super) const MOST_TOOLS: usize = 10_000;

/// Marks the `deferred` among `definitions`, and adds the provider's search. That goes last, since a
/// refusal names a tool by its place, and the mark for the cache cannot stand on a deferred one.
pub(super) fn defer(
    api: Api,
    tools: &[ShownTool],
    deferred: &BTreeSet<String>,
    definitions: &mut Vec<Value>,
) {
    let search = match api {
        Api::Anthropic => {
            json!({ "type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25" })
        }
        Api::OpenAiResponses => json!({ "type": "tool_search" }),
        Api::OpenAiChat => return,
    };
    let marked =
        definitions.iter_mut().zip(tools).filter(|(_, it)| deferred.contains(&it.declared_name));
    if marked.map(|(definition, _)| definition["defer_loading"] = json!(true)).count() > 0 {
        definitions.push(search);
    }
}

/// Takes tools that have gone out of earlier searches. Anthropic refuses a request that refers to one.
pub(super) fn forget_missing(tools: &[ShownTool], messages: &mut [Message]) {
    let names: HashSet<_> = tools.iter().map(|tool| &*tool.name).collect();
    for message in messages {
        let Message::Assistant(reply) = message else { continue };
        let Some((Api::Anthropic, Value::Array(blocks))) = &mut reply.native else { continue };
        let found = blocks
            .iter_mut()
            .filter_map(|it| it.pointer_mut("/content/tool_references")?.as_array_mut());
        for all in found {
            all.retain(|it| it["tool_name"].as_str().is_some_and(|it| names.contains(it)));
        }
    }
}
