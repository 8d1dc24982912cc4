//! Decides which Rust type a JSON Schema has.
//!
//! typify writes the types, but it panics on many schemas, needs other crates for patterns and formats, and
//! lets names clash. So it is given only plain structs, enums and unions whose names are settled here.
//! Any other schema is a `Value`.

use std::collections::{HashMap, HashSet};

use mcplane_schema::{Document, Keywords};
use serde_json::{Value, json};

use super::text::{Names, pascal};

/// How deep types may lie inside each other, through references too. What is deeper is a `Value`.
const DEEPEST: usize = 48;
const MOST_CHOICES: usize = 200;
const INTEGERS: [&str; 7] = ["int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64"];
/// The names that the module uses itself.
const RESERVED: [&str; 9] =
    ["Box", "Call", "Client", "Default", "Into", "Option", "String", "Value", "Vec"];

#[derive(Clone, PartialEq)]
pub enum Type {
    Any,
    Bool,
    Integer(&'static str),
    Float,
    Text,
    List(Box<Type>),
    Map(Box<Type>),
    Nullable(Box<Type>),
    Named(String),
}

pub struct Field {
    pub name: String,
    pub wire_name: String,
    pub docs: String,
    pub kind: Type,
    pub is_required: bool,
    /// Whether sending a null differs from sending nothing.
    pub has_own_null: bool,
}

pub enum Shape {
    /// The fields, and the type of any other members.
    Struct(Vec<Field>, Option<Type>),
    Words(Vec<String>),
    /// The name and the type of each variant.
    Union(Vec<(String, Type)>),
}

pub struct Definition {
    pub docs: String,
    pub shape: Shape,
    pub is_input: bool,
}

/// The schema that a type is a part of.
#[derive(Clone, Copy)]
struct Scope<'a, 'd> {
    /// What its references start at.
    document: &'d Document<'a>,
    owner: &'a str,
    is_input: bool,
    depth: usize,
}

/// What a schema comes to, once its references and wrappers are followed.
struct Choice<'a> {
    schema: &'a Value,
    /// One of JSON Schema's types.
    kind: &'a str,
    /// The name under which it was referred to.
    name: Option<&'a str>,
}

pub struct Types<'a> {
    pub definitions: Vec<(String, Definition)>,
    names: Names,
    /// The first schema with these definitions. Many servers repeat them in each tool.
    roots: HashMap<String, &'a Value>,
    known: HashMap<(*const Value, bool), Type>,
}

fn description(schema: &Value) -> &str {
    schema["description"].as_str().unwrap_or_default()
}

fn properties(schema: &Value) -> impl Iterator<Item = (&String, &Value)> {
    schema.named_schemas().filter(|(_, it)| **it != false)
}

/// The values that a schema lists.
fn values(schema: &Value) -> &[Value] {
    schema.get("const").map_or(schema.list("enum"), std::slice::from_ref)
}

fn branches(schema: &Value) -> &[Value] {
    schema.list(if schema.get("anyOf").is_some() { "anyOf" } else { "oneOf" })
}

/// The JSON types that a schema states or implies.
fn kinds(schema: &Value) -> Vec<&str> {
    let of_value = |value: &Value| match value {
        Value::Null => "null",
        Value::String(_) => "string",
        Value::Bool(_) => "boolean",
        _ => "",
    };
    let mut kinds: Vec<&str> = match &schema["type"] {
        Value::String(kind) => vec![kind],
        Value::Array(all) => all.iter().map(|it| it.as_str().unwrap_or_default()).collect(),
        _ if schema["properties"].is_object() => vec!["object"],
        _ if schema["items"].is_object() => vec!["array"],
        _ => values(schema).iter().map(of_value).collect(),
    };
    kinds.sort_unstable();
    kinds.dedup();
    kinds
}

