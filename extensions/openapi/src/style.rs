//! Writes a value in a parameter's style.

use mcplane_core::json::quote;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// What `allowReserved` leaves as it is, less the characters that end or part a query's parameters.
const HARMLESS: &AsciiSet = &UNRESERVED
    .remove(b':')
    .remove(b'/')
    .remove(b'@')
    .remove(b'!')
    .remove(b'$')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b',')
    .remove(b'[')
    .remove(b']');

/// How text is kept from being read as anything but a value.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Escape {
    Percent,
    PercentKeepingReserved,
    /// For a variable that stands for several steps of a path.
    PercentKeepingSlashes,
    /// For a header or a part of a multipart body.
    Nothing,
}

impl Escape {
    pub fn apply(self, text: &str) -> String {
        match self {
            Self::Percent => utf8_percent_encode(text, UNRESERVED).to_string(),
            Self::PercentKeepingReserved => {
                // What is encoded already stays as it is.
                let mut pieces = text.split('%');
                let mut out =
                    utf8_percent_encode(pieces.next().unwrap_or_default(), HARMLESS).to_string();
                for piece in pieces {
                    let digits = piece.as_bytes().first_chunk::<2>();
                    let is_encoded = digits.is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit));
                    out += if is_encoded { "%" } else { "%25" };
                    out.extend(utf8_percent_encode(piece, HARMLESS));
                }
                out
            }
            Self::PercentKeepingSlashes => {
                Vec::from_iter(text.split('/').map(|step| Self::Percent.apply(step))).join("/")
            }
            Self::Nothing => text.to_owned(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// `simple` in a path or header, and `form` elsewhere.
    Plain,
    Label,
    Matrix,
    DeepObject,
    /// The value's JSON text.
    Json,
}

#[derive(Clone, Copy)]
pub(crate) struct Style {
    form: Form,
    explodes: bool,
    /// What parts the items of a list that does not explode.
    delimiter: char,
}

/// A string as it is, a number with no exponent, and any other value as JSON.
pub(crate) fn plain(value: &Value) -> String {
    match value.as_f64() {
        Some(number) if value.is_f64() => number.to_string(),
        _ => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
    }
}

/// Says in the `schema` of a list or an object what its items or members cannot contain in `style`.
pub(crate) fn restrict_items(schema: &mut Value, style: Style) {
    let Some(delimiter) = style.forbidden() else { return };
    let restrict = |item: &mut Value| {
        if item["type"] == "string" && item.get("enum").or(item.get("pattern")).is_none() {
            item["pattern"] = format!("^[^{delimiter}]*$").into();
        }
    };
    if let Some(items) = schema.get_mut("items") {
        restrict(items);
    }
    if let Some(Value::Object(members)) = schema.get_mut("properties") {
        members.values_mut().for_each(restrict);
    }
}

/// The items of a list, or any other value as the only item.
pub(crate) fn one_or_many(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Refuses an object with a member that is not `allowed`, where each would become a pair of its own.
pub(crate) fn check_members(value: &Value, allowed: Option<&[String]>) -> Result<(), String> {
    let (Some(members), Some(allowed)) = (value.as_object(), allowed) else { return Ok(()) };
    match members.keys().find(|key| !allowed.contains(key)) {
        Some(key) => Err(format!("it has no member {}", quote(key))),
        None => Ok(()),
    }
}

impl Style {
    pub const JSON: Self = Self { form: Form::Json, explodes: false, delimiter: ',' };
    pub const FORM: Self = Self { form: Form::Plain, explodes: true, delimiter: ',' };

    /// The style of a parameter or a form's field. Those that are sent as pairs explode by default.
    pub fn read(node: &Value, is_swagger: bool, has_pairs: bool) -> Result<Self, String> {
        let (key, default) = match (is_swagger, has_pairs) {
            (true, _) => ("collectionFormat", "csv"),
            (false, true) => ("style", "form"),
            (false, false) => ("style", "simple"),
        };
        let (form, explodes, delimiter) = match node[key].as_str().unwrap_or(default) {
            "simple" | "csv" => (Form::Plain, false, ','),
            "form" | "multi" | "cookie" => (Form::Plain, has_pairs, ','),
            "spaceDelimited" | "ssv" => (Form::Plain, false, ' '),
            "pipeDelimited" | "pipes" => (Form::Plain, false, '|'),
            "tabDelimited" | "tsv" => (Form::Plain, false, '\t'),
            "label" if !has_pairs => (Form::Label, false, ','),
            "matrix" if !has_pairs => (Form::Matrix, false, ','),
            "deepObject" if has_pairs => (Form::DeepObject, true, ','),
            other => return Err(format!("the style {} cannot be used there", quote(other))),
        };
        Ok(Self { form, explodes: node["explode"].as_bool().unwrap_or(explodes), delimiter })
    }

    /// Whether an empty list or object is written as nothing at all.
    pub fn drops_empty(self) -> bool {
        self.form != Form::Json
    }

    /// What parts the items of a list, if an item cannot contain it.
    pub fn forbidden(self) -> Option<char> {
        Some(self.delimiter).filter(|it| *it != ',' && !self.explodes)
    }

    /// Whether the members of an object become pairs under their own names.
    pub fn spreads_members(self) -> bool {
        self.form == Form::Plain && self.explodes
    }

    /// The value as one text, with `delimiter` between its items.
    fn joined(self, value: &Value, delimiter: char, escape: Escape) -> Result<String, String> {
        // A comma within an item is escaped, and so differs from those between items. Others cannot.
        let is_ambiguous = |text: &str| delimiter != ',' && text.contains(delimiter);
        let item = |text: &str| {
            if is_ambiguous(text) {
                Err(format!("an item cannot contain {delimiter:?}, which separates the items"))
            } else {
                Ok(escape.apply(text))
            }
        };
        let delimiter =
            if delimiter == ',' { ",".to_owned() } else { escape.apply(&delimiter.to_string()) };
        let between = if self.explodes { "=" } else { &delimiter };
        let items: Result<Vec<_>, String> = match value {
            _ if self.form == Form::Json => return Ok(escape.apply(&value.to_string())),
            Value::Array(items) => items.iter().map(|it| item(&plain(it))).collect(),
            Value::Object(members) => members
                .iter()
                .map(|(key, it)| Ok(format!("{}{between}{}", item(key)?, item(&plain(it))?)))
                .collect(),
            one => return Ok(escape.apply(&plain(one))),
        };
        Ok(items?.join(&delimiter))
    }

    /// The value as it stands in a path or a header.
    pub fn text(self, name: &str, value: &Value, escape: Escape) -> Result<String, String> {
        match self.form {
            Form::Label => {
                let delimiter = if self.explodes { '.' } else { ',' };
                Ok(format!(".{}", self.joined(value, delimiter, escape)?))
            }
            Form::Matrix => {
                let pair = |(name, value): (String, String)| {
                    if value.is_empty() { format!(";{name}") } else { format!(";{name}={value}") }
                };
                Ok(self.pairs(name, value, escape)?.into_iter().map(pair).collect())
            }
            _ => self.joined(value, self.delimiter, escape),
        }
    }

    /// The value as the names and values of a query, a cookie or a form.
    pub fn pairs(
        self,
        name: &str,
        value: &Value,
        escape: Escape,
    ) -> Result<Vec<(String, String)>, String> {
        let key = |key: &str| match escape {
            Escape::Nothing => key.to_owned(),
            _ => Escape::Percent.apply(key),
        };
        let pair = |name: &str, value: &Value| (key(name), escape.apply(&plain(value)));
        Ok(match value {
            _ if self.form == Form::DeepObject => {
                let mut pairs = Vec::new();
                leaves(name.to_owned(), value, &mut |name, leaf| pairs.push(pair(name, leaf)));
                pairs
            }
            Value::Array(items) if self.explodes => items.iter().map(|it| pair(name, it)).collect(),
            Value::Object(all) if self.explodes => {
                let each = all.iter().flat_map(|(own, member)| {
                    one_or_many(member).iter().filter(|it| !it.is_null()).map(move |it| (own, it))
                });
                each.map(|(own, it)| pair(own, it)).collect()
            }
            _ => vec![(key(name), self.joined(value, self.delimiter, escape)?)],
        })
    }
}

/// Visits each scalar in `value` with a name such as `filter[tags][0]`.
fn leaves(name: String, value: &Value, visit: &mut dyn FnMut(&str, &Value)) {
    match value {
        Value::Array(items) => {
            for (it, at) in items.iter().zip(0..) {
                leaves(format!("{name}[{at}]"), it, visit);
            }
        }
        Value::Object(members) => {
            for (key, it) in members.iter() {
                leaves(format!("{name}[{key}]"), it, visit);
            }
        }
        Value::Null => visit(&name, &"".into()),
        leaf => visit(&name, leaf),
    }
}
