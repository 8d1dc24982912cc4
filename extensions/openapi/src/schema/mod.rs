//! Turns a document's schemas into plain JSON Schema for a tool's arguments.
//!
//! A schema that is referred to, or is made of others by `allOf`, is a *definition*. It is converted once,
//! and stands in other schemas as `{"$ref": NUMBER}` until a tool's schema is finished. So recursion ends, and
//! sharing adds no work.
//!
//! The API judges a request itself. So a rule that cannot be kept is left to it, with a note that says so.

mod choices;
mod fits;
mod layout;
mod merged;
mod overlap;
mod rules;

use std::{
    collections::{BTreeSet, HashMap},
    rc::Rc,
};

use mcplane_core::{json::quote, types::JsonObject};
use mcplane_schema::Keywords;
use serde_json::{Value, json};

use self::choices::Families;
pub(crate) use self::{
    fits::impossible_arguments,
    merged::{Merged, Property},
    overlap::MAY_OVERLAP,
};
use crate::{
    document::{Document, members, prose, text},
    keys,
};

/// How deep schemas may be written inside each other, or be made of each other.
/// Past the limit, the operation is left out.
const DEEPEST: usize = 32;

/// How a schema differs where it is one of several choices.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
struct Variant<'a> {
    /// The discriminator's property, and the values that choose this schema if they are known.
    tag: Option<(&'a str, Vec<Value>)>,
    /// The properties that the schema around it has made `readOnly`.
    hidden: Vec<&'a str>,
}

struct Definition<'a> {
    name: &'a str,
    sources: Vec<&'a Value>,
    variant: Variant<'a>,
    converted: Option<Result<Rc<Converted>, String>>,
}

#[derive(Clone, Default)]
struct Converted {
    schema: JsonObject,
    uses: Vec<usize>,
    notes: BTreeSet<String>,
    shape_bytes: usize,
    description_bytes: usize,
}

/// The schemas of one document.
pub(crate) struct Schemas<'a> {
    pub document: &'a Document<'a>,
    definitions: Vec<Definition<'a>>,
    numbers: HashMap<(Vec<*const Value>, Variant<'a>), usize>,
    /// Each pattern as it is published, if it can be checked.
    patterns: HashMap<&'a str, Option<String>>,
    families: Option<Families<'a>>,
    /// The definitions that the schema in the making refers to, once for each reference.
    uses: Vec<usize>,
    /// What the operation in the making loses.
    pub notes: BTreeSet<String>,
    /// About how many bytes have been read or written.
    pub work: usize,
}

/// The name in a reference to a schema, or to a file that is one.
fn name_in(reference: &str) -> &str {
    let path = reference.strip_suffix('#').map(|it| it.rsplit_once('.').map_or(it, |it| it.0));
    path.unwrap_or(reference).rsplit('/').next().unwrap_or_default()
}

impl<'a> Schemas<'a> {
    pub fn new(document: &'a Document<'a>) -> Self {
        Self {
            document,
            definitions: Vec::new(),
            numbers: HashMap::new(),
            patterns: HashMap::new(),
            families: None,
            uses: Vec::new(),
            notes: BTreeSet::new(),
            work: 0,
        }
    }

    /// Forgets the schemas of the last operation.
    pub fn begin(&mut self) {
        self.uses.clear();
        self.notes.clear();
    }

    /// Says what a tool lacks of its operation.
    pub fn note(&mut self, loss: impl Into<String>) {
        self.notes.insert(loss.into());
    }

    /// Notes what the author of `merged` has mistyped.
    pub fn note_mistakes(&mut self, merged: &Merged<'a>) {
        for name in merged.unknown_types() {
            self.note(format!("the type {} is unknown, and is not checked", quote(name)));
        }
        self.notes.extend(merged.parts.iter().flat_map(|it| keys::ignored(it, keys::OF_A_SCHEMA)));
    }

