//! `prompts/get`.

use std::sync::Arc;

use mcplane_core::types::{GetPromptResult, Prompt, PromptMessage, Role};

use crate::{
    Context, Result,
    replay::Round,
    response::Outcome,
    route::{Body, Kind, Offer},
};

pub(super) async fn get(round: &Arc<Round>) -> Result<Outcome> {
    let request = &round.request;
    let entry = super::find(round, Kind::Prompt, request.named_target("name")?)?;
    let Offer::Prompt(prompt, handler) = &entry.route.offer else {
        unreachable!("it was found as a prompt")
    };
    let mut arguments = super::arguments(request)?;
    // Hosts show a field for each argument, and send the ones that were left blank too.
    arguments.retain(|name, value| *value != "" || !is_optional(prompt, name));
    let arguments = entry.admit(arguments, request.arguments().len())?;
    let (writing, reader) = (handler(Context::new(round.clone()), arguments), round.clone());
    let expanding = Box::pin(async move {
        let mut messages = Vec::new();
        for message in writing.await? {
            match message.0 {
                Body::Given(message) => messages.push(*message),
                Body::Resource(uri) => {
                    let parts = super::resources::start(&reader, &uri)?.await?.contents;
                    messages
                        .extend(parts.into_iter().map(|part| PromptMessage::new(Role::User, part)));
                }
            }
        }
        Ok(GetPromptResult::new(messages))
    });
    super::run(round, expanding, |mut result| {
        result.description.clone_from(&prompt.description);
        Ok(Outcome::Prompt(Box::new(result)))
    })
    .await
}

fn is_optional(prompt: &Prompt, name: &str) -> bool {
    let mut arguments = prompt.arguments.iter().flatten();
    arguments.any(|argument| argument.name == name && argument.required != Some(true))
}
