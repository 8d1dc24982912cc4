//! Compiles a JSON Schema of any draft into a [`Graph`], in time and memory that are linear in its
//! size, and with no recursion.

use std::{cmp::Ordering, collections::HashMap, sync::Arc};

use mcplane_core::{json::quote, suggest::nearest};
use serde_json::{Number, Value};

use crate::{
    Document,
    document::{id_of, is_draft},
    format,
    graph::{Choices, FEW, Graph, Node, NodeId, Rule, Types, Unit},
    marks,
    number::{self, Float},
    pattern::{MOST_STATES, Pattern},
};

/// Keywords that ask for nothing, or that are read with another.
const ANNOTATIONS: &[&str] = &[
    "title",
    "description",
    "default",
    "examples",
    "deprecated",
    "readOnly",
    "writeOnly",
    "$comment",
    "$anchor",
    "$defs",
    "definitions",
    "contentMediaType",
    "contentEncoding",
    "contentSchema",
    "enumNames",
    "$dynamicAnchor",
    "$recursiveAnchor",
    "$vocabulary",
    "$schema",
    "$id",
    "id",
    "additionalItems",
    "minContains",
    "maxContains",
    "then",
    "else",
];

/// The keywords that are most often misspelt, for a suggestion.
const COMMON: &[&str] = &[
    "type",
    "properties",
    "required",
    "additionalProperties",
    "items",
    "enum",
    "pattern",
    "format",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "description",
];

/// Where a schema comes from, which decides how it is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The server's author has written it, so an unknown keyword is a typing error.
    HandWritten,
    /// Somebody else has, and unknown keywords are ignored.
    Foreign,
    /// It has the fields of a form, whose formats are enforced.
    Form,
    /// It is derived from the type of a handler's arguments. Formats are enforced, those of Rust's numbers
    /// too, and [`marks`] are obeyed.
    Arguments,
    /// It is derived from the type of a result.
    Result,
}

/// What a reference to a draft's own schema stands for.
static ANY_SCHEMA: Value = Value::Bool(true);

struct Compiler<'a> {
    document: Document<'a>,
    origin: Origin,
    /// Whether it only looks for an obstacle, and builds no patterns.
    is_survey: bool,
    /// Whether the keywords beside a `$ref` count for nothing, as they did before draft-07.
    is_old: bool,
    /// The schema with an `$id` that the current one lies in.
    base: &'a Value,
    /// The schema of each node, with its base.
    schemas: Vec<(&'a Value, &'a Value)>,
    ids: HashMap<*const Value, NodeId>,
    patterns: HashMap<&'a str, Arc<Pattern>>,
    pattern_room: usize,
}

impl Graph {
    /// The graph, or the first thing in the schema that it could not enforce.
    pub fn compile(root: &Value, origin: Origin) -> Result<Self, String> {
        let mut graph = Self(Compiler::new(root, origin).nodes()?);
        graph.index();
        graph.find_reaches();
        Ok(graph)
    }

    /// Looks only for such a thing in a foreign schema, and not in its patterns.
    pub fn survey(root: &Value) -> Result<(), String> {
        Compiler { is_survey: true, ..Compiler::new(root, Origin::Foreign) }.nodes().map(drop)
    }

    fn index(&mut self) {
        for id in 0..self.0.len() {
            let is_tag = |field: NodeId| self.0[field].choices().is_some_and(|all| all.len() == 1);
            let tags =
                (0..self.0[id].properties.len()).filter(|at| is_tag(self.0[id].properties[*at].1));
            let (tags, node) = (tags.take(FEW).collect(), &mut self.0[id]);
            node.tags = tags;
            if node.properties.len() > FEW {
                node.places =
                    node.properties.iter().map(|(name, _)| name.clone()).zip(0..).collect();
            }
            if node.required.len() > FEW {
                node.required_set = node.required.iter().cloned().collect();
            }
        }
    }

