//! Judges a value against a compiled schema.
//!
//! One check may take 100,000 steps, plus up to 64 for each byte of the value and 4 for each subschema. Past
//! that, the value is refused as "too complex to check".

use std::collections::HashSet;

use mcplane_core::{json, types::JsonObject};
use serde_json::{Number, Value};

use crate::{
    explain::{self, MOST_PROBLEMS, Path, Problem},
    graph::{FEW, Graph, Node, NodeId, Rule, Types, Unit},
    number,
    pattern::Pattern,
};

pub(crate) const TOO_COMPLEX: &str = "the value is too complex to check";
/// How deep schemas may be entered: a few for each level that a value may nest.
const DEPTH: usize = 512;
/// The steps that the patterns of one check may take, beside those for each byte of the value.
/// Past the limit, the value is refused as "too complex to check".
pub(crate) const PATTERN_STEPS: usize = 20_000_000;
/// The steps that putting a problem into words counts as.
const WORDING: usize = 200;

/// Everything that is wrong with `value`, whose JSON text is `size` bytes long.
pub(crate) fn problems(graph: &Graph, value: &Value, size: usize) -> Vec<Problem> {
    let mut judge = Judge::new(graph, size);
    if judge.passes(0, value) && !judge.is_spent() {
        return Vec::new();
    }
    judge.problems = Some(Vec::new());
    judge.node(0, value, Path::Root);
    match judge.problems.take() {
        Some(problems) if !problems.is_empty() && !judge.is_spent() => problems,
        _ => vec![Problem::at(&[], TOO_COMPLEX.into())],
    }
}

pub(crate) struct Judge<'a> {
    pub graph: &'a Graph,
    /// Steps left. Recursive unions can take time exponential in a value's depth.
    fuel: usize,
    /// The steps left for patterns, which are far smaller ones.
    pattern_fuel: usize,
    depth: usize,
    /// `None` while only the verdict is wanted.
    problems: Option<Vec<Problem>>,
}

impl<'a> Judge<'a> {
    pub fn new(graph: &'a Graph, size: usize) -> Self {
        let fuel = size.saturating_mul(graph.0.len().clamp(4, 64)).saturating_add(100_000);
        let pattern_fuel = size.saturating_mul(64).saturating_add(PATTERN_STEPS);
        // A large schema may have to be walked once even for a small value.
        let fuel = fuel.saturating_add(4 * graph.0.len());
        Self { graph, fuel, pattern_fuel, depth: 0, problems: None }
    }

    /// One that gives up after some tens of microseconds.
    pub fn hasty(graph: &'a Graph) -> Self {
        Self { graph, fuel: 4000, pattern_fuel: 20_000, depth: 0, problems: None }
    }

    pub fn is_spent(&self) -> bool {
        self.fuel == 0
    }

    pub fn depth(&self) -> usize {
        self.depth
    }

    pub fn spend(&mut self, steps: usize) {
        self.fuel = self.fuel.saturating_sub(steps);
    }

