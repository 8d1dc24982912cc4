//! Finds the rules of a policy that apply to a tool, prompt or resource.
//!
//! A rule is compared only with the tools of the server that it names. A rule that could apply to any server,
//! such as `*/delete_*`, is compared with every tool, so it costs more in a large catalog.

use std::collections::HashMap;

use percent_encoding::percent_decode_str;
use wildmatch::WildMatch;

use super::{Facts, Mark, MatchedRules, Topic, misspelt::Corrections};
use crate::{Decision, Policy, Rule, names};

pub(crate) const WILDCARDS: [char; 2] = ['*', '?'];

fn matches(pattern: &str, server: &str, tool: &str, shown: &str) -> bool {
    let fits = |pattern: &str, text| WildMatch::new(pattern).matches(text);
    if pattern.contains('/') {
        // Either name may hold a `/` of its own.
        let fits_halves =
            |at: usize| fits(&pattern[..at], server) && fits(&pattern[at + 1..], tool);
        return pattern.match_indices('/').any(|(at, _)| fits_halves(at));
    }
    if !pattern.contains("__") {
        return fits(pattern, tool);
    }
    // A server cannot get another's rules by putting that name in its tool's.
    let short = shown.strip_prefix(names::PREFIX).filter(|_| !pattern.starts_with(names::PREFIX));
    fits(pattern, shown) || short.is_some_and(|short| fits(pattern, short))
}

/// What forbids is read widely, so that a name with a suffix or a `__` of its own cannot slip by.
fn guards(pattern: &str, server: &str, tool: &str, shown: &str) -> bool {
    matches(pattern, server, tool, shown)
        || matches(pattern, server, tool, &names::plain(server, tool))
        || WildMatch::new(pattern).matches(tool)
        // The suffix is the tool's whether or not another wants its name today.
        || (pattern.contains("__") && !pattern.contains(WILDCARDS) && matches(pattern, server, tool, &names::hashed(server, tool)))
}

/// Whether a guard with the URI `pattern` would apply to `uri`.
pub(crate) fn forbids_uri(pattern: &str, uri: &str) -> bool {
    covers(Decision::Deny, &format!("*/{pattern}"), "", &spellings(uri))
}

/// The ways in which a server may read `uri`. The first is as it is written.
fn spellings(uri: &str) -> Vec<String> {
    let mut all =
        vec![uri.to_owned(), percent_decode_str(uri.trim()).decode_utf8_lossy().replace('\\', "/")];
    // A server that joins all after the scheme to a folder has no notion of a host.
    let joined = all[1].split_once("://").filter(|(_, rest)| rest.contains("/.")).and_then(
        |(scheme, rest)| {
            let url = url::Url::parse(&format!("any:///{rest}")).ok()?;
            Some(format!("{scheme}:/{}", percent_decode_str(url.path()).decode_utf8_lossy()))
        },
    );
    all.extend(joined);
    for mut url in all.clone().iter().filter_map(|it| url::Url::parse(it).ok()) {
        let _ = (url.set_username(""), url.set_password(None), url.set_port(None));
        if url.scheme() == "file" {
            let _ = url.set_host(None);
        }
        let mut path = url.path().to_owned();
        while path.contains("//") {
            path = path.replace("//", "/");
        }
        url.set_path(&path);
        all.push(percent_decode_str(url.as_str()).decode_utf8_lossy().into_owned());
    }
    all
}

/// The parts of a rule for resources that say which server and which URIs it is about.
pub(crate) fn server_and_uri(pattern: &str) -> (&str, &str) {
    let end = pattern[..pattern.find(':').unwrap_or(pattern.len())].find('/');
    end.map_or(("*", pattern), |at| (&pattern[..at], &pattern[at + 1..]))
}

/// What forbids holds for any reading of a URI, and what allows only if it holds for all.
fn covers(decision: Decision, pattern: &str, server: &str, spellings: &[String]) -> bool {
    let (servers, uris) = server_and_uri(pattern);
    let bare = |uri: &str| {
        uri.split(['?', '#']).next().unwrap_or(uri).trim_end_matches('/').to_lowercase()
    };
    // A server's name may hold a `/` of its own.
    let own = pattern.strip_prefix(server).and_then(|rest| rest.strip_prefix('/'));
    let Some(uris) = own.or(WildMatch::new(servers).matches(server).then_some(uris)) else {
        return false;
    };
    if decision == Decision::Allow {
        return spellings.iter().all(|uri| WildMatch::new(uris).matches(uri));
    }
    let uris = spellings_of_pattern(uris);
    spellings
        .iter()
        .any(|uri| uris.iter().any(|it| it.matches(&uri.to_lowercase()) || it.matches(&bare(uri))))
}