    /// Works out each node's reach, after those of the nodes that it is made of. Where those lead
    /// back to it, it counts as taking anything.
    fn find_reaches(&mut self) {
        let mut is_seen = vec![false; self.0.len()];
        let mut open: Vec<_> = (0..self.0.len()).map(|id| (id, false)).collect();
        while let Some((id, has_parts)) = open.pop() {
            let (node, of) = (&self.0[id], |id: &NodeId| self.0[*id].reach);
            if has_parts {
                let any = |all: &mut dyn Iterator<Item = Types>| all.fold(Types::NONE, Types::or);
                self.0[id].reach = node.rules.iter().fold(node.types, |reach, rule| match rule {
                    Rule::Values(all) => reach.and(any(&mut all.values.iter().map(Types::of))),
                    Rule::Also(other) => reach.and(of(other)),
                    Rule::Union { branches, .. } => reach.and(any(&mut branches.iter().map(of))),
                    _ => reach,
                });
            } else if !std::mem::replace(&mut is_seen[id], true) {
                open.push((id, true));
                open.extend(node.delegates().map(|part| (part, false)));
            }
        }
    }
}

/// A count, which may be written as `2.0`.
fn count(value: &Value) -> Option<u64> {
    value
        .as_u64()
        .or_else(|| value.as_f64().filter(|it| *it >= 0.0 && it.fract() == 0.0).map(|it| it as u64))
}

/// Says why a keyword cannot be enforced.
fn obstacle(keyword: &str, value: &Value) -> String {
    let advice = match nearest(keyword, COMMON.iter().copied()) {
        Some(meant) if meant != keyword => format!("; did you mean `{meant}`?"),
        _ if keyword.starts_with("pattern") && !cfg!(feature = "fancy-regex") => {
            ". Look-around and Unicode classes need mcplane's `fancy-regex` feature".to_owned()
        }
        _ => String::new(),
    };
    let keyword = keyword.escape_debug().to_string();
    format!("the keyword `{keyword:.60}` with the value {}{advice}", quote(&value.to_string()))
}

impl<'a> Compiler<'a> {
    fn new(root: &'a Value, origin: Origin) -> Self {
        let draft = root.get("$schema").and_then(Value::as_str).unwrap_or_default();
        Self {
            document: Document::new(root),
            origin,
            is_survey: false,
            is_old: ["draft-03", "draft-04", "draft-06"].iter().any(|old| draft.contains(old)),
            base: root,
            schemas: Vec::new(),
            ids: HashMap::new(),
            patterns: HashMap::new(),
            pattern_room: MOST_STATES,
        }
    }

