//! Converts the keywords that narrow a value: lists of values, bounds, patterns and conditions.

use mcplane_core::{json::quote, types::JsonObject};
use mcplane_schema::{Keywords, Schema};
use serde_json::{Value, json};

use super::{Merged, Schemas};
use crate::document::members;

/// Each bound with its exclusive form, and whether the greater of two is the stricter.
const BOUNDS: [(&str, &str, bool); 2] =
    [("minimum", "exclusiveMinimum", true), ("maximum", "exclusiveMaximum", false)];
const LEAST: [&str; 4] = ["minLength", "minItems", "minProperties", "minContains"];
const MOST: [&str; 4] = ["maxLength", "maxItems", "maxProperties", "maxContains"];
/// The keywords that mean the same in each version of OpenAPI, and hold no schema.
const PLAIN: &str = "type enum const required pattern minimum maximum multipleOf minLength maxLength \
    minItems maxItems uniqueItems minProperties maxProperties";
const REMARKS: [&str; 7] =
    ["description", "title", "example", "examples", "default", "deprecated", "$comment"];
/// How many schemas a condition may have.
/// Past the limit, the rule is left to the API, with a warning.
const LARGEST_CONDITION: usize = 200;
/// How long a pattern may be.
/// Past the limit, it is left to the API, with a warning.
const LONGEST_PATTERN: usize = 16 << 10;
/// The rules that no tool's schema has.
const UNCHECKED: [&str; 4] =
    ["dependencies", "dependentSchemas", "unevaluatedItems", "$dynamicRef"];

/// Adds a rule to `out`, beside any other with that keyword.
pub(super) fn add_rule(out: &mut JsonObject, keyword: &str, value: Value) {
    match out.get(keyword) {
        None => drop(out.insert(keyword.into(), value)),
        Some(same) if *same == value => {}
        Some(_) => add_part(out, json!({ keyword: value })),
    }
}

fn add_part(out: &mut JsonObject, part: Value) {
    if let Value::Array(parts) = out.entry("allOf").or_insert_with(|| json!([])) {
        parts.push(part);
    }
}

/// A pattern as JSON Schema has it. Authors copy the slashes of JavaScript and PHP, and the anchors of Ruby.
fn standard_pattern(pattern: &str) -> Option<String> {
    let pattern = match pattern.strip_prefix('/').and_then(|it| it.rsplit_once('/')) {
        Some((inner, "" | "g" | "u" | "gu")) if !inner.is_empty() => inner,
        // Flags such as `i` change what it matches.
        Some((inner, flags)) if inner.starts_with('^') || inner.ends_with('$') => {
            return Some(pattern.to_owned()).filter(|_| !flags.chars().all(char::is_alphabetic));
        }
        _ => pattern,
    };
    let pattern = pattern.strip_prefix("\\A").map_or(pattern.into(), |rest| format!("^{rest}"));
    let start = pattern.strip_suffix("\\z").or(pattern.strip_suffix("\\Z"));
    Some(start.filter(|it| !it.ends_with('\\')).map_or(pattern.clone(), |it| format!("{it}$")))
}

/// `pattern` with a backslash before each brace that stands for itself, as most languages let one do.
fn with_escaped_braces(pattern: &str) -> String {
    let (mut out, mut rest) = (String::new(), pattern);
    while let Some(next) = rest.chars().next() {
        let group = rest.split_inclusive('}').next().unwrap_or_default();
        let bounds = group.strip_prefix('{').and_then(|it| it.strip_suffix('}'));
        let is_count = bounds.is_some_and(|it| {
            it.contains(|c: char| c.is_ascii_digit())
                && it.splitn(2, ',').all(|bound| bound.bytes().all(|byte| byte.is_ascii_digit()))
        });
        let is_named = [r"\p{", r"\P{", r"\u{"].iter().any(|it| rest.starts_with(it));
        let length = match next {
            _ if is_count || is_named => group.len(),
            '\\' => rest.chars().take(2).map(char::len_utf8).sum(),
            '{' | '}' => {
                out.push('\\');
                1
            }
            other => other.len_utf8(),
        };
        out += &rest[..length];
        rest = &rest[length..];
    }
    out
}

