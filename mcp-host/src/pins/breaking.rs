//! Which changes to a definition can break those who use the old one.

use std::collections::HashSet;

use mcplane_core::json::quote;
use serde_json::Value;

const LOWER_BOUNDS: [&str; 5] =
    ["minimum", "exclusiveMinimum", "minLength", "minItems", "minProperties"];
const UPPER_BOUNDS: [&str; 5] =
    ["maximum", "exclusiveMaximum", "maxLength", "maxItems", "maxProperties"];
/// Rules that are not looked into, so that any change to one counts.
const OPAQUE: [&str; 11] = [
    "pattern",
    "format",
    "const",
    "multipleOf",
    "uniqueItems",
    "anyOf",
    "oneOf",
    "allOf",
    "not",
    "$ref",
    "$defs",
];

/// The ways in which a change to a tool or prompt can break those who use it as it was `before`.
pub fn breaking_changes(before: &Value, after: Option<&Value>) -> Vec<String> {
    let Some(after) = after else { return vec!["it is gone".into()] };
    let mut found = Vec::new();
    narrowings(&input(before), &input(after), Side::Input, "", &mut found);
    match (before.get("outputSchema"), after.get("outputSchema")) {
        // A reader of the old output breaks where the old schema is the narrower.
        (Some(old), Some(new)) => narrowings(new, old, Side::Output, "", &mut found),
        (Some(_), None) => found.push("it no longer promises structured output".into()),
        _ => {}
    }
    found
}

/// The schema of a tool's arguments, or one made of a prompt's.
fn input(definition: &Value) -> Value {
    let arguments = || items(&definition["arguments"]).iter();
    definition.get("inputSchema").cloned().unwrap_or_else(|| {
        let names = arguments().filter_map(|it| Some((it["name"].as_str()?, Value::Bool(true))));
        let required = arguments().filter(|it| it["required"] == true).map(|it| it["name"].clone());
        Value::from_iter([
            ("properties", Value::from_iter(names)),
            ("required", required.collect()),
        ])
    })
}

/// A list, or one value as a list.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Null => &[],
        Value::Array(items) => items,
        one => std::slice::from_ref(one),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Input,
    Output,
}

/// Notes where `narrow` may refuse what `wide` takes.
fn narrowings(wide: &Value, narrow: &Value, side: Side, path: &str, found: &mut Vec<String>) {
    let name = |path: &str| match (side, path) {
        (Side::Input, "") => "the arguments".to_owned(),
        (Side::Output, "") => "the output".to_owned(),
        (Side::Input, path) => format!("the argument {}", quote(path)),
        (Side::Output, path) => format!("the output's {}", quote(path)),
    };
    let inside = |member: &str| {
        if path.is_empty() { format!("{member:.200}") } else { format!("{path}.{member:.200}") }
    };
    let keeps = |keyword: &str| {
        let (all, kept) = (items(&wide[keyword]), HashSet::<_>::from_iter(items(&narrow[keyword])));
        let is_kept = |it: &Value| {
            kept.contains(it)
                || (keyword == "type" && it == "integer" && kept.contains(&Value::from("number")))
        };
        kept.is_empty() || (!all.is_empty() && all.iter().all(is_kept))
    };
    let tightens = |keyword: &str, sign: f64| {
        narrow[keyword]
            .as_f64()
            .is_some_and(|new| wide[keyword].as_f64().is_none_or(|old| sign * new > sign * old))
    };
    let changed = ["type", "enum"].into_iter().filter(|it| !keeps(it));
    let changed = changed
        .chain(LOWER_BOUNDS.into_iter().filter(|it| tightens(it, 1.0)))
        .chain(UPPER_BOUNDS.into_iter().filter(|it| tightens(it, -1.0)));
    let changed = changed.chain(
        OPAQUE.into_iter().filter(|it| narrow.get(it).is_some_and(|rule| *rule != wide[it])),
    );
    found.extend(changed.map(|keyword| format!("`{keyword}` has changed for {}", name(path))));

    let was_required: HashSet<_> = items(&wide["required"]).iter().collect();
    for member in items(&narrow["required"]).iter().filter(|it| !was_required.contains(it)) {
        let member = name(&inside(member.as_str().unwrap_or_default()));
        found.push(format!(
            "{member} {}",
            if side == Side::Input { "is now required" } else { "may now be missing" }
        ));
    }
    for (member, schema) in wide["properties"].as_object().into_iter().flatten() {
        match narrow["properties"].get(member) {
            Some(other) => narrowings(schema, other, side, &inside(member), found),
            None if side == Side::Input => found.push(format!("{} is gone", name(&inside(member)))),
            None => {}
        }
    }
    if side == Side::Input
        && narrow["additionalProperties"] == false
        && wide["additionalProperties"] != false
    {
        found.push(format!("unknown members of {} are now refused", name(path)));
    }
    if narrow["items"].is_object() {
        narrowings(&wide["items"], &narrow["items"], side, &format!("{path}[]"), found);
    }
}
