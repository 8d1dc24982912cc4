//! Turns a document's schemas into plain JSON Schema for a tool's arguments.
//!
//! A schema that is referred to, or is made of others by `allOf`, is a *definition*. It is converted once,
//! and stands in other schemas as `{"$ref": NUMBER}` until a tool's schema is finished. So neither
//! recursion nor sharing can make the work grow faster than the document.
//!
//! The API judges a request itself. So a rule that is hard to keep, such as `not`, is left to it.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    rc::Rc,
};

use mcplane_core::types::JsonObject;
use mcplane_schema::{Keywords, Schema};
use serde_json::{Value, json};

use crate::{
    document::{Document, items, members, prose, text},
    names::Names,
};

/// How deep schemas may be written inside each other, or be made of each other.
const DEEPEST: usize = 32;
/// Below this depth a definition is not put in its place, but is referred to.
const DEEPEST_INLINE: usize = 16;
/// How many bytes of definitions one tool carries.
pub(crate) const ROOM_FOR_DEFINITIONS: usize = 64 << 10;
/// A definition of this many bytes is repeated wherever it is used.
const SMALL: usize = 300;

const TYPES: [&str; 7] = ["string", "number", "integer", "boolean", "array", "object", "null"];
const BOUNDS: [(&str, &str); 2] =
    [("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")];
const COUNTS: [&str; 6] =
    ["minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties"];
/// A property with none of these only adds a remark to one of the same name that it inherits.
const SHAPING: [&str; 9] =
    ["type", "$ref", "allOf", "anyOf", "oneOf", "enum", "const", "properties", "items"];

/// A schema with all that its `$ref` and `allOf` lead to. A later part overrides an earlier one.
pub(crate) struct Merged<'a> {
    parts: Vec<&'a Value>,
    /// The branches of its `anyOf` or `oneOf`.
    pub choices: &'a [Value],
}

impl<'a> Merged<'a> {
    pub fn get(&self, keyword: &str) -> &'a Value {
        self.parts.iter().rev().find_map(|part| part.get(keyword)).unwrap_or(&Value::Null)
    }

    /// The types that it names or implies, without `null`.
    pub fn types(&self) -> Vec<&'static str> {
        let stated = self.get("type");
        let all = || items(stated).iter().chain([stated]).filter_map(Value::as_str);
        let is_stated = |name: &str| all().any(|it| it.eq_ignore_ascii_case(name));
        match TYPES.into_iter().filter(|it| *it != "null" && is_stated(it)).collect::<Vec<_>>() {
            types if !types.is_empty() || !self.choices.is_empty() => types,
            _ if self.get("properties").is_object() => vec!["object"],
            _ if self.get("items").is_object() => vec!["array"],
            none => none,
        }
    }

    /// Whether it stands for the bytes of a file.
    pub fn is_file(&self) -> bool {
        let has_only_media_type =
            self.get("contentMediaType").is_string() && self.get("contentEncoding").is_null();
        self.get("type") == "file" || self.get("format") == "binary" || has_only_media_type
    }

    /// Whether it invites members that it does not name.
    pub fn is_open(&self) -> bool {
        !matches!(self.get("additionalProperties"), Value::Null | Value::Bool(false))
            || self.get("patternProperties").is_object()
            // Its own discriminator says that it stands for any of its children.
            || self.parts.iter().rfind(|it| it.get("$ref").is_none()).is_some_and(|it| it.get("discriminator").is_some())
    }

    fn required(&self) -> impl Iterator<Item = &'a str> {
        self.parts.iter().flat_map(|part| items(&part["required"])).filter_map(Value::as_str)
    }
}

/// A member of an object that a request may have.
pub(crate) struct Property<'a> {
    pub name: &'a str,
    pub schema: &'a Value,
    pub is_required: bool,
}

struct Definition<'a> {
    name: &'a str,
    source: &'a Value,
    converted: Option<Result<Rc<Converted>, String>>,
}

struct Converted {
    schema: JsonObject,
    uses: Vec<usize>,
    size: usize,
}

/// The schemas of one document.
pub(crate) struct Schemas<'a> {
    pub document: &'a Document,
    definitions: Vec<Definition<'a>>,
    numbers: HashMap<*const Value, usize>,
    is_usable: HashMap<&'a str, bool>,
    /// The definitions that the schema in the making refers to, once for each reference.
    uses: Vec<usize>,
    /// About how many bytes have been read or written.
    pub work: usize,
}

impl<'a> Schemas<'a> {
    pub fn new(document: &'a Document) -> Self {
        let (definitions, numbers, is_usable, uses) = Default::default();
        Self { document, definitions, numbers, is_usable, uses, work: 0 }
    }

