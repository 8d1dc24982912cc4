//! One server's skills in the catalog: which are offered, and which skill a URI belongs to.
//!
//! A server may have skills that it does not list. Such a skill cannot be pinned, so it is refused if its
//! server is pinned. If a rule denies the skill or asks about it, its files are refused too. Under a pin that
//! is too old to cover skills, their files are ordinary resources, and `lock --check` reports no change.

use std::sync::Arc;

use mcplane_skills::Skill;
use serde::Deserialize;
use serde_json::json;

use super::{Judge, Objection, Part, Withheld};
use crate::{
    Decision, Kind, names,
    pins::Pin,
    policy::{Facts, Rules, Topic},
    scan::scan_definition,
};

/// How many folders above a file are looked at for its skill.
const DEEPEST: usize = 32;

/// What a rule puts before the name of a skill, as in `shop/skill:refunds`.
const RULE_PREFIX: &str = "skill:";

/// A skill that its server lists or that is pinned.
pub(crate) struct KnownSkill {
    pub skill: Arc<Skill>,
    pub withheld: Option<Withheld>,
    /// Whether its pin or the scan objects to it, whatever the policy says.
    pub is_objected_to: bool,
}

/// What the policy says of a skill.
pub(crate) struct SkillRule {
    pub decision: Option<Decision>,
    /// Whether a rule that asks or denies speaks of skills. Only such a rule also holds for one who reads
    /// the skill's files as ordinary resources.
    pub is_explicit: bool,
    matching: Vec<usize>,
}

impl SkillRule {
    pub fn new(rules: &Rules, server: &str, name: &str, facts: &mut Facts) -> Self {
        let name = format!("{RULE_PREFIX}{name}");
        let matching = rules.matching(Topic::Tool, server, &name, &names::plain(server, &name));
        let matched = rules.matched_rules(Topic::Tool, &matching);
        let is_explicit = matched.guards().any(|it| it.pattern.contains(RULE_PREFIX));
        Self { decision: matched.decide(facts).by_policy(), is_explicit, matching }
    }
}

/// `uri` and the folders above it, the nearest first.
pub(crate) fn folders(uri: &str) -> impl Iterator<Item = &str> {
    let ends = uri.match_indices('/').map(|(at, _)| at).take(DEEPEST).collect::<Vec<_>>();
    [uri].into_iter().chain(ends.into_iter().rev().map(|end| &uri[..end]))
}

impl Part {
    /// The skills that have the file or folder `uri` within them, the innermost first.
    pub(crate) fn skills_around(&self, uri: &str) -> Vec<&KnownSkill> {
        if self.skills.is_empty() {
            return Vec::new();
        }
        folders(uri).filter_map(|folder| self.skills.get(folder)).collect()
    }
}

impl Judge<'_> {
    /// A pinned skill that is not listed stays known, so that its files are still held to the pin.
    pub(super) fn add_skills(&mut self) {
        let offer = self.part.state.offer.as_ref();
        let listed = offer.map(|offer| offer.lists.skills.clone()).unwrap_or_default();
        for skill in &listed.items {
            let now = || self.part.concealer.pinned(Pin::skill(skill));
            let matches = |pin: &Pin| pin.skills.get(skill.uri()).map(|it| *it == now());
            let objection =
                self.objection(matches, || !scan_definition("", &json!(skill)).is_empty());
            self.add_skill(skill.clone(), objection, true);
        }
        let Some(pin) = self.part.pin.clone() else { return };
        for (uri, entry) in &pin.skills {
            let is_known =
                uri.rsplit_once('/').is_some_and(|(root, _)| self.part.skills.contains_key(root));
            if !is_known && let Ok(skill) = Skill::deserialize(entry) {
                self.add_skill(skill, None, self.is_listed_from_pin());
            }
        }
    }

    fn add_skill(&mut self, skill: Skill, objection: Option<Objection>, is_listed: bool) {
        let (part, skill) = (&mut self.part, Arc::new(skill));
        let rule = SkillRule::new(&part.rules, part.name(), skill.name(), &mut Facts::default());
        let is_objected_to = objection.is_some();
        let objection =
            if rule.decision == Some(Decision::Deny) { Some(Objection::Denied) } else { objection };
        part.matched_rules.extend(rule.matching);
        let withheld = objection.map(|it| part.withhold(Kind::Skill, Some(skill.uri()), it));
        if is_listed && withheld.is_none() {
            part.state.skills.push(skill.clone());
        }
        part.skills.insert(skill.root().to_owned(), KnownSkill { skill, withheld, is_objected_to });
    }
}
