//! What is particular to a skill: loading it needs approval, and its files are held to the digests in its entry.

use std::sync::Arc;

use mcplane_core::{json::quote, method};
use mcplane_skills::{Skill, method as skills};
use percent_encoding::percent_decode_str;
use serde::Deserialize;
use serde_json::{Value, json};

use super::call::Call;
use crate::{
    Decision, Finding, Reason,
    catalog::{KnownSkill, Objection, Part, SkillRule, Space, UriRouter, folders},
    error::Result,
    pins::Pin,
    policy::{Decided, DecidedBy, Facts},
    scan::scan_definition,
};

const UNLISTED: &str = "its server is pinned and does not list this skill, so it cannot be pinned";
const CANNOT_ASK: &str = "the policy asks about this skill, and its server does not list it, so there is nothing to approve";

/// The names of the skills that `uri` seems to be a file of, though they are not among those `around`
/// it. Each comes with whether `uri` is its main file.
fn unlisted_skills(uri: &str, around: &[&KnownSkill]) -> Vec<(String, bool)> {
    let root =
        uri.strip_suffix("/SKILL.md").filter(|_| around.iter().all(|it| it.skill.uri() != uri));
    let is_stray = around.is_empty() && uri.starts_with("skill://");
    let name = |folder: &str| {
        percent_decode_str(folder.rsplit('/').next().unwrap_or_default())
            .decode_utf8_lossy()
            .into_owned()
    };
    let candidates = folders(uri).skip(1).filter(|_| is_stray).map(|it| (name(it), false));
    root.map(|it| (name(it), true))
        .into_iter()
        .chain(candidates)
        .filter(|(name, _)| !name.is_empty())
        .collect()
}

/// The server of the skill that a `skills/get` names. It must not be taken for another server's.
pub(super) fn server_of(call: &Call<'_>, uris: &mut UriRouter<'_>) -> Result<Option<Arc<Part>>> {
    let (catalog, uri) = (call.catalog().snapshot(), &call.name);
    let owners =
        call.catalog().owners(Space::Skill, uri.rsplit_once('/').map_or(uri, |(root, _)| root));
    let has_skills = |part: &Arc<Part>| part.extensions.contains_key(mcplane_skills::EXTENSION);
    let with_skills = Vec::from_iter(catalog.parts().iter().filter(|it| has_skills(it)).cloned());
    match (&owners[..], &with_skills[..]) {
        ([only], _) | ([], [only]) => Ok(Some(only.clone())),
        ([], _) => Ok(uris.route(uri).ok().map(|(part, _)| part).filter(has_skills)),
        _ => {
            Err(call.unknown("; several servers have it, so use the URI that `skills/list` gives"))
        }
    }
}

/// Whether the request is for a skill as such, and not for a resource that happens to be one of its files.
pub(super) fn is_for_a_skill(call: &Call<'_>) -> bool {
    call.request.method == skills::GET || call.request.skill.is_some()
}

/// What the pin and the policy say of a request about a resource that may be of a skill.
#[derive(Default)]
pub(super) struct SkillChecks {
    /// The skill that the request would load.
    pub loads: Option<Arc<Skill>>,
    /// Whether that needs approval.
    pub decided: Option<Decided>,
    /// The entry that the answer must agree with.
    pub entry: Option<Arc<Skill>>,
}

