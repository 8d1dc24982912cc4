//! Gives tools and properties names that a provider accepts, and maps arguments between the two.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use mcplane_core::{
    json::{self, RawObject},
    types::JsonObject,
};
use mcplane_schema::{Document, Keywords, subschemas};
use serde_json::Value;

use super::{
    normalize::remark,
    reading::items,
    rules::{NameRule, has_type},
};

/// Arguments below this depth stay as they are written.
const DEEPEST: usize = 64;
/// How many schemas are visited to map the arguments of one call. The rest stay as they are written.
const MOST_STEPS: usize = 1_000_000;

pub(super) fn digest(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// `name` with `_` for each character that `rule` refuses, cut to leave `spare` bytes.
fn respelled(rule: NameRule, name: &str, spare: usize) -> String {
    let lead = (!name.starts_with(|c| rule.allows_first(c) || !rule.allows(c))).then_some('_');
    let rest = name.chars().map(|c| if rule.allows(c) { c } else { '_' });
    lead.into_iter().chain(rest).take(rule.longest - spare).collect()
}

/// `name` if `rule` accepts it, or else a substitute that depends on nothing but `name`. A call
/// in the history therefore keeps its name when other tools come and go.
pub(super) fn fitted(rule: NameRule, name: &str) -> String {
    if rule.accepts(name) {
        name.to_owned()
    } else {
        format!("{}_{:08x}", respelled(rule, name, 9), digest(name) as u32)
    }
}

/// Gemini takes nothing beside a union, however deep that lies.
fn remark_on_first_branch(schema: &mut JsonObject, note: &str) {
    match schema.get_mut("anyOf").and_then(|all| all.get_mut(0)?.as_object_mut()) {
        Some(branch) => remark_on_first_branch(branch, note),
        None => remark(schema, note),
    }
}

/// Visits `schema` and all inside it. A dialect's schema has a bounded depth.
fn each_schema(schema: &mut JsonObject, visit: &mut dyn FnMut(&mut JsonObject)) {
    visit(schema);
    subschemas(schema, &mut |_, inner| {
        if let Some(inner) = inner.as_object_mut() {
            each_schema(inner, visit);
        }
    });
}

/// Renames the properties that `rule` refuses, and gives the new name of each.
fn rename_properties(schema: &mut JsonObject, rule: NameRule) -> HashMap<String, String> {
    let mut names = Vec::new();
    each_schema(schema, &mut |schema| {
        let properties = schema.get("properties").and_then(Value::as_object);
        names.extend(properties.into_iter().flat_map(JsonObject::keys).cloned());
    });
    let (mut taken, mut renamed) = (HashSet::<_>::from_iter(names.clone()), HashMap::new());
    for name in names.into_iter().filter(|name| !rule.accepts(name)) {
        renamed.entry(name).or_insert_with_key(|name| {
            let mut new = respelled(rule, name, 0);
            while !taken.insert(new.clone()) {
                new = format!("{}_{:08x}", respelled(rule, name, 9), digest((name, new)) as u32);
            }
            new
        });
    }
    each_schema(schema, &mut |schema| {
        if let Some(Value::Object(properties)) = schema.get_mut("properties") {
            for (name, mut property) in std::mem::take(properties) {
                // Descriptions and the server's errors use the real name.
                if let Some(inner) =
                    property.as_object_mut().filter(|_| renamed.contains_key(&name))
                {
                    remark_on_first_branch(inner, &format!("also called {}", Value::from(&*name)));
                }
                properties.insert(renamed.get(&name).cloned().unwrap_or(name), property);
            }
        }
        for name in schema.get_mut("required").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(new) = name.as_str().and_then(|name| renamed.get(name)) {
                *name = new.as_str().into();
            }
        }
    });
    renamed
}

/// How the arguments that a model writes for one tool differ from those that its server declared.
#[derive(Clone, Debug)]
pub(super) struct ArgumentMap {
    declared: Value,
    shown_names: HashMap<String, String>,
    declared_names: HashMap<String, String>,
    /// Whether the model must write null for a property that it would leave out.
    null_is_absent: bool,
}

impl ArgumentMap {
    /// Renames properties in `shown`, the dialect's form of `declared`. There is no map if
    /// arguments need no change.
    pub fn new(
        declared: &JsonObject,
        shown: &mut JsonObject,
        rule: NameRule,
        null_is_absent: bool,
    ) -> Option<Self> {
        let shown_names = rename_properties(shown, rule);
        let declared_names = shown_names.iter().map(|(a, b)| (b.clone(), a.clone())).collect();
        (null_is_absent || !shown_names.is_empty()).then(|| Self {
            declared: declared.clone().into(),
            shown_names,
            declared_names,
            null_is_absent,
        })
    }

