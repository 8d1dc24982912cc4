//! Parameters: which become arguments, and how an argument is kept in its place in a request.

use std::collections::HashSet;

use mcplane_core::{json::quote, types::JsonObject};
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::{
    document::{members, prose, text},
    names::Names,
    schema::Schemas,
    style::{Escape, Style, check_members},
};

/// Headers that carry credentials, frame a message, or say where it goes. No argument sets one.
const OWN_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "proxy-authorization",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-forwarded-host",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
];

/// The places of parameters, in the order in which they get to keep their names.
pub(crate) const PLACES: [&str; 4] = ["path", "query", "header", "cookie"];

/// The parameters that only the configuration may set, by their places and names.
#[derive(Default)]
pub(crate) struct Reserved(HashSet<(String, String)>);

impl Reserved {
    pub fn add(&mut self, place: &str, name: &str) {
        self.0.insert((place.to_owned(), name.to_lowercase()));
    }

    pub fn has(&self, place: &str, name: &str) -> bool {
        let name = name.to_lowercase();
        (place == "header" && OWN_HEADERS.contains(&&*name))
            || self.0.contains(&(place.into(), name))
    }
}

/// The input schema of a tool, in the making.
#[derive(Default)]
pub(crate) struct Input {
    pub properties: JsonObject,
    pub required: Vec<String>,
    names: Names,
}

impl Input {
    /// Adds an argument, and gives its name. That begins with `place` if `name` is taken.
    pub fn add(&mut self, name: &str, place: &str, schema: Value, is_required: bool) -> String {
        let argument = self.names.take(name, place);
        self.properties.insert(argument.clone(), schema);
        self.required.extend(is_required.then(|| argument.clone()));
        argument
    }
}

pub(crate) struct Parameter {
    argument: String,
    name: String,
    place: &'static str,
    style: Style,
    escape: Escape,
    /// The members that an object may have, if each becomes a parameter of its own.
    members: Option<Vec<String>>,
}

impl Parameter {
    /// Reads the parameter `node`, and adds its argument to `input`. `is_taken` says whether a name in
    /// its place belongs to another parameter or to the configuration.
    pub fn read<'a>(
        (place, name, node): (&'static str, &str, &'a Value),
        is_taken: &dyn Fn(&str) -> bool,
        schemas: &mut Schemas<'a>,
        input: &mut Input,
    ) -> Result<Self, String> {
        if place == "header" && HeaderName::try_from(name).is_err() {
            return Err("that cannot be the name of a header".into());
        }
        let has_pairs = ["query", "cookie"].contains(&place);
        let (source, style) = match members(&node["content"]).next() {
            Some((kind, media)) if kind.contains("json") => (&media["schema"], Style::JSON),
            media => {
                let schema = node.get("schema").or(media.map(|(_, media)| &media["schema"]));
                (schema.unwrap_or(node), Style::read(node, schemas.document.is_swagger, has_pairs)?)
            }
        };

        let mut members = None;
        let merged = schemas.merge(source)?;
        if has_pairs && style.spreads_members() {
            let mut all = schemas.properties(&merged)?;
            for choice in merged.choices {
                let choice = schemas.merge(choice)?;
                all.extend(schemas.properties(&choice)?);
            }
            let all = all.iter().filter(|it| it.name == name || !is_taken(it.name));
            let all = members.insert(all.map(|it| it.name.to_owned()).collect::<Vec<_>>());
            if all.is_empty() && merged.types() == ["object"] {
                return Err(format!("its members could become any {place} parameter"));
            }
        }
        let mut schema = schemas.argument(source)?;
        if let Some(members) = &members
            && let Some(Value::Object(properties)) = schema.get_mut("properties")
        {
            properties.retain(|name, _| members.contains(name));
        }
        if let Some(description) = text(&node["description"]) {
            schema.insert("description".into(), prose(description).into());
        }
        schema.extend((node["deprecated"] == true).then(|| ("deprecated".into(), true.into())));

        let is_required = place == "path" || node["required"] == true;
        let escape = match place {
            "header" => Escape::Nothing,
            "query" if node["allowReserved"] == true => Escape::PercentKeepingReserved,
            _ => Escape::Percent,
        };
        let argument = input.add(name, place, schema.into(), is_required);
        Ok(Self { argument, name: name.to_owned(), place, style, escape, members })
    }

    fn refusal(&self, cause: impl std::fmt::Display) -> String {
        format!("The argument {} cannot be sent: {cause}", quote(&self.argument))
    }

    fn text(&self, value: &Value) -> Result<String, String> {
        self.style.text(&self.name, value, self.escape).map_err(|cause| self.refusal(cause))
    }

    fn pairs(&self, value: &Value) -> Result<impl Iterator<Item = String>, String> {
        check_members(value, self.members.as_deref()).map_err(|cause| self.refusal(cause))?;
        let pairs = self.style.pairs(&self.name, value, self.escape);
        let pairs = pairs.map_err(|cause| self.refusal(cause))?;
        Ok(pairs.into_iter().map(|(name, value)| format!("{name}={value}")))
    }
}

