//! Turns what a person types into what a schema wants.
//!
//! Arguments stay JSON text until they are sent, since a `Value` would change the digits of a decimal.

use std::{io, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane::{File, protocol::JsonObject};
use mcplane_core::json::{self, RawObject, quote};
use mcplane_schema::{Document, Keywords};
use serde::Serialize;
use serde_json::{Value, json, value::RawValue};

use crate::{
    args::Arguments,
    failure::{Failure, Result},
    files,
};

pub fn pair(text: &str) -> Result<(&str, &str)> {
    text.split_once('=')
        .filter(|(key, _)| !key.is_empty())
        .ok_or_else(|| Failure::usage(format!("write {text:?} as KEY=VALUE")))
}

/// A schema, or the branches of its union.
fn branches(schema: &Value) -> Vec<&Value> {
    let union = ["anyOf", "oneOf", "allOf"].iter().find_map(|keyword| schema[keyword].as_array());
    union
        .filter(|_| schema["type"].is_null())
        .map_or(vec![schema], |all| all.iter().flat_map(branches).collect())
}

/// The JSON types that a schema allows; none if it does not say.
pub fn types(schema: &Value) -> Vec<&str> {
    branches(schema).into_iter().flat_map(Keywords::type_names).collect()
}

/// The values that a schema offers, if it has only a few.
pub fn choices(schema: &Value) -> Vec<&Value> {
    let titled = schema.branches().filter_map(|it| it.get("const"));
    schema.list("enum").iter().chain(titled).collect()
}

/// JSON that a person has typed, on one line. It is refused if a host could not check it.
fn checked(typed: &str) -> Result<String, String> {
    if let Some(number) = json::wide_integer(typed) {
        return Err(format!(
            "the integer {number:.60} has over 64 bits, so it cannot be checked exactly"
        ));
    }
    if let Some(cause) = json::ambiguity(typed) {
        return Err(cause);
    }
    // A line break in JSON is never inside a string.
    Ok(typed.trim().replace(['\r', '\n'], " "))
}

/// The value of a form's field. A number that a `Value` would round is refused.
pub fn typed(schema: &Value, text: &str) -> Result<Value, String> {
    let typed = typed_json(schema, text)?;
    if let Some(number) = json::inexact_number(&typed) {
        return Err(number.to_string());
    }
    serde_json::from_str(&typed).map_err(|error| error.to_string())
}

/// Text stays text wherever text is allowed, so `007` and `true` are not changed.
fn typed_json(schema: &Value, text: &str) -> Result<String, String> {
    let types = types(schema);
    if types.contains(&"string") || choices(schema).contains(&&json!(text)) {
        return Ok(json!(text).to_string());
    }
    let parsed = match serde_json::from_str::<Value>(text) {
        Ok(value) => Some(value),
        // A number such as `1e999` must not be taken for text.
        Err(error) if serde_json::from_str::<&RawValue>(text).is_ok() => {
            return Err(error.to_string());
        }
        Err(_) => None,
    };
    let fits = |value: &Value| {
        let kinds: &[_] = match value {
            Value::Null => &["null"],
            Value::Bool(_) => &["boolean"],
            Value::Number(number) if number.as_f64().is_some_and(|it| it.fract() == 0.0) => {
                &["integer", "number"]
            }
            Value::Number(_) => &["number"],
            Value::String(_) => &[],
            Value::Array(_) => &["array"],
            Value::Object(_) => &["object"],
        };
        types.is_empty() || kinds.iter().any(|kind| types.contains(kind))
    };
    match parsed.filter(fits) {
        Some(_) => checked(text),
        None if types.is_empty() => Ok(json!(text).to_string()),
        None if let Some(list) =
            branches(schema).into_iter().find(|it| self::types(it).contains(&"array")) =>
        {
            Ok(format!("[{}]", typed_json(&list["items"], text)?))
        }
        None if types.contains(&"boolean") && ["y", "yes", "n", "no"].contains(&text) => {
            Ok(text.starts_with('y').to_string())
        }
        None => Err(format!("{} is not of the type {}", quote(text), types.join(" or "))),
    }
}

/// Refuses a key that `schema` does not have, unless it takes any and has none like it.
fn check_key(schema: &Value, key: &str) -> Result {
    let known = || schema.named_schemas().map(|(name, _)| name.as_str());
    let is_refused = || match &schema["additionalProperties"] {
        Value::Null => mcplane_core::suggest::nearest(key, known()).is_some(),
        others => others == false,
    };
    if schema["properties"].get(key).is_none() && is_refused() {
        Err(Failure::unknown("argument", key, known()))
    } else {
        Ok(())
    }
}

/// The items of two JSON lists as one list. `None` if either is no list.
fn joined_lists(first: &str, second: &str) -> Option<String> {
    let items = [json::items(first).ok()?, json::items(second).ok()?].concat();
    Some(format!("[{}]", items.join(",")))
}

/// The parameters of a request for a tool or a prompt.
#[derive(Serialize)]
pub struct NamedParams<'a> {
    pub name: &'a str,
    pub arguments: Box<RawValue>,
}

