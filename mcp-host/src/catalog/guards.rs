//! Finds the rules that ask or deny and guard nothing, as a misspelt one does.

use mcplane_core::json::quote;
use mcplane_server::internal::nearest;
use wildmatch::WildMatch;

use crate::{Policy, names, policy};

/// What rules may speak of.
pub(super) struct Subjects<'a> {
    /// Each server, and whether all its tools are known.
    pub servers: Vec<(&'a str, bool)>,
    /// Each tool's server, own name and shown name.
    pub tools: Vec<(&'a str, &'a str, &'a str)>,
}

/// A rule that guards nothing.
#[derive(Debug, PartialEq)]
pub(crate) struct IdleGuard {
    pub rule: String,
    pub message: String,
}

const WILDCARDS: [char; 2] = ['*', '?'];

/// Whether `rule` could be about a tool of `server`.
fn may_concern(rule: &str, server: &str) -> bool {
    if rule.contains('/') {
        return rule.match_indices('/').any(|(at, _)| WildMatch::new(&rule[..at]).matches(server));
    }
    let fixed = rule.split(WILDCARDS).next().unwrap_or_default();
    let names_a_server = fixed.strip_prefix(names::PREFIX).is_some_and(|it| it.contains("__"));
    let start = names::plain(server, "");
    !names_a_server
        || (server != names::BUILTIN && (fixed.starts_with(&start) || start.starts_with(fixed)))
}

impl Subjects<'_> {
    pub fn idle_guards(&self, policy: &Policy) -> Vec<IdleGuard> {
        let idle = |rule: &str| {
            let message = format!("the rule {rule:?} {}", self.fault(rule)?);
            Some(IdleGuard { rule: rule.to_owned(), message })
        };
        policy.guards().filter_map(idle).collect()
    }

    fn fault(&self, rule: &str) -> Option<String> {
        if self.tools.iter().any(|(server, tool, shown)| policy::guards(rule, server, tool, shown))
        {
            return None;
        }
        let mut concerned = self.servers.iter().filter(|it| may_concern(rule, it.0)).peekable();
        // A rule for every server is right even while there is none.
        if concerned.peek().is_none() && !may_concern(rule, "") {
            let servers: Vec<_> = self.servers.iter().map(|it| it.0).collect();
            return Some(format!("names no server; there are {servers:?}"));
        }
        // A pattern may be meant for tools that are yet to come.
        if rule.contains(WILDCARDS) || !concerned.all(|(_, is_known)| *is_known) {
            return None;
        }
        let tools = self.tools.iter().filter(|(server, ..)| may_concern(rule, server));
        let wanted = rule.rsplit('/').next().and_then(|it| it.rsplit("__").next());
        let hint = nearest(wanted.unwrap_or(rule), tools.map(|(_, tool, _)| *tool))
            .map(|meant| format!(" Did you mean {}?", quote(meant)));
        Some(format!(
            "matches no tool.{} End it with `*` if its tool may come later",
            hint.unwrap_or_default()
        ))
    }
}