    /// Takes a step into a schema, or gives `None` if there are no steps left.
    pub fn step<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.spend(if self.depth == DEPTH { usize::MAX } else { 1 });
        if self.is_spent() {
            return None;
        }
        self.depth += 1;
        let outcome = inside(self);
        self.depth -= 1;
        Some(outcome)
    }

    fn matches(&mut self, pattern: &Pattern, text: &str) -> bool {
        let left = self.pattern_fuel.checked_sub(pattern.cost(text.len()));
        self.spend(if left.is_some() { 1 } else { usize::MAX });
        self.pattern_fuel = left.unwrap_or(0);
        !self.is_spent() && pattern.is_match(text)
    }

    /// The schemas that `properties` and `patternProperties` give to the member `name`.
    #[inline]
    pub fn declared(&mut self, node: &Node, name: &str) -> impl Iterator<Item = NodeId> + use<> {
        self.spend(1 + name.len() / 64);
        let matching =
            if node.patterns.is_empty() { Vec::new() } else { self.matching(node, name) };
        node.property(name).into_iter().chain(matching)
    }

    fn matching(&mut self, node: &Node, name: &str) -> Vec<NodeId> {
        let mut matching = Vec::new();
        for (pattern, schema) in &node.patterns {
            if self.is_spent() {
                break;
            }
            if self.matches(pattern, name) {
                matching.push(*schema);
            }
        }
        matching
    }

    /// The branches of a union that `value` does not rule out by a tag.
    pub fn possible<'b>(
        &mut self,
        branches: &'b [NodeId],
        value: &'b Value,
    ) -> impl Iterator<Item = NodeId> + use<'a, 'b> {
        self.spend(branches.len().div_ceil(8));
        let (graph, branches) = (self.graph, if self.is_spent() { &[] } else { branches });
        branches.iter().copied().filter(move |id| graph.wrong_tag(*id, value).is_none())
    }

    pub fn passes(&mut self, id: NodeId, value: &Value) -> bool {
        let problems = self.problems.take();
        let passes = self.node(id, value, Path::Root);
        self.problems = problems;
        passes
    }

    /// Whether to look for more after a problem.
    fn goes_on(&self) -> bool {
        !self.is_spent()
            && self.problems.as_ref().is_some_and(|problems| problems.len() < MOST_PROBLEMS)
    }

    fn all<T>(
        &mut self,
        things: impl IntoIterator<Item = T>,
        mut judge: impl FnMut(&mut Self, T) -> bool,
    ) -> bool {
        let mut passes = true;
        for thing in things {
            if self.is_spent() {
                return false;
            }
            passes &= judge(self, thing);
            if !passes && !self.goes_on() {
                break;
            }
        }
        passes
    }

    fn fail(&mut self, path: Path<'_>, message: &dyn Fn() -> String) -> bool {
        self.spend(1);
        if self.goes_on() {
            self.spend(WORDING);
            self.problems.get_or_insert_default().push(Problem::new(path.render(), message()));
        }
        false
    }

    fn node(&mut self, id: NodeId, value: &Value, path: Path<'_>) -> bool {
        let (graph, node) = (self.graph, &self.graph.0[id]);
        if !node.reach.has(Types::of(value)) {
            return self.fail(path, &|| {
                format!(
                    "expected {}, got {}",
                    explain::expectation(graph, id),
                    explain::found(value)
                )
            });
        }
        let verdict = self.step(|judge| {
            let inside = match value {
                Value::Object(members) => judge.members(id, members, path),
                Value::Array(items) if node.items.is_some() || !node.prefix.is_empty() => {
                    judge.spend(items.len() / 16);
                    judge.all(items.iter().enumerate(), |judge, (index, item)| {
                        node.item(index)
                            .is_none_or(|id| judge.node(id, item, Path::Item(&path, index)))
                    })
                }
                _ => true,
            };
            if !inside && !judge.goes_on() {
                return false;
            }
            inside & judge.all(&node.rules, |judge, rule| judge.rule(id, rule, value, path))
        });
        verdict.unwrap_or(false)
    }

    fn members(&mut self, id: NodeId, members: &JsonObject, path: Path<'_>) -> bool {
        let (graph, node) = (self.graph, &self.graph.0[id]);
        self.spend(node.required.len().min(members.len()) / 4);
        let complete = self.all(&node.required, |judge, name| {
            // Comparing a few names is quicker than hashing one.
            (members.len() <= FEW && members.keys().any(|it| it == name))
                || members.contains_key(name)
                || judge.fail(Path::Member(&path, name), &|| match node.property(name) {
                    Some(id) => format!("missing; expected {}", explain::expectation(graph, id)),
                    None => "missing".to_owned(),
                })
        });
        if !complete && !self.goes_on() {
            return false;
        }
        complete
            & self.all(members, |judge, (name, value)| {
                let (path, mut declared) = (Path::Member(&path, name), false);
                let schemas = judge.declared(node, name);
                let passes = judge.all(schemas, |judge, schema| {
                    declared = true;
                    judge.node(schema, value, path)
                });
                match node.additional.filter(|_| !declared) {
                    Some(schema) => judge.other_member(id, schema, name, value, path),
                    None => passes,
                }
            })
    }

    /// Judges a member that the node `owner` does not name.
    fn other_member(
        &mut self,
        owner: NodeId,
        schema: NodeId,
        name: &str,
        value: &Value,
        path: Path<'_>,
    ) -> bool {
        let graph = self.graph;
        if graph.0[schema].reach == Types::NONE {
            return self.fail(path, &|| explain::unknown_member(graph, owner, name));
        }
        self.node(schema, value, path)
    }

    fn rule(&mut self, id: NodeId, rule: &Rule, value: &Value, path: Path<'_>) -> bool {
        self.spend(cost(rule, value));
        let holds = match (rule, value) {
            _ if self.is_spent() => return false,
            (Rule::IfPresent(name, other), _) => {
                return value.get(name).is_none() || self.node(*other, value, path);
            }
            (Rule::UnevaluatedItems(schema), Value::Array(items)) => {
                return self.all(items.iter().enumerate(), |judge, (index, item)| {
                    judge.evaluates(id, value, Part::Item(index), true)
                        || judge.node(*schema, item, Path::Item(&path, index))
                });
            }
            // A decimal that is no number breaks its format, and not these two rules.
            (Rule::Bound { limit, beyond, exclusive }, Value::String(text))
                if self.graph.0[id].is_decimal() =>
            {
                let limit = json::Digits::parse(&limit.to_string());
                json::Digits::parse(text).zip(limit).is_none_or(|(number, limit)| {
                    number.cmp(&limit) != *beyond && !(*exclusive && number == limit)
                })
            }
            (Rule::MultipleOf(_), Value::String(text)) if self.graph.0[id].is_decimal() => {
                let number =
                    json::exact_number(text).or_else(|| Number::from_f64(text.parse().ok()?));
                number.is_none_or(|number| holds_alone(rule, &number.into()))
            }
            (Rule::Pattern(pattern), Value::String(text)) => self.matches(pattern, text),
            (Rule::Also(other), _) => return self.node(*other, value, path),
            (Rule::If { condition, then, otherwise }, _) => {
                let branch = if self.passes(*condition, value) { then } else { otherwise };
                return branch.is_none_or(|branch| self.node(branch, value, path));
            }
            (Rule::Unevaluated(schema), Value::Object(members)) => {
                return self.all(members, |judge, (name, member)| {
                    judge.evaluates(id, value, Part::Member(name), true)
                        || judge.other_member(id, *schema, name, member, Path::Member(&path, name))
                });
            }
            (Rule::Union { branches, exactly_one }, _) => {
                let enough = if *exactly_one { 2 } else { 1 };
                let possible = self.possible(branches, value);
                match possible.filter(|id| self.passes(*id, value)).take(enough).count() {
                    0 => return self.explain_union(branches, value, path),
                    passing => passing == 1,
                }
            }
            (Rule::Not(other), _) => !self.passes(*other, value),
            (Rule::Contains { schema, least, most }, Value::Array(items)) => {
                let found = items.iter().filter(|item| self.passes(*schema, item)).count();
                (*least..=*most).contains(&(found as u64))
            }
            (Rule::Names(schema), Value::Object(members)) => {
                let refused = members.keys().find(|name| {
                    self.spend(name.len() / 64);
                    !self.passes(*schema, &name.as_str().into())
                });
                return refused.is_none_or(|name| {
                    let expected = explain::rule(rule);
                    self.fail(path, &|| format!("expected {expected}, got {}", json::quote(name)))
                });
            }
            _ => holds_alone(rule, value),
        };
        holds || self.broken(rule, value, path)
    }

    fn broken(&mut self, rule: &Rule, value: &Value, path: Path<'_>) -> bool {
        self.fail(path, &|| match (rule, value) {
            (_, Value::Number(number)) => format!("expected {}, got {number}", explain::rule(rule)),
            (Rule::Values(choices), _) => explain::choice(&choices.values, value),
            _ => format!("expected {}", explain::rule(rule)),
        })
    }

    /// Reports the problems of the branch that was probably meant, or else the first of each.
    fn explain_union(&mut self, branches: &[NodeId], value: &Value, path: Path<'_>) -> bool {
        if !self.goes_on() {
            return false;
        }
        let fields =
            |id: &NodeId| self.graph.parts(*id).map(|it| it.properties.len()).sum::<usize>();
        self.spend((branches.len() + branches.iter().map(fields).sum::<usize>()) / 8);
        let nearest = match explain::nearest_branches(self.graph, branches, value) {
            Ok(nearest) => nearest,
            Err((None, message)) => return self.fail(path, &|| message.clone()),
            Err((Some(name), message)) => {
                return self.fail(Path::Member(&path, name), &|| message.clone());
            }
        };
        if let [meant] = nearest[..] {
            self.node(meant, value, path);
            return false;
        }
        let (outer, mut reasons) = (self.problems.take(), Vec::new());
        for id in nearest.into_iter().take(explain::MOST_NAMED) {
            self.problems = Some(Vec::new());
            self.node(id, value, path);
            reasons.extend(self.problems.take().into_iter().flatten().next());
        }
        self.problems = outer;
        self.fail(path, &|| {
            let reasons: Vec<_> = reasons.iter().map(Problem::to_string).collect();
            format!("fits none of the allowed forms ({})", reasons.join("; or "))
        })
    }

    /// Whether a schema that `value` passes speaks of one of its parts.
    fn evaluates(&mut self, id: NodeId, value: &Value, part: Part<'_>, is_asker: bool) -> bool {
        let node: &Node = &self.graph.0[id];
        let through = |judge: &mut Self, id: NodeId| {
            judge.passes(id, value) && judge.evaluates(id, value, part, false)
        };
        let by_rule = |judge: &mut Self| {
            judge.spend(node.rules.len());
            node.rules.iter().any(|rule| match (rule, part) {
                (Rule::Unevaluated(_), Part::Member(_))
                | (Rule::UnevaluatedItems(_), Part::Item(_)) => !is_asker,
                (Rule::Contains { schema, .. }, Part::Item(index)) => {
                    judge.passes(*schema, &value[index])
                }
                (Rule::Also(other), _) => judge.evaluates(*other, value, part, false),
                (Rule::IfPresent(name, other), _) => {
                    value.get(name).is_some() && judge.evaluates(*other, value, part, false)
                }
                (Rule::Union { branches, .. }, _) => {
                    judge.possible(branches, value).any(|id| through(judge, id))
                }
                (Rule::If { condition, then, otherwise }, _) => {
                    let branch = if judge.passes(*condition, value) { then } else { otherwise };
                    through(judge, *condition) || branch.is_some_and(|id| through(judge, id))
                }
                _ => false,
            })
        };
        let is_own = match part {
            Part::Member(name) => {
                node.additional.is_some() || self.declared(node, name).next().is_some()
            }
            Part::Item(index) => node.item(index).is_some(),
        };
        is_own || self.step(by_rule).unwrap_or(false)
    }
}

