//! What each provider accepts: names, counts, files and schemas.
//!
//! The translation of a request obeys these rules, and `mcplane check` reports what breaks them.
//!
//! A *dialect* is the part of JSON Schema that a provider accepts.
//!
//! | Dialect | What a tool's schema becomes |
//! |---|---|
//! | `Dialect::Plain` | An object at the root, with its references inlined. A pattern that is unanchored or not portable moves into the description |
//! | `Dialect::AnthropicStrict` | Objects that allow no other properties. Bounds move into the description |
//! | `Dialect::OpenAiStrict` | Objects that allow no other properties. Every field is required, and the optional ones may be `null` |
//! | `Dialect::Gemini` | The subset of OpenAPI, which has no references and no unions with `null` |
//!
//! Any rule that a dialect cannot express moves into the description, and the host still enforces it.
//! `HttpModel::strict` chooses the dialect that `Api::strict_dialect` returns. If that dialect cannot express
//! a tool's schema at all, as with a map, the tool is sent as `Plain`.

use std::collections::HashSet;

use mcplane_core::types::JsonObject;
use regex_syntax::ast::{self, AssertionKind, Ast, ClassSetItem, GroupKind};
use serde_json::Value;

use super::Api;

/// A provider's form of JSON Schema.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Dialect {
    /// What Anthropic, OpenAI and llama.cpp take when they enforce nothing: a plain object at the
    /// root, with references inlined unless they recur.
    Plain,
    /// Anthropic's strict mode: closed objects, and no bounds or recursion.
    AnthropicStrict,
    /// OpenAI's strict mode: closed objects, with every field required and optional ones nullable.
    OpenAiStrict,
    /// The OpenAPI subset of Gemini's `parameters`.
    Gemini,
}

/// A name is made of ASCII letters, digits and some punctuation.
#[derive(Clone, Copy)]
pub(crate) struct NameRule {
    pub longest: usize,
    pub punctuation: &'static str,
    /// Whether it must begin with a letter or `_`.
    pub begins_with_letter: bool,
}

impl NameRule {
    pub fn allows(self, c: char) -> bool {
        c.is_ascii_alphanumeric() || self.punctuation.contains(c)
    }

    pub fn allows_first(self, c: char) -> bool {
        !self.begins_with_letter || c.is_ascii_alphabetic() || c == '_'
    }

    pub fn accepts(self, name: &str) -> bool {
        name.len() <= self.longest
            && name.starts_with(|c| self.allows_first(c))
            && name.chars().all(|c| self.allows(c))
    }
}

/// What one request to a provider may hold.
pub(crate) struct Provider {
    pub name: &'static str,
    /// Its word on the command line.
    pub id: &'static str,
    pub tool_name: NameRule,
    pub property_name: NameRule,
    pub call_id: NameRule,
    pub most_tools: usize,
    pub highest_temperature: f64,
    pub most_stop_sequences: usize,
    pub request_bytes: usize,
    pub most_files: usize,
    /// The most pixels on either side of an image.
    pub longest_side: usize,
    /// With more files than the first number, no side may be longer than the second.
    pub longest_side_among_many: (usize, usize),
    pub takes_gifs: bool,
    pub takes_animations: bool,
}

const UNLIMITED: usize = usize::MAX;
const IDENTIFIER: NameRule = NameRule { longest: 64, punctuation: "_-", begins_with_letter: false };

const ANTHROPIC: Provider = Provider {
    name: "Anthropic",
    id: "anthropic",
    tool_name: IDENTIFIER,
    property_name: NameRule { punctuation: "_.-", ..IDENTIFIER },
    call_id: IDENTIFIER,
    most_tools: UNLIMITED,
    highest_temperature: 1.0,
    most_stop_sequences: UNLIMITED,
    request_bytes: 32_000_000,
    most_files: 100,
    longest_side: 8000,
    longest_side_among_many: (20, 2000),
    takes_gifs: true,
    takes_animations: true,
};

const OPENAI_RESPONSES: Provider = Provider {
    name: "OpenAI",
    id: "openai",
    tool_name: IDENTIFIER,
    // OpenAI has no rule of its own, but routers serve Anthropic's models through its APIs.
    property_name: ANTHROPIC.property_name,
    call_id: IDENTIFIER,
    most_tools: UNLIMITED,
    highest_temperature: 2.0,
    most_stop_sequences: 0,
    request_bytes: 50_000_000,
    most_files: 500,
    longest_side: UNLIMITED,
    longest_side_among_many: (UNLIMITED, UNLIMITED),
    takes_gifs: true,
    takes_animations: false,
};

