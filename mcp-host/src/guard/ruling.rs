//! What the policy says of one tool, prompt or resource, once the facts of a request are known.

use std::hash::{BuildHasher, RandomState};

use mcplane_runtime::allowance::Allowance;
use serde_json::Value;
use wildmatch::WildMatch;

use crate::{
    Decision, Rate, Rule,
    config::{Facts, Outcome},
};

/// The rules whose patterns match one thing, and what holds if none of them does.
#[derive(Clone)]
pub(crate) struct Ruling {
    /// The strictest are first.
    rules: Vec<(Decision, Rule)>,
    fallback: (Decision, Ground),
    /// The least strict decision that its server's entry allows.
    floor: Decision,
    annotations: Option<Value>,
}

/// What has given a decision.
#[derive(Clone, Debug)]
pub(crate) enum Ground {
    /// A rule, with the reason why its condition could not be evaluated if so.
    Rule(Box<Rule>, Option<String>),
    /// The policy's default.
    Otherwise,
    Entry,
    /// The tool only reads, and it is `builtin` or `pinned`.
    OnlyReads(&'static str),
    /// Nothing speaks of it, and the host in front of the gateway asks its own user.
    HostAsks,
    /// Nothing speaks of it.
    Usual,
}

pub(crate) struct Verdict {
    pub decision: Decision,
    pub ground: Ground,
    /// A rule that might have allowed it, and why its condition cannot be evaluated.
    pub passed_over: Option<(Box<Rule>, String)>,
}

impl Verdict {
    /// The word for the audit log.
    pub fn reason(&self) -> &'static str {
        match self.ground {
            Ground::Rule(..) | Ground::Otherwise | Ground::Entry => "policy",
            Ground::OnlyReads(word) => word,
            Ground::HostAsks => "host-asks",
            Ground::Usual => "default",
        }
    }

    pub fn by_policy(&self) -> Option<Decision> {
        (self.reason() == "policy").then_some(self.decision)
    }
}

impl Ruling {
    pub fn new(mut rules: Vec<(Decision, Rule)>, otherwise: Option<Decision>) -> Self {
        rules.sort_by_key(|(decision, rule)| {
            (std::cmp::Reverse(*decision), rule.condition.is_some())
        });
        let fallback =
            otherwise.map_or((Decision::Allow, Ground::Usual), |it| (it, Ground::Otherwise));
        Self { rules, fallback, floor: Decision::Allow, annotations: None }
    }

    /// Says what holds if neither a rule nor a default does.
    pub fn or(self, decision: Decision, ground: Ground) -> Self {
        match self.fallback.1 {
            Ground::Usual => Self { fallback: (decision, ground), ..self },
            _ => self,
        }
    }

    pub fn at_least(self, floor: Decision) -> Self {
        Self { floor, ..self }
    }

    pub fn with_annotations(self, annotations: impl FnOnce() -> Value) -> Self {
        let has_conditions = self.rules.iter().any(|(_, rule)| rule.condition.is_some());
        Self { annotations: has_conditions.then(annotations).filter(Value::is_object), ..self }
    }

    /// The rules that ask or deny.
    pub fn guards(&self) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(|(decision, _)| *decision != Decision::Allow).map(|(_, rule)| rule)
    }

    pub fn reads_args(&self) -> bool {
        self.rules.iter().any(|(_, rule)| rule.condition.as_ref().is_some_and(|it| it.reads_args()))
    }

    /// Where `facts` leave a condition open, this is the most that a request could get.
    pub fn decide(&self, facts: &mut Facts) -> Verdict {
        let (mut holding, mut passed_over) = (None, None);
        for (decision, rule) in &self.rules {
            let outcome =
                rule.condition.as_ref().map(|it| it.evaluate(facts, self.annotations.as_ref()));
            let failure = match outcome {
                None | Some(Outcome::Is(true)) => None,
                Some(Outcome::Failed(cause)) if *decision != Decision::Allow => Some(cause),
                Some(Outcome::Failed(cause)) => {
                    passed_over.get_or_insert_with(|| (rule.clone().into(), cause));
                    continue;
                }
                Some(Outcome::Open) if *decision < self.fallback.0 => {
                    holding = Some((*decision, Ground::Rule(rule.clone().into(), None)));
                    continue;
                }
                _ => continue,
            };
            holding = Some((*decision, Ground::Rule(rule.clone().into(), failure)));
            break;
        }
        match holding.unwrap_or_else(|| self.fallback.clone()) {
            (decision, _) if self.floor > decision => {
                Verdict { decision: self.floor, ground: Ground::Entry, passed_over: None }
            }
            (decision, ground) => Verdict { decision, ground, passed_over },
        }
    }

    pub fn denies(&self, facts: &mut Facts) -> bool {
        self.decide(facts).decision == Decision::Deny
    }
}

/// A policy's rate limit, with what has been used of it.
pub(super) struct Limiter {
    pub rate: Rate,
    allowance: Allowance,
    hasher: RandomState,
}

impl Limiter {
    pub fn new(rate: Rate) -> Self {
        Self {
            allowance: Allowance::new(rate.requests, rate.period),
            rate,
            hasher: RandomState::new(),
        }
    }

    /// What a request is counted under, if this limit applies to it.
    fn key(&self, caller: &str, server: &str) -> Option<u64> {
        let Rate { is_per_caller, is_per_server, .. } = self.rate;
        (WildMatch::new(&self.rate.caller).matches(caller)
            && WildMatch::new(&self.rate.server).matches(server))
        .then(|| {
            self.hasher.hash_one((is_per_caller.then_some(caller), is_per_server.then_some(server)))
        })
    }

    /// Counts a request against each of `all`, or against none and says how many milliseconds it must wait.
    pub fn take(all: &[std::sync::Arc<Self>], caller: &str, server: &str) -> Result<(), u64> {
        let applying =
            || all.iter().filter_map(|it| Some((&it.allowance, it.key(caller, server)?)));
        for (count, (allowance, key)) in applying().enumerate() {
            let give_back =
                |_: &u64| applying().take(count).for_each(|(it, key)| it.give_back(Some(key)));
            allowance.take(Some(key)).inspect_err(give_back)?;
        }
        Ok(())
    }
}
