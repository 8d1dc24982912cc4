//! Chooses the media type of an operation's body, and makes its arguments.

use std::collections::HashMap;

use mcplane_core::json::quote;
use reqwest::header::HeaderValue;
use serde_json::{Value, json};

use super::{Body, Encoding, Field, Shape, xml};
use crate::{
    document::{Layers, items, members, prose, text},
    keys,
    media::{self, FORM, Format, JSON, JSON_PATCH, MULTIPART},
    parameter::{Declared, Input, Reserved},
    schema::{Merged, Property, Schemas},
    style::{Style, plain, restrict_items},
};

/// The rules for a whole body, which cannot be said of its members as arguments.
const RULES_OF_THE_WHOLE: [&str; 10] = [
    "enum",
    "const",
    "propertyNames",
    "not",
    "if",
    "minProperties",
    "maxProperties",
    "dependentRequired",
    "dependentSchemas",
    "dependencies",
];

/// The schema of an argument that is a file, which has one of the `media_types` if there are any.
fn file_schema(description: Option<&str>, media_types: &[&str]) -> Value {
    let media_type = match media_types {
        [] => json!({ "type": "string", "pattern": r"^[\w.+-]+/[\w.+-]+(; ?[\w-]+=[\w-]+)*$" }),
        _ => json!({ "type": "string", "enum": media_types }),
    };
    let text = |description: &str| json!({ "type": "string", "description": description });
    let named = |key: &str, about: &str| {
        let string = json!({ "type": "string" });
        json!({
            "type": "object",
            "properties": {
                key: text(about),
                "filename": string,
                "mediaType": media_type,
            },
            "required": [key],
            "additionalProperties": false,
        })
    };
    let bytes = "The file's bytes in base64.";
    json!({
        "description": prose(description.unwrap_or("A file.")),
        "anyOf": [text(bytes), named("text", "The file's contents, if it is text."), named("base64", bytes)],
    })
}

/// The schema of RFC 6902, which documents describe as an object or not at all.
fn json_patch_schema() -> Value {
    let pointer =
        json!({ "type": "string", "description": "A JSON Pointer, such as /spec/replicas." });
    let step = json!({
        "type": "object",
        "properties": {
            "op": { "type": "string", "enum": ["add", "remove", "replace", "move", "copy", "test"] },
            "path": pointer,
            "from": pointer,
            "value": {},
        },
        "required": ["op", "path"],
    });
    json!({ "type": "array", "items": step })
}

/// One media type in which an operation takes its body.
#[derive(Clone, Copy)]
struct Offer<'a> {
    media_type: &'a str,
    schema: &'a Value,
    /// OpenAPI 3's description of it, which Swagger 2.0 lacks.
    media: &'a Value,
}

/// What a body is for.
#[derive(Clone, Copy)]
struct Purpose<'a> {
    /// The name of the argument, if the body is a single one.
    name: &'a str,
    /// What a description calls it.
    noun: &'a str,
    description: Option<&'a str>,
    is_required: bool,
}

impl<'a> Purpose<'a> {
    fn body(description: Option<&'a str>, is_required: bool) -> Self {
        Self { name: "body", noun: "body", description, is_required }
    }
}

/// Reads a body, and adds its arguments to `input`.
pub(crate) struct BodyReader<'r, 'a> {
    pub reserved: &'r Reserved,
    pub schemas: &'r mut Schemas<'a>,
    pub input: &'r mut Input,
}

impl Body {
    fn new(media_type: &str, is_required: bool) -> Result<Self, String> {
        HeaderValue::try_from(media_type)
            .map_err(|_| format!("{} is no media type", quote(media_type)))?;
        let format = Format::of(media_type);
        Ok(Self {
            format,
            // A file's bytes are its sender's, and all else is written here.
            media_type: match format {
                Format::File => media_type.to_owned(),
                _ => media::in_utf8(media_type),
            },
            shape: Shape::Fields(Vec::new()),
            encodings: HashMap::new(),
            is_required,
            reserved: Vec::new(),
        })
    }

    fn is_form(&self) -> bool {
        matches!(self.format, Format::Form | Format::Multipart)
    }
}

