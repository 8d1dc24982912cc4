//! Converts arguments that a host or model sent in the wrong form, where nothing is lost.

use mcplane_core::types::JsonObject;
use serde_json::Value;

use super::{
    check::Judge,
    compile::{Graph, NodeId, Rule, Types},
    number,
};

/// Converts what it can in `value`, whose JSON text is `size` bytes long.
pub(super) fn apply(graph: &Graph, value: &mut Value, size: usize) {
    convert(&mut Judge::new(graph, size), 0, value);
}

/// Drops the zeros that pad a number, as in a date, from members that can only be sent as text.
pub(super) fn unpad(graph: &Graph, members: &mut JsonObject) {
    for (name, member) in members {
        if let Some(id) = graph.0[0].property(name)
            && !graph.0[id].reach.has(Types::STRING)
            && let Some(Ok(number)) = member.as_str().map(str::parse::<u64>)
        {
            *member = number.into();
        }
    }
}

fn convert(judge: &mut Judge<'_>, id: NodeId, value: &mut Value) {
    let node = &judge.graph.0[id];
    if let Value::String(text) = value
        && !node.reach.has(Types::STRING)
        && let Ok(inner) = serde_json::from_str::<Value>(text)
        && !inner.is_null()
        && node.reach.has(Types::of(&inner))
        && !is_rounded(text, &inner)
    {
        *value = inner;
    }
    if let Value::Number(float) = value
        && !node.reach.has(Types::FRACTION)
        && let Some(integer) = number::exact_integer(float)
    {
        *float = integer;
    }
    for (alias, name) in &node.aliases {
        match value {
            Value::String(text) if text == alias => text.clone_from(name),
            Value::Object(members) if !members.contains_key(name) => {
                let member = members.shift_remove(alias);
                members.extend(member.map(|member| (name.clone(), member)));
            }
            _ => {}
        }
    }
    judge.step(|judge| {
        inside(judge, id, value);
        for rule in &node.rules {
            match rule {
                Rule::Also(other) => convert(judge, *other, value),
                Rule::Union { branches, .. } => union(judge, branches, value),
                _ => {}
            }
        }
    });
}

/// Whether `text` is an integer too large to have been read exactly.
fn is_rounded(text: &str, read: &Value) -> bool {
    read.is_f64() && !text.contains(['.', 'e', 'E'])
}

fn inside(judge: &mut Judge<'_>, id: NodeId, value: &mut Value) {
    let (graph, node) = (judge.graph, &judge.graph.0[id]);
    match value {
        Value::Object(members) => members.retain(|name, member| {
            let Some(schema) = node.declared(name).next().or(node.additional) else { return true };
            let is_unset = member.is_null()
                && ((node.drops_nulls && !graph.0[schema].keeps_null)
                    || !graph.0[schema].reach.has(Types::NULL))
                && node.property(name).is_some()
                && !node.required.contains(name);
            convert(judge, schema, member);
            !is_unset
        }),
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                if let Some(schema) = node.item(index) {
                    convert(judge, schema, item);
                }
            }
        }
        _ => {}
    }
}

/// Converts for the branch that the value passes, or else the first that it can be made to pass.
fn union(judge: &mut Judge<'_>, branches: &[NodeId], value: &mut Value) {
    let graph = judge.graph;
    // Nothing is converted to a string, so a branch with another string for its tag can never fit.
    let is_possible = |id: &NodeId| {
        graph.0[*id].reach != Types::NULL
            && graph.wrong_tag(*id, value).is_none_or(|(_, tag)| !tag.is_string())
    };
    let possible: Vec<_> = branches.iter().copied().filter(is_possible).collect();
    let real = || possible.iter().copied();
    let lone = real().next().filter(|_| real().count() == 1);
    if let Some(branch) = lone.or_else(|| real().find(|id| judge.passes(*id, value))) {
        return convert(judge, branch, value);
    }
    let size = value.to_string().len();
    for branch in real() {
        judge.spend(size / 4);
        if judge.is_spent() {
            return;
        }
        let mut attempt = value.clone();
        convert(judge, branch, &mut attempt);
        if judge.passes(branch, &attempt) {
            *value = attempt;
            return;
        }
    }
}
