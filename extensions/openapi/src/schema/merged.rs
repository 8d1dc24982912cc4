//! Reads schemas that all hold for one value as one schema.

use std::collections::{HashMap, HashSet};

use mcplane_schema::Keywords;
use serde_json::Value;

use super::{DEEPEST, Schemas};
use crate::document::{items, members};

const TYPES: [&str; 6] = ["string", "number", "integer", "boolean", "array", "object"];

/// Some schemas, with all that their `$ref` and `allOf` lead to. Where two parts contradict each other,
/// the later wins, as its author will have meant.
pub(crate) struct Merged<'a> {
    pub(super) parts: Vec<&'a Value>,
    pub(super) choices: Vec<Choices<'a>>,
    /// Whether no choice can have the type that stands beside it, as with `type: object` around strings.
    pub(super) is_mistyped: bool,
    /// Whether a part says that it is an object only by habit, and another shows that it is none.
    pub(super) is_no_object: bool,
}

/// An `anyOf` or a `oneOf`.
pub(super) struct Choices<'a> {
    pub branches: &'a [Value],
    pub is_one_of: bool,
    /// The schema that has it.
    pub owner: &'a Value,
}

/// A member of an object that a request may have.
pub(crate) struct Property<'a> {
    pub name: &'a str,
    /// What each part says of it.
    pub schemas: Vec<&'a Value>,
    pub is_required: bool,
}

fn stated_types(schema: &Value) -> Vec<&'static str> {
    // Kubernetes calls it a string, because Swagger 2.0 has no choice of types.
    if schema["format"] == "int-or-string" || schema["x-kubernetes-int-or-string"] == true {
        return vec!["string", "integer"];
    }
    let is_stated = |name: &&str| schema.type_names().any(|it| it.eq_ignore_ascii_case(name));
    TYPES.into_iter().filter(is_stated).collect()
}

/// Whether `schema` has `type: object` only because its generator knew no better. Several write that beside a
/// reference to a string, or beside a list of strings.
fn is_object_by_habit(schema: &Value) -> bool {
    let says_more =
        schema.reference().is_some() || schema["allOf"].is_array() || has_only_texts(schema);
    schema["type"] == "object" && schema["properties"].is_null() && says_more
}

fn has_only_texts(schema: &Value) -> bool {
    let values = items(&schema["enum"]);
    !values.is_empty() && values.iter().all(Value::is_string)
}

pub(super) fn shared_types(first: &[&str], second: &[&str]) -> Vec<&'static str> {
    let allows = |types: &[&str], name: &str| {
        types.contains(&name) || (name == "integer" && types.contains(&"number"))
    };
    let mut shared = TYPES.to_vec();
    shared.retain(|it| allows(first, it) && allows(second, it));
    if shared.contains(&"number") {
        shared.retain(|it| *it != "integer");
    }
    shared
}