fn spellings_of_pattern(uris: &str) -> [WildMatch; 2] {
    [uris, &percent_decode_str(uris).decode_utf8_lossy()]
        .map(|it| WildMatch::new(&it.to_lowercase()))
}

impl Policy {
    /// What the policy says of a tool, if anything. Where that depends on a condition, it is the most
    /// that a call could get.
    pub fn decide(&self, server: &str, tool: &str) -> Option<Decision> {
        let shown = &names::assign(&[(server, tool)])[0];
        let applying = self
            .rules
            .iter()
            .filter(|rule| rule.1.topic == Topic::Tool && applies(rule, server, tool, shown));
        MatchedRules::new(applying.cloned().collect(), self.otherwise)
            .decide(&mut Facts::default())
            .by_policy()
    }
}

fn applies((decision, rule): &(Decision, Rule), server: &str, tool: &str, shown: &str) -> bool {
    match decision {
        Decision::Allow => matches(&rule.pattern, server, tool, shown),
        _ => guards(&rule.pattern, server, tool, shown),
    }
}

/// The part of a name or pattern that says which server it is of.
fn head(name: &str) -> Option<&str> {
    let short = name.strip_prefix(names::PREFIX).unwrap_or(name);
    name.find('/').map(|at| &name[..=at]).or_else(|| short.find("__").map(|at| &short[..at + 2]))
}

/// A policy with an index, so that a tool is compared only with the rules that could be about it.
#[derive(Debug, Default)]
pub(crate) struct Rules {
    pub policy: Policy,
    /// By the whole of a pattern with no wildcard, and otherwise by its head.
    indexed: HashMap<String, Vec<usize>>,
    /// Those that may be about any server.
    general: Vec<usize>,
    for_resources: Vec<usize>,
    /// Whether some rule allows a tool, a resource or a prompt.
    has_allow: [bool; 3],
    /// Whether the policy has a flow rule.
    pub has_marks: bool,
    /// The servers that are not started, which rules may still name.
    pub absent: Vec<String>,
    /// Present if a guard names a server that looks misspelt.
    pub corrections: Option<Box<Corrections>>,
}

impl Rules {
    pub fn new(policy: Policy) -> Self {
        let mut rules = Self::default();
        for (at, (decision, Rule { topic, pattern, .. })) in policy.rules.iter().enumerate() {
            rules.has_allow[*topic as usize] |= *decision == Decision::Allow;
            let mut keys = [Some(&**pattern), head(pattern)].into_iter().flatten();
            match keys.find(|key| !key.contains(WILDCARDS)) {
                _ if *topic == Topic::Resource => rules.for_resources.push(at),
                Some(key) => rules.indexed.entry(key.to_owned()).or_default().push(at),
                None => rules.general.push(at),
            }
        }
        let has_marks = policy.rules.iter().any(|(_, rule)| rule.mark.is_some());
        Self { policy, has_marks, ..rules }
    }

    /// The rules of a host that has the servers `started` and `absent`.
    pub fn for_servers(policy: Policy, started: &[&str], absent: Vec<String>) -> Self {
        let all = Vec::from_iter(started.iter().copied().chain(absent.iter().map(String::as_str)));
        Self { corrections: Corrections::find(&policy, &all), absent, ..Self::new(policy) }
    }

    pub fn denies_by_default(&self) -> bool {
        self.policy.otherwise == Some(Decision::Deny)
    }

    /// Whether some rule names the resources or prompts that are allowed, and so not the others.
    pub fn lists_allowed(&self, topic: Topic) -> bool {
        self.has_allow[topic as usize]
    }

