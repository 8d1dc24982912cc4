//! Says what would happen to a request and why, without making it.

use std::fmt;

use mcplane_core::{
    json::{RawObject, printable},
    types::Tool,
};

use super::{
    Guard, Request,
    arguments::{check_arguments, check_reading},
    catalog::{DENIED, ruling_of_tool},
    names,
    resolve::Subject,
    rules::Rules,
    ruling::{Ground, Verdict},
    standing::{Refusal, args_of},
};
use crate::{
    Decision, HostError, Policy, Rule, ServerConfig,
    config::{Facts, Target},
    error::Result,
};

/// What would happen to a request. [`Host::explain`](crate::Host::explain) gives one.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Explanation {
    /// What would happen.
    pub decision: Decision,
    /// The rule that decides, if one does.
    pub rule: Option<Rule>,
    /// Why, in words for a person.
    pub reason: String,
}

impl From<Verdict> for Explanation {
    fn from(Verdict { decision, ground, passed_over }: Verdict) -> Self {
        let mut reason = match &ground {
            Ground::Rule(rule, None) => format!("the rule for the {rule}"),
            Ground::Rule(rule, Some(cause)) => format!(
                "the rule for the {rule}, which counts because its condition cannot be evaluated: {cause}"
            ),
            Ground::Otherwise => "no rule holds, and this is the policy's default".into(),
            Ground::Entry => "its server's entry restricts it".into(),
            Ground::OnlyReads(word) => {
                format!("no rule holds, and the tool is {word} and says that it only reads")
            }
            Ground::HostAsks => "no rule holds, so it is left to the host's own prompt".into(),
            Ground::Usual => "no rule holds, and the policy has no default for it".into(),
        };
        if let Some((rule, cause)) = passed_over.filter(|_| decision != Decision::Allow) {
            reason += &format!(". The rule that allows the {rule} cannot be evaluated: {cause}");
        }
        Self {
            decision,
            reason,
            rule: if let Ground::Rule(rule, _) = ground { Some(*rule) } else { None },
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.decision, printable(&self.reason))
    }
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
        let matching = rules.matching(Target::Tool, server.name(), &tool.name, &shown);
        ruling_of_tool(&rules, &matching, server, tool, true).decide(&mut Facts::default()).decision
    };
    tools.iter().zip(shown).map(decide).collect()
}

impl Guard {
    /// Takes the steps of the path that decide, on the catalog as it is. It starts and logs nothing.
    pub async fn explain(&self, server: &str, request: &Request) -> Result<Explanation> {
        let (at, params) =
            (self.place(server)?, RawObject::parse(&request.params).unwrap_or_default());
        let (part, rules, (subject, own)) =
            (self.part(at), self.rules(), Subject::of(&request.method, &params));
        let ruling =
            match (self.ruling(request, (at, &part), subject, (&own, &own)), part.known_tool(&own))
            {
                (Ok(ruling), _) => ruling,
                // The catalog keeps no ruling for what is always denied.
                (Err(Refusal("policy", _)), Some((tool, shown))) if subject == Subject::Tool => {
                    let matching = rules.matching(Target::Tool, server, &own, shown);
                    ruling_of_tool(
                        &rules,
                        &matching,
                        &self.server(at).upstream.config,
                        &tool.item,
                        part.pin.is_some(),
                    )
                    .into()
                }
                (Err(Refusal("policy", _)), _) => {
                    let shown = part
                        .prompt_names
                        .own
                        .iter()
                        .find(|(_, it)| **it == own)
                        .map_or(&own, |it| it.0);
                    rules
                        .ruling(
                            Target::Prompt,
                            &rules.matching(Target::Prompt, server, &own, shown),
                        )
                        .into()
                }
                (Err(Refusal(_, HostError::Refused(reason))), _) if !reason.ends_with(DENIED) => {
                    return Ok(Explanation { decision: Decision::Deny, rule: None, reason });
                }
                (Err(Refusal(_, error)), _) => return Err(error),
            };
        if ruling.denies(&mut request.facts()) {
            return Ok(ruling.decide(&mut request.facts()).into());
        }
        check_reading(&request.params, &params).map_err(|refusal| refusal.1)?;
        let written = params.get("arguments").unwrap_or("{}").to_owned();
        let arguments = match part.tool(&own) {
            Ok(tool) if subject == Subject::Tool => {
                check_arguments(&tool.definition, &own, written).map_err(|refusal| refusal.1)?
            }
            _ if subject == Subject::Tool => written,
            _ => params.to_string(),
        };
        let args = args_of(&request.method, &own, &params, Some(&arguments));
        let mut explanation = Explanation::from(self.verdict(request, at, ruling, args).await);
        explanation.reason = self.secrets().redact_text(&explanation.reason);
        Ok(explanation)
    }
}