/// The names between braces in a path.
pub(crate) fn variables(path: &str) -> impl Iterator<Item = &str> {
    path.split('{').skip(1).filter_map(|piece| Some(piece.split_once('}')?.0))
}

/// What the parameters of one call add to its request. All but the headers are percent-encoded.
#[derive(Default)]
pub(crate) struct Placed {
    pub path: String,
    pub query: Vec<String>,
    pub headers: HeaderMap,
    pub cookies: Vec<String>,
}

/// Whether a server or a proxy could read a segment as a step up or aside, even one that decodes
/// `%2F` first.
fn climbs(segment: &str) -> bool {
    let decoded = percent_decode_str(segment).decode_utf8_lossy();
    let mut steps =
        decoded.split(['/', '\\']).map(|step| step.split(';').next().unwrap_or_default());
    steps.any(|step| step == "." || step == "..")
}

fn fill(path: &str, parameters: &[Parameter], arguments: &JsonObject) -> Result<String, String> {
    let mut segments = Vec::new();
    for template in path.split('/') {
        let mut pieces = template.split('{');
        let (mut segment, mut last) = (pieces.next().unwrap_or_default().to_owned(), None);
        for (name, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or(("", piece))) {
            let parameter = parameters.iter().find(|it| it.place == "path" && it.name == name);
            let parameter =
                parameter.ok_or("The document's path has a brace that is not closed")?;
            let value = arguments.get(&parameter.argument).filter(|it| !it.is_null());
            let text = value.map(|value| parameter.text(value)).transpose()?.unwrap_or_default();
            if text.is_empty() {
                return Err(parameter.refusal("a part of a path cannot be empty"));
            }
            segment.extend([&text, rest]);
            last = Some(parameter);
        }
        if let Some(parameter) = last.filter(|_| climbs(&segment)) {
            return Err(parameter.refusal("`.` and `..` could lead to another path"));
        }
        segments.push(segment);
    }
    Ok(segments.join("/"))
}

/// Puts each argument where its parameter belongs.
pub(crate) fn place(
    path: &str,
    parameters: &[Parameter],
    arguments: &JsonObject,
) -> Result<Placed, String> {
    let mut placed = Placed { path: fill(path, parameters, arguments)?, ..Placed::default() };
    for parameter in parameters {
        let Some(value) = arguments.get(&parameter.argument).filter(|it| !it.is_null()) else {
            continue;
        };
        match parameter.place {
            "query" => placed.query.extend(parameter.pairs(value)?),
            "cookie" => placed.cookies.extend(parameter.pairs(value)?),
            "header" => {
                let header = HeaderName::try_from(&parameter.name)
                    .ok()
                    .zip(HeaderValue::try_from(parameter.text(value)?).ok());
                let (name, value) = header.ok_or_else(|| {
                    parameter.refusal("a header cannot have a line break or a control character")
                })?;
                placed.headers.insert(name, value);
            }
            _ => {}
        }
    }
    Ok(placed)
}