    fn nodes(mut self) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        self.node(self.document.root());
        while let Some(&(schema, base)) = self.schemas.get(nodes.len()) {
            let has_id = id_of(schema).is_some_and(|id| !id.starts_with('#'));
            self.base = if has_id { schema } else { base };
            let node = self.build(schema);
            nodes.push(node.map_err(|cause| format!("its schema cannot be enforced: {cause}"))?);
        }
        Ok(nodes)
    }

    /// The id of a schema's node, which is built in its turn.
    fn node(&mut self, schema: &'a Value) -> NodeId {
        *self.ids.entry(schema).or_insert_with(|| {
            self.schemas.push((schema, self.base));
            self.schemas.len() - 1
        })
    }

    fn build(&mut self, schema: &'a Value) -> Result<Node, String> {
        let mut node = Node { drops_nulls: self.origin == Origin::Arguments, ..Node::default() };
        match schema {
            Value::Bool(true) => {}
            Value::Bool(false) => node.types = Types::NONE,
            Value::Object(keywords) => {
                let only_refers = self.is_old && keywords.contains_key("$ref");
                for (keyword, value) in keywords.iter().filter(|it| !only_refers || it.0 == "$ref")
                {
                    self.keyword(&mut node, schema, keyword, value)
                        .ok_or_else(|| obstacle(keyword, value))?;
                }
            }
            other => {
                return Err(format!("{} stands where a schema should", quote(&other.to_string())));
            }
        }
        Ok(node)
    }

    fn reference(&mut self, reference: &str) -> Option<NodeId> {
        let Some(target) = self.document.resolve_from(self.base, reference) else {
            return is_draft(reference).then(|| self.node(&ANY_SCHEMA));
        };
        let own_base = std::mem::replace(&mut self.base, target.base);
        let node = self.node(target.schema);
        self.base = own_base;
        Some(node)
    }

    fn pattern(&mut self, text: &'a str) -> Option<Arc<Pattern>> {
        if !self.patterns.contains_key(text) {
            let pattern = if self.is_survey {
                Pattern::unbuilt(text)
            } else {
                Pattern::new(text, &mut self.pattern_room)?
            };
            self.patterns.insert(text, Arc::new(pattern));
        }
        self.patterns.get(text).cloned()
    }

    /// Adds what `format` asks for. In a schema that is written by hand, it only annotates.
    fn format(&self, node: &mut Node, schema: &Value, name: &str) {
        if matches!(self.origin, Origin::Arguments | Origin::Form) {
            node.format = format::named(name);
            node.rules.extend(node.format.map(Rule::Format));
            node.rules.extend(Float::of_format(name).map(Rule::Float));
            if node.is_decimal() && schema.get(marks::ANY_PRECISION).is_none() {
                node.rules.push(Rule::ShortDecimal);
            }
        }
        if self.origin == Origin::Arguments {
            let sides = [("minimum", Ordering::Less), ("maximum", Ordering::Greater)];
            let limits = number::range_of(name).into_iter().flat_map(<[Number; 2]>::from);
            for (limit, (stated, beyond)) in limits.zip(sides) {
                if schema.get(stated).is_none() {
                    node.rules.push(Rule::Bound { limit, beyond, exclusive: false });
                }
            }
        }
    }

    fn list(&mut self, schemas: &'a Value) -> Option<Vec<NodeId>> {
        Some(schemas.as_array()?.iter().map(|schema| self.node(schema)).collect())
    }

    /// Adds one keyword to `node`; `None` if it is unknown or its value is wrong.
    fn keyword(
        &mut self,
        node: &mut Node,
        schema: &'a Value,
        keyword: &str,
        value: &'a Value,
    ) -> Option<()> {
        use Ordering::{Greater, Less};
        let bound = |beyond, exclusive| {
            Some(Rule::Bound { limit: value.as_number()?.clone(), beyond, exclusive })
        };
        let length = |beyond, unit| Some(Rule::Length { limit: count(value)?, beyond, unit });
        let rule = match keyword {
            // Some generators write a keyword that is not set as null.
            _ if value.is_null() && keyword != "const" => return Some(()),
            "enum" => Rule::Values(Choices::new(value.as_array()?.clone())),
            "const" => Rule::Values(Choices::new(vec![value.clone()])),
            // Up to draft-04, a flag beside a bound makes it exclusive.
            "minimum" => bound(Less, schema["exclusiveMinimum"] == true)?,
            "maximum" => bound(Greater, schema["exclusiveMaximum"] == true)?,
            "exclusiveMinimum" | "exclusiveMaximum" if value.is_boolean() => return Some(()),
            "exclusiveMinimum" => bound(Less, true)?,
            "exclusiveMaximum" => bound(Greater, true)?,
            "multipleOf" | "divisibleBy" => {
                Rule::MultipleOf(value.as_number().filter(|_| value.as_f64() > Some(0.0))?.clone())
            }
            "minLength" => length(Less, Unit::Characters)?,
            "maxLength" => length(Greater, Unit::Characters)?,
            "minItems" => length(Less, Unit::Items)?,
            "maxItems" => length(Greater, Unit::Items)?,
            "minProperties" => length(Less, Unit::Members)?,
            "maxProperties" => length(Greater, Unit::Members)?,
            "pattern" => Rule::Pattern(self.pattern(value.as_str()?)?),
            "uniqueItems" if value.as_bool()? => Rule::Unique,
            "contains" => Rule::Contains {
                schema: self.node(value),
                least: schema.get("minContains").map_or(Some(1), count)?,
                most: schema.get("maxContains").map_or(Some(u64::MAX), count)?,
            },
            "unevaluatedItems" => Rule::UnevaluatedItems(self.node(value)),
            "extends" if value.is_object() => Rule::Also(self.node(value)),
            "propertyNames" => Rule::Names(self.node(value)),
            "unevaluatedProperties" => Rule::Unevaluated(self.node(value)),
            "$ref" | "$dynamicRef" => Rule::Also(self.reference(value.as_str()?)?),
            "$recursiveRef" => Rule::Also(0),
            "anyOf" | "oneOf" => {
                Rule::Union { branches: self.list(value)?, exactly_one: keyword == "oneOf" }
            }
            "not" => Rule::Not(self.node(value)),
            "if" => Rule::If {
                condition: self.node(value),
                then: schema.get("then").map(|then| self.node(then)),
                otherwise: schema.get("else").map(|otherwise| self.node(otherwise)),
            },
            _ => return self.structure(node, schema, keyword, value),
        };
        node.rules.push(rule);
        Some(())
    }

    /// Adds a keyword that is not exactly one rule.
    fn structure(
        &mut self,
        node: &mut Node,
        schema: &'a Value,
        keyword: &str,
        value: &'a Value,
    ) -> Option<()> {
        match keyword {
            "type" => {
                let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let add = |all: Types, name| Some(all.or(Types::named(name)?));
                // OpenAPI 3.0 has no type `null`, and many servers still write their schemas as it does.
                let is_nullable = self.origin == Origin::Foreign && schema["nullable"] == true;
                let start = if is_nullable { Types::NULL } else { Types::NONE };
                node.types = names.iter().try_fold(start, add)?;
            }
            "properties" => {
                for (name, schema) in value.as_object()? {
                    node.properties.push((name.clone(), self.node(schema)));
                    // So draft-03 has it.
                    if schema["required"] == true {
                        node.required.push(name.clone());
                    }
                }
            }
            "patternProperties" => {
                for (pattern, schema) in value.as_object()? {
                    node.patterns.push((self.pattern(pattern)?, self.node(schema)));
                }
            }
            "dependentRequired" | "dependentSchemas" | "dependencies" => {
                for (name, needs) in value.as_object()? {
                    node.rules.push(match needs {
                        Value::Array(_) => Rule::Depends(name.clone(), strings(needs)?),
                        Value::String(other) => Rule::Depends(name.clone(), vec![other.clone()]),
                        _ => Rule::IfPresent(name.clone(), self.node(needs)),
                    });
                }
            }
            "additionalProperties" => node.additional = Some(self.node(value)),
            "required" if value.is_boolean() => {}
            "required" => node.required.extend(strings(value)?),
            "prefixItems" => node.prefix = self.list(value)?,
            "items" if value.is_array() => {
                node.prefix = self.list(value)?;
                node.items = schema.get("additionalItems").map(|rest| self.node(rest));
            }
            "items" => node.items = Some(self.node(value)),
            "allOf" | "extends" => node.rules.extend(self.list(value)?.into_iter().map(Rule::Also)),
            "format" => self.format(node, schema, value.as_str()?),
            "uniqueItems" => {}
            marks::KEEPS_NULL if self.origin == Origin::Arguments => node.keeps_null = true,
            marks::DROPS_UNKNOWN if self.origin == Origin::Arguments => node.drops_unknown = true,
            marks::ALIASES if self.origin == Origin::Arguments => {
                for (alias, name) in value.as_object()? {
                    node.aliases.push((alias.clone(), name.as_str()?.to_owned()));
                }
            }
            _ if keyword.starts_with("x-") || ANNOTATIONS.contains(&keyword) => {}
            // Draft-03 has this rule, so it may not be ignored.
            "disallow" => return None,
            _ if self.origin == Origin::Foreign => {}
            _ => return None,
        }
        Some(())
    }
}

fn strings(list: &Value) -> Option<Vec<String>> {
    list.as_array()?.iter().map(|name| name.as_str().map(str::to_owned)).collect()
}