impl<'a> Schemas<'a> {
    /// Copies its `enum`, `const` and `default`.
    pub(super) fn values(
        &mut self,
        merged: &Merged<'a>,
        (types, is_nullable): (&[&str], bool),
        out: &mut JsonObject,
    ) {
        let is_text = matches!(types, ["string"] | ["string", "null"]);
        // In YAML it is easy to forget the quotes around a string.
        let literal = |value: &Value| match value {
            Value::Number(_) | Value::Bool(_) if is_text => value.to_string().into(),
            other => other.clone(),
        };
        let fits = |value: &&Value| match value {
            _ if types.is_empty() => true,
            Value::Null => true,
            Value::Bool(_) => is_text || types.contains(&"boolean"),
            Value::Number(_) => is_text || types.contains(&"number") || types.contains(&"integer"),
            Value::String(_) => types.contains(&"string"),
            Value::Array(_) => types.contains(&"array"),
            Value::Object(_) => types.contains(&"object"),
        };
        if let Some(all) = merged.values() {
            let mut values = Vec::from_iter(all.iter().copied().filter(fits).map(literal));
            // `1.10` has been read as `1.1`.
            let is_misread = is_text && all.iter().any(|it| it.is_f64());
            if is_misread || (values.len() < all.len() && values.iter().all(Value::is_null)) {
                self.note("an `enum` contradicts its type, and is not checked");
            } else if values.len() == 1 && merged.all("const").next().is_some() {
                out.insert("const".into(), values.remove(0));
            } else {
                if is_nullable && !values.contains(&Value::Null) {
                    values.push(Value::Null);
                }
                out.insert("enum".into(), values.into());
            }
        }
        let default = merged.get("default");
        if !default.is_null() {
            out.insert("default".into(), literal(default));
        }
    }

    /// Copies the strictest rules for a number, a string or a size, where they are well-formed.
    pub(super) fn limits(&mut self, merged: &Merged<'a>, out: &mut JsonObject) {
        let mut tighten = |keyword: &str, value: &Value, is_lower: bool| {
            let (new, old) = (value.as_f64(), out.get(keyword).and_then(Value::as_f64));
            if new.is_some() && (old.is_none() || (new > old) == is_lower) {
                out.insert(keyword.into(), value.clone());
            }
        };
        for part in &merged.parts {
            for (inclusive, exclusive, is_lower) in BOUNDS {
                // Before OpenAPI 3.1, a flag beside a bound makes it exclusive.
                let keyword = if part[exclusive] == true { exclusive } else { inclusive };
                tighten(keyword, &part[inclusive], is_lower);
                tighten(exclusive, &part[exclusive], is_lower);
            }
            for keyword in LEAST.into_iter().chain(MOST).filter(|it| part[it].is_u64()) {
                tighten(keyword, &part[keyword], LEAST.contains(&keyword));
            }
        }
        for flag in ["uniqueItems", "deprecated"].into_iter().filter(|it| merged.get(it) == true) {
            out.insert(flag.into(), true.into());
        }
        for step in merged.all("multipleOf").filter(|it| it.as_f64() > Some(0.0)) {
            add_rule(out, "multipleOf", step.clone());
        }
        for keyword in ["format", "contentMediaType", "contentEncoding"] {
            if merged.get(keyword).is_string() {
                out.insert(keyword.into(), merged.get(keyword).clone());
            }
        }
        for pattern in merged.all("pattern").filter_map(Value::as_str) {
            if let Some(pattern) = self.pattern(pattern) {
                add_rule(out, "pattern", pattern.into());
            }
        }
    }