    pub fn merge(&mut self, schema: &'a Value) -> Result<Merged<'a>, String> {
        let (mut merged, mut seen) = (Merged { parts: Vec::new(), choices: &[] }, HashSet::new());
        self.gather(schema, 0, &mut seen, &mut merged)?;
        let choices = items(
            Some(merged.get("anyOf")).filter(|it| it.is_array()).unwrap_or(merged.get("oneOf")),
        );
        self.work += 8 * choices.len();
        // A parent often lists its children as choices, and they inherit that list.
        let is_own_part =
            |choice| self.document.follow(choice).is_ok_and(|it| seen.contains(&&raw const *it));
        merged.choices = if choices.iter().any(is_own_part) { &[] } else { choices };
        Ok(merged)
    }

    fn gather(
        &mut self,
        schema: &'a Value,
        depth: usize,
        seen: &mut HashSet<*const Value>,
        merged: &mut Merged<'a>,
    ) -> Result<(), String> {
        self.work += 8;
        if depth > DEEPEST {
            return Err(format!("a schema is made of others through more than {DEEPEST} steps"));
        } else if seen.insert(schema) {
            let target = schema.reference().map(|it| self.document.target(it)).transpose()?;
            for part in target.into_iter().chain(items(&schema["allOf"])) {
                self.gather(part, depth + 1, seen, merged)?;
            }
            merged.parts.push(schema);
        }
        Ok(())
    }

    /// The properties of an object, without those that only a reply has.
    pub fn properties(&mut self, merged: &Merged<'a>) -> Result<Vec<Property<'a>>, String> {
        let required: HashSet<_> = merged.required().collect();
        let (mut all, mut places) = (Vec::<Property<'a>>::new(), HashMap::new());
        let mut read_only = HashSet::new();
        for (name, schema) in merged.parts.iter().flat_map(|part| members(&part["properties"])) {
            if schema["readOnly"] == true || self.merge(schema)?.get("readOnly") == true {
                read_only.insert(name);
            }
            let at = *places.entry(name).or_insert(all.len());
            if at == all.len() {
                let is_required = required.contains(name) || schema["required"] == true;
                all.push(Property { name, schema, is_required });
            } else if SHAPING.iter().any(|keyword| schema.get(keyword).is_some()) {
                all[at].schema = schema;
            }
        }
        // A name may be required and not be described.
        let bare = merged.required().filter(|name| places.insert(name, 0).is_none());
        all.extend(bare.map(|name| Property { name, schema: &Value::Null, is_required: true }));
        all.retain(|property| !read_only.contains(property.name));
        Ok(all)
    }

    /// Converts the schema of an argument. It is written out, even if it is a reference.
    pub fn argument(&mut self, schema: &'a Value) -> Result<JsonObject, String> {
        self.build(schema, 1)
    }

    /// Converts a schema within another.
    pub fn convert(&mut self, schema: &'a Value, depth: usize) -> Result<Value, String> {
        let reference = schema.reference();
        if *schema == false {
            return Ok(false.into());
        } else if reference.is_none() && !schema["allOf"].is_array() {
            return self.build(schema, depth).map(Value::from);
        }
        let is_remark = |key: &str| {
            ["$ref", "description", "title", "summary"].contains(&key) || key.starts_with("x-go")
        };
        let source = match reference {
            Some(reference) if members(schema).all(|(key, _)| is_remark(key)) => {
                self.document.target(reference)?
            }
            _ => schema,
        };
        let name = reference.or(schema["allOf"][0].reference()).unwrap_or_default();
        let number = *self.numbers.entry(source).or_insert_with(|| {
            let name = name.rsplit('/').next().unwrap_or_default();
            self.definitions.push(Definition { name, source, converted: None });
            self.definitions.len() - 1
        });
        self.uses.push(number);
        let mut converted = json!({ "$ref": number });
        if let Some(description) = text(&schema["description"]) {
            converted["description"] = prose(description).into();
        }
        Ok(converted)
    }

    fn build(&mut self, schema: &'a Value, depth: usize) -> Result<JsonObject, String> {
        if depth > DEEPEST {
            return Err(format!("a schema nests more than {DEEPEST} deep"));
        }
        let merged = self.merge(schema)?;
        let stated = merged.get("type");
        let is_nullable = merged.get("nullable") == true
            || merged.get("x-nullable") == true
            || stated == "null"
            || items(stated).contains(&"null".into());
        let (mut out, mut types) = (JsonObject::new(), merged.types());
        let is_text = types == ["string"];
        types.extend((is_nullable && (!types.is_empty() || stated == "null")).then_some("null"));
        match types[..] {
            [] => None,
            [one] => out.insert("type".into(), one.into()),
            _ => out.insert("type".into(), types.clone().into()),
        };
        let description = text(merged.get("description")).or(text(merged.get("title")));
        out.extend(description.map(|it| ("description".into(), prose(it).into())));
        // In YAML it is easy to forget the quotes around a string.
        let literal = |value: &Value| match value {
            Value::Number(_) | Value::Bool(_) if is_text => value.to_string().into(),
            other => other.clone(),
        };
        // Values that contradict the type would refuse everything, and `1.10` has been read as `1.1`.
        let fits = |value: &Value| match value {
            Value::Null => true,
            Value::Number(number) if is_text => !number.is_f64(),
            Value::Bool(_) => is_text || types.contains(&"boolean"),
            Value::Number(_) => types.contains(&"number") || types.contains(&"integer"),
            Value::String(_) => types.contains(&"string"),
            Value::Array(_) => types.contains(&"array"),
            Value::Object(_) => types.contains(&"object"),
        };
        if let values @ [_, ..] = items(merged.get("enum"))
            && (types.is_empty() || values.iter().all(fits))
        {
            let mut values: Vec<_> = values.iter().map(literal).collect();
            values.extend((is_nullable && !values.contains(&Value::Null)).then_some(Value::Null));
            out.insert("enum".into(), values.into());
        }
        for keyword in ["const", "default"].into_iter().filter(|it| !merged.get(it).is_null()) {
            out.insert(keyword.into(), literal(merged.get(keyword)));
        }
        self.limits(&merged, &mut out);
        self.work += out.values().map(|value| value.to_string().len()).sum::<usize>();
        self.contents(&merged, depth, &mut out)?;

        if !merged.choices.is_empty() {
            // The choices of a `oneOf` often overlap, and are told apart by a `discriminator`.
            let mut choices = Vec::new();
            for choice in merged.choices {
                let mut choice = self.convert(choice, depth + 1)?;
                // A choice may require a property that is described here, and left out as `readOnly`.
                let is_left_out = |name: &str| {
                    merged.parts.iter().any(|part| part["properties"].get(name).is_some())
                        && out.get("properties").and_then(|kept| kept.get(name)).is_none()
                };
                if let Some(Value::Array(required)) = choice.get_mut("required") {
                    required.retain(|name| !name.as_str().is_some_and(is_left_out));
                }
                choices.push(choice);
            }
            choices.extend(is_nullable.then(|| json!({ "type": "null" })));
            out.insert("anyOf".into(), choices.into());
        }
        Ok(out)
    }

    /// Copies the rules for a number, a string or a size, where they are well-formed.
    fn limits(&mut self, merged: &Merged<'a>, out: &mut JsonObject) {
        let mut copy = |keyword: &str, value: &Value, is_fit: bool| {
            out.extend(is_fit.then(|| (keyword.into(), value.clone())));
        };
        for (inclusive, exclusive) in BOUNDS {
            let (bound, other) = (merged.get(inclusive), merged.get(exclusive));
            // Before OpenAPI 3.1, a flag beside a bound makes it exclusive.
            copy(if other == true { exclusive } else { inclusive }, bound, bound.is_number());
            copy(exclusive, other, other.is_number());
        }
        COUNTS.into_iter().for_each(|it| copy(it, merged.get(it), merged.get(it).is_u64()));
        for flag in ["uniqueItems", "deprecated"] {
            copy(flag, merged.get(flag), merged.get(flag) == true);
        }
        let (step, format) = (merged.get("multipleOf"), merged.get("format"));
        copy("multipleOf", step, step.as_f64() > Some(0.0));
        copy("format", format, format.is_string());
        let pattern = merged.get("pattern");
        copy("pattern", pattern, pattern.as_str().is_some_and(|it| self.is_usable(it)));
    }

    fn is_usable(&mut self, pattern: &'a str) -> bool {
        *self.is_usable.entry(pattern).or_insert_with(|| {
            self.work += 10_000;
            Schema::new(&json!({ "pattern": pattern })).is_ok()
        })
    }

    /// Converts the schemas of items and members.
    fn contents(
        &mut self,
        merged: &Merged<'a>,
        depth: usize,
        out: &mut JsonObject,
    ) -> Result<(), String> {
        if let prefix @ [_, ..] = items(merged.get("prefixItems")) {
            let prefix = prefix.iter().map(|item| self.convert(item, depth + 1));
            out.insert("prefixItems".into(), prefix.collect::<Result<_, _>>()?);
        }
        // Some model APIs refuse an array with no `items`.
        if merged.types().contains(&"array") {
            out.insert("items".into(), self.convert(merged.get("items"), depth + 1)?);
        }
        let (mut properties, mut required) = (JsonObject::new(), Vec::new());
        for Property { name, schema, is_required } in self.properties(merged)? {
            self.work += name.len();
            if !schema.is_null() || merged.get("properties").is_object() {
                properties.insert(name.into(), self.convert(schema, depth + 1)?);
            }
            required.extend(is_required.then_some(name));
        }
        out.extend((!properties.is_empty()).then(|| ("properties".into(), properties.into())));
        out.extend((!required.is_empty()).then(|| ("required".into(), required.into())));
        let others = merged.get("additionalProperties");
        if (others.is_object() || *others == false) && merged.get("patternProperties").is_null() {
            out.insert("additionalProperties".into(), self.convert(others, depth + 1)?);
        }
        Ok(())
    }

    fn converted(&mut self, number: usize) -> Result<Rc<Converted>, String> {
        if let Some(converted) = &self.definitions[number].converted {
            return converted.clone();
        }
        let schema = self.build(self.definitions[number].source, 0);
        let uses = std::mem::take(&mut self.uses);
        let converted = schema.map(|schema| {
            let size = serde_json::to_string(&schema).map_or(0, |text| text.len());
            Rc::new(Converted { schema, uses, size })
        });
        self.definitions[number].converted.insert(converted).clone()
    }

    /// Forgets the schemas of an operation that was not finished.
    pub fn begin(&mut self) {
        self.uses.clear();
    }

    /// Gives a tool's schema the definitions that it uses, the nearest first. It says whether there was
    /// room for all. One that has no room takes any value of its type.
    pub fn finish(&mut self, schema: &mut JsonObject) -> Result<bool, String> {
        let mut layout = Layout::default();
        let (mut open, mut room) =
            (VecDeque::from(std::mem::take(&mut self.uses)), ROOM_FOR_DEFINITIONS);
        let mut is_whole = true;
        while let Some(number) = open.pop_front() {
            if let Some((_, count)) = layout.used.get_mut(&number) {
                *count += 1;
                continue;
            }
            let mut converted = self.converted(number)?;
            if let Some(rest) = room.checked_sub(converted.size) {
                room = rest;
            } else {
                let kind = converted.schema.get_key_value("type");
                let schema = kind.map(|(key, it)| (key.clone(), it.clone())).into_iter().collect();
                (converted, is_whole) =
                    (Rc::new(Converted { schema, uses: vec![], size: 0 }), false);
            }
            open.extend(&converted.uses);
            layout.used.insert(number, (converted, 1));
        }
        layout.place(schema, 0, &self.definitions);
        let mut definitions = JsonObject::new();
        while let Some(number) = layout.unwritten.pop_front() {
            let mut definition = layout.used[&number].0.schema.clone();
            layout.place(&mut definition, 1, &self.definitions);
            definitions.insert(layout.names[&number].clone(), definition.into());
        }
        schema.extend((!definitions.is_empty()).then(|| ("$defs".into(), definitions.into())));
        self.work += serde_json::to_string(schema).map_or(0, |text| text.len());
        Ok(is_whole)
    }
}

/// Where the definitions of one tool go.
#[derive(Default)]
struct Layout {
    /// Each with the number of references to it.
    used: HashMap<usize, (Rc<Converted>, usize)>,
    /// The names in `$defs`.
    names: HashMap<usize, String>,
    taken: Names,
    unwritten: VecDeque<usize>,
}

impl Layout {
    /// Replaces each number in `schema` by the definition, or by a reference if it is shared or recursive.
    fn place(&mut self, schema: &mut JsonObject, depth: usize, definitions: &[Definition<'_>]) {
        if let Some(number) = schema.get("$ref").and_then(Value::as_u64).map(|it| it as usize) {
            let (converted, count) = &self.used[&number];
            let is_small = converted.uses.is_empty() && converted.size <= SMALL;
            if !is_small && (*count > 1 || depth > DEEPEST_INLINE) {
                let name = self.names.entry(number).or_insert_with(|| {
                    self.unwritten.push_back(number);
                    self.taken.take(definitions[number].name, "schema")
                });
                schema["$ref"] = format!("#/$defs/{name}").into();
                return;
            }
            let own = std::mem::replace(schema, converted.schema.clone());
            schema.extend(own.into_iter().filter(|(keyword, _)| keyword != "$ref"));
        }
        for (keyword, value) in schema {
            let inner: Vec<_> = match (&**keyword, value) {
                ("properties", Value::Object(all)) => all.values_mut().collect(),
                ("anyOf" | "prefixItems", Value::Array(all)) => all.iter_mut().collect(),
                ("items" | "additionalProperties", one) => vec![one],
                _ => continue,
            };
            for inner in inner.into_iter().filter_map(Value::as_object_mut) {
                self.place(inner, depth + 1, definitions);
            }
        }
    }
}
