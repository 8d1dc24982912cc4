//! Makes any server's schema valid JSON Schema 2020-12 that stands alone, with an object at its root.

use std::collections::{HashMap, HashSet};

use mcplane_core::types::JsonObject;
use mcplane_schema::{Document, Keywords, subschemas};
use serde_json::{Value, json};

use super::rules::{NOT_AT_THE_ROOT, TYPES, is_well_formed};

/// Bounds what inlining references can add to a schema, and then what its definitions can add.
const MOST_INLINED: usize = 256 << 10;
/// A reference below this depth is not inlined.
const DEEPEST_REFERENCE: usize = 32;
/// A schema below this depth accepts anything, so every later walk of the result is bounded.
const DEEPEST: usize = 48;
/// Keywords that say nothing to a model.
const SILENT: [&str; 8] =
    ["$schema", "$id", "id", "$anchor", "$comment", "$defs", "definitions", "x-mcp-header"];

/// Adds the keywords of `other` that `schema` lacks.
pub(super) fn absorb(schema: &mut JsonObject, other: Value) {
    let Value::Object(other) = other else { return };
    for (keyword, value) in other {
        schema.entry(keyword).or_insert(value);
    }
}

/// Adds a remark to the description, in brackets.
pub(super) fn remark(schema: &mut JsonObject, remark: &str) {
    let description = schema.get("description").and_then(Value::as_str).unwrap_or_default();
    schema.insert("description".into(), json!(format!("{description} ({remark})").trim_start()));
}

/// Moves the keywords that `keeps` refuses into the description.
pub(super) fn describe_rest(schema: &mut JsonObject, keeps: impl Fn(&str, &Value) -> bool) {
    let mut rest = Vec::new();
    schema.retain(|keyword, value| {
        let is_kept = keeps(keyword, value);
        if !is_kept {
            rest.push(format!("{keyword}: {value}"));
        }
        is_kept
    });
    if !rest.is_empty() {
        remark(schema, &rest.join(", "));
    }
}

/// Rewrites what older drafts and careless generators write, and describes what is still not valid.
fn modernize(schema: &mut JsonObject) {
    schema.retain(|keyword, value| {
        !SILENT.contains(&keyword.as_str())
            && (!value.is_null() || ["const", "default"].contains(&keyword.as_str()))
    });
    for (flag, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(is_exclusive) = schema.get(flag).and_then(Value::as_bool) {
            schema.shift_remove(flag);
            let bound = is_exclusive.then(|| schema.shift_remove(bound)).flatten();
            schema.extend(bound.map(|bound| (flag.to_owned(), bound)));
        }
    }
    if schema.get("items").is_some_and(Value::is_array) {
        let tuple = schema.shift_remove("items").map(|all| ("prefixItems".to_owned(), all));
        schema.extend(tuple);
    }
    if let Some(Value::String(name)) = schema.get_mut("type")
        && let Some(known) = TYPES.iter().find(|it| it.eq_ignore_ascii_case(name))
    {
        *name = (*known).to_owned();
    }
    for keyword in ["type", "required"] {
        if let Some(Value::Array(names)) = schema.get_mut(keyword) {
            let mut seen = HashSet::new();
            names.retain(|name| seen.insert(name.clone()));
        }
    }
    describe_rest(schema, |keyword, value| is_well_formed(keyword, value) == Some(true));
}

struct Inliner<'a> {
    document: Document<'a>,
    /// The references that are being inlined.
    open: Vec<String>,
    bytes: usize,
    depth: usize,
    /// What the references that had to stay point to, in the order of their new names.
    kept: Vec<(String, &'a Value)>,
    places: HashMap<String, usize>,
}

