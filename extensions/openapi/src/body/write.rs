//! Writes the arguments of one call as its body.

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane_core::{json::quote, types::JsonObject};
use reqwest::{
    RequestBuilder,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
    multipart,
};
use serde_json::Value;

use super::{Body, Encoding, Field, Shape};
use crate::{
    document::{members, text},
    media::{BYTES, Format, JSON, MULTIPART},
    style::{Escape, Style, check_members, one_or_many, plain},
};

impl Body {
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
            if self.reserved.contains(&name.to_lowercase()) {
                return Err(refusal(name, "only the configuration sets it".into()));
            }
            check_members(field, encoding(name).members.as_deref())
                .map_err(|cause| refusal(name, cause))?;
        }
        match self.format {
            Format::Json => whole(value.to_string()),
            Format::Text => whole(plain(&value)),
            Format::Lines => {
                let start = if self.media_type.contains("json-seq") { "\x1e" } else { "" };
                whole(one_or_many(&value).iter().map(|it| format!("{start}{it}\n")).collect())
            }
            Format::File => {
                let stated = Some(&*self.media_type).filter(|it| !it.contains('*'));
                let file = Part::file("body", &value, stated).map_err(|it| refusal("body", it))?;
                Ok(Payload::Whole(file.media_type.unwrap_or_default(), file.bytes))
            }
            Format::Form => {
                let mut pairs = Vec::new();
                for (name, value) in fields()? {
                    let is_json = value.is_object() || encoding(name).is_json();
                    let usual = if is_json { Style::JSON } else { Style::FORM };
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

impl Body {
    /// What one call sends, if this describes a whole query.
    pub fn as_query(&self, arguments: &JsonObject) -> Result<Option<String>, String> {
        let Payload::Whole(_, bytes) = self.write(arguments)? else { return Ok(None) };
        let text = String::from_utf8_lossy(&bytes);
        let query =
            if self.format == Format::Form { text.into() } else { Escape::Percent.apply(&text) };
        Ok(Some(query).filter(|it| !it.is_empty()))
    }
}

impl Encoding {
    /// Whether a field's value is written as JSON. A string that holds JSON is that already.
    fn is_json(&self) -> bool {
        !self.holds_own_type
            && self.media_type.as_deref().is_some_and(|it| Format::of(it) == Format::Json)
    }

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
            None if self.is_json() => {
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
    /// Reads an argument that is a file.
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
            // `reqwest` would send no bytes at all, which is no multipart body.
            Self::Parts(parts) if parts.is_empty() => {
                request.header(CONTENT_TYPE, format!("{MULTIPART}; boundary=x")).body("--x--\r\n")
            }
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
                    if let Some(name) = &filename {
                        part = part.file_name(quoted(name));
                    }
                    part = media_type.iter().try_fold(part, |part, it| part.mime_str(it))?;
                    form = form.part(quoted(name), part);
                }
                request.multipart(form)
            }
        })
    }
}