    /// Converts the schemas of an argument. They are written out, even if they are references.
    pub fn argument(&mut self, sources: &[&'a Value]) -> Result<JsonObject, String> {
        self.build(sources, &Variant::default(), 1)
    }

    /// Converts the schemas of a value within another.
    pub fn convert(&mut self, sources: &[&'a Value], depth: usize) -> Result<Value, String> {
        self.convert_variant(sources, Variant::default(), depth)
    }

    fn convert_variant(
        &mut self,
        sources: &[&'a Value],
        variant: Variant<'a>,
        depth: usize,
    ) -> Result<Value, String> {
        if sources.iter().any(|it| **it == false) {
            return Ok(false.into());
        }
        let is_composed = |it: &&&Value| it.reference().is_some() || it["allOf"].is_array();
        let Some(composed) = sources.iter().find(is_composed) else {
            return self.build(sources, &variant, depth).map(Value::from);
        };
        let is_remark = |key: &str| {
            ["$ref", "description", "title", "summary"].contains(&key) || key.starts_with("x-go")
        };
        let mut targets = Vec::new();
        for source in sources {
            targets.push(match source.reference() {
                Some(reference) if members(source).all(|(key, _)| is_remark(key)) => {
                    self.document.target(reference)?
                }
                _ => *source,
            });
        }
        let name = composed.reference().or(composed["allOf"][0].reference()).unwrap_or_default();
        let mut converted = self.define(name_in(name), targets, variant);
        if let Some(description) = sources.iter().rev().find_map(|it| text(&it["description"])) {
            converted["description"] = prose(description).into();
        }
        Ok(converted)
    }

    /// What stands for a definition until the tool is finished.
    fn define(&mut self, name: &'a str, sources: Vec<&'a Value>, variant: Variant<'a>) -> Value {
        let key = (sources.iter().map(|it| &raw const **it).collect(), variant.clone());
        let number = *self.numbers.entry(key).or_insert_with(|| {
            self.definitions.push(Definition { name, sources, variant, converted: None });
            self.definitions.len() - 1
        });
        self.uses.push(number);
        json!({ "$ref": number })
    }

    fn converted(&mut self, number: usize) -> Result<Rc<Converted>, String> {
        let Definition { sources, variant, converted, .. } = &self.definitions[number];
        if let Some(converted) = converted {
            return converted.clone();
        }
        let (sources, variant) = (sources.clone(), variant.clone());
        let others = std::mem::take(&mut self.notes);
        let schema = self.build(&sources, &variant, 0);
        let (uses, notes) =
            (std::mem::take(&mut self.uses), std::mem::replace(&mut self.notes, others));
        let converted = schema.map(|mut schema| {
            let size = serde_json::to_string(&schema).map_or(0, |text| text.len());
            let description_bytes = layout::description_bytes(&mut schema);
            let shape_bytes = size.saturating_sub(description_bytes);
            Rc::new(Converted { schema, uses, notes, shape_bytes, description_bytes })
        });
        self.definitions[number].converted.insert(converted).clone()
    }

    fn build(
        &mut self,
        sources: &[&'a Value],
        variant: &Variant<'a>,
        depth: usize,
    ) -> Result<JsonObject, String> {
        if depth > DEEPEST {
            return Err(format!("a schema nests more than {DEEPEST} deep"));
        }
        if self.is_exhausted() {
            return Err("its schemas are too large".into());
        }
        let merged = self.merge(sources)?;
        if merged.contradicts_itself() || merged.is_mistyped || merged.is_no_object {
            // A child that gives its parent's member another type means to replace that. One schema that contradicts
            // itself does not say which is meant.
            for source in sources {
                if self.merge(&[source])?.contradicts_itself() {
                    self.note("the parts of a schema contradict each other, so no value fits it");
                    return Ok(JsonObject::from_iter([("not".into(), json!({}))]));
                }
            }
            self.note("the parts of a schema contradict each other, so only some are checked");
        }
        self.note_mistakes(&merged);
        let is_nullable = merged.is_nullable();
        let (mut out, mut types) = (JsonObject::new(), merged.types());
        if is_nullable && (!types.is_empty() || merged.get("type") == "null") {
            types.push("null");
        }
        match types[..] {
            [] => None,
            [one] => out.insert("type".into(), one.into()),
            _ => out.insert("type".into(), types.clone().into()),
        };
        let description =
            self.document.text(merged.get("description")).or(text(merged.get("title")));
        out.extend(description.map(|it| ("description".into(), prose(it).into())));

        if variant.tag.is_none()
            && let mut children = self.children(&merged, depth)?
            && !children.is_empty()
        {
            if is_nullable {
                children.push(json!({ "type": "null" }));
            }
            out.insert("anyOf".into(), children.into());
            return Ok(out);
        }
        self.values(&merged, (&types, is_nullable), &mut out);
        self.limits(&merged, &mut out);
        self.work += out.values().map(|value| value.to_string().len()).sum::<usize>();
        self.items(&merged, &types, depth, &mut out)?;
        let hidden = self.members(&merged, variant, depth, &mut out)?;
        self.choices(&merged, (&hidden, is_nullable), depth, &mut out)?;
        self.conditions(&merged, depth, &mut out)?;
        Ok(out)
    }

    /// Whether more has been read and written than one document may cost.
    pub fn is_exhausted(&self) -> bool {
        /// Limits the schemas that are read and written for all of a document's tools.
        /// Past the limit, the document does not load.
        const MOST_WORK: usize = 256 << 20;
        self.work > MOST_WORK
    }

    /// Converts the schemas of a list's items, and of what a string holds.
    fn items(
        &mut self,
        merged: &Merged<'a>,
        types: &[&str],
        depth: usize,
        out: &mut JsonObject,
    ) -> Result<(), String> {
        // Older drafts write the prefix as a list under `items`.
        let prefix = merged.get("prefixItems").as_array().or(merged.get("items").as_array());
        if let Some(prefix) = prefix.filter(|it| !it.is_empty()) {
            let prefix = prefix.iter().map(|item| self.convert(&[item], depth + 1));
            out.insert("prefixItems".into(), prefix.collect::<Result<_, _>>()?);
        }
        let items = Vec::from_iter(merged.all("items").filter(|it| !it.is_array()));
        // Some model APIs refuse an array with no `items`.
        if types.contains(&"array") || (types.is_empty() && !items.is_empty()) {
            out.insert("items".into(), self.convert(&items, depth + 1)?);
        }
        if let Some(contents) = merged.all("contentSchema").next_back() {
            out.insert("contentSchema".into(), self.convert(&[contents], depth + 1)?);
        }
        Ok(())
    }

    /// Converts the schemas of an object's members, and gives the names of those that only a reply has.
    fn members(
        &mut self,
        merged: &Merged<'a>,
        variant: &Variant<'a>,
        depth: usize,
        out: &mut JsonObject,
    ) -> Result<Vec<&'a str>, String> {
        let (mut writable, mut hidden) = self.sorted_properties(merged)?;
        hidden.extend(&variant.hidden);
        hidden.sort_unstable();
        hidden.dedup();
        writable.retain(|it| !variant.hidden.contains(&it.name));

        let tag = variant.tag.as_ref().filter(|(_, tags)| !tags.is_empty());
        let (mut properties, mut required) = (JsonObject::new(), Vec::new());
        if let Some((name, tags)) = tag {
            let schema = if tags.iter().all(Value::is_string) {
                json!({ "type": "string", "enum": tags })
            } else {
                json!({ "enum": tags })
            };
            properties.insert((*name).into(), schema);
            required.push(*name);
            writable.retain(|it| it.name != *name);
        }
        for Property { name, schemas, is_required } in writable {
            self.work += name.len();
            if !schemas.is_empty() || merged.get("properties").is_object() {
                properties.insert(name.into(), self.convert(&schemas, depth + 1)?);
            }
            if is_required {
                required.push(name);
            }
        }
        if !properties.is_empty() {
            out.insert("properties".into(), properties.into());
        }
        if !required.is_empty() {
            out.insert("required".into(), required.into());
        }

        let (mut patterns, mut knows_all_names) = (JsonObject::new(), true);
        for (pattern, schema) in merged.all("patternProperties").flat_map(members) {
            match self.pattern(pattern) {
                Some(pattern) => {
                    drop(patterns.insert(pattern, self.convert(&[schema], depth + 1)?))
                }
                None => knows_all_names = false,
            }
        }
        if !patterns.is_empty() {
            out.insert("patternProperties".into(), patterns.into());
        }
        let mut others = merged.get("additionalProperties");
        if others.is_null()
            && let Some(unevaluated) = merged.all("unevaluatedProperties").next_back()
        {
            // The parts of an `allOf` are merged, so only choices and conditions make the two differ.
            if merged.choices.is_empty() && merged.get("if").is_null() {
                others = unevaluated;
            } else {
                self.note("the rule `unevaluatedProperties` of a schema is left to the API");
            }
        }
        if (others.is_object() || *others == false) && knows_all_names {
            out.insert("additionalProperties".into(), self.convert(&[others], depth + 1)?);
        }
        Ok(hidden)
    }
}