/// Adds each form that a value of `schema` may have. `None` if they are unknown, or too many.
fn choices<'a>(
    (schema, name): (&'a Value, Option<&'a str>),
    document: &Document<'a>,
    steps: &mut usize,
    all: &mut Vec<Choice<'a>>,
) -> Option<()> {
    *steps = steps.checked_sub(1)?;
    let has_fields = properties(schema).next().is_some();
    if schema["nullable"] == true {
        all.push(Choice { schema, kind: "null", name });
    }
    if let Some(reference) = schema.reference() {
        let target = document.resolve(reference).filter(|_| !has_fields)?;
        let name = reference.rsplit_once('/').map(|(_, last)| last);
        return choices((target, name), document, steps, all);
    }
    // Beside properties, branches that only say what is required are rules and no shapes.
    let is_rule =
        |it: &Value| ["properties", "$ref", "allOf"].iter().all(|key| it.get(key).is_none());
    match (schema.list("allOf"), branches(schema)) {
        (parts, branches) if has_fields && parts.iter().chain(branches).all(is_rule) => {}
        ([], []) => {}
        _ if has_fields => return None,
        ([one], []) => return choices((one, name), document, steps, all),
        ([], branches) => {
            return branches.iter().try_for_each(|it| choices((it, None), document, steps, all));
        }
        _ => return None,
    }
    let kinds = kinds(schema);
    let known = ["array", "boolean", "integer", "null", "number", "object", "string"];
    let is_known = !kinds.is_empty() && kinds.iter().all(|it| known.contains(it));
    is_known.then(|| all.extend(kinds.into_iter().map(|kind| Choice { schema, kind, name })))
}

/// The reference that `schema` is, apart from a null, and what that leads to. It takes a step that
/// [`choices`] takes, so it cannot go round in a circle where that has ended.
fn referent<'a>(schema: &'a Value, document: &Document<'a>) -> Option<(&'a str, &'a Value)> {
    let all = branches(schema).iter().chain(schema.list("allOf"));
    let mut others = all.filter(|it| kinds(it) != ["null"]);
    let lone = || others.next().filter(|_| others.next().is_none())?.reference();
    let reference = schema.reference().or_else(lone)?;
    Some((reference, document.resolve(reference)?))
}

fn can_be_variant(word: &str) -> bool {
    word.is_ascii() && word.contains(|c: char| c.is_ascii_alphanumeric())
}

/// The format of the Rust integer that holds every value of `schema`.
fn integer(schema: &Value) -> &'static str {
    let is_large = schema["format"] == "uint" || schema["maximum"].as_u64() > Some(i64::MAX as u64);
    let stated = INTEGERS.into_iter().find(|it| schema["format"] == *it);
    stated.unwrap_or(if is_large { "uint64" } else { "int64" })
}

/// The text that a required property of an object must have, by which a union's objects are told apart.
fn tags(schema: &Value) -> impl Iterator<Item = (&str, &str)> {
    schema.list("required").iter().filter_map(|name| {
        match values(&schema["properties"][name.as_str()?]) {
            [Value::String(tag)] if can_be_variant(tag) => Some((name.as_str()?, &**tag)),
            _ => None,
        }
    })
}