const OPENAI_CHAT: Provider = Provider {
    name: "OpenAI's Chat Completions API",
    call_id: NameRule { longest: 40, ..IDENTIFIER },
    most_tools: 128,
    most_stop_sequences: 4,
    ..OPENAI_RESPONSES
};

const GEMINI: Provider = Provider {
    name: "Gemini",
    id: "gemini",
    tool_name: NameRule { begins_with_letter: true, ..IDENTIFIER },
    property_name: NameRule { longest: 64, punctuation: "_", begins_with_letter: true },
    most_tools: 512,
    most_stop_sequences: 5,
    request_bytes: 20_000_000,
    most_files: 3000,
    takes_gifs: false,
    ..OPENAI_CHAT
};

pub(crate) const PROVIDERS: [&Provider; 4] = [&ANTHROPIC, &OPENAI_RESPONSES, &OPENAI_CHAT, &GEMINI];

impl Provider {
    /// Gemini has no wire format of its own here, so its dialect identifies it.
    pub fn of(api: Api, dialect: Dialect) -> &'static Self {
        match (api, dialect) {
            (Api::Anthropic, _) => &ANTHROPIC,
            (Api::OpenAiResponses, _) => &OPENAI_RESPONSES,
            (Api::OpenAiChat, Dialect::Gemini) => &GEMINI,
            (Api::OpenAiChat, _) => &OPENAI_CHAT,
        }
    }
}

/// Anthropic's limits on the strict tools of one request, taken together.
pub(crate) mod anthropic_strict {
    pub const TOOLS: usize = 20;
    pub const OPTIONAL_PROPERTIES: usize = 24;
    pub const UNIONS: usize = 16;
}

/// OpenAI's limits on each strict schema.
pub(crate) mod openai_strict {
    pub const LEVELS: usize = 10;
    pub const PROPERTIES: usize = 5000;
    pub const ENUM_VALUES: usize = 1000;
    /// In all property names and enum values.
    pub const CHARACTERS: usize = 120_000;
    /// An enum with more values than the first number may have as many characters as the second.
    pub const LARGE_ENUM: (usize, usize) = (250, 15_000);
}

/// OpenAI refuses these at the root of a schema, and Anthropic refuses the unions.
pub(crate) const NOT_AT_THE_ROOT: [&str; 7] =
    ["allOf", "anyOf", "oneOf", "$ref", "not", "enum", "const"];
pub(crate) const TYPES: [&str; 7] =
    ["object", "array", "string", "integer", "number", "boolean", "null"];

/// Whether `value` is what JSON Schema 2020-12 wants under `keyword`, which Anthropic and OpenAI
/// check. It is `None` for a keyword that is not passed on to a provider.
pub(crate) fn is_well_formed(keyword: &str, value: &Value) -> Option<bool> {
    let is_schema = |value: &Value| value.is_object() || value.is_boolean();
    let is_type = |value: &Value| value.as_str().is_some_and(|name| TYPES.contains(&name));
    let is_set_of = |is_item: &dyn Fn(&Value) -> bool| {
        let mut seen = HashSet::new();
        value.as_array().is_some_and(|all| all.iter().all(|it| is_item(it) && seen.insert(it)))
    };
    let has_items = value.as_array().is_some_and(|all| !all.is_empty());
    Some(match keyword {
        "type" => is_type(value) || (has_items && is_set_of(&is_type)),
        "required" => is_set_of(&Value::is_string),
        "enum" => has_items,
        "examples" => value.is_array(),
        "const" | "default" => true,
        "$ref" | "title" | "description" | "format" | "pattern" | "contentEncoding"
        | "contentMediaType" => value.is_string(),
        "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" => value.is_number(),
        "multipleOf" => value.as_f64().is_some_and(|it| it > 0.0),
        "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties" | "maxProperties"
        | "minContains" | "maxContains" => {
            value.as_f64().is_some_and(|it| it >= 0.0 && it.fract() == 0.0)
        }
        "uniqueItems" | "deprecated" | "readOnly" | "writeOnly" => value.is_boolean(),
        "properties" | "patternProperties" => value.is_object(),
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => has_items,
        "items"
        | "additionalProperties"
        | "unevaluatedProperties"
        | "propertyNames"
        | "contains"
        | "not"
        | "if"
        | "then"
        | "else" => is_schema(value),
        _ => return None,
    })
}