    /// The pattern to publish, if it can be checked.
    pub(super) fn pattern(&mut self, written: &'a str) -> Option<String> {
        let usable = self.patterns.entry(written).or_insert_with(|| {
            self.work += 10_000;
            let pattern = standard_pattern(written).filter(|it| it.len() <= LONGEST_PATTERN)?;
            Some(with_escaped_braces(&pattern))
                .filter(|it| Schema::new(&json!({ "pattern": it })).is_ok())
        });
        let usable = usable.clone();
        if usable.is_none() {
            self.note(format!("the pattern {} cannot be checked", quote(written)));
        }
        usable
    }

    /// A copy of a schema that matches exactly the same values. Converting one may widen it, which under a `not`
    /// or an `if` would refuse valid calls.
    fn exact(&self, schema: &'a Value, room: &mut usize) -> Option<Value> {
        *room = room.checked_sub(1)?;
        if schema.is_boolean() {
            return Some(schema.clone());
        }
        let mut out = JsonObject::new();
        for (keyword, value) in schema.as_object()? {
            let mut exact = |inner| self.exact(inner, room);
            let copy = match keyword.as_str() {
                "$ref" => {
                    add_part(&mut out, exact(self.document.target(value.as_str()?).ok()?)?);
                    continue;
                }
                "allOf" => {
                    for part in value.as_array()? {
                        add_part(&mut out, exact(part)?);
                    }
                    continue;
                }
                "not" | "items" | "contains" => exact(value)?,
                "anyOf" | "oneOf" => value.as_array()?.iter().map(exact).collect::<Option<_>>()?,
                "properties" => {
                    let each = members(value).map(|(name, it)| Some((name.to_owned(), exact(it)?)));
                    each.collect::<Option<JsonObject>>()?.into()
                }
                _ if PLAIN.split_whitespace().any(|it| it == keyword) => value.clone(),
                _ if REMARKS.contains(&keyword.as_str()) || keyword.starts_with("x-") => continue,
                _ => return None,
            };
            out.insert(keyword.clone(), copy);
        }
        Some(out.into())
    }

    /// `{keyword: value}`, if that is a rule which can be checked.
    fn checkable(&mut self, keyword: &str, value: Option<Value>) -> Option<Value> {
        self.work += 1000 + value.as_ref().map_or(0, |it| it.to_string().len());
        let value = value.filter(|it| Schema::new(&json!({ keyword: it })).is_ok());
        if value.is_none() {
            self.note(format!("the rule `{keyword}` of a schema is left to the API"));
        }
        value
    }

    /// Copies `not`, `if` and their like.
    pub(super) fn conditions(
        &mut self,
        merged: &Merged<'a>,
        depth: usize,
        out: &mut JsonObject,
    ) -> Result<(), String> {
        for part in &merged.parts {
            for (keyword, value) in members(part) {
                match keyword {
                    "not" | "propertyNames" | "contains" => {
                        let copy = self.exact(value, &mut { LARGEST_CONDITION });
                        if let Some(copy) = self.checkable(keyword, copy) {
                            add_rule(out, keyword, copy);
                        }
                    }
                    "dependentRequired" => {
                        if let Some(copy) = self.checkable(keyword, Some(value.clone())) {
                            add_rule(out, keyword, copy);
                        }
                    }
                    "if" => {
                        let copy = self.exact(value, &mut { LARGEST_CONDITION });
                        let Some(condition) = self.checkable(keyword, copy) else { continue };
                        let mut rule = json!({ "if": condition });
                        for outcome in ["then", "else"].into_iter().filter(|it| !part[it].is_null())
                        {
                            rule[outcome] = self.convert(&[part.keyword(outcome)], depth + 1)?;
                        }
                        add_part(out, rule);
                    }
                    _ if UNCHECKED.contains(&keyword) => drop(self.checkable(keyword, None)),
                    _ => {}
                }
            }
        }
        Ok(())
    }
}
