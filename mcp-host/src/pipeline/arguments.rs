//! Reads and checks a request's parameters, so that what is approved is exactly what is sent.

use std::{borrow::Cow, collections::HashMap, fmt};

use mcplane_core::{
    json::{self, RawObject, quote},
    types::{JsonObject, Tool},
};
use mcplane_support::credentials::MARK;
use serde_json::Value;

use super::{Request, SMALL};
use crate::{
    HostError, Reason,
    catalog::{Definition, Objection},
    error::Result,
};

/// The members of a request that belong to one connection.
pub(super) const OWN_MEMBERS: [&str; 3] = ["inputResponses", "requestState", "task"];
/// The members that say what a request acts on, and how.
const READ_MEMBERS: [&str; 6] = ["name", "arguments", "uri", "ref", "taskId", "_meta"];

/// Refuses parameters that the server could read otherwise than the checks do.
pub(super) fn check_reading(request: &Request<'_>, params: &RawObject<'_>) -> Result<()> {
    // Go's decoder, for one, takes `Name` for `name`.
    let lookalike = |object: &RawObject<'_>, known: &[&str]| {
        let is_like = |name: &str| {
            let folded: Cow<'_, str> = if name.is_ascii() {
                name.into()
            } else {
                name.to_uppercase().to_lowercase().into()
            };
            known.iter().any(|known| name != *known && folded.eq_ignore_ascii_case(known))
        };
        let (name, _) = object.iter().find(|(name, _)| is_like(name))?;
        Some(format!(
            "the member {} differs from one of the protocol's only in its case",
            quote(name)
        ))
    };
    let reference = || RawObject::parse(params.get("ref")?).ok();
    let is_known =
        request.ctx.is_some_and(|it| it.request().has_unambiguous_params(request.params));
    let ambiguity = if is_known { None } else { json::ambiguity(request.params) };
    let cause = ambiguity
        .or_else(|| lookalike(params, &READ_MEMBERS).or_else(|| lookalike(params, &OWN_MEMBERS)))
        .or_else(|| lookalike(&reference()?, &["type", "name", "uri"]));
    cause.map_or(Ok(()), |cause| {
        Err(HostError::InvalidArguments(format!("Invalid parameters: {cause}")))
    })
}

/// Refuses what a model has copied from a result in which a secret was hidden. A server would store the marker
/// in the secret's place.
pub(super) fn check_for_marker(text: &str) -> Result<()> {
    let plain = if text.contains("\\u") {
        json::map_strings(text, |it| it.to_owned().into())
    } else {
        text.into()
    };
    if !plain.contains(MARK) {
        return Ok(());
    }
    Err(HostError::InvalidArguments(format!(
        "Invalid arguments: they hold {MARK}, which stands for a secret that was hidden from you. Sending it would \
         overwrite that secret, so leave that part as it is"
    )))
}

/// Reads what is to be approved. A number that would be shown rounded is refused.
pub(super) fn read_arguments(text: &str) -> Result<Value> {
    let invalid = |cause: &dyn fmt::Display| {
        HostError::InvalidArguments(format!("Invalid arguments: {cause}"))
    };
    if !text.starts_with('{') {
        return Err(HostError::InvalidArguments("The arguments must be a JSON object".into()));
    }
    if let Some(number) = json::wide_integer(text) {
        return Err(invalid(&format_args!(
            "the integer {number:.60} has over 64 bits, so it cannot be checked exactly"
        )));
    }
    serde_json::from_str(text).map_err(|error| invalid(&error))
}

/// The arguments `text` with those that the entry fixes. A caller who gives another value is told so, and does not
/// get what they have not asked for.
pub(super) fn with_fixed_arguments(text: &str, fixed: &JsonObject) -> Result<String> {
    let Ok(mut arguments) = RawObject::parse(text) else { return Ok(text.to_owned()) };
    let folded = |name: &str| name.to_uppercase().to_lowercase();
    for (name, value) in fixed {
        let is_other = |(given, text): &(&str, &str)| {
            folded(given) == folded(name)
                && (given != name || json::exact::<Value>(text).ok().as_ref() != Some(value))
        };
        if let Some((given, _)) = arguments.iter().find(is_other) {
            return Err(HostError::InvalidArguments(format!(
                "Invalid arguments: {} is fixed by the configuration, so leave it out",
                quote(given)
            )));
        }
        arguments.set(name, value);
    }
    Ok(arguments.to_string())
}

/// Whether a short check shows that [`check_arguments`] would give `text` back as it is.
pub(super) fn are_plainly_valid(tool: &Definition<Tool>, text: &str) -> bool {
    text.len() <= SMALL
        && tool.has_quick_input()
        && tool.input().is_ok_and(|schema| {
            read_arguments(text).is_ok_and(|arguments| schema.plainly_admits(&arguments))
        })
}

/// Converts and checks a tool's arguments. Those that need no conversion stay as they were written.
pub(super) fn check_arguments(tool: &Definition<Tool>, name: &str, text: String) -> Result<String> {
    let schema = tool.input().map_err(|cause| {
        let objection = Objection::Unchecked(quote(cause));
        HostError::refused(Reason::Withheld, format!("{} was not run: {objection}", quote(name)))
    })?;
    let mut admitted = read_arguments(&text)?;
    // As text they take a small part of the memory that a second tree would.
    let text_of = |all: &Value| serde_json::to_string(all).expect("its keys are strings");
    let before = text_of(&admitted);
    schema.admit(&mut admitted).map_err(|problems| {
        HostError::InvalidArguments(format!("Invalid arguments:\n{problems}"))
    })?;
    let after = text_of(&admitted);
    if after == before {
        return Ok(text);
    }
    let [written, before, after] =
        [&text, &before, &after].map(|it| RawObject::parse(it).unwrap_or_default());
    let [before, after] = [&before, &after].map(|it| HashMap::<_, _>::from_iter(it.iter()));
    let mut converted = written.iter().filter(|(name, _)| before.get(name) != after.get(name));
    if let Some(number) = converted.find_map(|(_, text)| json::inexact_number(text)) {
        return Err(HostError::InvalidArguments(format!("Invalid arguments: {number}")));
    }
    let member = |(name, text)| {
        let now = after.get(name)?;
        Some((
            str::to_owned(name),
            Cow::Borrowed(if before.get(name) == Some(now) { text } else { *now }),
        ))
    };
    Ok(written.iter().filter_map(member).collect::<RawObject<'_>>().to_string())
}
