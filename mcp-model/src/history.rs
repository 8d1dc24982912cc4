//! Gives a conversation the shape that providers demand, whoever wrote it.
//!
//! A server writes the whole conversation of a sampling request, and a part of one with a prompt.

use std::collections::{HashMap, HashSet, VecDeque};

use mcplane_core::types::{CallToolResult, Content};

use super::{
    Api, Message, Reply, Stop, ToolResult,
    content::{content_of, parts},
    rules::NameRule,
};

/// Gives each call an id that is valid and unique, and returns the ids that they had.
fn fit_ids(api: Api, rule: NameRule, reply: &mut Reply, used: &mut HashSet<String>) -> Vec<String> {
    let is_native = reply.native_to(api).is_some();
    // The other APIs get their own reply back as it was, with its ids in it.
    let can_change = !is_native || api == Api::OpenAiChat;
    let mut old_ids = Vec::new();
    for call in &mut reply.calls {
        old_ids.push(call.id.clone());
        let mut number = used.len();
        while can_change && (used.contains(&call.id) || !(is_native || rule.accepts(&call.id))) {
            call.id = format!("call{number:05}");
            number += 1;
        }
        used.insert(call.id.clone());
    }
    old_ids
}

/// A result that answers no call, as something that the user says.
fn as_user_content(result: &ToolResult) -> Vec<Content> {
    [vec![Content::text("The result of a tool call:")], content_of(&result.result)].concat()
}

/// `messages` with no empty message and the user first. One result for each call directly follows
/// the reply that made it.
pub(super) fn repaired(api: Api, id_rule: NameRule, messages: &[Message]) -> Vec<Message> {
    let (mut repaired, mut used) = (Vec::new(), HashSet::new());
    // Each part is a reply and all that is said before the next, or the start of the conversation.
    for part in messages.chunk_by(|_, next| !matches!(next, Message::Assistant(_))) {
        let (mut answers, mut waiting) = (Vec::new(), HashMap::<_, VecDeque<usize>>::new());
        if let Message::Assistant(reply) = &part[0] {
            let mut reply = reply.clone();
            for (at, id) in fit_ids(api, id_rule, &mut reply, &mut used).into_iter().enumerate() {
                waiting.entry(id).or_default().push_back(at);
            }
            let missing = || CallToolResult::error("The call has no result.");
            answers.extend(reply.calls.iter().map(|call| ToolResult::new(&call.id, missing())));
            if !reply.text.trim().is_empty() || !answers.is_empty() || reply.stop == Stop::Paused {
                repaired.push(Message::Assistant(reply));
            }
        }
        let mut said = Vec::new();
        for message in part {
            match message {
                Message::User(content) if !parts(content).is_empty() => said.push(message.clone()),
                Message::Results(results) => {
                    for given in results {
                        match waiting.get_mut(&given.id).and_then(VecDeque::pop_front) {
                            Some(at) => answers[at].result = given.result.clone(),
                            None => said.push(Message::User(as_user_content(given))),
                        }
                    }
                }
                _ => {}
            }
        }
        if !answers.is_empty() {
            repaired.push(Message::Results(answers));
        }
        repaired.extend(said);
    }
    if !matches!(repaired.first(), Some(Message::User(_))) {
        repaired.insert(0, Message::user("Begin."));
    }
    repaired
}

/// Fits a conversation that ends in the model's own words, which some models go on from.
pub(super) fn fit_ending(messages: &mut Vec<Message>, must_end_with_user: bool) {
    match messages.last_mut() {
        Some(Message::Assistant(reply)) if reply.stop == Stop::Paused => {}
        Some(Message::Assistant(_)) if must_end_with_user => messages.push(Message::user("Go on.")),
        // Anthropic refuses white space at the end.
        Some(Message::Assistant(reply)) => reply.text.truncate(reply.text.trim_end().len()),
        _ => {}
    }
}
