//! What an entry says about which of its server's tools may run. It can only make the policy stricter.

use std::collections::HashSet;

use mcplane_applications::{Application, Effect};

use super::document::Node;
use crate::{ConfigError, Decision};

/// What another host does with a call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Gate {
    Open,
    /// It asks, unless the tool says that it only reads.
    AsksForWrites,
    Asks,
    Closed,
}

impl From<Effect> for Gate {
    fn from(effect: Effect) -> Self {
        match effect {
            Effect::Allow => Self::Open,
            Effect::Ask => Self::Asks,
            Effect::Deny => Self::Closed,
        }
    }
}

/// The rules of one setting. The last that matches holds.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct RuleList {
    /// The host in whose words the patterns are. With none, each is a tool's own name or `*`.
    pub host: Option<&'static Application>,
    pub rules: Vec<(String, Gate)>,
}

impl RuleList {
    /// A pattern that is given again keeps its place.
    pub fn add(&mut self, pattern: &str, gate: Gate) {
        match self.rules.iter_mut().find(|(known, _)| known == pattern) {
            Some(rule) => rule.1 = gate,
            None => self.rules.push((pattern.to_owned(), gate)),
        }
    }

    fn gate(&self, server: &str, tool: &str) -> Option<Gate> {
        let matches = |(pattern, gate): &&(String, Gate)| match self.host {
            Some(host) => {
                let effect = if *gate == Gate::Closed { Effect::Deny } else { Effect::Ask };
                (host.rules.covers)(pattern, server, tool, effect)
            }
            None => pattern == "*" || pattern == tool,
        };
        self.rules.iter().rfind(matches).map(|(_, gate)| *gate)
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Restrictions {
    /// A tool must be in each of these.
    pub included: Vec<HashSet<String>>,
    pub excluded: HashSet<String>,
    pub rule_lists: Vec<RuleList>,
    /// The names in the entry's own lists, each with its key.
    pub named: Vec<(&'static str, String)>,
}

impl Restrictions {
    /// Reads every host's keys from any file, since people copy entries from one file to another.
    pub(super) fn read(entry: &Node<'_>) -> Result<Self, ConfigError> {
        let mut all = Self::default();
        for key in ["enabled_tools", "includeTools"] {
            let names = entry.optional(&[key], Node::texts)?;
            // Gemini CLI lets arguments follow the name.
            let name = |text: String| {
                text.split_once('(').map_or(text.clone(), |(name, _)| name.to_owned())
            };
            all.named.extend(names.iter().flatten().map(|it| (key, name(it.clone()))));
            all.included.extend(names.map(|names| names.into_iter().map(name).collect()));
        }
        for key in ["disabled_tools", "disabledTools", "excludeTools"] {
            let names = entry.optional(&[key], Node::texts)?.unwrap_or_default();
            all.named.extend(names.iter().map(|it| (key, it.clone())));
            all.excluded.extend(names);
        }
        let mut modes = RuleList::default();
        entry
            .optional(&["default_tools_approval_mode", "approval_mode"], approval_mode)?
            .inspect(|it| modes.add("*", *it));
        match entry.get("tools") {
            // GitHub Copilot lists the tools that may run.
            Some(tools) if tools.value.is_array() => {
                let names = tools.texts().ok().filter(|names| names.iter().all(|it| it != "*"));
                all.included.extend(names.map(HashSet::from_iter));
            }
            Some(tools) if tools.value.is_object() => {
                for (name, tool) in tools.members()? {
                    tool.optional(&["approval_mode"], approval_mode)?
                        .inspect(|it| modes.add(name, *it));
                    if tool.value["enabled"] == false || *tool.value == false {
                        all.excluded.insert(name.to_owned());
                    }
                }
            }
            _ => {}
        }
        if !modes.rules.is_empty() {
            all.rule_lists.push(modes);
        }
        if let Some(key) = ["environment_id", "experimental_environment"]
            .into_iter()
            .filter_map(|it| entry.get(it))
            .find(|it| *it.value != "local")
        {
            return Err(key.unenforceable("asks to run it on another machine"));
        } else if let Some(key) = entry
            .get("omit_tools_from")
            .filter(|it| it.value.as_array().is_none_or(|all| !all.is_empty()))
        {
            return Err(key.unenforceable("asks to keep its tools from a part of Codex"));
        }
        Ok(all)
    }

    /// The least strict decision that a call of `tool` may get.
    pub fn floor(&self, server: &str, tool: &str, only_reads: bool) -> Decision {
        let is_left_out =
            self.excluded.contains(tool) || self.included.iter().any(|it| !it.contains(tool));
        match self.rule_lists.iter().filter_map(|list| list.gate(server, tool)).max() {
            _ if is_left_out => Decision::Deny,
            Some(Gate::Closed) => Decision::Deny,
            Some(Gate::Asks) => Decision::Ask,
            Some(Gate::AsksForWrites) if !only_reads => Decision::Ask,
            _ => Decision::Allow,
        }
    }
}

fn approval_mode(node: &Node<'_>) -> Result<Gate, ConfigError> {
    match &*node.text()? {
        "auto" | "approve" => Ok(Gate::Open),
        "writes" => Ok(Gate::AsksForWrites),
        "prompt" => Ok(Gate::Asks),
        _ => Err(node.wrong("\"auto\", \"prompt\", \"writes\" or \"approve\"")),
    }
}
