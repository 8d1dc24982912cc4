//! The flat schemas of elicitation forms.

use mcplane_core::types::JsonObject;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{publish, shape, walk};

/// The `requestedSchema` of a form whose fields are those of a struct.
pub(crate) fn derive(source: shape::Source) -> JsonObject {
    let mut schema = shape::generate(source, SchemaSettings::draft2020_12().for_deserialize());
    walk::upward(&mut schema, &mut |schema| {
        publish::drop_null(schema);
        publish::simplify(schema);
    });
    let mut fields = publish::into_object(schema["properties"].take());
    for field in fields.values_mut().filter_map(Value::as_object_mut) {
        title_choices(field);
        if let Some(Value::Object(items)) = field.get_mut("items") {
            title_choices(items);
            items.retain(|keyword, _| matches!(keyword.as_str(), "type" | "enum" | "oneOf"));
            if let Some(options) = items.shift_remove("oneOf") {
                *items = JsonObject::from_iter([("anyOf".to_owned(), options)]);
            }
        }
        let format = field.get("format").and_then(Value::as_str);
        if !matches!(format, Some("email" | "uri" | "date" | "date-time")) {
            field.shift_remove("format");
        }
    }
    let mut form = publish::into_object(json!({ "type": "object", "properties": fields }));
    form.extend(publish::into_object(schema).shift_remove_entry("required"));
    form
}

/// Shows each documented variant under its title, or else the first line of its docs.
fn title_choices(field: &mut JsonObject) {
    if let Some(only) = field.shift_remove("const") {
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
