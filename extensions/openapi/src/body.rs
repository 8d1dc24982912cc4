//! The body of a request: its arguments, and its bytes.

use std::collections::HashMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane_core::{json::quote, types::JsonObject};
use reqwest::{
    RequestBuilder,
    header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderValue},
    multipart,
};
use serde_json::{Value, json};

use crate::{
    document::{items, members, prose, text},
    parameter::Input,
    schema::{Property, Schemas},
    style::{Escape, Style, check_members, one_or_many, plain},
};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const MULTIPART: &str = "multipart/form-data";
const BYTES: &str = "application/octet-stream";

/// Where an operation takes several, the first of these is sent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Format {
    Json,
    Multipart,
    Form,
    Text,
    File,
}

impl Format {
    fn of(media_type: &str) -> Self {
        match media_type.split(';').next().unwrap_or_default().trim().to_lowercase().as_str() {
            kind if kind.ends_with("/json") || kind.ends_with("+json") => Self::Json,
            MULTIPART => Self::Multipart,
            FORM => Self::Form,
            kind if is_text(kind) => Self::Text,
            _ => Self::File,
        }
    }
}

/// Whether a media type, in lower case and with no parameters, is that of text.
pub(crate) fn is_text(essence: &str) -> bool {
    let endings = ["json", "jsonl", "xml", "yaml", "toml", "javascript", "graphql", "sql"];
    essence.starts_with("text/")
        || essence.ends_with("urlencoded")
        || endings.contains(&essence.rsplit(['/', '+', '-']).next().unwrap_or_default())
}

/// Other kinds of JSON, such as a patch, mean more than a document's author may have had in mind.
fn preference(media_type: &str) -> (Format, bool) {
    (Format::of(media_type), media_type != JSON)
}

/// How a field of a form is written.
#[derive(Default)]
struct Encoding {
    style: Option<Style>,
    media_type: Option<String>,
    is_file: bool,
    /// The members that an object may have, if each becomes a field of its own.
    members: Option<Vec<String>>,
}

struct Field {
    argument: String,
    name: String,
    is_required: bool,
}

enum Shape {
    /// Each member of the body is an argument.
    Fields(Vec<Field>),
    /// This argument is the body.
    Whole(String),
}

pub(crate) struct Body {
    format: Format,
    media_type: String,
    shape: Shape,
    encodings: HashMap<String, Encoding>,
    is_required: bool,
}

/// The schema of an argument that is a file.
fn file_schema(description: Option<&str>) -> Value {
    let text = |description: &str| json!({ "type": "string", "description": description });
    let about = prose(description.unwrap_or("A file."));
    json!({
        "description": about,
        "anyOf": [
            text("The file's bytes in base64."),
            {
                "type": "object",
                "properties": {
                    "text": text("The file's contents, if it is text."),
                    "base64": text("Otherwise, its bytes in base64."),
                    "filename": { "type": "string" },
                    "mediaType": { "type": "string" },
                },
                "additionalProperties": false,
            },
        ],
    })
}

impl Body {
    fn new(media_type: &str, is_required: bool) -> Result<Self, String> {
        HeaderValue::try_from(media_type)
            .map_err(|_| format!("{} is no media type", quote(media_type)))?;
        let (format, media_type) = (Format::of(media_type), media_type.to_owned());
        let (shape, encodings) = (Shape::Fields(Vec::new()), HashMap::new());
        Ok(Self { format, media_type, shape, encodings, is_required })
    }

