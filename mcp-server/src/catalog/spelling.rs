//! The one spelling of a URI that a visibility rule's author would write.
//!
//! `record://%32` and `record://02` reach the same handler with the same number as `record://2`, so they
//! must not get past a rule on that.

use mcplane_core::{
    json::{Digits, Step},
    uri_template,
};
use mcplane_schema::DECIMAL;
use serde_json::Value;

use super::Found;

pub(super) fn plain_spelling(found: &Found, uri: &str) -> String {
    let uri = uri_template::normalise(uri);
    let Found::Route(entry, variables) = found else { return uri };
    let Some(template) = &entry.template else { return uri };
    let Ok(checked) = entry.definition.check_variables(variables.clone(), uri.len()) else {
        return uri;
    };
    let respelt = |name: &str| {
        let format = checked.checker.format_name_at(&[Step::Member(name.to_owned())]);
        let plain = plain_value(checked.value.get(name)?, format)?;
        (variables.get(name)?.as_str() != Some(&plain)).then_some(plain)
    };
    template.respell(&uri, respelt).unwrap_or(uri)
}

/// The plain spelling of a variable that has been converted to its type.
fn plain_value(value: &Value, format: Option<&str>) -> Option<String> {
    match (value, format) {
        (Value::Number(number), _) => Some(Digits::parse(&number.to_string())?.to_string()),
        (Value::String(text), Some(DECIMAL)) => Some(Digits::parse(text)?.to_string()),
        (Value::String(text), Some("uuid")) => plain_uuid(text),
        (Value::String(text), _) if text.contains("://") => Some(text.clone()),
        (Value::String(text), _) => Some(plain_path(text)),
        (other, _) => Some(other.to_string()),
    }
}

fn plain_uuid(text: &str) -> Option<String> {
    let digits = text.replace('-', "").to_ascii_lowercase();
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| digits.get(range));
    Some(groups.into_iter().collect::<Option<Vec<_>>>()?.join("-"))
}

/// `path` without the steps that lead nowhere.
fn plain_path(path: &str) -> String {
    let start = if path.starts_with('/') { "/" } else { "" };
    let end = if path.ends_with('/') { "/" } else { "" };
    let steps: Vec<_> = path.split('/').filter(|step| !matches!(*step, "" | ".")).collect();
    if steps.is_empty() { path.to_owned() } else { [start, &steps.join("/"), end].concat() }
}
