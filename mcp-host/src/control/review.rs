//! How a server differs from its pin, for a person to approve.

use std::{collections::BTreeSet, fmt};

use mcplane_core::json::{self, quote};
use serde_json::{Value, json};
use similar::TextDiff;

use super::{Finding, Pin, breaking, scan_definition};
use crate::Kind;

/// What a server offers now, beside what was approved.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Review {
    /// The server's name.
    pub server: String,
    /// Whether it has been pinned before. If not, all that it has is new.
    pub is_pinned: bool,
    /// What is new, changed or gone.
    pub differences: Vec<Difference>,
    pub(crate) pin: Pin,
}

/// One thing that is not as it was pinned. It displays as a heading and a diff.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Difference {
    /// What it is.
    pub kind: Kind,
    /// The name of the tool or prompt.
    pub name: Option<String>,
    /// What was pinned, unless it is new.
    pub before: Option<Value>,
    /// What there is now, unless it is gone.
    pub after: Option<Value>,
    /// The ways in which it can break those who use the pinned one.
    pub breaks: Vec<String>,
    /// Signs of poisoning in what there is now.
    pub findings: Vec<Finding>,
}

impl Difference {
    pub(crate) fn of(
        kind: Kind,
        name: Option<&str>,
        before: Option<&Value>,
        after: Option<&Value>,
    ) -> Option<Self> {
        (before != after).then(|| Self {
            kind,
            name: name.map(str::to_owned),
            before: before.cloned(),
            after: after.cloned(),
            breaks: before
                .filter(|_| name.is_some())
                .map(|before| breaking::changes(before, after))
                .unwrap_or_default(),
            findings: after
                .filter(|_| kind != Kind::Source)
                .map(|after| scan_definition(&kind.to_string(), after))
                .unwrap_or_default(),
        })
    }
}

impl Review {
    pub(crate) fn new(server: &str, pinned: Option<&Pin>, pin: Pin) -> Self {
        let instructions = |pin: &Pin| pin.instructions.as_ref().map(|text| json!(text));
        let mut differences = Vec::from_iter(Difference::of(
            Kind::Source,
            None,
            pinned.map(|it| &it.source),
            Some(&pin.source),
        ));
        differences.extend(Difference::of(
            Kind::Instructions,
            None,
            pinned.and_then(instructions).as_ref(),
            instructions(&pin).as_ref(),
        ));
        let blank = Pin::default();
        let old = pinned.unwrap_or(&blank);
        for (kind, before, after) in
            [(Kind::Tool, &old.tools, &pin.tools), (Kind::Prompt, &old.prompts, &pin.prompts)]
        {
            let names: BTreeSet<_> = before.keys().chain(after.keys()).collect();
            differences.extend(names.into_iter().filter_map(|name| {
                Difference::of(kind, Some(name), before.get(name), after.get(name))
            }));
        }
        Self { server: server.to_owned(), is_pinned: pinned.is_some(), differences, pin }
    }

    /// The same, but pinning it approves nothing that has findings.
    #[must_use]
    pub fn without_flagged(mut self) -> Self {
        for Difference { kind, name, before, .. } in
            self.differences.extract_if(.., |it| !it.findings.is_empty())
        {
            let list = if kind == Kind::Tool { &mut self.pin.tools } else { &mut self.pin.prompts };
            match (name, before) {
                (Some(name), Some(before)) => drop(list.insert(name, before)),
                (Some(name), None) => drop(list.remove(&name)),
                (None, before) => {
                    self.pin.instructions = before.and_then(|text| Some(text.as_str()?.to_owned()))
                }
            }
        }
        self
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = match (&self.before, &self.after) {
            (None, _) => "new",
            (_, None) => "removed",
            _ => "changed",
        };
        writeln!(
            f,
            "{change} {}{}",
            self.kind,
            self.name.as_ref().map(|name| format!(" {}", quote(name))).unwrap_or_default()
        )?;
        let [before, after] = [&self.before, &self.after].map(|side| {
            side.as_ref().map(|it| json::visible(&format!("{it:#}\n"))).unwrap_or_default()
        });
        let diff = TextDiff::configure()
            .timeout(std::time::Duration::from_secs(1))
            .diff_lines(&before, &after);
        for change in diff.grouped_ops(2).iter().flatten().flat_map(|op| diff.iter_changes(op)) {
            write!(f, "  {} {}", change.tag(), change.value())?;
        }
        self.breaks.iter().try_for_each(|how| writeln!(f, "  breaks callers: {how}"))?;
        self.findings.iter().try_for_each(|finding| writeln!(f, "  warning: {finding}"))
    }
}