    /// Reads a `requestBody` of OpenAPI 3, and adds its arguments to `input`.
    pub fn read<'a>(
        node: &'a Value,
        schemas: &mut Schemas<'a>,
        input: &mut Input,
    ) -> Result<Option<Self>, String> {
        let Some((media_type, media)) = members(&node["content"]).min_by_key(|it| preference(it.0))
        else {
            return Ok(None);
        };
        let mut body = Self::new(media_type, node["required"] == true)?;
        for (name, node) in members(&media["encoding"]) {
            let has_style = node.get("style").or(node.get("explode")).is_some();
            let style = has_style.then(|| Style::read(node, false, true)).transpose()?;
            let media_type = text(&node["contentType"]).and_then(|it| it.split(',').next());
            let media_type = media_type.filter(|it| !it.contains('*')).map(str::to_owned);
            body.encodings
                .insert(name.to_owned(), Encoding { style, media_type, ..Encoding::default() });
        }
        body.add_arguments(&media["schema"], text(&node["description"]), schemas, input)?;
        Ok(Some(body))
    }

    /// The same for Swagger 2.0, where a body is among the `parameters`.
    pub fn read_swagger<'a>(
        parameters: &[(&str, &'a str, &'a Value)],
        consumes: &Value,
        schemas: &mut Schemas<'a>,
        input: &mut Input,
    ) -> Result<Option<Self>, String> {
        let media_types = || items(consumes).iter().filter_map(text);
        if let Some((.., node)) = parameters.iter().find(|(place, ..)| *place == "body") {
            let media_type = media_types().min_by_key(|it| preference(it)).unwrap_or(JSON);
            let mut body = Self::new(media_type, node["required"] == true)?;
            body.add_arguments(&node["schema"], text(&node["description"]), schemas, input)?;
            return Ok(Some(body));
        }
        let fields = parameters.iter().filter(|(place, ..)| *place == "formData");
        let fields: Vec<_> = fields
            .map(|&(_, name, schema)| Property {
                name,
                schema,
                is_required: schema["required"] == true,
            })
            .collect();
        if fields.is_empty() {
            return Ok(None);
        }
        let takes = |format| media_types().any(|it| Format::of(it) == format);
        let is_multipart = fields.iter().any(|field| field.schema["type"] == "file")
            || (takes(Format::Multipart) && !takes(Format::Form));
        let is_required = fields.iter().any(|field| field.is_required);
        let mut body = Self::new(if is_multipart { MULTIPART } else { FORM }, is_required)?;
        for field in &fields {
            let style = Some(Style::read(field.schema, true, true)?);
            body.encodings.insert(field.name.to_owned(), Encoding { style, ..Encoding::default() });
        }
        body.add_fields(fields, schemas, input)?;
        Ok(Some(body))
    }

    fn add_arguments<'a>(
        &mut self,
        source: &'a Value,
        description: Option<&str>,
        schemas: &mut Schemas<'a>,
        input: &mut Input,
    ) -> Result<(), String> {
        let merged = schemas.merge(source)?;
        let takes_json = self.media_type.starts_with("*/") || self.format == Format::Json;
        if self.media_type.contains('*') && takes_json && !merged.is_file() {
            (self.format, self.media_type) = (Format::Json, JSON.into());
        }
        if self.format == Format::Text && self.media_type.contains('*') {
            self.media_type = "text/plain".into();
        }
        let description = description.or(text(merged.get("description")));
        let about = |what: String| {
            let own = description.map(|it| format!(" {}", prose(it)));
            what + &own.unwrap_or_default()
        };
        let schema = match self.format {
            Format::File if self.media_type.starts_with("multipart/") => {
                return Err(format!(
                    "a body of the type {} cannot be made",
                    quote(&self.media_type)
                ));
            }
            Format::File => file_schema(description),
            Format::Text => {
                let description = about(format!("The request's body, as {}.", self.media_type));
                json!({ "type": "string", "description": description })
            }
            _ => {
                let properties = schemas.properties(&merged)?;
                let is_record = merged.types() == ["object"]
                    && merged.choices.is_empty()
                    && (self.format == Format::Multipart || !merged.is_open())
                    && !properties.is_empty();
                if is_record {
                    return self.add_fields(properties, schemas, input);
                }
                let mut schema = schemas.argument(source)?;
                schema.insert("description".into(), about("The request's body.".into()).into());
                if self.format == Format::Multipart {
                    self.find_files(&mut schema, source, schemas)?;
                }
                schema.into()
            }
        };
        self.shape = Shape::Whole(input.add("body", "request", schema, self.is_required));
        Ok(())
    }

    /// The schema of a multipart field, if it is a file or a list of them.
    fn as_file<'a>(
        &mut self,
        field: &Property<'a>,
        schemas: &mut Schemas<'a>,
    ) -> Result<Option<Value>, String> {
        if self.format != Format::Multipart {
            return Ok(None);
        }
        let whole = schemas.merge(field.schema)?;
        let description = text(whole.get("description"));
        // An optional file is often written as a choice between a file and null.
        let merged = match Vec::from_iter(whole.choices.iter().filter(|it| it["type"] != "null"))[..]
        {
            [only] => schemas.merge(only)?,
            _ => whole,
        };
        // In OpenAPI 3.1, a file may have nothing but the media type of its encoding.
        let media_type = self.encodings.get(field.name).and_then(|it| it.media_type.as_deref());
        let is_untyped = merged.types().is_empty() && merged.choices.is_empty();
        let schema = match () {
            () if merged.is_file()
                || (is_untyped && media_type.map(Format::of) == Some(Format::File)) =>
            {
                file_schema(description)
            }
            () if schemas.merge(merged.get("items"))?.is_file() => {
                json!({ "type": "array", "items": file_schema(description) })
            }
            () => return Ok(None),
        };
        self.encodings.entry(field.name.to_owned()).or_default().is_file = true;
        Ok(Some(schema))
    }

    /// Notes the files of a multipart body that has choices. Each is then given in base64.
    fn find_files<'a>(
        &mut self,
        schema: &mut JsonObject,
        source: &'a Value,
        schemas: &mut Schemas<'a>,
    ) -> Result<(), String> {
        for part in [source].into_iter().chain(schemas.merge(source)?.choices) {
            let part = schemas.merge(part)?;
            for field in schemas.properties(&part)? {
                self.as_file(&field, schemas)?;
            }
        }
        if self.encodings.values().any(|it| it.is_file) {
            let own = plain(&schema["description"]);
            schema["description"] = format!("{own} Give the bytes of each file in base64.").into();
        }
        Ok(())
    }

    fn add_fields<'a>(
        &mut self,
        properties: Vec<Property<'a>>,
        schemas: &mut Schemas<'a>,
        input: &mut Input,
    ) -> Result<(), String> {
        let mut fields = Vec::new();
        for property in properties {
            let Property { name, is_required, .. } = property;
            let mut schema = match self.as_file(&property, schemas)? {
                Some(schema) => schema,
                None => schemas.argument(property.schema)?.into(),
            };
            let spreads =
                |it: &&mut Encoding| it.style.is_some_and(Style::spreads_members) && !it.is_file;
            if let Some(encoding) = self.encodings.get_mut(name).filter(spreads) {
                let merged = schemas.merge(property.schema)?;
                encoding.members = Some(
                    schemas.properties(&merged)?.iter().map(|it| it.name.to_owned()).collect(),
                );
            }
            if is_required && !self.is_required {
                let own =
                    text(&schema["description"]).map(|it| format!(" {it}")).unwrap_or_default();
                schema["description"] = format!("Required, unless no body is sent.{own}").into();
            }
            let argument = input.add(name, "body", schema, is_required && self.is_required);
            fields.push(Field { argument, name: name.to_owned(), is_required });
        }
        self.shape = Shape::Fields(fields);
        Ok(())
    }

    /// The body's value among `arguments`, unless none is to be sent.
    fn value(&self, arguments: &JsonObject) -> Result<Option<Value>, String> {
        let fields = match &self.shape {
            Shape::Whole(argument) => return Ok(arguments.get(argument).cloned()),
            Shape::Fields(fields) => fields,
        };
        let given =
            |field: &Field| Some((field.name.clone(), arguments.get(&field.argument)?.clone()));
        let members: JsonObject = fields.iter().filter_map(given).collect();
        if members.is_empty() && !self.is_required {
            return Ok(None);
        }
        match fields.iter().find(|it| it.is_required && !members.contains_key(&it.name)) {
            Some(field) => Err(format!("The argument {} is required", quote(&field.argument))),
            None => Ok(Some(members.into())),
        }
    }

    /// What one call sends.
    pub fn write(&self, arguments: &JsonObject) -> Result<Payload, String> {
        let Some(value) = self.value(arguments)? else { return Ok(Payload::Nothing) };
        let whole = |bytes: String| Ok(Payload::Whole(self.media_type.clone(), bytes.into_bytes()));
        let fields = || match &value {
            Value::Object(members) => Ok(members.iter().filter(|(_, it)| !it.is_null())),
            _ => Err("The body is a form, so it must be an object".to_owned()),
        };
        let plain_encoding = Encoding::default();
        let encoding = |name: &str| self.encodings.get(name).unwrap_or(&plain_encoding);
        let refusal = |name: &str, cause| format!("{} cannot be sent: {cause}", quote(name));
        for (name, field) in members(&value).filter(|_| self.format != Format::Json) {
            check_members(field, encoding(name).members.as_deref())
                .map_err(|cause| refusal(name, cause))?;
        }
        match self.format {
            Format::Json => whole(value.to_string()),
            Format::Text => whole(plain(&value)),
            Format::File => {
                let stated = Some(&*self.media_type).filter(|it| !it.contains('*'));
                let file = Part::file("body", &value, stated).map_err(|it| refusal("body", it))?;
                Ok(Payload::Whole(file.media_type.unwrap_or_default(), file.bytes))
            }
            Format::Form => {
                let mut pairs = Vec::new();
                for (name, value) in fields()? {
                    let usual = if value.is_object() { Style::JSON } else { Style::FORM };
                    let own =
                        encoding(name).style.unwrap_or(usual).pairs(name, value, Escape::Percent);
                    let own = own.map_err(|cause| refusal(name, cause))?;
                    pairs.extend(own.into_iter().map(|(name, value)| format!("{name}={value}")));
                }
                whole(pairs.join("&"))
            }
            Format::Multipart => {
                let mut parts = Vec::new();
                for (name, value) in fields()? {
                    parts
                        .extend(encoding(name).parts(name, value).map_err(|it| refusal(name, it))?);
                }
                Ok(Payload::Parts(parts))
            }
        }
    }
}