impl<'a> Merged<'a> {
    /// The value of a keyword in each part that has it.
    pub fn all(&self, keyword: &str) -> impl DoubleEndedIterator<Item = &'a Value> {
        self.parts.iter().filter_map(move |part| part.get(keyword))
    }

    pub fn get(&self, keyword: &str) -> &'a Value {
        self.all(keyword).next_back().unwrap_or(&Value::Null)
    }

    /// The branches of all its choices.
    pub fn branches(&self) -> Vec<&'a Value> {
        self.choices.iter().flat_map(|it| it.branches).collect()
    }

    /// The types of each part that names some.
    fn stated_types(&self) -> impl Iterator<Item = Vec<&'static str>> {
        let counts = |part: &&&Value| !(self.is_no_object && is_object_by_habit(part));
        self.parts.iter().filter(counts).map(|it| stated_types(it)).filter(|it| !it.is_empty())
    }

    /// Whether no value has all the types that its parts name.
    fn has_no_shared_type(&self) -> bool {
        let shared = self.stated_types().reduce(|first, second| shared_types(&first, &second));
        shared.is_some_and(|it| it.is_empty())
    }

    /// Whether its parts have no type in common, or no value.
    pub(super) fn contradicts_itself(&self) -> bool {
        let has_no_shared_value = || {
            let sets = self.lists_of_values().map(HashSet::<&Value>::from_iter);
            sets.reduce(|first, second| &first & &second).is_some_and(|it| it.is_empty())
        };
        self.has_no_shared_type() || (self.lists_of_values().count() > 1 && has_no_shared_value())
    }

    /// The types that it names or implies, without `null`.
    pub fn types(&self) -> Vec<&'static str> {
        let mut types = Vec::new();
        for own in self.stated_types().filter(|_| !self.is_mistyped) {
            let shared = shared_types(&types, &own);
            types = if shared.is_empty() { own } else { shared };
        }
        match types {
            types if !types.is_empty() || !self.choices.is_empty() => types,
            _ if self.get("properties").is_object() => vec!["object"],
            _ if self.get("items").is_object() => vec!["array"],
            none => none,
        }
    }

    /// The names of types that JSON Schema and OpenAPI lack.
    pub(super) fn unknown_types(&self) -> impl Iterator<Item = &'a str> {
        let is_known = |name: &str| {
            TYPES.iter().chain(&["null", "file"]).any(|it| it.eq_ignore_ascii_case(name))
        };
        self.parts.iter().flat_map(|it| it.type_names()).filter(move |it| !is_known(it))
    }

    pub(super) fn is_nullable(&self) -> bool {
        let stated = self.get("type");
        self.get("nullable") == true
            || self.get("x-nullable") == true
            || stated == "null"
            || stated.as_array().is_some_and(|types| types.contains(&"null".into()))
    }

    /// The `enum` or `const` of each part that has one.
    fn lists_of_values(&self) -> impl Iterator<Item = &'a [Value]> {
        let lists = self.parts.iter().map(|part| match part.get("const") {
            Some(only) => std::slice::from_ref(only),
            None => items(&part["enum"]),
        });
        lists.filter(|it| !it.is_empty())
    }

    /// The values that its `enum` and `const` leave, if it has one.
    pub fn values(&self) -> Option<Vec<&'a Value>> {
        self.lists_of_values().fold(None, |before: Option<Vec<_>>, own| {
            let before = HashSet::<&Value>::from_iter(before.unwrap_or_default());
            let shared = Vec::from_iter(own.iter().filter(|it| before.contains(it)));
            Some(if shared.is_empty() { own.iter().collect() } else { shared })
        })
    }

    /// Whether it says nothing of the kind of its value.
    pub fn is_untyped(&self) -> bool {
        self.types().is_empty()
            && self.choices.is_empty()
            && self.values().is_none()
            && self.unknown_types().next().is_none()
    }

    /// Whether it stands for the bytes of a file.
    pub fn is_file(&self) -> bool {
        // A string that holds JSON is a field, and so is any whose contents have a schema.
        let has_only_media_type = self.get("contentMediaType").as_str().is_some_and(|kind| {
            !kind.ends_with("json")
                && self.get("contentEncoding").is_null()
                && self.get("contentSchema").is_null()
        });
        self.get("type") == "file" || self.get("format") == "binary" || has_only_media_type
    }

    /// Whether it invites members that it does not name.
    pub fn is_open(&self) -> bool {
        !matches!(self.get("additionalProperties"), Value::Null | Value::Bool(false))
            || self.get("patternProperties").is_object()
            || self.get("x-kubernetes-preserve-unknown-fields") == true
            || self.parent().is_some()
    }

    /// The place of the part whose discriminator says that this stands for any of its children. A child
    /// inherits the discriminator too, but adds something of its own after it.
    pub(super) fn parent(&self) -> Option<usize> {
        let adds = |part: &&Value| {
            ["discriminator", "properties", "required"].iter().any(|it| part.get(it).is_some())
        };
        self.parts
            .iter()
            .rposition(adds)
            .filter(|at| self.parts[*at].get("discriminator").is_some())
    }

    /// What each part says of the member `name`.
    pub(super) fn schemas_of(&self, name: &str) -> Vec<&'a Value> {
        self.all("properties").filter_map(|it| it.get(name)).collect()
    }

    pub(super) fn required(&self) -> impl Iterator<Item = &'a str> {
        self.parts.iter().flat_map(|part| part.required())
    }
}