/// `schema` with its references replaced, as far as they say which type a value or its items have.
fn without_references(schema: &Value, document: &Document<'_>, room: &mut usize) -> Value {
    let Some(rest) = room.checked_sub(1) else { return schema.clone() };
    *room = rest;
    if let Some(target) = document.target(schema) {
        return without_references(target, document, room);
    }
    let mut plain = schema.clone();
    for keyword in ["anyOf", "oneOf", "allOf"].into_iter().filter(|it| schema[it].is_array()) {
        let branches = schema.list(keyword).iter();
        plain[keyword] = branches.map(|it| without_references(it, document, room)).collect();
    }
    if schema["items"].is_object() {
        plain["items"] = without_references(&schema["items"], document, room);
    }
    plain
}

/// Whether `schema` takes an object with all of `members`, or a list of those.
fn takes_object_with(schema: &Value, members: &[&str]) -> bool {
    let items = branches(schema).into_iter().flat_map(|it| branches(&it["items"]));
    let mut candidates = branches(schema).into_iter().chain(items);
    candidates.any(|it| members.iter().all(|name| it["properties"][name].is_object()))
}

/// A file that an option has named, or standard input for `-`.
struct Input {
    path: String,
    bytes: Vec<u8>,
}

fn unreadable(path: &str, error: io::Error) -> Failure {
    let what = if path == "-" { "standard input".into() } else { format!("{path:?}") };
    Failure::usage(format!("{what} cannot be read: {error}"))
}

impl Input {
    async fn read(path: &str) -> Result<Self> {
        let own = path.to_owned();
        // On this thread, a read from the terminal would keep Ctrl-C from being seen.
        let bytes = tokio::task::spawn_blocking(move || files::read(own.as_ref())).await;
        let bytes = bytes.map_err(io::Error::other).flatten();
        Ok(Self { path: path.to_owned(), bytes: bytes.map_err(|error| unreadable(path, error))? })
    }

    fn text(&self) -> Result<String> {
        files::decode(&self.bytes).map_err(|error| unreadable(&self.path, error))
    }

    /// The JSON of it as a whole file, if `schema` takes a [`File`] or an upload of an OpenAPI tool.
    fn as_file(&self, schema: &Value) -> Option<String> {
        let name = Path::new(&self.path).file_name().filter(|_| self.path != "-");
        let name = name.map_or("input".into(), |it| it.to_string_lossy());
        let is_text = str::from_utf8(&self.bytes).is_ok();
        let unknown = if is_text { "text/plain" } else { "application/octet-stream" };
        let media_type = mime_guess::from_path(&self.path).first_raw().unwrap_or(unknown);
        let file = if takes_object_with(schema, &["name", "mimeType", "blob"]) {
            json::text(&File::new(name, media_type, self.bytes.clone()))
        } else if takes_object_with(schema, &["filename", "base64"]) {
            json!({ "filename": name, "base64": STANDARD.encode(&self.bytes) }).to_string()
        } else {
            return None;
        };
        Some(if types(schema).contains(&"object") { file } else { format!("[{file}]") })
    }
}

