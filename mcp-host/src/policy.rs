//! Which calls are let through, asked about or refused.

use wildmatch::WildMatch;

use crate::names;

/// What happens to a call. Stricter ones compare greater.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Decision {
    /// It is sent.
    Allow,
    /// It is sent if the user approves. With nobody to ask, it is refused.
    #[default]
    Ask,
    /// It is refused, and the model is not shown the tool.
    Deny,
}

impl Decision {
    pub(crate) const ALL: [Self; 3] = [Self::Allow, Self::Ask, Self::Deny];

    pub(crate) fn as_str(self) -> &'static str {
        ["allow", "ask", "deny"][self as usize]
    }
}

/// Rules for calls. Of those that match, the strictest holds, whatever their order.
///
/// A pattern is `server/tool`, a tool's own name on any server, or the name that a model or gateway
/// shows, such as `mcp__files__read`. `*` stands for any text.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Policy {
    rules: Vec<(Decision, String)>,
    otherwise: Option<Decision>,
}

fn matches(pattern: &str, server: &str, tool: &str, shown: &str) -> bool {
    let fits = |pattern: &str, text| WildMatch::new(pattern).matches(text);
    match () {
        // Either name may hold a `/` of its own.
        () if pattern.contains('/') => pattern
            .match_indices('/')
            .any(|(at, _)| fits(&pattern[..at], server) && fits(&pattern[at + 1..], tool)),
        // A server cannot get another's rules by putting that name in its tool's.
        () if pattern.contains("__") => {
            fits(pattern, shown)
                || fits(
                    pattern,
                    shown
                        .strip_prefix(names::PREFIX)
                        .filter(|_| !pattern.starts_with(names::PREFIX))
                        .unwrap_or(shown),
                )
        }
        () => fits(pattern, tool),
    }
}

/// What forbids is read widely, so that a name with a suffix or a `__` of its own cannot slip by.
pub(crate) fn guards(pattern: &str, server: &str, tool: &str, shown: &str) -> bool {
    matches(pattern, server, tool, shown)
        || matches(pattern, server, tool, &names::plain(server, tool))
        || WildMatch::new(pattern).matches(tool)
}

impl Policy {
    /// No rules: every call is asked about, but those of pinned read-only tools.
    pub fn new() -> Self {
        Self::default()
    }

    pub(crate) fn rule(mut self, decision: Decision, pattern: impl Into<String>) -> Self {
        self.rules.push((decision, pattern.into()));
        self
    }

    /// Lets calls through.
    pub fn allow(self, pattern: impl Into<String>) -> Self {
        self.rule(Decision::Allow, pattern)
    }

    /// Asks about calls.
    pub fn ask(self, pattern: impl Into<String>) -> Self {
        self.rule(Decision::Ask, pattern)
    }

    /// Refuses calls.
    pub fn deny(self, pattern: impl Into<String>) -> Self {
        self.rule(Decision::Deny, pattern)
    }

    /// Decides the calls that no rule matches, pinned read-only ones too. A configuration calls
    /// this `default`.
    pub fn otherwise(mut self, decision: Decision) -> Self {
        self.otherwise = Some(decision);
        self
    }

    /// Adds the rules of `other`, and its default if it sets one.
    pub fn merge(mut self, other: Self) -> Self {
        self.rules.extend(other.rules);
        Self { otherwise: other.otherwise.or(self.otherwise), ..self }
    }

    /// The patterns of the rules that ask or deny.
    pub(crate) fn guards(&self) -> impl Iterator<Item = &str> {
        let guards = self.rules.iter().filter(|(decision, _)| *decision != Decision::Allow);
        guards.map(|(_, pattern)| &**pattern)
    }

    /// What the policy says of a tool, if anything.
    pub fn decide(&self, server: &str, tool: &str) -> Option<Decision> {
        self.decide_shown(server, tool, &names::plain(server, tool))
    }

    pub(crate) fn decide_shown(&self, server: &str, tool: &str, shown: &str) -> Option<Decision> {
        let applies = |(decision, pattern): &&(Decision, String)| match decision {
            Decision::Allow => matches(pattern, server, tool, shown),
            _ => guards(pattern, server, tool, shown),
        };
        self.rules.iter().filter(applies).map(|(decision, _)| *decision).max().or(self.otherwise)
    }
}