impl Inliner<'_> {
    fn inline(&mut self, schema: &mut Value) {
        let members = match schema {
            Value::Object(members) if self.depth < DEEPEST => members,
            Value::Bool(false) => return *schema = json!({ "not": {} }),
            _ => return *schema = json!({}),
        };
        modernize(members);
        self.depth += 1;
        subschemas(members, &mut |_, inner| self.inline(inner));
        self.depth -= 1;
        let Some(Value::String(reference)) = members.shift_remove("$ref") else { return };
        let Some(target) = self.document.resolve(&reference) else {
            return remark(members, &format!("see {reference}"));
        };
        if self.open.contains(&reference)
            || self.open.len() + self.depth >= DEEPEST_REFERENCE
            || self.bytes >= MOST_INLINED
        {
            let place = *self.places.entry(reference.clone()).or_insert_with(|| {
                self.kept.push((reference, target));
                self.kept.len() - 1
            });
            members.insert("$ref".into(), json!(format!("#/$defs/def{place}")));
            return;
        }
        let mut target = target.clone();
        self.bytes += target.to_string().len();
        self.open.push(reference);
        self.inline(&mut target);
        self.open.pop();
        absorb(members, target);
    }

    /// A definition for each reference that stayed, including those in the definitions.
    fn definitions(mut self) -> JsonObject {
        let (mut definitions, mut bytes) = (JsonObject::new(), 0);
        while let Some((reference, target)) = self.kept.get(definitions.len()).cloned() {
            let mut definition = if bytes < MOST_INLINED { target.clone() } else { json!({}) };
            bytes += definition.to_string().len();
            self.open = vec![reference];
            self.inline(&mut definition);
            // References that lead only to each other define nothing.
            definition.as_object_mut().map(|it| it.shift_remove("$ref"));
            definitions.insert(format!("def{}", definitions.len()), definition);
        }
        definitions
    }
}

/// Makes one object of a union at the root. A field is required only if every branch needs it.
fn flatten(root: &mut JsonObject) {
    let mut properties =
        root.get("properties").and_then(Value::as_object).cloned().unwrap_or_default();
    let mut required = root.list("required").to_vec();
    let mut known: HashSet<_> = required.iter().cloned().collect();
    for keyword in ["allOf", "anyOf", "oneOf"] {
        let mut branches: Vec<_> =
            root.list(keyword).iter().filter_map(|it| it.as_object().cloned()).collect();
        branches.iter_mut().for_each(flatten);
        for (name, schema) in
            branches.iter().flat_map(|branch| branch["properties"].as_object()).flatten()
        {
            match properties.get_mut(name) {
                Some(known) if known != schema && keyword != "allOf" => {
                    if known.as_object().is_none_or(|it| it.len() != 1 || !it.contains_key("anyOf"))
                    {
                        *known = json!({ "anyOf": [known.take()] });
                    }
                    if let Value::Array(all) = &mut known["anyOf"] {
                        all.push(schema.clone());
                    }
                }
                Some(_) => {}
                None => drop(properties.insert(name.clone(), schema.clone())),
            }
        }
        let mut counts = HashMap::<_, usize>::new();
        let needs = || branches.iter().flat_map(|branch| branch.list("required"));
        for name in needs() {
            *counts.entry(name).or_default() += 1;
        }
        let needed = needs().filter(|name| keyword == "allOf" || counts[name] == branches.len());
        required.extend(needed.filter(|name| known.insert((*name).clone())).cloned());
    }
    root.insert("type".into(), json!("object"));
    root.insert("properties".into(), properties.into());
    if !required.is_empty() {
        root.insert("required".to_owned(), required.into());
    }
    root.retain(|keyword, _| !NOT_AT_THE_ROOT.contains(&keyword.as_str()));
}

/// `schema` in the form that each dialect starts from. Every schema inside it is an object, and
/// every reference that is left points into its `$defs`.
pub(super) fn normalized(schema: &JsonObject) -> JsonObject {
    let whole = Value::Object(schema.clone());
    let (mut root, (kept, places)) = (whole.clone(), Default::default());
    let mut inliner = Inliner {
        document: Document::new(&whole),
        open: vec!["#".into()],
        bytes: 0,
        depth: 0,
        kept,
        places,
    };
    inliner.inline(&mut root);
    let mut root = if let Value::Object(root) = root { root } else { JsonObject::new() };
    flatten(&mut root);
    let definitions = inliner.definitions();
    if !definitions.is_empty() {
        root.insert("$defs".to_owned(), definitions.into());
    }
    root
}
