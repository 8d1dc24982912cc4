//! `completion/complete`.

use mcplane_core::types::{CompleteParams, CompleteResult, Completion, RpcError};

use super::run;
use crate::{Result, catalog::Catalog, replay::Round, response::Outcome, route::Kind};

/// The most values that the protocol allows in one result.
const MOST: usize = 100;

pub(super) async fn complete(catalog: &Catalog, round: &Round) -> Result<Outcome> {
    let CompleteParams { reference, argument, .. } = round.request.parse()?;
    let entry = match (reference.kind.as_str(), &reference.name, &reference.uri) {
        ("ref/prompt", Some(name), _) => catalog.find(&round.request, Kind::Prompt, name)?,
        ("ref/resource", _, Some(uri)) if uri.contains('{') => {
            catalog.find(&round.request, Kind::Template, uri)?
        }
        ("ref/resource", _, Some(uri)) => catalog.find(&round.request, Kind::Resource, uri)?,
        _ => return Err(RpcError::invalid_params("`ref` must name a prompt or a template").into()),
    };
    let completer = entry.route.completers.iter().find(|(name, _)| *name == argument.name);
    let mut values = match completer {
        Some((_, completer)) => run::quietly(round, |ctx| completer(ctx, argument.value)).await?,
        None => {
            let typed = argument.value.to_lowercase();
            let choices = entry.choices.iter().filter(|(name, _)| *name == argument.name);
            let choices = choices.flat_map(|(_, values)| values);
            choices.filter(|value| value.to_lowercase().starts_with(&typed)).cloned().collect()
        }
    };
    let total = values.len();
    values.truncate(MOST);
    let completion = Completion::new(values).total(total as i64).has_more(total > MOST);
    Ok(Outcome::Completion(Box::new(CompleteResult::new(completion))))
}
