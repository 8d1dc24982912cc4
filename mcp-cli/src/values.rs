//! Turns what a person types into what a schema wants.

use mcplane::protocol::JsonObject;
use mcplane_schema::Keywords;
use serde_json::{Value, json};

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

/// Why JSON that a person has typed would not be sent as it is, if it would not.
fn inexact(json: &str) -> Option<String> {
    let rounded = mcplane_core::json::inexact_number(json).map(|number| number.to_string());
    rounded.or_else(|| mcplane_core::json::ambiguity(json))
}

/// Text stays text wherever text is allowed, so `007` and `true` are not changed.
pub fn typed(schema: &Value, text: &str) -> Result<Value, String> {
    let (types, parsed) = (types(schema), serde_json::from_str::<Value>(text).ok());
    if types.contains(&"string") || choices(schema).contains(&&json!(text)) {
        return Ok(json!(text));
    }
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
        Some(_) if let Some(cause) = inexact(text) => Err(cause),
        Some(value) => Ok(value),
        None if types.is_empty() => Ok(json!(text)),
        None if let Some(list) =
            branches(schema).into_iter().find(|it| self::types(it).contains(&"array")) =>
        {
            Ok(json!([typed(&list["items"], text)?]))
        }
        None if types.contains(&"boolean") && ["y", "yes", "n", "no"].contains(&text) => {
            Ok(json!(text.starts_with('y')))
        }
        None => Err(format!(
            "{} is not of the type {}",
            mcplane_core::json::quote(text),
            types.join(" or ")
        )),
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

/// The arguments of a request as a person has given them, with what they have named read in.
#[derive(Default)]
pub struct Given {
    object: JsonObject,
    pairs: Vec<(String, String)>,
}

impl Given {
    pub fn of_pairs(pairs: &[String]) -> Result<Self> {
        let pairs = pairs.iter().map(|it| pair(it).map(|(key, text)| (key.into(), text.into())));
        Ok(Self { object: JsonObject::new(), pairs: pairs.collect::<Result<_>>()? })
    }

    pub async fn read(Arguments { values, args, file }: &Arguments) -> Result<Self> {
        let mut has_read_input = false;
        let mut read = async |path: &str| {
            if path == "-" && std::mem::replace(&mut has_read_input, true) {
                return Err(Failure::usage("standard input can be read only once"));
            }
            let (what, path) = (
                if path == "-" { "standard input".into() } else { format!("{path:?}") },
                path.to_owned(),
            );
            // On this thread, a read from the terminal would keep Ctrl-C from being seen.
            let text = tokio::task::spawn_blocking(move || files::read_text(path.as_ref())).await;
            let text = text.map_err(std::io::Error::other).flatten();
            text.map_err(|error| Failure::usage(format!("{what} cannot be read: {error}")))
        };
        let mut given = Self::of_pairs(values)?;
        if let Some(written) = args {
            let path = written.strip_prefix('@').or(Some(&**written).filter(|it| *it == "-"));
            let (flag, json) = match path {
                Some(path) => (format!("--args {written}"), read(path).await?),
                None => ("--args".into(), written.clone()),
            };
            given.object = serde_json::from_str(&json)
                .map_err(|error| Failure::usage(format!("{flag} takes a JSON object: {error}")))?;
            inexact(&json)
                .map_or(Ok(()), |cause| Err(Failure::usage(format!("{flag}: {cause}"))))?;
        }
        for text in file {
            let (key, path) = pair(text)
                .map_err(|_| Failure::usage(format!("write --file {text:?} as KEY=FILE")))?;
            given.pairs.push((key.into(), read(path).await?));
        }
        Ok(given)
    }

    /// The arguments, each of the type that `schema` wants.
    pub fn typed_by(&self, schema: &Value) -> Result<JsonObject> {
        let (mut arguments, mut typed_in) = (self.object.clone(), JsonObject::new());
        for (key, text) in &self.pairs {
            let field = schema["properties"].get(key).unwrap_or(&schema["additionalProperties"]);
            match (
                typed(field, text)
                    .map_err(|cause| Failure::usage(format!("the argument {key:?}: {cause}")))?,
                typed_in.get_mut(key),
            ) {
                (Value::Array(more), Some(Value::Array(list))) => list.extend(more),
                (_, Some(_)) => {
                    return Err(Failure::usage(format!("the argument {key:?} is given twice")));
                }
                (value, None) => drop(typed_in.insert(key.to_owned(), value)),
            }
        }
        arguments.extend(typed_in);
        arguments.keys().try_for_each(|key| check_key(schema, key)).map(|()| arguments)
    }

    /// A prompt's arguments, which are all text.
    pub fn for_prompt(&self, prompt: &mcplane::protocol::Prompt) -> Result<JsonObject> {
        let declared = || prompt.arguments.iter().flatten();
        let fields: Value =
            declared().map(|it| (it.name.clone(), json!({ "type": "string" }))).collect();
        let given =
            self.typed_by(&json!({ "properties": fields, "additionalProperties": false }))?;
        match declared().find(|it| it.required == Some(true) && !given.contains_key(&it.name)) {
            Some(missing) => {
                Err(Failure::usage(format!("the prompt needs {}=VALUE", missing.name)))
            }
            None => Ok(given),
        }
    }
}