    /// The places of the rules that apply to a tool or prompt.
    pub fn matching(&self, topic: Topic, server: &str, tool: &str, shown: &str) -> Vec<usize> {
        let mut places = self.general.clone();
        if !self.indexed.is_empty() {
            let (both, plain, hashed) = (
                format!("{server}/{tool}"),
                names::plain(server, tool),
                names::hashed(server, tool),
            );
            let names = [&both, tool, shown, &plain, &hashed].into_iter();
            let names =
                names.flat_map(|name| [Some(name), name.strip_prefix(names::PREFIX)]).flatten();
            let keys = names.flat_map(|name| {
                [Some(name), head(name), name.find("__").map(|at| &name[..at + 2])]
            });
            places.extend(keys.flatten().filter_map(|key| self.indexed.get(key)).flatten());
            places.sort_unstable();
            places.dedup();
        }
        places.retain(|at| {
            self.policy.rules[*at].1.topic == topic
                && applies(&self.policy.rules[*at], server, tool, shown)
        });
        places
    }

    /// The same for a tool, which rules may know by its own name or by the one that its entry gives it.
    pub fn matching_tool(
        &self,
        server: &str,
        own: &str,
        new_name: Option<&str>,
        shown: &str,
    ) -> Vec<usize> {
        let mut places = self.matching(Topic::Tool, server, own, shown);
        if let Some(new_name) = new_name {
            places.extend(self.matching(Topic::Tool, server, new_name, shown));
            places.sort_unstable();
            places.dedup();
        }
        places
    }

    /// What the rules at the places `matching` say.
    pub fn matched_rules(&self, topic: Topic, matching: &[usize]) -> MatchedRules {
        let rules = matching.iter().map(|at| self.policy.rules[*at].clone()).collect();
        // Nobody wants to be asked about each read only because they are asked about each call.
        let has_default =
            topic == Topic::Tool || self.denies_by_default() || self.lists_allowed(topic);
        MatchedRules::new(rules, self.policy.otherwise.filter(|_| has_default))
    }

    /// The marks of a tool. A prompt, a resource or a method counts as a tool of that name, and is not `shown`.
    pub fn marks(
        &self,
        server: &str,
        own: &str,
        new_name: Option<&str>,
        shown: Option<&str>,
    ) -> Vec<Mark> {
        let plain = names::plain(server, own);
        let matching = self.matching_tool(server, own, new_name, shown.unwrap_or(&plain));
        let has =
            |mark: &Mark| matching.iter().any(|at| self.policy.rules[*at].1.mark == Some(*mark));
        Mark::ALL.into_iter().filter(has).collect()
    }

    /// The rules for a method or a skill, which count as a tool called `name`.
    pub fn of_name(&self, server: &str, name: &str) -> MatchedRules {
        self.matched_rules(
            Topic::Tool,
            &self.matching(Topic::Tool, server, name, &names::plain(server, name)),
        )
    }

    /// Whether any resource could be denied.
    pub fn guards_resources(&self) -> bool {
        !self.for_resources.is_empty() || self.denies_by_default()
    }

    /// The places of the rules that apply to a resource.
    pub fn matching_uri(&self, server: &str, uri: &str) -> Vec<usize> {
        let spellings = if self.for_resources.is_empty() { Vec::new() } else { spellings(uri) };
        let applies = |at: &usize| {
            let (decision, rule) = &self.policy.rules[*at];
            covers(*decision, &rule.pattern, server, &spellings)
        };
        self.for_resources.iter().copied().filter(applies).collect()
    }

    pub fn of_resource(&self, server: &str, uri: &str) -> MatchedRules {
        self.matched_rules(Topic::Resource, &self.matching_uri(server, uri))
    }

    /// Whether callers may differ in what they are listed.
    pub fn has_conditions(&self) -> bool {
        self.policy.rules.iter().any(|(_, rule)| rule.condition.is_some())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

    use super::*;

    fn words(parts: &'static [&'static str]) -> impl Strategy<Value = String> {
        vec(select(parts), 1..5).prop_map(|parts| parts.concat())
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn the_index_finds_every_rule_that_applies(
            patterns in vec(words(&["a", "a", "b", "*", "?", "/", "_", "__", "mcp__"]), 60),
            server in words(&["a", "a", "a", "/", "_", "."]),
            tool in words(&["a", "b", "/", "__", "mcp__"]),
            is_built_in: bool,
        ) {
            let server = if is_built_in { names::BUILTIN } else { &server };
            let (policy, shown) = (patterns.iter().fold(Policy::new(), Policy::deny), names::plain(server, &tool));
            let all: Vec<_> = (0..patterns.len()).filter(|at| applies(&policy.rules[*at], server, &tool, &shown)).collect();
            prop_assert_eq!(Rules::new(policy).matching(Topic::Tool, server, &tool, &shown), all);
        }
    }
}