impl<'a> BodyReader<'_, 'a> {
    fn offers(&self, content: &'a Value) -> Result<Vec<Offer<'a>>, String> {
        let document = self.schemas.document;
        let offer = |(media_type, media)| {
            let media = document.follow(media)?;
            Ok(Offer { media_type, schema: &media["schema"], media })
        };
        members(document.follow(content)?).map(offer).collect()
    }

    /// Reads a `requestBody` of OpenAPI 3.
    pub fn request_body(&mut self, node: &Layers<'a>) -> Result<Option<Body>, String> {
        let description = self.schemas.document.text(node.get("description"));
        let purpose = Purpose::body(description, node.get("required") == true);
        let offers = self.offers(node.get("content"))?;
        self.schemas.notes.extend(keys::ignored(node.last(), keys::OF_A_BODY));
        if offers.is_empty() && purpose.is_required {
            return Err("its body is required, and has no media type".into());
        } else if offers.is_empty() && !node.last().is_null() {
            self.schemas.note("its body has no media type, so none is sent");
        }
        self.best(&offers)?.map(|offer| self.read(offer, &offers, purpose)).transpose()
    }

    /// Reads a parameter of OpenAPI 3.2 that is the whole query.
    pub fn query_string(&mut self, declared: &Declared<'a>) -> Result<Body, String> {
        let Declared { name, node, description, is_required, .. } = *declared;
        let offer = self.best(&self.offers(&node["content"])?)?;
        let offer = offer.filter(|it| {
            matches!(Format::of(it.media_type), Format::Json | Format::Form | Format::Text)
        });
        let offer = offer.ok_or("its query has no media type that can be written")?;
        let body =
            self.read(offer, &[], Purpose { name, noun: "query", description, is_required })?;
        match &body.shape {
            Shape::Whole(_) if body.is_form() => Err("its query could have any parameter".into()),
            Shape::Fields(fields)
                if body.is_form()
                    && fields.iter().any(|it| self.reserved.has("query", &it.name)) =>
            {
                Err("its query has a parameter that the configuration sets".into())
            }
            _ => Ok(body),
        }
    }

    /// Reads the body of Swagger 2.0, which is among the parameters.
    pub fn of_swagger(
        &mut self,
        declared: &[Declared<'a>],
        consumes: &'a Value,
    ) -> Result<Option<Body>, String> {
        let media_types = Vec::from_iter(items(consumes).iter().filter_map(text));
        let fields = Vec::from_iter(declared.iter().filter(|it| it.place == "formData"));
        let mut bodies = declared.iter().filter(|it| it.place == "body");
        if let Some(body) = bodies.next() {
            for other in bodies.chain(fields) {
                if other.is_required {
                    let name = quote(other.name);
                    return Err(format!("its parameter {name} is required, and it has a body too"));
                }
                self.schemas.note(format!(
                    "its parameter {} is left out: it has a body too",
                    quote(other.name)
                ));
            }
            let offer = |media_type| Offer {
                media_type,
                schema: &body.node["schema"],
                media: &Value::Null,
            };
            let offers = Vec::from_iter(media_types.into_iter().map(offer));
            let best = self.best(&offers)?.unwrap_or(offer(JSON));
            let purpose = Purpose::body(body.description, body.is_required);
            return self.read(best, &offers, purpose).map(Some);
        }
        if fields.is_empty() {
            return Ok(None);
        }
        let takes = |format| media_types.iter().any(|it| Format::of(it) == format);
        let is_multipart = fields.iter().any(|field| field.node["type"] == "file")
            || (takes(Format::Multipart) && !takes(Format::Form));
        let is_required = fields.iter().any(|field| field.is_required);
        let mut body = Body::new(if is_multipart { MULTIPART } else { FORM }, is_required)?;
        let mut properties = Vec::new();
        for &Declared { name, node, is_required, .. } in fields {
            let style = Some(Style::read(node, true, true)?);
            body.encodings.insert(name.to_owned(), Encoding { style, ..Encoding::default() });
            properties.push(Property { name, schemas: vec![node], is_required });
        }
        self.add_fields(&mut body, properties)?;
        Ok(Some(body))
    }

    /// The offer that can carry the most, and that fits its own schema.
    fn best(&mut self, offers: &[Offer<'a>]) -> Result<Option<Offer<'a>>, String> {
        if offers.len() < 2 {
            return Ok(offers.first().copied());
        }
        let mut ranked = Vec::new();
        for &offer in offers {
            let Ok(merged) = self.schemas.merge(&[offer.schema]) else {
                ranked.push((3, offer));
                continue;
            };
            let rank = match Format::of(offer.media_type) {
                // Only this can carry a file.
                Format::Multipart if self.has_files(&merged)? => 0,
                // Such a patch is a list, and Kubernetes gives all kinds of patch the schema of an object.
                _ if media::essence(offer.media_type) == JSON_PATCH
                    && merged.types() != ["array"] =>
                {
                    2
                }
                _ => 1,
            };
            ranked.push((rank, offer));
        }
        let best =
            ranked.into_iter().min_by_key(|(rank, it)| (*rank, media::preference(it.media_type)));
        Ok(best.map(|(_, offer)| offer))
    }

    fn has_files(&mut self, merged: &Merged<'a>) -> Result<bool, String> {
        for property in self.schemas.properties(merged)? {
            let field = self.without_null(&property.schemas)?;
            if field.is_file() || self.schemas.merge(&[field.get("items")])?.is_file() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// An optional file is often written as a choice between a file and null.
    fn without_null(&mut self, sources: &[&'a Value]) -> Result<Merged<'a>, String> {
        let whole = self.schemas.merge(sources)?;
        match Vec::from_iter(whole.branches().into_iter().filter(|it| it["type"] != "null"))[..] {
            [only] => self.schemas.merge(&[only]),
            _ => Ok(whole),
        }
    }

    fn read_encodings(&mut self, body: &mut Body, media: &'a Value) -> Result<(), String> {
        for (name, node) in members(&media["encoding"]) {
            let has_style =
                ["style", "explode", "allowReserved"].iter().any(|it| node.get(it).is_some());
            let style = has_style.then(|| Style::read(node, false, true)).transpose()?;
            let media_type = text(&node["contentType"]).and_then(|it| it.split(',').next());
            let media_type = media_type.filter(|it| !it.contains('*')).map(str::to_owned);
            body.encodings
                .insert(name.to_owned(), Encoding { style, media_type, ..Encoding::default() });
            if members(&node["headers"]).next().is_some() {
                self.schemas.note(format!("the headers of its part {} are not sent", quote(name)));
            }
        }
        Ok(())
    }

    /// Notes the members that only the formats which are not sent have. Versions of one format replace each other.
    fn note_other_members(
        &mut self,
        chosen: Offer<'a>,
        merged: &Merged<'a>,
        all: &[Offer<'a>],
    ) -> Result<(), String> {
        let format = Format::of(chosen.media_type);
        let others = Vec::from_iter(all.iter().filter(|it| Format::of(it.media_type) != format));
        if others.is_empty() || !merged.branches().is_empty() {
            return Ok(());
        }
        let own = self.schemas.properties(merged)?;
        for other in others {
            let Ok(schema) = self.schemas.merge(&[other.schema]) else { continue };
            let Ok(theirs) = self.schemas.properties(&schema) else { continue };
            let lost = theirs.iter().find(|it| own.iter().all(|own| own.name != it.name));
            if let Some(lost) = lost {
                self.schemas.note(format!(
                    "its body is sent as {}, which lacks the member {} of {}",
                    quote(chosen.media_type),
                    quote(lost.name),
                    quote(other.media_type)
                ));
            }
        }
        Ok(())
    }

    /// Reads the body as `offer` describes it, which is the best of `all`.
    fn read(
        &mut self,
        offer: Offer<'a>,
        all: &[Offer<'a>],
        purpose: Purpose<'a>,
    ) -> Result<Body, String> {
        let (source, mut body) =
            (&[offer.schema], Body::new(offer.media_type, purpose.is_required)?);
        self.read_encodings(&mut body, offer.media)?;
        let merged = self.schemas.merge(source)?;
        self.schemas.notes.extend(keys::ignored(offer.media, keys::OF_A_MEDIA_TYPE));
        self.note_other_members(offer, &merged, all)?;
        let is_wildcard = body.media_type.contains('*');
        let takes_json =
            body.media_type.starts_with("*/") || body.media_type.starts_with("application/*");
        if is_wildcard && takes_json && !merged.is_file() {
            (body.format, body.media_type) = (Format::Json, JSON.into());
        } else if is_wildcard && body.format == Format::Text {
            body.media_type = "text/plain".into();
        } else if body.format == Format::Lines && merged.is_file() {
            body.format = Format::File;
        } else if body.format == Format::Lines && merged.types() == ["string"] {
            body.format = Format::Text;
        }
        let is_structured =
            !merged.is_file() && matches!(merged.types()[..], ["object"] | ["array"]);
        let description =
            purpose.description.or(self.schemas.document.text(merged.get("description")));
        let mut about = match body.media_type.as_str() {
            JSON | FORM | MULTIPART => format!("The request's {}.", purpose.noun),
            other => format!("The request's {}, as {other}.", purpose.noun),
        };
        about.extend(description.map(|it| format!(" {}", prose(it))));

        let mut schema = match body.format {
            Format::File if body.media_type.starts_with("multipart/") => {
                return Err(format!(
                    "a body of the type {} cannot be made",
                    quote(&body.media_type)
                ));
            }
            Format::File => {
                if is_structured && merged.get("properties").is_object() {
                    self.schemas.note(format!(
                        "its body is {}, so it is given as bytes and not by its members",
                        quote(&body.media_type)
                    ));
                }
                about = prose(description.unwrap_or("A file."));
                let mut media_types = Vec::from_iter(all.iter().map(|it| it.media_type));
                media_types.retain(|it| matches!(Format::of(it), Format::File | Format::Text));
                if media_types.iter().any(|it| it.contains('*')) {
                    media_types.clear();
                }
                file_schema(None, &media_types)
            }
            Format::Text if is_structured && body.media_type.contains("xml") => {
                about +=
                    &format!(" It has this form: {}", xml::outline(offer.schema, self.schemas)?);
                json!({ "type": "string" })
            }
            Format::Text if is_structured => {
                let contents = self.schemas.convert(source, 2)?;
                json!({ "type": "string", "contentMediaType": body.media_type, "contentSchema": contents })
            }
            Format::Text if merged.types() == ["string"] && !merged.is_file() => {
                self.schemas.argument(source)?.into()
            }
            Format::Text => json!({ "type": "string" }),
            Format::Lines if merged.types() == ["array"] => self.schemas.argument(source)?.into(),
            Format::Lines => {
                let item = offer.media.get("itemSchema").unwrap_or(offer.schema);
                json!({ "type": "array", "items": self.schemas.convert(&[item], 2)? })
            }
            Format::Json
                if media::essence(&body.media_type) == JSON_PATCH
                    && merged.types() != ["array"]
                    && merged.branches().is_empty() =>
            {
                json_patch_schema()
            }
            Format::Json | Format::Form | Format::Multipart => {
                let mut properties = self.schemas.properties(&merged)?;
                let is_record = merged.types() == ["object"]
                    && merged.branches().is_empty()
                    && (body.format == Format::Multipart || !merged.is_open())
                    && !properties.is_empty();
                if is_record {
                    self.schemas.note_mistakes(&merged);
                    let noun = purpose.noun;
                    let needs_all = merged.get("minProperties") == properties.len();
                    for property in &mut properties {
                        property.is_required |= needs_all;
                    }
                    for rule in RULES_OF_THE_WHOLE {
                        let is_kept = rule == "minProperties" && needs_all;
                        if !merged.get(rule).is_null() && !is_kept {
                            self.schemas.note(format!(
                                "the rule `{rule}` of its {noun} is left to the API"
                            ));
                        }
                    }
                    if merged.is_open() {
                        self.schemas.note("its body takes only the parts that it names");
                    }
                    self.add_fields(&mut body, properties)?;
                    return Ok(body);
                }
                if body.is_form() {
                    self.note_fields(&mut body, &merged)?;
                }
                if body.encodings.values().any(|it| it.is_file) {
                    about += " Give the bytes of each file in base64.";
                }
                let mut schema = self.schemas.argument(source)?;
                if body.is_form() && merged.is_untyped() {
                    schema.insert("type".into(), "object".into());
                }
                schema.into()
            }
        };
        schema["description"] = about.into();
        body.shape =
            Shape::Whole(self.input.add(purpose.name, "request", schema, body.is_required));
        Ok(body)
    }

    /// Notes how a field of a form is written. It gives the field's schema if that is a file or a list of them.
    fn note_field(
        &mut self,
        body: &mut Body,
        field: &Property<'a>,
    ) -> Result<Option<Value>, String> {
        let whole = self.schemas.merge(&field.schemas)?;
        let (description, merged) =
            (text(whole.get("description")), self.without_null(&field.schemas)?);
        let encoding = body.encodings.entry(field.name.to_owned()).or_default();
        if encoding.style.is_some_and(Style::spreads_members) {
            let members = self.schemas.properties(&merged)?;
            encoding.members = Some(members.iter().map(|it| it.name.to_owned()).collect());
        }
        let own_type = text(merged.get("contentMediaType"))
            .filter(|it| it.parse::<mime::Mime>().is_ok() && !it.contains('*'));
        if let Some(own_type) = own_type.filter(|_| merged.get("contentEncoding").is_null()) {
            encoding.holds_own_type = true;
            encoding.media_type.get_or_insert_with(|| own_type.to_owned());
        }
        if body.format != Format::Multipart {
            return Ok(None);
        }
        // From OpenAPI 3.1 on, a file is a part that has no type.
        let is_bare_file = match encoding.media_type.as_deref() {
            Some(media_type) => Format::of(media_type) == Format::File,
            None => self.schemas.document.has_modern_schemas() && !field.schemas.is_empty(),
        };
        let is_file = |it: &Merged<'_>| it.is_file() || (is_bare_file && it.is_untyped());
        let schema = if is_file(&merged) {
            file_schema(description, &[])
        } else if merged.types() == ["array"]
            && is_file(&self.schemas.merge(&[merged.get("items")])?)
        {
            let mut list = json!({ "type": "array", "items": file_schema(description, &[]) });
            for bound in ["minItems", "maxItems"].into_iter().filter(|it| merged.get(it).is_u64()) {
                list[bound] = merged.get(bound).clone();
            }
            list
        } else {
            return Ok(None);
        };
        (encoding.is_file, encoding.members) = (true, None);
        Ok(Some(schema))
    }

    /// Notes the fields of a form that is one argument, since it has choices or takes any field.
    fn note_fields(&mut self, body: &mut Body, merged: &Merged<'a>) -> Result<(), String> {
        let mut fields = self.schemas.properties(merged)?;
        for branch in merged.branches() {
            let branch = self.schemas.merge(&[branch])?;
            fields.extend(self.schemas.properties(&branch)?);
        }
        for field in &fields {
            self.note_field(body, field)?;
        }
        body.reserved = self.reserved.fields().map(str::to_owned).collect();
        Ok(())
    }

    fn add_fields(&mut self, body: &mut Body, properties: Vec<Property<'a>>) -> Result<(), String> {
        let mut fields = Vec::new();
        for property in properties {
            let Property { name, mut is_required, .. } = property;
            let mut file = None;
            if body.is_form() {
                if self.reserved.fields().any(|it| it.eq_ignore_ascii_case(name)) {
                    continue;
                }
                is_required &= !self.reserved.replaces(name);
                file = self.note_field(body, &property)?;
            }
            let mut schema = match file {
                Some(schema) => schema,
                None => self.schemas.argument(&property.schemas)?.into(),
            };
            if let Some(Encoding { style: Some(style), members, is_file: false, .. }) =
                body.encodings.get(name)
            {
                restrict_items(&mut schema, *style);
                if members.is_some() && schema["type"] == "object" {
                    schema["additionalProperties"] = false.into();
                }
            }
            if is_required && !body.is_required {
                let own = schema.get("description").map(|it| format!(" {}", plain(it)));
                schema["description"] =
                    format!("Required, unless no body is sent.{}", own.unwrap_or_default()).into();
            }
            let argument = self.input.add(name, "body", schema, is_required && body.is_required);
            fields.push(Field { argument, name: name.to_owned(), is_required });
        }
        body.shape = Shape::Fields(fields);
        Ok(())
    }
}
