//! One tool or prompt in full, with its nested fields, choices and defaults.

use std::collections::HashSet;

use mcplane::protocol::{Prompt, Tool};
use mcplane_schema::{Document, Keywords};
use serde_json::{Value, json};

use super::effect;
use crate::{
    failure::Result,
    output::{self, Tone},
    size::Size,
    values,
};

/// How deep fields are shown, and how many of one schema. `--json` has the rest.
const DEEPEST: usize = 12;
/// Limits the fields that `list NAME` shows of one schema. Past the limit, `--json` shows the rest.
const MOST_FIELDS: usize = 500;
const MOST_CHOICES: usize = 100;

/// The keywords that bound a value, with the words for each.
const BOUNDS: [(&str, &str); 11] = [
    ("format", "format"),
    ("minimum", "at least"),
    ("exclusiveMinimum", "above"),
    ("maximum", "at most"),
    ("exclusiveMaximum", "below"),
    ("minLength", "least length"),
    ("maxLength", "greatest length"),
    ("minItems", "fewest items"),
    ("maxItems", "most items"),
    ("pattern", "matching"),
    ("default", "default"),
];

struct Fields<'a> {
    document: Document<'a>,
    /// The references that lead to the field that is being shown.
    open: HashSet<&'a str>,
    left: usize,
}

fn has_members(schema: &Value) -> bool {
    ["properties", "items", "$ref", "allOf", "oneOf", "anyOf"]
        .iter()
        .any(|it| schema.get(it).is_some())
}

impl<'a> Fields<'a> {
    fn new(root: &'a Value) -> Self {
        Self { document: Document::new(root), open: HashSet::from(["#"]), left: MOST_FIELDS }
    }

