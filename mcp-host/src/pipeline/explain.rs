//! Says what would happen to a request and why, without making it.

use std::fmt;

use mcplane_core::json::printable;

use super::{Pipeline, Request, authorize::Judgement, call::Call, resolve};
use crate::{
    Decision, HostError, Rule,
    audit::{Audit, Record},
    error::Result,
    policy::{Decided, DecidedBy},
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

impl From<Decided> for Explanation {
    fn from(Decided { decision, by, passed_over }: Decided) -> Self {
        let mut reason = match &by {
            DecidedBy::Rule(rule, None) => format!("the rule for the {rule}"),
            DecidedBy::Rule(rule, Some(cause)) => format!(
                "the rule for the {rule}, which counts because its condition cannot be evaluated: {cause}"
            ),
            DecidedBy::Default => "no rule holds, and this is the policy's default".into(),
            DecidedBy::Entry => "its server's entry restricts it".into(),
            DecidedBy::NotForCaller(rule) => format!(
                "the policy's default. The rule for the {rule} asks only the callers whom some rule gives this right"
            ),
            DecidedBy::BuiltIn => {
                "no rule holds, and the tool is builtin and says that it only reads".into()
            }
            DecidedBy::Pinned => {
                "no rule holds, and the tool is pinned and says that it only reads".into()
            }
            DecidedBy::HostAsks => "no rule holds, so it is left to the host's own prompt".into(),
            DecidedBy::Nothing => "no rule holds, and the policy has no default for it".into(),
        };
        if let Some((rule, cause)) = passed_over.filter(|_| decision != Decision::Allow) {
            reason += &format!(". The rule that allows the {rule} cannot be evaluated: {cause}");
        }
        Self {
            decision,
            reason,
            rule: if let DecidedBy::Rule(rule, _) = by { Some(*rule) } else { None },
        }
    }
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.decision, printable(&self.reason))
    }
}

impl Pipeline {
    /// Takes the stages that decide, on the catalog as it is. It starts, counts and logs nothing.
    pub async fn explain(&self, request: &Request<'_>) -> Result<Explanation> {
        let (call, no_log) = (&Call::read(self, request), Audit::default());
        let mut record = Record::new(&no_log, request.method, &call.name, None);
        let mut explanation = match resolve::resolve_now(call, &mut record)?
            .judge(call, &mut record)
            .await
        {
            Ok(Judgement::Denied(decided, _)) => Explanation::from(decided),
            Ok(Judgement::Open(authorized)) => {
                let mut explanation = Explanation::from(authorized.decided);
                if authorized.resolved.is_outbound(call) {
                    explanation.reason += ". It is outbound, so the flow rule asks once a private and an untrusted tool have been used";
                }
                explanation
            }
            Err(HostError::Refused(refusal)) => {
                Explanation { decision: Decision::Deny, rule: None, reason: refusal.message }
            }
            Err(error) => return Err(error),
        };
        explanation.reason = self.servers.shared.exit.redact(&explanation.reason);
        Ok(explanation)
    }
}
