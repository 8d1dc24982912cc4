//! Finds the keys of a document that were meant to say something, and are misspelt or have the wrong kind of value.

use mcplane_core::{json::quote, suggest::misspelt};
use serde_json::Value;

use crate::document::members;

/// What the value of a key must be.
#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Any,
    Flag,
    Count,
    Number,
    Text,
    List,
    Object,
}

/// The keys of one kind of node that shape a request.
pub(crate) type Keys = [(&'static str, Kind)];

pub(crate) const OF_AN_OPERATION: &Keys =
    &[("parameters", Kind::Any), ("requestBody", Kind::Object), ("servers", Kind::Any)];
pub(crate) const OF_A_PARAMETER: &Keys = &[
    ("required", Kind::Flag),
    ("schema", Kind::Any),
    ("content", Kind::Object),
    ("style", Kind::Text),
    ("explode", Kind::Flag),
    ("allowReserved", Kind::Flag),
    ("collectionFormat", Kind::Text),
];
pub(crate) const OF_A_BODY: &Keys = &[("required", Kind::Flag), ("content", Kind::Object)];
pub(crate) const OF_A_MEDIA_TYPE: &Keys = &[("schema", Kind::Any), ("encoding", Kind::Object)];
pub(crate) const OF_A_SCHEMA: &Keys = &[
    ("$ref", Kind::Text),
    ("type", Kind::Any),
    ("format", Kind::Text),
    ("enum", Kind::List),
    ("const", Kind::Any),
    ("nullable", Kind::Flag),
    ("readOnly", Kind::Flag),
    ("allOf", Kind::List),
    ("anyOf", Kind::List),
    ("oneOf", Kind::List),
    ("discriminator", Kind::Any),
    ("minimum", Kind::Number),
    ("maximum", Kind::Number),
    ("exclusiveMinimum", Kind::Any),
    ("exclusiveMaximum", Kind::Any),
    ("multipleOf", Kind::Number),
    ("minLength", Kind::Count),
    ("maxLength", Kind::Count),
    ("pattern", Kind::Text),
    ("items", Kind::Any),
    ("minItems", Kind::Count),
    ("maxItems", Kind::Count),
    ("uniqueItems", Kind::Flag),
    ("properties", Kind::Object),
    ("required", Kind::Any),
    ("additionalProperties", Kind::Any),
    ("minProperties", Kind::Count),
    ("maxProperties", Kind::Count),
];
/// Keys that are common and shape no request, so that they need not be compared with each of those.
const REMARKS: [&str; 7] = ["description", "title", "example", "examples", "default", "name", "in"];

impl Kind {
    /// What `value` should have been, if it is something else.
    fn lacking_in(self, value: &Value) -> Option<&'static str> {
        match self {
            _ if value.is_null() => None,
            Self::Flag if !value.is_boolean() => Some("true or false"),
            Self::Count if !value.is_u64() => Some("a whole number"),
            Self::Number if !value.is_number() => Some("a number"),
            Self::Text if !value.is_string() => Some("a string"),
            Self::List if !value.is_array() => Some("a list"),
            Self::Object if !value.is_object() => Some("an object"),
            _ => None,
        }
    }
}

/// Says of each such key in `node` why it is ignored.
pub(crate) fn ignored<'a>(node: &'a Value, known: &'a Keys) -> impl Iterator<Item = String> + 'a {
    members(node).filter_map(move |(key, value)| {
        if let Some((_, kind)) = known.iter().find(|(name, _)| *name == key) {
            let wanted = kind.lacking_in(value)?;
            return Some(format!("a `{key}` is ignored, since it is not {wanted}"));
        }
        if key.starts_with("x-") || REMARKS.contains(&key) {
            return None;
        }
        let meant = misspelt(key, known.iter().map(|(name, _)| *name))?;
        Some(format!("the key {} is ignored, and may be meant as `{meant}`", quote(key)))
    })
}