/// Whether a value can be read as only one of `choices`. Otherwise the first would take it, and drop members.
fn are_distinct(choices: &[Choice<'_>]) -> bool {
    let (objects, others): (Vec<_>, Vec<_>) = choices.iter().partition(|it| it.kind == "object");
    let differ = |a: &Choice<'_>, b: &Choice<'_>| {
        // An object that requires what a closed one lacks is never that one.
        let has_own = |own: &Value, other: &Value| {
            let is_own = |name: &str| {
                own["properties"].get(name).is_some() && other["properties"].get(name).is_none()
            };
            other["additionalProperties"] == false
                && own.list("required").iter().filter_map(Value::as_str).any(is_own)
        };
        tags(a.schema)
            .any(|(name, tag)| tags(b.schema).any(|(same, other)| name == same && tag != other))
            || (has_own(a.schema, b.schema) && has_own(b.schema, a.schema))
    };
    let lists = others.iter().filter(|it| it.kind == "array").count();
    // serde would read a list as a struct.
    lists + usize::from(!objects.is_empty()) <= 1
        && objects.iter().enumerate().all(|(at, a)| objects[..at].iter().all(|b| differ(a, b)))
}

/// The strings that `choices` list, if they can all be variants.
fn words(choices: &[&Choice<'_>]) -> Option<Vec<String>> {
    let (mut words, mut names) = (Vec::new(), HashSet::new());
    for choice in choices {
        let own = Some(values(choice.schema)).filter(|it| !it.is_empty())?;
        for word in own.iter().filter_map(Value::as_str) {
            let letters = word.replace(|c: char| !c.is_ascii_alphanumeric(), "").to_lowercase();
            let is_new = names.insert(letters.trim_start_matches('x').to_owned());
            if !(can_be_variant(word) && is_new) {
                return None;
            }
            words.push(word.to_owned());
        }
    }
    (!words.is_empty()).then_some(words)
}

impl<'a> Types<'a> {
    pub fn new() -> Self {
        let (definitions, roots, known) = Default::default();
        Self { definitions, names: Names::without(&RESERVED), roots, known }
    }

    /// The type of `schema`, which is `whole` or a part of it. It is called `owner` and `role`, if it needs
    /// a name and has none.
    pub fn of(
        &mut self,
        (whole, schema): (&'a Value, &'a Value),
        (owner, role): (&'a str, &str),
        is_input: bool,
    ) -> Type {
        let text = whole.to_string();
        let refers_only_to_definitions = text.matches(r#""$ref":"#).count()
            == text.matches(r##""$ref":"#/$defs/"##).count()
                + text.matches(r##""$ref":"#/definitions/"##).count();
        let root = if refers_only_to_definitions {
            *self
                .roots
                .entry(json!([whole["$defs"], whole["definitions"]]).to_string())
                .or_insert(whole)
        } else {
            whole
        };
        let document = &Document::new(root);
        self.convert(
            schema,
            &format!("{owner} {role}"),
            Scope { document, owner, is_input, depth: 0 },
        )
    }

    fn name(&mut self, own: Option<&str>, wish: &str, scope: Scope<'_, '_>) -> String {
        let name = match own.map(pascal) {
            Some(own) if self.names.is_free(&own) => own,
            Some(own) => pascal(&format!("{} {own}", scope.owner)),
            None => pascal(wish),
        };
        self.names.take(&name)
    }

    fn convert(&mut self, mut schema: &'a Value, wish: &str, mut scope: Scope<'a, '_>) -> Type {
        scope.depth += 1;
        let mut all = Vec::new();
        if scope.depth > DEEPEST
            || choices((schema, None), scope.document, &mut { MOST_CHOICES }, &mut all).is_none()
        {
            return Type::Any;
        }
        let is_nullable = all.iter().any(|it| it.kind == "null");
        all.retain(|it| it.kind != "null");
        // A union is known by the definition that it is, under whichever reference it is met.
        let mut own_name = None;
        while let Some((reference, target)) =
            referent(schema, scope.document).filter(|_| all.len() > 1)
        {
            (schema, own_name) = (target, reference.rsplit_once('/').map(|(_, last)| last));
        }
        let kind = match &all[..] {
            [] => return Type::Any,
            [one] => self.single(one, wish, scope),
            _ => self.union(schema, &all, (own_name, wish), scope),
        };
        if is_nullable && kind != Type::Any { Type::Nullable(Box::new(kind)) } else { kind }
    }

    fn define(&mut self, name: &str, schema: &Value, shape: Shape, scope: Scope<'_, '_>) -> Type {
        let docs = description(schema).to_owned();
        self.definitions
            .push((name.to_owned(), Definition { docs, shape, is_input: scope.is_input }));
        Type::Named(name.to_owned())
    }

    fn single(&mut self, choice: &Choice<'a>, wish: &str, scope: Scope<'a, '_>) -> Type {
        let Choice { schema, kind, name } = *choice;
        // A schema of several types is known only as the whole union.
        let is_alone = kinds(schema).iter().filter(|it| **it != "null").count() == 1;
        let key = (&raw const *schema, scope.is_input && kind != "string");
        if let Some(known) = self.known.get(&key).filter(|_| is_alone) {
            return known.clone();
        }
        let note = |types: &mut Self, kind: Type| {
            if is_alone {
                types.known.insert(key, kind.clone());
            }
            kind
        };
        // A list of itself has no name by which it could refer to itself.
        note(self, Type::Any);
        let others = &schema["additionalProperties"];
        let kind = match kind {
            "boolean" => Type::Bool,
            "integer" => Type::Integer(integer(schema)),
            "number" => Type::Float,
            "string" => match words(&[choice]) {
                Some(words) => {
                    let name = self.name(name, wish, scope);
                    self.define(&name, schema, Shape::Words(words), scope)
                }
                None => Type::Text,
            },
            _ if !is_alone && scope.depth > 4 => Type::Any,
            "array" if schema.get("prefixItems").is_some() => Type::List(Box::new(Type::Any)),
            "array" => {
                Type::List(Box::new(self.convert(&schema["items"], &format!("{wish} item"), scope)))
            }
            _ if schema.get("patternProperties").is_some() => Type::Map(Box::new(Type::Any)),
            _ if properties(schema).next().is_none() => {
                Type::Map(Box::new(self.convert(others, &format!("{wish} value"), scope)))
            }
            _ => {
                let name = self.name(name.filter(|_| scope.depth > 1), wish, scope);
                note(self, Type::Named(name.clone()));
                let stem = if scope.depth == 1 && scope.is_input { scope.owner } else { &name };
                let fields = self.fields(schema, stem, scope);
                let others = (others.is_object() || *others == true)
                    .then(|| self.convert(others, &format!("{name} value"), scope));
                self.define(&name, schema, Shape::Struct(fields, others), scope)
            }
        };
        note(self, kind)
    }

    fn fields(&mut self, schema: &'a Value, stem: &str, scope: Scope<'a, '_>) -> Vec<Field> {
        let required: HashSet<_> =
            schema.list("required").iter().filter_map(Value::as_str).collect();
        let mut all: Vec<_> = properties(schema).map(|(name, it)| (&**name, it)).collect();
        let undescribed = required.iter().filter(|name| schema["properties"].get(name).is_none());
        all.extend(undescribed.map(|name| (*name, &Value::Null)));
        all.sort_by_key(|(name, _)| *name);
        let is_open = !matches!(schema["additionalProperties"], Value::Null | Value::Bool(false));
        let mut names = Names::without(if is_open { &["extra"] } else { &[] });
        let names = names.snake_all(&Vec::from_iter(all.iter().map(|(name, _)| *name)));
        let field = |((wire_name, schema), name): ((&str, &'a Value), String)| {
            let kind = self.convert(schema, &format!("{stem} {wire_name}"), scope);
            let (is_required, mut docs) =
                (required.contains(wire_name), description(schema).to_owned());
            let default = schema.get("default");
            if kind == Type::Text && !values(schema).is_empty() {
                docs += &format!("\n\nIt is one of {}.", Value::from(values(schema)));
            }
            docs.extend(
                default.filter(|it| !it.is_null()).map(|it| format!("\n\nThe default is {it}.")),
            );
            let has_own_null = scope.is_input
                && !is_required
                && matches!(kind, Type::Nullable(_))
                && default != Some(&Value::Null);
            Field { name, wire_name: wire_name.to_owned(), docs, kind, is_required, has_own_null }
        };
        all.into_iter().zip(names).map(field).collect()
    }

    fn union(
        &mut self,
        schema: &'a Value,
        all: &[Choice<'a>],
        (own_name, wish): (Option<&str>, &str),
        scope: Scope<'a, '_>,
    ) -> Type {
        let key = (&raw const *schema, scope.is_input);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let texts: Vec<_> = all.iter().filter(|it| it.kind == "string").collect();
        let (words, has) = (words(&texts), |kind: &str| all.iter().any(|it| it.kind == kind));
        let mut integers = all.iter().filter(|it| it.kind == "integer");
        let integer = Type::Integer(if integers.all(|it| integer(it.schema) == "uint64") {
            "uint64"
        } else {
            "int64"
        });
        match () {
            () if texts.len() == all.len() && words.is_none() => return Type::Text,
            () if all.iter().all(|it| it.kind == "boolean") => return Type::Bool,
            () if all.iter().all(|it| it.kind == "integer") => return integer,
            () if all.iter().all(|it| ["integer", "number"].contains(&it.kind)) => {
                return Type::Float;
            }
            () if !scope.is_input && !are_distinct(all) => return Type::Any,
            () => {}
        }
        let name = self.name(own_name, wish, scope);
        self.known.insert(key, Type::Named(name.clone()));
        let text = match words {
            Some(words) if texts.len() == all.len() => {
                return self.define(&name, schema, Shape::Words(words), scope);
            }
            Some(words) => {
                let name = self.name(None, &format!("{name} text"), scope);
                self.define(&name, &Value::Null, Shape::Words(words), scope)
            }
            None => Type::Text,
        };
        let scalars = [
            ("boolean", "Boolean", Type::Bool),
            ("integer", "Integer", integer),
            ("number", "Number", Type::Float),
            ("string", "Text", text),
        ];
        let mut names = Names::default();
        let scalars = scalars.into_iter().filter(|(kind, ..)| has(kind));
        let mut variants: Vec<_> =
            scalars.map(|(_, name, kind)| (names.take(name), kind)).collect();
        for choice in all.iter().filter(|it| ["array", "object"].contains(&it.kind)) {
            let plain = if choice.kind == "array" { "List" } else { "Object" };
            let variant =
                tags(choice.schema).next().map(|(_, tag)| tag).or(choice.name).unwrap_or(plain);
            let variant = names.take(&pascal(variant));
            let inner = Scope { depth: scope.depth + 1, ..scope };
            let kind = self.single(choice, &format!("{name} {variant}"), inner);
            // typify panics on a variant that may be anything.
            variants.push(match (kind, choice.kind) {
                (Type::Any, "array") => (variant, Type::List(Box::new(Type::Any))),
                (Type::Any, _) => (variant, Type::Map(Box::new(Type::Any))),
                (kind, _) => (variant, kind),
            });
        }
        self.define(&name, schema, Shape::Union(variants), scope)
    }
}
