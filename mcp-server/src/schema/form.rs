//! The flat schemas of elicitation forms.

use mcplane_core::{
    json,
    types::{JsonObject, SchemaObject},
};
use mcplane_schema::{DECIMAL, marks::ORDER};
use serde_json::{Value, json};

use super::{publish, shape};

/// The formats that the protocol gives the strings of a form.
const FORMATS: [&str; 4] = ["date", "date-time", "email", "uri"];

/// The schemas of one form.
pub(crate) struct FormSchema {
    /// Its `requestedSchema`.
    pub shown: SchemaObject,
    /// What an answer is checked against. It also has the rules of a decimal, which a form cannot show.
    pub enforced: Value,
}

impl From<SchemaObject> for FormSchema {
    fn from(shown: SchemaObject) -> Self {
        Self { enforced: shown.clone().into(), shown }
    }
}

/// The form whose fields are those of a struct.
pub(crate) fn derive(fields: shape::Input) -> Result<FormSchema, String> {
    let mut schema = fields.annotated();
    shape::upward(&mut schema, &mut publish::drop_null);
    let mut decimals = publish::into_object(schema["properties"].clone());
    decimals.retain(|_, field| field["format"] == DECIMAL);
    shape::upward(&mut schema, &mut publish::simplify);
    let mut fields = publish::into_object(schema["properties"].take());
    if let Some((name, _)) = fields.iter().find(|(_, field)| field["type"] == "object") {
        return Err(format!("its field `{name}` is an object, and forms are flat"));
    }
    for field in fields.values_mut().filter_map(Value::as_object_mut) {
        title_choices(field);
        if let Some(Value::Object(items)) = field.get_mut("items") {
            title_choices(items);
            items.retain(|keyword, _| matches!(keyword.as_str(), "type" | "enum" | "oneOf"));
            if let Some(options) = json::remove(items, "oneOf") {
                *items = JsonObject::from_iter([("anyOf".to_owned(), options)]);
            }
        }
        let format = field.get("format").and_then(Value::as_str);
        if !format.is_some_and(|format| FORMATS.contains(&format)) {
            json::remove(field, "format");
        }
    }
    let mut form = json!({ "type": "object", "properties": fields });
    for keyword in ["required", ORDER] {
        if let Some(names) = schema.get(keyword) {
            form[keyword] = names.clone();
        }
    }
    let mut form = FormSchema::from(SchemaObject::ordered_by(form, ORDER));
    for (name, field) in decimals {
        form.enforced["properties"][name] = field;
    }
    Ok(form)
}

/// Shows each documented variant under its title, or else the first line of its docs.
fn title_choices(field: &mut JsonObject) {
    if let Some(only) = json::remove(field, "const") {
        field.insert("enum".into(), json!([only]));
    }
    let variants = field.get("oneOf").and_then(Value::as_array);
    let Some(choices) = variants.and_then(|variants| shape::choices(variants)) else { return };
    let option = |(value, variant): (&str, &Value)| {
        let label = variant.get("title").or(variant.get("description")).and_then(Value::as_str);
        json!({ "const": value, "title": label.and_then(|l| l.lines().next()).unwrap_or(value) })
    };
    let options: Vec<_> = choices.into_iter().map(option).collect();
    field.insert("type".into(), "string".into());
    field.insert("oneOf".into(), options.into());
}