impl Encoding {
    /// The parts of a multipart body for one field.
    fn parts(&self, name: &str, value: &Value) -> Result<Vec<Part>, String> {
        let part = |name: &str, text: String, media_type: Option<&str>| Part {
            name: name.to_owned(),
            bytes: text.into_bytes(),
            filename: None,
            media_type: media_type.map(str::to_owned),
        };
        let media_type = self.media_type.as_deref();
        let each = one_or_many(value).iter();
        Ok(match self.style {
            _ if self.is_file => return each.map(|it| Part::file(name, it, media_type)).collect(),
            Some(style) => {
                let pairs = style.pairs(name, value, Escape::Nothing)?;
                pairs.into_iter().map(|(name, text)| part(&name, text, None)).collect()
            }
            None if media_type.is_some_and(|it| Format::of(it) == Format::Json) => {
                vec![part(name, value.to_string(), media_type)]
            }
            None => each
                .map(|it| part(name, plain(it), media_type.or(it.is_object().then_some(JSON))))
                .collect(),
        })
    }
}

pub(crate) struct Part {
    name: String,
    bytes: Vec<u8>,
    filename: Option<String>,
    media_type: Option<String>,
}

impl Part {
    /// Reads an argument that has the [`file_schema`].
    fn file(name: &str, value: &Value, media_type: Option<&str>) -> Result<Self, String> {
        let bytes = match (value["text"].as_str(), value.as_str().or(value["base64"].as_str())) {
            (Some(text), None) => text.into(),
            (None, Some(base64)) => STANDARD
                .decode(base64.split_whitespace().collect::<String>())
                .map_err(|_| r#"it is not base64. Give a text as {"text": "…"}"#)?,
            _ => return Err("a file has either `text` or `base64`".into()),
        };
        let media_type = text(&value["mediaType"]).or(media_type).unwrap_or(BYTES);
        if media_type.parse::<mime::Mime>().is_err() {
            return Err(format!("{} is no media type", quote(media_type)));
        }
        let filename = text(&value["filename"]).unwrap_or(name).to_owned();
        let (filename, media_type) = (Some(filename), Some(media_type.to_owned()));
        Ok(Self { name: name.to_owned(), bytes, filename, media_type })
    }
}

/// A body that can be sent again, as a redirect may ask.
pub(crate) enum Payload {
    Nothing,
    /// A media type and the bytes.
    Whole(String, Vec<u8>),
    Parts(Vec<Part>),
}

impl Payload {
    pub fn attach(
        &self,
        request: RequestBuilder,
        is_expected: bool,
    ) -> reqwest::Result<RequestBuilder> {
        Ok(match self {
            // Some servers refuse a POST that does not state its length.
            Self::Nothing if is_expected => request.header(CONTENT_LENGTH, 0),
            Self::Nothing => request,
            Self::Whole(kind, bytes) => request.header(CONTENT_TYPE, kind).body(bytes.clone()),
            Self::Parts(parts) => {
                // Browsers quote a name so. Some servers take a backslash for an escape.
                let quoted = |name: &str| {
                    name.replace('"', "%22")
                        .replace('\\', "%5C")
                        .replace('\r', "%0D")
                        .replace('\n', "%0A")
                };
                let mut form = multipart::Form::new().percent_encode_noop();
                for Part { name, bytes, filename, media_type } in parts {
                    let mut part = multipart::Part::bytes(bytes.clone());
                    part = filename.iter().fold(part, |part, it| part.file_name(quoted(it)));
                    part = media_type.iter().try_fold(part, |part, it| part.mime_str(it))?;
                    form = form.part(quoted(name), part);
                }
                request.multipart(form)
            }
        })
    }
}
