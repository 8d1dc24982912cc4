//! Finds the rules that match nothing, as a misspelt one does.

use std::{collections::HashSet, sync::Arc};

use mcplane_core::{json::quote, suggest::nearest};
use wildmatch::WildMatch;

use super::Part;
use crate::{
    Decision, Rule, names,
    policy::{Rules, Topic, WILDCARDS, server_and_uri},
};

/// How many such rules are looked into. Each is compared with every server.
const MOST: usize = 1000;

/// A rule that guards nothing.
#[derive(Debug, PartialEq)]
pub(crate) struct IdleRule {
    pub rule: String,
    pub message: String,
    /// Whether it asks or denies, and cannot be meant for a tool that is yet to come.
    pub is_surely_wrong: bool,
}

/// Whether `rule` could be about a tool of `server`.
fn may_concern(rule: &str, server: &str) -> bool {
    let fits = |pattern: &str| {
        if pattern.contains(WILDCARDS) {
            WildMatch::new(pattern).matches(server)
        } else {
            pattern == server
        }
    };
    if rule.contains('/') {
        return rule.match_indices('/').any(|(at, _)| fits(&rule[..at]));
    }
    let fixed = rule.split(WILDCARDS).next().unwrap_or_default();
    let names_a_server = fixed.strip_prefix(names::PREFIX).is_some_and(|it| it.contains("__"));
    let start = names::plain(server, "");
    !names_a_server
        || (server != names::BUILTIN && (fixed.starts_with(&start) || start.starts_with(fixed)))
}

pub(super) fn find(rules: &Rules, parts: &[Arc<Part>]) -> Vec<IdleRule> {
    // Nobody knows the tools of the servers that are not started.
    let absent = &rules.absent;
    let matched: HashSet<_> = parts.iter().flat_map(|part| &part.matched_rules).collect();
    let idle = |(_, (decision, rule)): (_, &(Decision, Rule))| {
        let (fault, is_certain) = fault(rule, parts, absent)?;
        let place = rule.place.as_ref().map(|place| format!("{place}: ")).unwrap_or_default();
        let message = format!("{place}the rule {:?} {fault}", rule.pattern);
        Some(IdleRule {
            rule: rule.pattern.clone(),
            message,
            is_surely_wrong: is_certain && *decision != Decision::Allow,
        })
    };
    let servers = || parts.iter().map(|it| &it.state.name).chain(absent);
    let rates = rules.policy.rates.iter().map(|it| &it.server).filter(|it| *it != "*");
    let rates = rates
        .filter(|pattern| !servers().any(|it| WildMatch::new(pattern).matches(it)))
        .map(|pattern| IdleRule {
            rule: pattern.clone(),
            message: format!("the rate limit for {pattern:?} names no server"),
            is_surely_wrong: false,
        });
    let all = rules.policy.rules.iter().enumerate().filter(|(at, _)| !matched.contains(at));
    all.filter_map(idle).chain(rates).take(MOST).collect()
}

/// What is wrong with a rule that matches nothing, if anything is, and whether that is certain.
fn fault(rule: &Rule, parts: &[Arc<Part>], absent: &[String]) -> Option<(String, bool)> {
    let (topic, of_resources) = (rule.topic, format!("{}/", server_and_uri(&rule.pattern).0));
    let is_exact =
        |server: &str| rule.pattern.strip_prefix(server).is_some_and(|it| it.starts_with('/'));
    let rule = if topic == Topic::Resource { &of_resources } else { &*rule.pattern };
    let (absent, started) = (
        absent.iter().map(|name| (&**name, None)),
        parts.iter().map(|it| (&*it.state.name, Some(it))),
    );
    let servers = absent.chain(started);
    let mut concerned = servers
        .clone()
        .filter(|(server, _)| may_concern(rule, server) || is_exact(server))
        .peekable();
    // A rule for every server is right even while there is none.
    if concerned.peek().is_none() && !may_concern(rule, "") {
        let servers: Vec<_> = servers.map(|(server, _)| server).take(50).collect();
        return Some((format!("names no server; there are {servers:?}"), true));
    }
    // A server need not list its resources.
    if topic == Topic::Resource || concerned.peek().is_none() && rule.contains(WILDCARDS) {
        return None;
    }
    let concerned: Vec<_> =
        concerned.map(|(_, part)| part.filter(|part| part.is_whole)).collect::<Option<_>>()?;
    // Nothing lists the methods of an extension, and a server need not list all of its skills.
    if rule.matches('/').count() > 1 || rule.contains("skill:") {
        return None;
    }
    let noun = topic.noun();
    if rule.contains(WILDCARDS) {
        // It may be meant for tools that are yet to come, or for methods and skills.
        let has_more = concerned.iter().any(|part| {
            rule.ends_with('*')
                && rule.trim_end_matches('*').ends_with('/')
                && !part.extensions.is_empty()
        });
        return (!has_more && rule != "*").then(|| (format!("matches no {noun} now"), false));
    }
    let names = concerned.iter().flat_map(|part| match topic {
        Topic::Tool => Vec::from_iter(part.tools.own_names()),
        _ => Vec::from_iter(part.prompts.own_names()),
    });
    let wanted = rule.rsplit('/').next().and_then(|it| it.rsplit("__").next());
    let hint = nearest(wanted.unwrap_or(rule), names)
        .map(|meant| format!(" Did you mean {}?", quote(meant)));
    Some((
        format!(
            "matches no {noun}.{} End it with `*` if its {noun} may come later",
            hint.unwrap_or_default()
        ),
        topic == Topic::Tool,
    ))
}
