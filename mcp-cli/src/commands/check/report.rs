//! What `check` has found in one server, for a person or as JSON.

use mcplane_host::{Code, Problem, Severity};
use serde_json::{Value, json};

use crate::{
    failure::Result,
    output::{self, Tone, count, flat},
};

/// How many places of one code are shown without `--verbose`, and how many tools for one place.
const PLACES: usize = 5;
const ITEMS: usize = 2;

pub struct Report {
    pub revisions: Vec<&'static str>,
    pub skills: Vec<String>,
    pub problems: Vec<Problem>,
}

/// Puts together the items that have the same key, and keeps the order in which the keys first came.
fn grouped<T, K: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (std::collections::HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let at = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(at + 1), Vec::new);
        groups[at].push(item);
    }
    groups
}

fn print_group(code: Code, problems: Vec<&Problem>, is_verbose: bool) -> Result {
    let tone = match code.severity() {
        Severity::Error => Tone::Bad,
        Severity::Warning => Tone::Warning,
        Severity::Note => Tone::Heading,
    };
    let Problem { finding: first, .. } = problems[0];
    let is_uniform = problems.iter().all(|it| it.finding.what == first.what);
    let heading = if is_uniform { flat(&first.what) } else { count(problems.len(), "finding") };
    output::line("")?;
    output::labelled(
        0,
        (tone, &format!("{}[{}]:", code.severity().name(), code.name())),
        format!(" {heading}"),
    )?;
    // Servers copy shared definitions into every tool, where they are still one thing to mend.
    let places = grouped(&problems, |it| (it.pointer.clone(), it.finding.what.clone()));
    let (most_places, most_items) =
        if is_verbose { (usize::MAX, usize::MAX) } else { (PLACES, ITEMS) };
    let mut last_items = String::new();
    for place in places.iter().take(most_places) {
        let mut items =
            Vec::from_iter(place.iter().take(most_items).map(|it| flat(&it.item))).join(", ");
        if place.len() > most_items {
            items += &format!(" and {} more", place.len() - most_items);
        }
        if std::mem::replace(&mut last_items, items.clone()) != items {
            output::labelled(2, (Tone::Name, &items), "")?;
        }
        if !place[0].pointer.is_empty() {
            output::pointer(4, &place[0].pointer)?;
        }
        (!is_uniform).then(|| output::prose(6, flat(&place[0].finding.what))).transpose()?;
    }
    if places.len() > most_places {
        let rest = count(places.len() - most_places, "more place");
        output::prose(2, format!("… and {rest}, which --verbose shows."))?;
    }
    for same in grouped(&problems, |it| it.finding.fix.clone()) {
        output::labelled(2, (Tone::Good, "Fix:"), format!(" {}", same[0].finding.fix))?;
    }
    Ok(())
}

impl Report {
    pub fn json(&self) -> Value {
        let finding = |Problem { finding, code, providers, item, pointer }: &Problem| {
            json!({
                "place": finding.place, "problem": finding.what, "fix": finding.fix, "code": code.name(),
                "severity": code.severity().name(), "providers": providers, "item": item, "pointer": pointer,
            })
        };
        let findings = Value::from_iter(self.problems.iter().map(finding));
        let mut report = json!({ "revisions": self.revisions, "findings": findings });
        if !self.skills.is_empty() {
            report["skills"] = json!(self.skills);
        }
        report
    }

    pub fn print(&self, is_verbose: bool) -> Result {
        output::prose(0, format!("It speaks {}.", self.revisions.join(", ")))?;
        self.skills
            .iter()
            .try_for_each(|uri| output::prose(0, format!("It has the skill {}.", flat(uri))))?;
        let mut groups = grouped(&self.problems, |it| it.code.name());
        groups.sort_by_key(|group| std::cmp::Reverse(group[0].code.severity()));
        groups.into_iter().try_for_each(|group| print_group(group[0].code, group, is_verbose))
    }
}