/// Whether every provider's engine reads `pattern`. Between them, they lack lookaround,
/// backreferences, Unicode classes, flags, named groups and operations on classes.
pub(crate) fn is_portable_pattern(pattern: &str) -> bool {
    const LONGEST: usize = 4096;
    struct Portable;

    impl ast::Visitor for Portable {
        type Output = ();
        type Err = ();

        fn finish(self) -> Result<(), ()> {
            Ok(())
        }

        fn visit_pre(&mut self, node: &Ast) -> Result<(), ()> {
            use AssertionKind::{EndLine, NotWordBoundary, StartLine, WordBoundary};
            let is_portable = match node {
                Ast::Flags(_) | Ast::ClassUnicode(_) => false,
                Ast::Literal(it) => !matches!(it.kind, ast::LiteralKind::HexBrace(_)),
                Ast::Assertion(it) => {
                    matches!(it.kind, StartLine | EndLine | WordBoundary | NotWordBoundary)
                }
                Ast::Group(group) => match &group.kind {
                    GroupKind::CaptureIndex(_) => true,
                    GroupKind::NonCapturing(flags) => flags.items.is_empty(),
                    GroupKind::CaptureName { .. } => false,
                },
                _ => true,
            };
            if is_portable { Ok(()) } else { Err(()) }
        }

        fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), ()> {
            use ClassSetItem::{Ascii, Bracketed, Unicode};
            if matches!(item, Ascii(_) | Bracketed(_) | Unicode(_)) { Err(()) } else { Ok(()) }
        }

        fn visit_class_set_binary_op_pre(&mut self, _: &ast::ClassSetBinaryOp) -> Result<(), ()> {
            Err(())
        }
    }

    let parse = || ast::parse::ParserBuilder::new().nest_limit(64).build().parse(pattern).ok();
    pattern.len() <= LONGEST && parse().is_some_and(|tree| ast::visit(&tree, Portable).is_ok())
}

/// llama.cpp refuses a whole request for a pattern that is not anchored.
pub(crate) fn is_anchored(pattern: &str) -> bool {
    pattern.starts_with('^') && pattern.ends_with('$')
}

pub(crate) fn has_type(schema: &JsonObject, kind: &str) -> bool {
    schema.get("type").is_some_and(|it| {
        it == kind || it.as_array().is_some_and(|all| all.iter().any(|it| it == kind))
    })
}

/// OpenAI and Gemini refuse an array that does not say what is in it.
pub(crate) fn lacks_items(schema: &JsonObject) -> bool {
    has_type(schema, "array") && !schema.contains_key("items")
}

/// Gemini and the strict modes refuse a `required` that names a property which is not declared.
pub(crate) fn requires_undeclared(schema: &JsonObject) -> bool {
    let names = schema.get("required").and_then(Value::as_array).into_iter().flatten();
    let is_declared = |name| schema.get("properties").is_some_and(|all| all.get(name).is_some());
    names.filter_map(Value::as_str).any(|name: &str| !is_declared(name))
}

impl Dialect {
    /// Whether the dialect has `keyword` with this value, which is well formed.
    pub(crate) fn takes(self, keyword: &str, value: &Value) -> bool {
        const ALL_TAKE: [&str; 8] =
            ["type", "properties", "required", "items", "enum", "anyOf", "description", "title"];
        const FORMATS: [&str; 9] =
            ["date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"];
        let text = value.as_str().unwrap_or_default();
        let is_plain_pattern = |it: &str| is_anchored(it) && is_portable_pattern(it);
        match (self, keyword) {
            (Self::Plain, "pattern") => is_plain_pattern(text),
            (Self::Plain, "patternProperties") => {
                value.as_object().is_some_and(|all| all.keys().all(|it| is_portable_pattern(it)))
            }
            (Self::Plain, _) => true,
            (Self::Gemini, "enum") => value.as_array().is_some_and(|all| {
                all.iter().all(|it| it.as_str().is_some_and(|it| !it.is_empty()))
            }),
            (Self::Gemini, "format") => text == "date-time",
            (Self::Gemini, "pattern") => is_portable_pattern(text),
            (Self::Gemini, "minLength" | "maxLength")
            | (
                Self::Gemini | Self::OpenAiStrict,
                "minimum" | "maximum" | "minItems" | "maxItems",
            )
            | (Self::OpenAiStrict, "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf") => true,
            (Self::AnthropicStrict, "format") if text == "uri" => true,
            (_, "format") => FORMATS.contains(&text),
            _ => ALL_TAKE.contains(&keyword),
        }
    }
}