/// The arguments of a request as a person has given them, with what they have named read in.
#[derive(Default)]
pub struct Given {
    /// The JSON object of `--args`.
    object: Option<String>,
    pairs: Vec<(String, String)>,
    files: Vec<(String, Input)>,
}

impl Given {
    pub fn of_pairs(pairs: &[String]) -> Result<Self> {
        let pairs = pairs.iter().map(|it| pair(it).map(|(key, text)| (key.into(), text.into())));
        Ok(Self { pairs: pairs.collect::<Result<_>>()?, ..Self::default() })
    }

    pub async fn read(Arguments { values, args, file }: &Arguments) -> Result<Self> {
        let mut has_read_input = false;
        let mut read = async |path: &str| {
            if path == "-" && std::mem::replace(&mut has_read_input, true) {
                return Err(Failure::usage("standard input can be read only once"));
            }
            Input::read(path).await
        };
        let mut given = Self::of_pairs(values)?;
        if let Some(written) = args {
            let path = written.strip_prefix('@').or(Some(&**written).filter(|it| *it == "-"));
            let (flag, json) = match path {
                Some(path) => (format!("--args {written}"), read(path).await?.text()?),
                None => ("--args".into(), written.clone()),
            };
            serde_json::from_str::<JsonObject>(&json)
                .map_err(|error| Failure::usage(format!("{flag} takes a JSON object: {error}")))?;
            let object = checked(&json).map_err(|cause| Failure::usage(format!("{flag}: {cause}")));
            given.object = Some(object?);
        }
        for text in file {
            let (key, path) = pair(text)
                .map_err(|_| Failure::usage(format!("write --file {text:?} as KEY=FILE")))?;
            given.files.push((key.into(), read(path).await?));
        }
        Ok(given)
    }

    /// The arguments, each of the type that `schema` wants.
    pub fn typed_by(&self, schema: &Value) -> Result<Box<RawValue>> {
        let object = self.object.as_deref().and_then(|it| RawObject::parse(it).ok());
        let mut arguments = object.unwrap_or_default();
        let mut typed_in = Vec::<(&str, String)>::new();
        /// How many schemas are looked at for one argument.
        const MOST_SCHEMAS: usize = 200;
        let document = Document::new(schema);
        let field = |key| {
            let own = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
            without_references(own, &document, &mut { MOST_SCHEMAS })
        };
        let typed = |key: &str, field: &Value, text: &str| {
            typed_json(field, text)
                .map_err(|cause| Failure::usage(format!("the argument {key:?}: {cause}")))
        };
        let mut values = Vec::new();
        for (key, text) in &self.pairs {
            values.push((key, typed(key, &field(key), text)?));
        }
        for (key, input) in &self.files {
            let field = field(key);
            let value = match input.as_file(&field) {
                Some(file) => file,
                None => typed(key, &field, &input.text()?)?,
            };
            values.push((key, value));
        }
        for (key, value) in values {
            match typed_in.iter_mut().find(|(earlier, _)| earlier == key) {
                Some((_, earlier)) => {
                    let twice = || Failure::usage(format!("the argument {key:?} is given twice"));
                    *earlier = joined_lists(earlier, &value).ok_or_else(twice)?;
                }
                None => typed_in.push((key, value)),
            }
        }
        for (key, value) in typed_in {
            arguments.set(key, value);
        }
        arguments.iter().try_for_each(|(key, _)| check_key(schema, key))?;
        RawValue::from_string(arguments.to_string()).map_err(Failure::usage)
    }

    /// A prompt's arguments, which are all text.
    pub fn for_prompt(&self, prompt: &mcplane::protocol::Prompt) -> Result<Box<RawValue>> {
        let declared = || prompt.arguments.iter().flatten();
        let fields: Value =
            declared().map(|it| (it.name.clone(), json!({ "type": "string" }))).collect();
        let given =
            self.typed_by(&json!({ "properties": fields, "additionalProperties": false }))?;
        match declared()
            .find(|it| it.required == Some(true) && json::member(given.get(), &it.name).is_none())
        {
            Some(missing) => {
                Err(Failure::usage(format!("the prompt needs {}=VALUE", missing.name)))
            }
            None => Ok(given),
        }
    }
}
