//! The flat schemas of elicitation forms, and the check of what a user fills in.

use mcplane_core::types::JsonObject;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Problem, explain::Path, publish, shape};

/// The `requestedSchema` of a form whose fields are those of a struct.
pub(crate) fn derive(source: shape::Source) -> Result<JsonObject, String> {
    let mut schema = shape::generate(source, SchemaSettings::draft2020_12().for_deserialize());
    shape::upward(&mut schema, &mut |schema| {
        publish::drop_null(schema);
        publish::simplify(schema);
    });
    let mut fields = publish::into_object(schema["properties"].take());
    if let Some((name, _)) = fields.iter().find(|(_, field)| field["type"] == "object") {
        return Err(format!("its field `{name}` is an object, and forms are flat"));
    }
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
        if !FORMATS.iter().any(|known| Some(known.name) == format) {
            field.shift_remove("format");
        }
    }
    let mut form = publish::into_object(json!({ "type": "object", "properties": fields }));
    form.extend(publish::into_object(schema).shift_remove_entry("required"));
    Ok(form)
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

/// A format that the protocol gives the strings of a form.
struct Format {
    name: &'static str,
    expected: &'static str,
    fits: fn(&str) -> bool,
}

static FORMATS: [Format; 4] = [
    Format { name: "date", expected: "a date such as 2026-12-31", fits: is_date },
    Format {
        name: "date-time",
        expected: "a date and time such as 2026-12-31T09:30:00Z",
        fits: is_date_time,
    },
    Format {
        name: "email",
        expected: "an email address",
        fits: |text| matches(r"^[^@\s]+@[^@\s]+$", text),
    },
    Format {
        name: "uri",
        expected: "a URI such as https://example.com",
        fits: |text| matches(r"^[A-Za-z][A-Za-z0-9+.-]*:\S*$", text),
    },
];

fn matches(pattern: &str, text: &str) -> bool {
    regex_lite::Regex::new(pattern).is_ok_and(|pattern| pattern.is_match(text))
}

fn is_date(text: &str) -> bool {
    // `humantime` starts at 1970, and the calendar repeats every 400 years.
    let year = text
        .get(..4)
        .filter(|_| matches(r"^\d{4}-\d\d-\d\d$", text))
        .and_then(|it| it.parse::<u32>().ok());
    year.is_some_and(|year| {
        humantime::parse_rfc3339(&format!("{}{}T00:00:00Z", 2000 + year % 400, &text[4..])).is_ok()
    })
}

fn is_date_time(text: &str) -> bool {
    let time =
        r"^[Tt]([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([Zz]|[+-]([01]\d|2[0-3]):[0-5]\d)$";
    text.split_at_checked(10).is_some_and(|(date, rest)| is_date(date) && matches(time, rest))
}

/// Judges what a user has filled in. Unlike a tool's arguments, that must keep to its formats.
pub(crate) struct Checker {
    schema: super::Checker,
    formats: Vec<(String, &'static Format)>,
}

impl Checker {
    pub fn new(schema: &JsonObject) -> Result<Self, String> {
        let mut formats = Vec::new();
        for (name, field) in
            schema.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            formats.extend(
                FORMATS.iter().find(|it| field["format"] == it.name).map(|it| (name.clone(), it)),
            );
        }
        Ok(Self { schema: super::Checker::new(&schema.clone().into())?, formats })
    }

    pub fn admit(&self, fields: JsonObject) -> Result<Value, Vec<Problem>> {
        let mut fields = Value::from(fields);
        let size = fields.to_string().len();
        let mut problems = self.schema.admit(&mut fields, size);
        for (name, format) in &self.formats {
            if fields[name].as_str().is_some_and(|text| !(format.fits)(text)) {
                let path = Path::Member(&Path::Root, name).render();
                problems.push(Problem::new(path, format!("expected {}", format.expected)));
            }
        }
        if problems.is_empty() { Ok(fields) } else { Err(problems) }
    }
}

#[test]
fn dates_and_times_are_those_of_rfc_3339() {
    for good in ["2026-12-31", "1900-02-28", "2000-02-29", "0001-01-01"] {
        assert!(is_date(good) && is_date_time(&format!("{good}T23:59:60.5+09:00")), "{good}");
    }
    for bad in [
        "soon",
        "",
        "1900-02-29",
        "2026-13-01",
        "2026-04-31",
        "2026-1-1",
        "٢٠٢٦-12-31",
        "2026-12-31\n",
    ] {
        assert!(!is_date(bad) && !is_date_time(&format!("{bad}T09:30:00Z")), "{bad}");
    }
    for bad in ["2026-12-31", "2026-12-31T24:00:00Z", "2026-12-31T09:30:00", "2026-12-31T09:30Z"] {
        assert!(!is_date_time(bad), "{bad}");
    }
}