    pub fn for_server(&self, arguments: &str) -> String {
        self.map(arguments, true)
    }

    pub fn for_model(&self, arguments: &str) -> String {
        self.map(arguments, false)
    }

    fn map(&self, arguments: &str, is_for_server: bool) -> String {
        let mut walk = Walk {
            map: self,
            document: Document::new(&self.declared),
            is_for_server,
            steps_left: MOST_STEPS,
        };
        walk.value(arguments.trim(), vec![&self.declared], 0).unwrap_or_else(|| arguments.into())
    }
}

/// Follows arguments and their schema together, so that the keys of a free-form map are never
/// renamed. It works on text, so that no digit of a number is lost.
struct Walk<'a> {
    map: &'a ArgumentMap,
    document: Document<'a>,
    is_for_server: bool,
    steps_left: usize,
}

impl<'a> Walk<'a> {
    /// The schemas in `open`, with their branches and what they refer to.
    fn alternatives(&mut self, mut open: Vec<&'a Value>) -> Vec<&'a JsonObject> {
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        while let Some(schema) = open.pop().filter(|_| self.steps_left > 0) {
            self.steps_left -= 1;
            if !seen.insert(std::ptr::from_ref(schema)) {
                continue;
            }
            all.extend(schema.as_object());
            open.extend(schema.branches_and_parts());
            open.extend(["then", "else"].iter().filter_map(|it| schema.get(it)));
            open.extend(self.document.target(schema));
        }
        all
    }

    fn allows_null(&mut self, schemas: Vec<&'a Value>) -> bool {
        self.alternatives(schemas).into_iter().any(|schema| {
            let listed = schema.get("enum").map(|all| items(all).contains(&Value::Null));
            let constant = schema.get("const").map(Value::is_null);
            listed.or(constant).unwrap_or_else(|| has_type(schema, "null"))
        })
    }

    /// `text` as it is mapped, or `None` if it does not change.
    fn value(&mut self, text: &str, schemas: Vec<&'a Value>, depth: usize) -> Option<String> {
        if depth > DEEPEST || schemas.is_empty() || !text.starts_with(['{', '[']) {
            return None;
        }
        let schemas = self.alternatives(schemas);
        let under = |keyword: &'static str| schemas.iter().filter_map(move |it| it.get(keyword));
        let mut has_changed = false;
        if let Ok(elements) = json::items(text) {
            let mut mapped = Vec::new();
            for (at, element) in elements.into_iter().enumerate() {
                self.steps_left = self.steps_left.checked_sub(schemas.len())?;
                let inner = under("items").chain(under("prefixItems"));
                let inner =
                    inner.filter_map(|it| if it.is_array() { it.get(at) } else { Some(it) });
                let new = self.value(element, inner.collect(), depth + 1);
                has_changed |= new.is_some();
                mapped.push(new.map_or(Cow::Borrowed(element), Cow::Owned));
            }
            return has_changed.then(|| format!("[{}]", mapped.join(",")));
        }
        let (members, mut mapped) = (RawObject::parse(text).ok()?, Vec::new());
        let declared = |name: &str| -> Vec<_> {
            under("properties").filter_map(|all| all.get(name)).collect()
        };
        for (name, value) in members.iter() {
            self.steps_left = self.steps_left.checked_sub(schemas.len())?;
            let real = self.map.declared_names.get(name).filter(|_| self.is_for_server);
            let real = real.filter(|it| !declared(it).is_empty()).map_or(name, String::as_str);
            let mut inner = declared(real);
            let shown = self.map.shown_names.get(name).filter(|_| !self.is_for_server);
            let new_name = shown.filter(|_| !inner.is_empty()).map_or(real, String::as_str);
            if inner.is_empty() {
                let by_pattern = under("patternProperties").filter_map(Value::as_object);
                inner.extend(
                    under("additionalProperties").chain(by_pattern.flat_map(|it| it.values())),
                );
            } else if self.is_for_server
                && self.map.null_is_absent
                && value == "null"
                && !self.allows_null(inner.clone())
            {
                has_changed = true;
                continue;
            }
            let new = self.value(value, inner, depth + 1);
            has_changed |= new.is_some() || new_name != name;
            mapped.push((new_name.to_owned(), new.map_or(Cow::Borrowed(value), Cow::Owned)));
        }
        has_changed.then(|| RawObject::from_iter(mapped).to_string())
    }
}
