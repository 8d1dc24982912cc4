//! Compiles a schema into a graph of nodes that can be walked quickly.

use std::{cmp::Ordering, collections::HashMap};

use regex_lite::Regex;
use serde_json::{Number, Value};

use super::{number, reading};

pub(super) type NodeId = usize;

/// A set of JSON types.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Types(u8);

impl Types {
    pub const NAMES: [&str; 7] =
        ["null", "boolean", "integer", "number", "string", "array", "object"];
    pub const NONE: Self = Self(0);
    pub const NULL: Self = Self(1);
    pub const INTEGER: Self = Self(1 << 2);
    /// Numbers with a fraction. The type `number` is these and the integers.
    pub const FRACTION: Self = Self(1 << 3);
    pub const STRING: Self = Self(1 << 4);
    const ANY: Self = Self(0x7f);

    pub fn of(value: &Value) -> Self {
        Self(
            1 << match value {
                Value::Null => 0,
                Value::Bool(_) => 1,
                Value::Number(number) if number::is_whole(number) => 2,
                Value::Number(_) => 3,
                Value::String(_) => 4,
                Value::Array(_) => 5,
                Value::Object(_) => 6,
            },
        )
    }

    fn named(name: &Value) -> Option<Self> {
        let bit = Self(1 << Self::NAMES.iter().position(|known| name == known)?);
        Some(if bit == Self::FRACTION { bit.or(Self::INTEGER) } else { bit })
    }

    pub fn has(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let named = move |(bit, name): (usize, &'static str)| {
            let implied = name == "integer" && self.has(Self::FRACTION);
            (self.has(Self(1 << bit)) && !implied).then_some(name)
        };
        Self::NAMES.into_iter().enumerate().filter_map(named)
    }
}

impl Default for Types {
    fn default() -> Self {
        Self::ANY
    }
}

/// One schema.
#[derive(Default)]
pub(super) struct Node {
    /// What its `type` keyword admits.
    pub types: Types,
    /// What can pass it at all, its unions and constants considered.
    pub reach: Types,
    pub properties: Vec<(String, NodeId)>,
    pub patterns: Vec<(Regex, NodeId)>,
    pub additional: Option<NodeId>,
    pub required: Vec<String>,
    /// Whether null for an optional member means "absent" even if the member's type takes null.
    pub drops_nulls: bool,
    /// Whether null is passed on all the same, where this is the schema of such a member.
    pub keeps_null: bool,
    /// The real name of each alias of a member or a variant.
    pub aliases: Vec<(String, String)>,
    pub prefix: Vec<NodeId>,
    pub items: Option<NodeId>,
    pub rules: Vec<Rule>,
}

/// What a length counts.
#[derive(Clone, Copy)]
pub(super) enum Unit {
    Characters,
    Items,
    Members,
}

pub(super) enum Rule {
    Values(Vec<Value>),
    /// A number must not lie on this side of the limit, nor on it if that is `exclusive`.
    Bound {
        limit: Number,
        beyond: Ordering,
        exclusive: bool,
    },
    Length {
        limit: u64,
        beyond: Ordering,
        unit: Unit,
    },
    MultipleOf(Number),
    Pattern(Regex),
    Unique,
    Contains(NodeId),
    Names(NodeId),
    Depends(String, Vec<String>),
    /// A `$ref`, or one part of an `allOf`.
    Also(NodeId),
    Union {
        branches: Vec<NodeId>,
        exactly_one: bool,
    },
    Not(NodeId),
    If {
        condition: NodeId,
        then: Option<NodeId>,
        otherwise: Option<NodeId>,
    },
    Unevaluated(NodeId),
}

impl Node {
    pub fn property(&self, name: &str) -> Option<NodeId> {
        self.properties.iter().find(|(known, _)| known == name).map(|(_, node)| *node)
    }

    /// The schemas that `properties` and `patternProperties` give to the member `name`.
    pub fn declared(&self, name: &str) -> impl Iterator<Item = NodeId> {
        let matching = self.patterns.iter().filter(move |(pattern, _)| pattern.is_match(name));
        self.property(name).into_iter().chain(matching.map(|(_, node)| *node))
    }

    pub fn item(&self, index: usize) -> Option<NodeId> {
        self.prefix.get(index).copied().or(self.items)
    }
}

/// The nodes of a schema, the root first.
pub(super) struct Graph(pub Vec<Node>);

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
    "enumNames",
    "then",
    "else",
];

struct Compiler<'a> {
    root: &'a Value,
    derived: bool,
    nodes: Vec<Node>,
    compiled: HashMap<*const Value, NodeId>,
    obstacle: Option<String>,
}

impl Graph {
    /// A node, and those that it refers to or is made of, a few steps deep.
    pub fn parts(&self, id: NodeId) -> impl Iterator<Item = &Node> {
        let next = |node: &&Node| {
            node.rules
                .iter()
                .find_map(|rule| if let Rule::Also(id) = rule { Some(&self.0[*id]) } else { None })
        };
        std::iter::successors(Some(&self.0[id]), next).take(4)
    }

    /// The member of `value` that marks it as another variant than the branch `id`, and the constant
    /// that this branch has there. Such a branch need not be looked into.
    pub fn wrong_tag(&self, id: NodeId, value: &Value) -> Option<(&str, &Value)> {
        let members = value.as_object()?;
        self.parts(id).flat_map(|node| &node.properties).find_map(|(name, field)| {
            let constant = self.0[*field].rules.iter().find_map(|rule| match rule {
                Rule::Values(values) if values.len() == 1 => values.first(),
                _ => None,
            })?;
            (!number::equal(members.get(name)?, constant)).then_some((name.as_str(), constant))
        })
    }

