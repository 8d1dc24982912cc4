//! Reads parts of a JSON text without building a tree.

mod scanner;

use std::borrow::Cow;

use serde_json::Value;

pub use self::scanner::{Fault, Scanner, plain_run};

/// Calls `visit` with the name and raw value of each member of the object `text`.
///
/// Members that come before a fault are visited, and `null` is a value like any other.
pub fn members<'a>(text: &'a str, visit: &mut dyn FnMut(&str, &'a str)) -> Result<(), Fault> {
    let mut scanner = Scanner::new(text, usize::MAX);
    scanner.object(|scanner, name| scanner.raw().map(|raw| visit(name, raw)))?;
    scanner.end()
}

/// The raw value of one member of the object `text`.
pub fn member<'a>(text: &'a str, wanted: &str) -> Option<&'a str> {
    let mut found = None;
    members(text, &mut |name, value| {
        if name == wanted {
            found = Some(value);
        }
    })
    .ok()?;
    found
}

/// The string that the raw value `raw` spells, if it is a string.
pub fn string(raw: &str) -> Option<Cow<'_, str>> {
    let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
    if plain_run(inner.as_bytes()) < inner.len() {
        serde_json::from_str(raw).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(inner))
    }
}

/// Quotes a peer's text for a message or log: cut to a readable length, controls escaped.
pub fn quote(text: &str) -> String {
    match text.char_indices().nth(200) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Escapes what could drive a terminal or reorder its text, and keeps newlines and tabs.
pub fn printable(text: &str) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}

/// Decodes by way of a tree. That is slower than reading the text directly, and it saves a second
/// decoder for each type, so it is for what is seldom read.
pub fn decode<T: serde::de::DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    serde_json::from_value(serde_json::from_str(text)?)
}

/// Whether a person who reads a text cannot see `c`, though a model can.
pub fn is_invisible(c: char) -> bool {
    let hides = matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e0fff}');
    hides || (c.is_control() && c != '\n' && c != '\t')
}

/// The same JSON text, with each invisible character written as an escape.
pub fn visible(json: &str) -> String {
    let mut out = String::with_capacity(json.len());
    for c in json.chars() {
        match is_invisible(c) {
            true => {
                out.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")))
            }
            false => out.push(c),
        }
    }
    out
}

/// `value` with sorted keys and `1.0` as `1`, so that equal values have equal texts.
pub fn settled(mut value: Value) -> Value {
    fn settle(value: &mut Value) {
        match value {
            Value::Number(number)
                if let Some(float) =
                    number.as_f64().filter(|it| number.is_f64() && it.fract() == 0.0) =>
            {
                *number =
                    serde_json::Number::from_i128(float as i128).unwrap_or_else(|| number.clone());
            }
            Value::Array(items) => items.iter_mut().for_each(settle),
            Value::Object(members) => {
                members.sort_keys();
                members.values_mut().for_each(settle);
            }
            _ => {}
        }
    }
    settle(&mut value);
    value
}