    /// What a reference points to, or the schema itself.
    fn target(&self, schema: &'a Value) -> &'a Value {
        self.document.target(schema).unwrap_or(schema)
    }

    /// The one schema that a wrapper holds beside null, or else the target.
    fn core(&self, schema: &'a Value) -> &'a Value {
        let parts = schema.branches_and_parts();
        match Vec::from_iter(parts.filter(|it| it["type"] != "null"))[..] {
            [only] => self.target(only),
            _ => self.target(schema),
        }
    }

    fn kind(&self, schema: &'a Value, depth: usize) -> String {
        let schema =
            if schema["allOf"].is_array() { self.core(schema) } else { self.target(schema) };
        let mut kinds = Vec::from_iter(values::types(schema).into_iter().map(str::to_owned));
        if depth < 3 && schema["type"] == "array" && schema["items"].is_object() {
            return format!("list of {}", self.kind(&schema["items"], depth + 1));
        } else if depth < 3 && schema["type"].is_null() && schema.branches().next().is_some() {
            kinds = schema.branches().take(20).map(|it| self.kind(it, depth + 1)).collect();
        }
        let mut seen = HashSet::new();
        kinds.retain(|it| seen.insert(it.clone()));
        match (schema.get("const"), kinds.is_empty()) {
            (Some(only), _) => only.to_string(),
            (None, true) => "any".into(),
            (None, false) => kinds.join(" or "),
        }
    }

    fn field(&mut self, name: &str, schema: &'a Value, is_required: bool, depth: usize) -> Result {
        self.left = self.left.saturating_sub(1);
        let (target, indent) = (self.core(schema), 2 * depth);
        let member = |keyword: &str| schema.get(keyword).or(target.get(keyword));
        let mut facts = vec![self.kind(schema, 0)];
        if is_required {
            facts.push("required".into());
        }
        facts.extend(
            BOUNDS.iter().filter_map(|(key, words)| Some(format!("{words} {}", member(key)?))),
        );
        output::labelled(
            indent,
            (Tone::Name, name),
            format!(": {}", output::flat(&facts.join(", "))),
        )?;
        if let Some(text) = member("description").and_then(Value::as_str) {
            output::prose(indent + 4, text)?;
        }
        let choices = values::choices(self.core(target.get("items").unwrap_or(target)));
        if !choices.is_empty() {
            let shown = Vec::from_iter(choices.iter().take(MOST_CHOICES).map(|it| it.to_string()));
            let more = if choices.len() > shown.len() { ", and more" } else { "" };
            output::prose(indent + 4, format!("One of {}{more}.", shown.join(", ")))?;
        }
        self.inside(schema, depth + 1, 0)
    }

    /// Shows what an object, a list or a union holds. `steps` counts what was passed without a field.
    fn inside(&mut self, schema: &'a Value, depth: usize, steps: usize) -> Result {
        if !has_members(schema) && !schema["additionalProperties"].is_object() || self.left == 0 {
            return Ok(());
        } else if depth > DEEPEST || steps > DEEPEST {
            self.left -= 1;
            return Ok(output::prose(2 * depth, "… (--json shows the rest)")?);
        }
        if let Some(reference) = schema.reference() {
            self.left -= 1;
            if self.open.insert(reference) {
                self.inside(self.target(schema), depth, steps + 1)?;
                self.open.remove(reference);
            } else {
                output::prose(2 * depth, "… (the same fields again)")?;
            }
        }
        let required = HashSet::<_>::from_iter(schema.required());
        for (name, field) in schema.named_schemas() {
            if self.left > 0 {
                self.field(name, field, required.contains(&**name), depth)?;
            }
        }
        if schema["additionalProperties"].get("type").is_some() && self.left > 0 {
            self.field("(any name)", &schema["additionalProperties"], false, depth)?;
        }
        for part in schema.list("allOf").iter().chain(schema.get("items")) {
            self.inside(part, depth, steps + 1)?;
        }
        match &Vec::from_iter(schema.branches().filter(|it| has_members(it)))[..] {
            [only] => self.inside(only, depth, steps + 1),
            all => all.iter().zip(1..).take(self.left).try_for_each(|(form, number)| {
                self.field(&format!("(form {number})"), form, false, depth)
            }),
        }
    }
}

/// The type of one of the fields of `root`, in words.
pub fn kind_of(field: &Value, root: &Value) -> String {
    Fields::new(root).kind(field, 0)
}

fn print_schema(heading: &str, schema: &Value) -> Result {
    output::line("")?;
    output::labelled(0, (Tone::Heading, heading), "")?;
    let mut fields = Fields::new(schema);
    if schema["type"] == "object" {
        fields.inside(schema, 1, 0)?;
    } else {
        fields.field("(the value)", schema, false, 1)?;
    }
    match fields.left {
        MOST_FIELDS => output::prose(2, "None are named.")?,
        0 => output::prose(2, "There are more, which --json shows.")?,
        _ => {}
    }
    Ok(())
}

pub fn print_tool(tool: &Tool) -> Result {
    let tokens = format!("about {} tokens", Size::of(tool).tokens);
    let facts = [tool.title.as_deref().unwrap_or_default(), effect(tool).1, &tokens];
    let facts = Vec::from_iter(facts.into_iter().filter(|it| !it.is_empty())).join(", ");
    output::labelled(0, (Tone::Name, &tool.name), format!(" ({})", output::flat(&facts)))?;
    tool.description.iter().try_for_each(|text| output::prose(2, text))?;
    print_schema("Arguments", &json!(tool.input_schema))?;
    tool.output_schema.iter().try_for_each(|schema| print_schema("Result", &json!(schema)))
}

pub fn print_prompt(prompt: &Prompt) -> Result {
    output::labelled(0, (Tone::Name, &prompt.name), " (a prompt)")?;
    prompt.description.iter().try_for_each(|text| output::prose(2, text))?;
    let all = || prompt.arguments.iter().flatten();
    let fields =
        all().map(|it| (&it.name, json!({ "type": "string", "description": it.description })));
    let required = Vec::from_iter(all().filter(|it| it.required == Some(true)).map(|it| &it.name));
    let schema =
        json!({ "type": "object", "properties": Value::from_iter(fields), "required": required });
    print_schema("Arguments", &schema)
}
