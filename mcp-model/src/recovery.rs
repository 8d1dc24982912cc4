//! Takes out of a conversation what a model refuses, so that the conversation can go on.
//!
//! Each function takes `unanswered`, the place of the first message that no model has replied to.
//!
//! The agent loop leaves out one more part at each try:
//!
//! | The refusal | What the loop leaves out |
//! |---|---|
//! | The conversation is too long | The older half of the results and attachments, at each try. When none is left, the older turns |
//! | Any other status 400 or 422 | First the newest files. Then everything that the model has not yet answered, except the user's latest text |
//! | A reply with `Stop::Refusal` | The messages that the model refused to answer. `run` returns that reply, and does not try again |

use mcplane_core::types::Content;

use super::{
    Message, ModelError, Reply,
    content::{blocks_mut, file_in},
    reading::is_about_length,
};

/// A block of this size saves too little to be worth leaving out.
const SMALL: usize = 200;

fn size(block: &Content) -> usize {
    serde_json::json!(block).to_string().len()
}

/// Replaces the blocks that `goes` picks with a note, and says whether there were any.
fn replace<'a>(
    blocks: impl Iterator<Item = &'a mut Content>,
    cause: &str,
    mut goes: impl FnMut(&Content) -> bool,
) -> bool {
    let note = Content::text(format!("[this is left out, because {cause}]"));
    blocks.filter(|it| **it != note && goes(it)).map(|block| *block = note.clone()).count() > 0
}

/// Leaves out the older half of the results and attachments, by size.
fn shorten(messages: &mut [Message]) -> bool {
    let mut blocks = Vec::new();
    for message in messages {
        let is_users = matches!(message, Message::User(_));
        let is_typed = |block: &Content| is_users && matches!(block, Content::Text(_));
        blocks.extend(blocks_mut(message).filter(|it| !is_typed(it) && size(it) > SMALL));
    }
    let mut excess = blocks.iter().map(|it| size(it)).sum::<usize>() / 2;
    replace(blocks.into_iter(), "the conversation grew too long", |block| {
        let goes = excess > 0;
        excess = excess.saturating_sub(size(block));
        goes
    })
}

/// Leaves out the older half of the turns, so that what remains begins with the user's words.
fn forget_older_turns(messages: &mut Vec<Message>) -> bool {
    let starts: Vec<_> =
        (0..messages.len()).filter(|at| matches!(messages[*at], Message::User(_))).collect();
    let first_kept = starts.get(starts.len() / 2).copied().unwrap_or_default();
    messages.drain(..first_kept).count() > 0
}

/// Replaces all that `messages` say with notes, and says whether that changed anything.
pub fn withdraw(messages: &mut [Message]) -> bool {
    let mut has_changed = false;
    for message in messages {
        if let Message::Assistant(reply) = message {
            let note = Reply::new("[this is left out]");
            has_changed |= std::mem::replace(reply, note.clone()) != note;
        }
        has_changed |= replace(blocks_mut(message), "the model refused it", |_| true);
    }
    has_changed
}

/// Leaves out the next thing that may have caused `error`, and says what that is. It gives `None`
/// if the error is not about the conversation, or nothing more can go.
pub fn leave_out_suspect(
    messages: &mut Vec<Message>,
    unanswered: usize,
    error: &ModelError,
) -> Option<&'static str> {
    let said = match error {
        ModelError::Failed(message) => message.to_ascii_lowercase(),
        // llama.cpp reports an image for a model without vision as a fault of its own.
        ModelError::Busy { message, .. } if message.contains("image input") => "image".into(),
        ModelError::Busy { .. } => return None,
    };
    if is_about_length(&said) {
        return if shorten(messages) {
            Some(
                "older results and attachments are left out, because the conversation is too long for the model",
            )
        } else {
            forget_older_turns(messages).then_some(
                "the older turns are left out, because the conversation is too long for the model",
            )
        };
    }
    let is_about_files = ["image", "pdf", "multimodal"].iter().any(|it| said.contains(it));
    let is_about_content =
        ["http status 400", "http status 422"].iter().any(|it| said.starts_with(it));
    if !is_about_files && !is_about_content {
        return None;
    }
    let unanswered = unanswered.min(messages.len());
    let without_files = |messages: &mut [Message]| {
        let blocks = messages.iter_mut().flat_map(blocks_mut);
        replace(blocks, "the model refused the file", |it| file_in(it).is_some())
    };
    if without_files(&mut messages[unanswered..]) || (is_about_files && without_files(messages)) {
        return Some("files are left out, because the model refused them");
    }
    let has_changed = match &mut messages[unanswered..] {
        // What the user has just typed is the question, so only its attachments can go.
        [earlier @ .., Message::User(latest)] => {
            let is_attached = |block: &Content| !matches!(block, Content::Text(_));
            withdraw(earlier) | replace(latest.iter_mut(), "the model refused it", is_attached)
        }
        all => withdraw(all),
    };
    has_changed.then_some("the latest results, attachments or unanswered messages are left out, because the model refused them")
}