#[derive(Clone, Copy)]
enum Part<'a> {
    Member(&'a str),
    Item(usize),
}

/// About how many steps it takes to read all of `value`.
pub(crate) fn weight(value: &Value) -> usize {
    match value {
        Value::String(text) => 1 + text.len() / 64,
        Value::Array(items) => 1 + items.iter().map(weight).sum::<usize>(),
        Value::Object(members) => {
            1 + members.iter().map(|(name, it)| name.len() / 64 + weight(it)).sum::<usize>()
        }
        _ => 1,
    }
}

/// The steps that a rule takes itself, apart from the schemas and patterns that it leads to.
fn cost(rule: &Rule, value: &Value) -> usize {
    match (rule, value) {
        (Rule::Values(_) | Rule::Unique, _)
        | (Rule::Length { .. } | Rule::Format(_), Value::String(_)) => weight(value),
        (Rule::Depends(_, others), _) => 1 + others.len() / 4,
        _ => 1,
    }
}

/// Judges a rule that involves no other schema. A rule says nothing of values of other types.
fn holds_alone(rule: &Rule, value: &Value) -> bool {
    match (rule, value) {
        (Rule::Values(choices), _) => choices.has(value),
        (Rule::Bound { limit, beyond, exclusive }, Value::Number(number)) => {
            let side = number::compare(number, limit);
            side != *beyond && !(*exclusive && side.is_eq())
        }
        (Rule::Length { limit, beyond, unit }, _) => {
            let length = match (unit, value) {
                (Unit::Characters, Value::String(text)) => text.chars().count(),
                (Unit::Items, Value::Array(items)) => items.len(),
                (Unit::Members, Value::Object(members)) => members.len(),
                _ => return true,
            };
            (length as u64).cmp(limit) != *beyond
        }
        (Rule::MultipleOf(step), Value::Number(number)) => number::is_multiple(number, step),
        (Rule::Float(float), Value::Number(number)) => float.holds(number),
        (Rule::Format(format), Value::String(text)) => (format.fits)(text),
        (Rule::ShortDecimal, Value::String(text)) => {
            json::Digits::parse(text).is_none_or(|number| number.fits_a_decimal())
        }
        (Rule::Unique, Value::Array(items)) => {
            let mut seen = HashSet::new();
            items.iter().all(|item| seen.insert(number::canonical(item)))
        }
        (Rule::Depends(name, others), Value::Object(members)) => {
            !members.contains_key(name) || others.iter().all(|other| members.contains_key(other))
        }
        _ => true,
    }
}
