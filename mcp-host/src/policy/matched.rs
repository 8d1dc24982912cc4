//! What the policy says of one tool, prompt or resource, once the facts of a request are known.

use serde_json::Value;

use super::condition::{Facts, Outcome};
use crate::{Decision, Rule};

/// The rules whose patterns match one thing, and what holds if none of them does.
#[derive(Clone)]
pub(crate) struct MatchedRules {
    /// The strictest are first.
    rules: Vec<(Decision, Rule)>,
    fallback: (Decision, DecidedBy),
    /// The least strict decision that its server's entry allows.
    floor: Decision,
    annotations: Option<Value>,
}

/// What has given a decision.
#[derive(Clone, Debug)]
pub(crate) enum DecidedBy {
    /// A rule, with the reason why its condition could not be evaluated if so.
    Rule(Box<Rule>, Option<String>),
    /// The policy's default.
    Default,
    /// The policy's default, although this rule asks. The rules on callers give this caller no such right.
    NotForCaller(Box<Rule>),
    Entry,
    /// It is the program's own, and only reads.
    BuiltIn,
    /// It is pinned, and only reads.
    Pinned,
    /// Nothing speaks of it, and the host in front of the gateway asks its own user.
    HostAsks,
    /// Nothing speaks of it.
    Nothing,
}

pub(crate) struct Decided {
    pub decision: Decision,
    pub by: DecidedBy,
    /// A rule that might have allowed it, and why its condition cannot be evaluated.
    pub passed_over: Option<(Box<Rule>, String)>,
}

impl Decided {
    pub fn new(decision: Decision, by: DecidedBy) -> Self {
        Self { decision, by, passed_over: None }
    }

    /// The decision, if the policy or the entry has made it.
    pub fn by_policy(&self) -> Option<Decision> {
        let is_usual = matches!(
            self.by,
            DecidedBy::BuiltIn | DecidedBy::Pinned | DecidedBy::HostAsks | DecidedBy::Nothing
        );
        (!is_usual).then_some(self.decision)
    }
}

impl MatchedRules {
    pub fn new(mut rules: Vec<(Decision, Rule)>, otherwise: Option<Decision>) -> Self {
        rules.retain(|(_, rule)| rule.mark.is_none());
        rules.sort_by_key(|(decision, rule)| {
            (std::cmp::Reverse(*decision), rule.condition.is_some())
        });
        let fallback =
            otherwise.map_or((Decision::Allow, DecidedBy::Nothing), |it| (it, DecidedBy::Default));
        Self { rules, fallback, floor: Decision::Allow, annotations: None }
    }

    /// Says what holds if neither a rule nor a default does.
    pub fn or(self, decision: Decision, by: DecidedBy) -> Self {
        match self.fallback.1 {
            DecidedBy::Nothing => Self { fallback: (decision, by), ..self },
            _ => self,
        }
    }

    /// The same, but what no rule covers is allowed whatever the default is.
    pub fn without_default(self) -> Self {
        Self { fallback: (Decision::Allow, DecidedBy::Nothing), ..self }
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

    /// Whether small arguments are certain to be judged quickly.
    pub fn is_quick(&self) -> bool {
        const MOST_RULES: usize = 128;
        let mut conditions = self.rules.iter().filter_map(|(_, rule)| rule.condition.as_ref());
        self.rules.len() <= MOST_RULES && conditions.all(|it| it.is_quick())
    }

    fn outcome(&self, rule: &Rule, facts: &mut Facts) -> Outcome {
        let condition = rule.condition.as_ref();
        condition.map_or(Outcome::Is(true), |it| it.evaluate(facts, self.annotations.as_ref()))
    }

    /// Where `facts` leave a condition open, this is the most that a request could get.
    pub fn decide(&self, facts: &mut Facts) -> Decided {
        let mut decided = self.by_rules(facts);
        if decided.decision == Decision::Ask
            && let DecidedBy::Rule(rule, _) = &decided.by
            && self.keeps_caller_out(facts)
        {
            decided = Decided::new(Decision::Deny, DecidedBy::NotForCaller(rule.clone()));
        }
        if self.floor > decided.decision {
            Decided::new(self.floor, DecidedBy::Entry)
        } else {
            decided
        }
    }

    fn by_rules(&self, facts: &mut Facts) -> Decided {
        let mut decided = Decided::new(self.fallback.0, self.fallback.1.clone());
        for (decision, rule) in &self.rules {
            let (holds, failure) = match self.outcome(rule, facts) {
                Outcome::Is(true) => (true, None),
                Outcome::Failed(cause) if *decision != Decision::Allow => (true, Some(cause)),
                Outcome::Failed(cause) => {
                    decided.passed_over.get_or_insert_with(|| (rule.clone().into(), cause));
                    continue;
                }
                Outcome::Open if *decision < self.fallback.0 => (false, None),
                Outcome::Open | Outcome::Is(false) => continue,
            };
            decided.decision = *decision;
            decided.by = DecidedBy::Rule(rule.clone().into(), failure);
            if holds {
                break;
            }
        }
        decided
    }

    /// Whether the default denies, some rule says which callers have this right, and nothing gives it to this
    /// caller. Asking would then only let them approve their own request.
    fn keeps_caller_out(&self, facts: &mut Facts) -> bool {
        let granting = || self.rules.iter().filter(|(decision, _)| *decision != Decision::Deny);
        if self.fallback.0 != Decision::Deny || !granting().any(|(_, rule)| rule.reads_caller()) {
            return false;
        }
        // Beside a rule that allows certain callers, one that asks all but some does not give them all the right.
        let names_allowed =
            granting().any(|(it, rule)| *it == Decision::Allow && rule.reads_caller());
        let asks_a_stranger = |(decision, rule): &&(Decision, Rule)| {
            *decision == Decision::Ask
                && self.outcome(rule, &mut Facts::of_caller(None)) != Outcome::Is(false)
        };
        let mut grants = granting().filter(|it| !(names_allowed && asks_a_stranger(it)));
        !grants.any(|(decision, rule)| match self.outcome(rule, facts) {
            Outcome::Failed(_) => false,
            // It is for this caller if only these arguments keep it from holding.
            Outcome::Is(false) if rule.reads_caller() => {
                self.outcome(rule, &mut facts.without_args()) == Outcome::Open
            }
            Outcome::Is(false) => false,
            Outcome::Is(true) | Outcome::Open => {
                *decision == Decision::Allow || rule.reads_caller()
            }
        })
    }

    pub fn denies(&self, facts: &mut Facts) -> bool {
        self.decide(facts).decision == Decision::Deny
    }
}
