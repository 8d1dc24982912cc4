//! The body of a request: which arguments it has, and how they become its bytes.

mod read;
mod write;
mod xml;

use std::collections::HashMap;

pub(crate) use self::{read::BodyReader, write::Payload};
use crate::{media::Format, style::Style};

/// How a field of a form is written.
#[derive(Default)]
struct Encoding {
    style: Option<Style>,
    media_type: Option<String>,
    is_file: bool,
    /// Whether it is a string that holds text of its media type.
    holds_own_type: bool,
    /// The members that an object may have, if each becomes a field of its own.
    members: Option<Vec<String>>,
}

struct Field {
    argument: String,
    name: String,
    is_required: bool,
}

enum Shape {
    /// Each member of the body is an argument.
    Fields(Vec<Field>),
    /// This argument is the body.
    Whole(String),
}

pub(crate) struct Body {
    format: Format,
    media_type: String,
    shape: Shape,
    encodings: HashMap<String, Encoding>,
    is_required: bool,
    /// The fields of a form that no argument may set.
    reserved: Vec<String>,
}

impl Body {
    pub fn media_type(&self) -> &str {
        &self.media_type
    }

    /// The names of the arguments that it is made of.
    pub fn arguments(&self) -> Vec<&str> {
        match &self.shape {
            Shape::Fields(all) => all.iter().map(|it| &*it.argument).collect(),
            Shape::Whole(whole) => vec![whole],
        }
    }

    /// Whether it cannot be sent without `argument`.
    pub fn needs(&self, argument: &str) -> bool {
        match &self.shape {
            Shape::Fields(all) => all.iter().any(|it| it.is_required && it.argument == argument),
            Shape::Whole(whole) => whole == argument,
        }
    }
}