    /// The graph, and the first thing in the schema that it does not enforce.
    pub fn compile(root: &Value, derived: bool) -> (Self, Option<String>) {
        let mut compiler =
            Compiler { root, derived, nodes: Vec::new(), compiled: HashMap::new(), obstacle: None };
        compiler.node(root);
        (Self(compiler.nodes), compiler.obstacle)
    }
}

impl<'a> Compiler<'a> {
    fn node(&mut self, schema: &'a Value) -> NodeId {
        if let Some(id) = self.compiled.get(&std::ptr::from_ref(schema)) {
            return *id;
        }
        let id = self.nodes.len();
        self.compiled.insert(schema, id);
        self.nodes.push(Node::default());
        let mut node = Node { drops_nulls: self.derived, ..Node::default() };
        match schema {
            Value::Bool(true) => {}
            Value::Bool(false) => node.types = Types::NONE,
            Value::Object(keywords) => {
                for (keyword, value) in keywords {
                    if self.keyword(&mut node, schema, keyword, value).is_none() {
                        let value = mcplane_core::json::quote(&value.to_string());
                        self.refuse(format!("the keyword `{keyword}` with the value {value}"));
                    }
                }
            }
            other => self.refuse(format!("{other} stands where a schema should")),
        }
        node.reach = self.reach(&node);
        self.nodes[id] = node;
        id
    }

    fn refuse(&mut self, obstacle: String) {
        self.obstacle.get_or_insert(obstacle);
    }

    fn reach(&self, node: &Node) -> Types {
        let of = |id: &NodeId| self.nodes[*id].reach;
        node.rules.iter().fold(node.types, |reach, rule| match rule {
            Rule::Values(all) => reach.and(all.iter().map(Types::of).fold(Types::NONE, Types::or)),
            Rule::Also(other) => reach.and(of(other)),
            Rule::Union { branches, .. } => {
                reach.and(branches.iter().map(of).fold(Types::NONE, Types::or))
            }
            _ => reach,
        })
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
        let length = |beyond, unit| Some(Rule::Length { limit: value.as_u64()?, beyond, unit });
        let rule = match keyword {
            "enum" => Rule::Values(value.as_array()?.clone()),
            "const" => Rule::Values(vec![value.clone()]),
            "minimum" => bound(Less, false)?,
            "maximum" => bound(Greater, false)?,
            "exclusiveMinimum" => bound(Less, true)?,
            "exclusiveMaximum" => bound(Greater, true)?,
            "multipleOf" if value.as_f64()? > 0.0 => Rule::MultipleOf(value.as_number()?.clone()),
            "minLength" => length(Less, Unit::Characters)?,
            "maxLength" => length(Greater, Unit::Characters)?,
            "minItems" => length(Less, Unit::Items)?,
            "maxItems" => length(Greater, Unit::Items)?,
            "minProperties" => length(Less, Unit::Members)?,
            "maxProperties" => length(Greater, Unit::Members)?,
            "pattern" => Rule::Pattern(Regex::new(value.as_str()?).ok()?),
            "uniqueItems" if value.as_bool()? => Rule::Unique,
            "contains" => Rule::Contains(self.node(value)),
            "propertyNames" => Rule::Names(self.node(value)),
            "unevaluatedProperties" => Rule::Unevaluated(self.node(value)),
            "$ref" => Rule::Also(self.node(self.root.pointer(value.as_str()?.strip_prefix('#')?)?)),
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
        schema: &Value,
        keyword: &str,
        value: &'a Value,
    ) -> Option<()> {
        match keyword {
            "type" => {
                let names = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
                let add = |all: Types, name| Some(all.or(Types::named(name)?));
                node.types = names.iter().try_fold(Types::NONE, add)?;
            }
            "properties" => {
                for (name, schema) in value.as_object()? {
                    node.properties.push((name.clone(), self.node(schema)));
                }
            }
            "patternProperties" => {
                for (pattern, schema) in value.as_object()? {
                    node.patterns.push((Regex::new(pattern).ok()?, self.node(schema)));
                }
            }
            "dependentRequired" => {
                for (name, others) in value.as_object()? {
                    node.rules.push(Rule::Depends(name.clone(), strings(others)?));
                }
            }
            "additionalProperties" => node.additional = Some(self.node(value)),
            "required" => node.required = strings(value)?,
            "prefixItems" => node.prefix = self.list(value)?,
            "items" => node.items = Some(self.node(value)),
            "allOf" => node.rules.extend(self.list(value)?.into_iter().map(Rule::Also)),
            "format" => {
                let range = number::range_of(value.as_str()?).filter(|_| self.derived);
                let sides = [("minimum", Ordering::Less), ("maximum", Ordering::Greater)];
                let limits = range.into_iter().flat_map(<[Number; 2]>::from);
                for (limit, (stated, beyond)) in limits.zip(sides) {
                    if schema.get(stated).is_none() {
                        node.rules.push(Rule::Bound { limit, beyond, exclusive: false });
                    }
                }
            }
            "$schema"
                if ["/2020-12/", "/draft-07/"].iter().any(|d| value.to_string().contains(d)) => {}
            "$id" if std::ptr::eq(schema, self.root) => {}
            "uniqueItems" => {}
            reading::KEEPS_NULL if self.derived => node.keeps_null = true,
            reading::ALIASES if self.derived => {
                for (alias, name) in value.as_object()? {
                    node.aliases.push((alias.clone(), name.as_str()?.to_owned()));
                }
            }
            _ if keyword.starts_with("x-") || ANNOTATIONS.contains(&keyword) => {}
            _ => return None,
        }
        Some(())
    }
}

fn strings(list: &Value) -> Option<Vec<String>> {
    list.as_array()?.iter().map(|name| name.as_str().map(str::to_owned)).collect()
}