/// `uri` is the own one of the server of `part`.
pub(super) fn checks(
    call: &Call<'_>,
    part: &Part,
    uri: &str,
    facts: &mut Facts,
) -> Result<SkillChecks> {
    let (request, around) = (call.request, part.skills_around(uri));
    let is_as_skill = is_for_a_skill(call);
    let skill = request.skill.or(around.first().map(|it| &it.skill));
    // An entry's URI ends in its name and the file's, so an unlisted one is judged too.
    let name = if request.method == skills::GET {
        uri.rsplit('/').nth(1)
    } else {
        skill.map(|it| it.name())
    };
    let rule = name.map(|name| SkillRule::new(&part.rules, part.name(), name, facts));
    let is_ruled = is_as_skill || rule.as_ref().is_some_and(|rule| rule.is_explicit);
    let decision = rule.and_then(|rule| rule.decision).filter(|_| is_ruled);
    if decision == Some(Decision::Deny)
        || (name.is_none() && is_as_skill && part.rules.denies_by_default())
    {
        return Err(call.refusal(Reason::Denied, Objection::Denied));
    }
    check_rules_around(call, part, uri, &around, facts)?;

    // A dynamic skill inside another cannot free the other's files from their digests.
    let verifier = around.iter().find(|it| it.skill.files().is_some()).or(around.first());
    let holds_skills = part.pin.as_ref().is_some_and(|pin| pin.holds_skills());
    for known in around.first().into_iter().chain(verifier) {
        if let Some(withheld) = &known.withheld
            && (is_as_skill || (holds_skills && known.is_objected_to))
        {
            return Err(withheld.refusal());
        }
    }
    if let Some(pin) = part.pin.as_ref().filter(|_| is_as_skill) {
        match (request.skill, pin.skills.get(request.skill.map_or(uri, |it| it.uri()))) {
            (_, None) if around.is_empty() => return Err(call.refusal(Reason::Withheld, UNLISTED)),
            (_, None) => return Err(call.refusal(Reason::Unpinned, Objection::New)),
            (Some(held), Some(pinned)) if part.concealer.pinned(Pin::skill(held)) != *pinned => {
                return Err(call.refusal(Reason::Unpinned, Objection::Changed));
            }
            _ => {}
        }
    }

    let loads =
        skill.filter(|it| is_ruled && request.method == method::READ_RESOURCE && it.uri() == uri);
    let decided = loads.map(|skill| match decision {
        Some(decision) => Decided::new(decision, DecidedBy::Default),
        None if part.config.is_built_in => Decided::new(Decision::Allow, DecidedBy::BuiltIn),
        None if part.pin.is_some() && skill.files().is_some() => {
            Decided::new(Decision::Allow, DecidedBy::Pinned)
        }
        None => Decided::new(Decision::Ask, DecidedBy::Nothing),
    });
    let entry = request.skill.or(verifier.filter(|_| holds_skills).map(|it| &it.skill));
    Ok(SkillChecks { loads: loads.cloned(), decided, entry: entry.cloned() })
}

/// A rule that speaks of skills also holds for whoever reads their files as ordinary resources.
fn check_rules_around(
    call: &Call<'_>,
    part: &Part,
    uri: &str,
    around: &[&KnownSkill],
    facts: &mut Facts,
) -> Result<()> {
    let listed = around.iter().map(|it| (it.skill.name().to_owned(), false));
    let unlisted = if is_for_a_skill(call) { Vec::new() } else { unlisted_skills(uri, around) };
    for (name, is_unlisted_main_file) in listed.chain(unlisted) {
        let rule = SkillRule::new(&part.rules, part.name(), &name, facts);
        match rule.decision.filter(|_| rule.is_explicit) {
            Some(Decision::Deny) => return Err(call.refusal(Reason::Denied, Objection::Denied)),
            Some(Decision::Ask) if is_unlisted_main_file => {
                return Err(call.refusal(Reason::Denied, CANNOT_ASK));
            }
            _ => {}
        }
    }
    Ok(())
}

/// The entry in the answer to a `skills/get` of `uri`, or why that cannot be read.
pub(super) fn read_entry(uri: &str, result: &Value) -> Result<Skill, String> {
    let skill = Skill::deserialize(&result["skill"]).map_err(|error| error.to_string())?;
    if skill.uri() == uri { Ok(skill) } else { Err("it is the entry of another skill".into()) }
}

/// Gives the signs of poisoning in an entry, or says why it is not what was pinned.
pub(super) fn check_entry(part: &Part, skill: &Skill) -> Result<Vec<Finding>, String> {
    match part.pin.as_ref().map(|pin| pin.skills.get(skill.uri())) {
        None => Ok(scan_definition("skill", &json!(skill))),
        Some(pinned) if pinned == Some(&part.concealer.pinned(Pin::skill(skill))) => Ok(Vec::new()),
        Some(_) => {
            Err(format!("the skill {} is withheld: {}", quote(skill.uri()), Objection::Changed))
        }
    }
}
