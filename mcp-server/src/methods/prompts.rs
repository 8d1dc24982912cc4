//! `prompts/get`.

use std::sync::Arc;

use mcplane_core::types::{GetPromptResult, Prompt, PromptMessage, Role};

use super::run;
use crate::{
    Context, Result,
    catalog::Catalog,
    replay::Round,
    response::Outcome,
    route::{Body, Kind, Offer},
};

pub(super) async fn get(catalog: &Arc<Catalog>, round: &Arc<Round>) -> Result<Outcome> {
    let request = &round.request;
    let entry = catalog.find(&round.request, Kind::Prompt, request.named_target("name")?)?;
    let Offer::Prompt(prompt, handler) = &entry.route.offer else {
        unreachable!("it was found as a prompt")
    };
    let mut arguments = run::arguments(request)?;
    // Hosts show a field for each argument, and send the ones that were left blank too.
    arguments.retain(|name, value| *value != "" || !is_optional(prompt, name));
    let arguments = entry.admit(arguments, request.arguments().len())?;
    let writing = handler(Context::new(round.clone()), arguments);
    let (catalog, reader) = (catalog.clone(), round.clone());
    let expanding = Box::pin(async move {
        let mut messages = Vec::new();
        for message in writing.await? {
            match message.0 {
                Body::Given(message) => messages.push(*message),
                Body::Resource(uri) => {
                    let parts = super::resources::start(&catalog, &reader, &uri)?.await?.contents;
                    messages
                        .extend(parts.into_iter().map(|part| PromptMessage::new(Role::User, part)));
                }
            }
        }
        Ok(GetPromptResult::new(messages))
    });
    run::asking(round, expanding, |mut result| {
        result.description.clone_from(&prompt.description);
        Ok(Outcome::Prompt(Box::new(result)))
    })
    .await
}

fn is_optional(prompt: &Prompt, name: &str) -> bool {
    let mut arguments = prompt.arguments.iter().flatten();
    arguments.any(|argument| argument.name == name && argument.required != Some(true))
}
