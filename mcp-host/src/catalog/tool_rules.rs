//! What the policy, an entry and a pin together say of a tool.

use mcplane_core::types::Tool;
use serde_json::json;

use crate::{
    Decision, Policy, ServerConfig, names,
    policy::{DecidedBy, Facts, MatchedRules, Rules, Topic},
};

/// Whether `tool` says that it only reads, and the policy takes a server's word for that.
fn claims_to_read(rules: &Rules, config: &ServerConfig, tool: &Tool) -> bool {
    // A tool that says both is taken at the worse of its words.
    let only_reads = tool
        .annotations
        .as_ref()
        .is_some_and(|it| it.read_only_hint == Some(true) && it.destructive_hint != Some(true));
    only_reads && (config.is_built_in || !rules.policy.distrusts_read_only)
}

/// Whether such a claim is also one that a person has seen.
pub(super) fn only_reads(
    rules: &Rules,
    config: &ServerConfig,
    tool: &Tool,
    is_pinned: bool,
) -> bool {
    claims_to_read(rules, config, tool) && (config.is_built_in || is_pinned)
}

/// `matching` has the places of the rules that apply to it.
pub(crate) fn rules_of_tool(
    rules: &Rules,
    matching: &[usize],
    config: &ServerConfig,
    tool: &Tool,
    is_pinned: bool,
) -> MatchedRules {
    let (decision, by) = if only_reads(rules, config, tool, is_pinned) {
        (Decision::Allow, if config.is_built_in { DecidedBy::BuiltIn } else { DecidedBy::Pinned })
    } else if rules.policy.host_asks {
        (Decision::Allow, DecidedBy::HostAsks)
    } else {
        (Decision::Ask, DecidedBy::Nothing)
    };
    let matched = rules.matched_rules(Topic::Tool, matching).or(decision, by);
    matched
        .at_least(config.floor(&tool.name, claims_to_read(rules, config, tool)))
        .with_annotations(|| json!(tool.annotations))
}

/// The most that a call of each of a server's tools could get, if they were pinned.
pub fn decisions_once_pinned(
    policy: &Policy,
    server: &ServerConfig,
    tools: &[&Tool],
) -> Vec<Decision> {
    let rules = Rules::new(policy.clone());
    let shown = names::assign(&Vec::from_iter(tools.iter().map(|it| (server.name(), &*it.name))));
    let decide = |(tool, shown): (&&Tool, String)| {
        let matching =
            rules.matching_tool(server.name(), &tool.name, server.new_name(&tool.name), &shown);
        rules_of_tool(&rules, &matching, server, tool, true).decide(&mut Facts::default()).decision
    };
    tools.iter().zip(shown).map(decide).collect()
}