impl<'a> Schemas<'a> {
    pub fn merge(&mut self, schemas: &[&'a Value]) -> Result<Merged<'a>, String> {
        let (mut parts, mut seen) = (Vec::new(), HashSet::new());
        for schema in schemas {
            self.gather(schema, 0, &mut seen, &mut parts)?;
        }
        let mut choices = Vec::new();
        for (owner, keyword) in parts.iter().flat_map(|it| [(*it, "anyOf"), (*it, "oneOf")]) {
            let branches = owner.list(keyword);
            self.work += 8 * branches.len();
            // A parent often lists its children as choices, and they inherit that list.
            let is_own_part = |branch| {
                self.document.follow(branch).is_ok_and(|it| seen.contains(&&raw const *it))
            };
            if !branches.is_empty() && !branches.iter().any(is_own_part) {
                choices.push(Choices { branches, is_one_of: keyword == "oneOf", owner });
            }
        }
        let mut merged = Merged { parts, choices, is_mistyped: false, is_no_object: false };
        merged.is_no_object = merged.parts.iter().any(|it| is_object_by_habit(it))
            && (merged.has_no_shared_type() || merged.parts.iter().any(|it| has_only_texts(it)));
        let types = merged.types();
        merged.is_mistyped = !types.is_empty()
            && merged
                .choices
                .iter()
                .any(|it| it.branches.iter().all(|it| self.excludes(it, &types, 0)));
        Ok(merged)
    }

    /// Whether it is plain that no value of `schema` has one of the `types`.
    fn excludes(&self, schema: &'a Value, types: &[&str], depth: usize) -> bool {
        const DEEPEST_CHOICE: usize = 2;
        let Ok(schema) = self.document.follow(schema) else { return false };
        let (own, mut branches) = (stated_types(schema), schema.list("oneOf").iter());
        if branches.len() > 0 && depth < DEEPEST_CHOICE {
            return branches.all(|it| self.excludes(it, types, depth + 1));
        }
        let own = if own.is_empty() && has_only_texts(schema) { vec!["string"] } else { own };
        !own.is_empty() && shared_types(&own, types).is_empty()
    }

    fn gather(
        &mut self,
        schema: &'a Value,
        depth: usize,
        seen: &mut HashSet<*const Value>,
        parts: &mut Vec<&'a Value>,
    ) -> Result<(), String> {
        self.work += 8;
        if depth > DEEPEST {
            return Err(format!("a schema is made of others through more than {DEEPEST} steps"));
        } else if seen.insert(schema) {
            let target = schema.reference().map(|it| self.document.target(it)).transpose()?;
            for part in target.into_iter().chain(schema.list("allOf")) {
                self.gather(part, depth + 1, seen, parts)?;
            }
            parts.push(schema);
        }
        Ok(())
    }

    /// The properties of an object, without those that only a reply has.
    pub fn properties(&mut self, merged: &Merged<'a>) -> Result<Vec<Property<'a>>, String> {
        Ok(self.sorted_properties(merged)?.0)
    }

    /// Those properties, and the names of the others.
    pub(super) fn sorted_properties(
        &mut self,
        merged: &Merged<'a>,
    ) -> Result<(Vec<Property<'a>>, Vec<&'a str>), String> {
        let required: HashSet<_> = merged.required().collect();
        let (mut all, mut places) = (Vec::<Property<'a>>::new(), HashMap::new());
        for properties in merged.all("properties") {
            for (name, schema) in members(self.document.follow(properties)?) {
                let at = *places.entry(name).or_insert(all.len());
                if at == all.len() {
                    let is_required = required.contains(name) || schema["required"] == true;
                    all.push(Property { name, schemas: Vec::new(), is_required });
                }
                all[at].schemas.push(schema);
            }
        }
        // A name may be required and not be described.
        let bare = merged.required().filter(|name| places.insert(name, 0).is_none());
        all.extend(bare.map(|name| Property { name, schemas: Vec::new(), is_required: true }));

        let (mut writable, mut read_only) = (Vec::new(), Vec::new());
        for property in all {
            let is_marked = property.schemas.iter().any(|it| it["readOnly"] == true);
            if is_marked || self.merge(&property.schemas)?.get("readOnly") == true {
                read_only.push(property.name);
            } else {
                writable.push(property);
            }
        }
        Ok((writable, read_only))
    }
}
