//! Parameters: which become arguments, and how an argument is kept in its place in a request.
//!
//! A model chooses the arguments, so none may send the request elsewhere or change its credentials:
//!
//! - A value in the path is escaped, so it stays inside its own segment. mcplane refuses a value that is
//!   empty, that has `.` or `..` as a path step, or that would reach another operation, as `export` does in
//!   `/users/{id}` if there is a `/users/export`.
//! - A value in the query, a cookie or a header sets only its own parameter. Some OpenAPI styles turn each
//!   member of an object into a parameter. In that case mcplane takes only the members that the schema names.
//! - A parameter that carries credentials never becomes an argument. That covers `Authorization`, `Cookie`,
//!   the API keys that the document declares, and every header and query parameter that you configure.
//! - A header that controls the request, such as `Host` or `X-HTTP-Method-Override`, never becomes an
//!   argument.

use std::collections::HashSet;

use mcplane_core::{json::quote, types::JsonObject};
use mcplane_support::secrets::is_secret_name;
use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::Value;

use crate::{
    document::{members, prose, text},
    media::Format,
    names::{self, Names},
    schema::Schemas,
    style::{Escape, Style, check_members, restrict_items},
};

/// Headers that the configuration or HTTP itself fills in. No argument sets one.
const OWN_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "authorization",
    "connection",
    "content-length",
    "content-type",
    "cookie",
    "host",
    "proxy-authorization",
];
/// Headers that frame a message or say where it goes. No argument sets one, and nothing else does.
const STEERING_HEADERS: &[&str] = &[
    "content-encoding",
    "expect",
    "forwarded",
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
pub(crate) struct Reserved {
    names: HashSet<(String, String)>,
    /// Those of them that it does set.
    configured: HashSet<(String, String)>,
    /// Whether each request has an `Authorization`.
    pub is_authorized: bool,
}

impl Reserved {
    pub fn add(&mut self, place: &str, name: &str) {
        self.names.insert((place.to_owned(), name.to_lowercase()));
    }

    pub fn add_configured(&mut self, place: &str, name: &str) {
        self.add(place, name);
        self.configured.insert((place.to_owned(), name.to_lowercase()));
    }

    pub fn has(&self, place: &str, name: &str) -> bool {
        let name = name.to_lowercase();
        (place == "header" && OWN_HEADERS.contains(&&*name))
            || self.names.contains(&(place.into(), name))
    }

    /// Whether a parameter carries credentials that the configuration lacks.
    pub fn is_lacking(&self, place: &str, name: &str) -> bool {
        let key = (place.to_owned(), name.to_lowercase());
        let is_header = |own: &str| place == "header" && key.1 == own;
        let is_credential =
            self.names.contains(&key) || is_header("authorization") || is_header("cookie");
        is_credential && !self.configured.contains(&key) && !self.is_authorized
    }

    /// The names of the credentials that go in the query or a header. Servers read a form and a query as one, so a
    /// field of such a name could take a credential's place.
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        let names = self.names.iter().filter(|(place, _)| place != "cookie");
        names.map(|(_, name)| name.as_str()).filter(|it| is_secret_name(it))
    }

    /// Whether a parameter is only another way to send the token that each request has.
    pub fn replaces(&self, name: &str) -> bool {
        self.is_authorized && ["token", "access_token"].contains(&name)
    }
}

/// A parameter as the document has it.
#[derive(Clone, Copy)]
pub(crate) struct Declared<'a> {
    pub place: &'a str,
    pub name: &'a str,
    pub node: &'a Value,
    pub description: Option<&'a str>,
    pub is_required: bool,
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
    pub fn add(&mut self, name: &str, place: &str, mut schema: Value, is_required: bool) -> String {
        let argument = self.names.take(&names::with_signs_spelt(name), place);
        if schema.is_object() && names::obscures(&argument, name) {
            let own = text(&schema["description"]).map(|it| format!("{it} ")).unwrap_or_default();
            schema["description"] = format!("{own}The API calls it `{}`.", prose(name)).into();
        }
        self.properties.insert(argument.clone(), schema);
        if is_required {
            self.required.push(argument.clone());
        }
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
        place: &'static str,
        Declared { name, node, description, is_required, .. }: Declared<'a>,
        is_taken: &dyn Fn(&str) -> bool,
        schemas: &mut Schemas<'a>,
        input: &mut Input,
    ) -> Result<Self, String> {
        if place == "header" && STEERING_HEADERS.contains(&&*name.to_lowercase()) {
            return Err(
                "such a header could change where the request goes or how it is read".into()
            );
        }
        if place == "header" && HeaderName::try_from(name).is_err() {
            return Err("that cannot be the name of a header".into());
        }
        let has_pairs = ["query", "cookie"].contains(&place);
        let content = members(schemas.document.follow(&node["content"])?).next();
        let media = content.map(|(_, media)| schemas.document.follow(media)).transpose()?;
        let source = &[node.get("schema").or(media.map(|it| &it["schema"])).unwrap_or(node)];
        let style = match content {
            Some((kind, _)) if Format::of(kind) == Format::Json => Style::JSON,
            _ => Style::read(node, schemas.document.is_swagger, has_pairs)?,
        };

        let mut members = None;
        let merged = schemas.merge(source)?;
        if has_pairs && style.spreads_members() {
            let mut all = schemas.properties(&merged)?;
            for choice in merged.branches() {
                let choice = schemas.merge(&[choice])?;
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
        if members.is_some() && merged.types() == ["object"] && merged.branches().is_empty() {
            if merged.is_open() {
                schemas.note(format!(
                    "its parameter {} takes only the members that it names",
                    quote(name)
                ));
            }
            schema.insert("additionalProperties".into(), false.into());
        }
        if let Some(description) = description {
            schema.insert("description".into(), prose(description).into());
        }
        if node["deprecated"] == true {
            schema.insert("deprecated".into(), true.into());
        }
        if is_required && style.drops_empty() && place != "header" {
            let least = match merged.types()[..] {
                ["array"] => Some("minItems"),
                ["object"] => Some("minProperties"),
                _ => None,
            };
            if let Some(keyword) = least {
                schema.entry(keyword).or_insert(1.into());
            }
        }
        let mut schema = Value::from(schema);
        restrict_items(&mut schema, style);

        let keeps_reserved =
            ["allowReserved", "x-ms-skip-url-encoding"].iter().any(|it| node[it] == true);
        let escape = match place {
            "header" => Escape::Nothing,
            "cookie" if node["style"] == "cookie" => Escape::Nothing,
            "query" if keeps_reserved => Escape::PercentKeepingReserved,
            "path" if keeps_reserved => Escape::PercentKeepingSlashes,
            _ => Escape::Percent,
        };
        let argument = input.add(name, place, schema, is_required);
        Ok(Self { argument, name: name.to_owned(), place, style, escape, members })
    }

    /// Its argument, if it is the query parameter `name`.
    pub fn argument_for_query(&self, name: &str) -> Option<&str> {
        (self.place == "query" && self.name == name).then_some(&self.argument)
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
        // A cookie in the style `cookie` is not escaped.
        let ends_cookie = |c: char| c == ';' || c.is_control();
        if self.escape == Escape::Nothing && pairs.iter().any(|(_, it)| it.contains(ends_cookie)) {
            return Err(self.refusal("a cookie cannot have a `;` or a control character"));
        }
        Ok(pairs.into_iter().map(|(name, value)| format!("{name}={value}")))
    }
}

/// The name of a path's variable, and whether it stands for several steps. Google writes `{+name}` for that, and
/// Amazon `{name+}`.
pub(crate) fn variable_name(inside: &str) -> (&str, bool) {
    let name = inside.trim_matches('+');
    (name, name.len() < inside.len())
}

/// What is between braces in a path.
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
            let (name, has_steps) = variable_name(name);
            let parameter = parameters.iter().find(|it| it.place == "path" && it.name == name);
            let parameter =
                parameter.ok_or("The document's path has a brace that is not closed")?;
            let value = arguments.get(&parameter.argument).filter(|it| !it.is_null());
            let text = value.map(|value| parameter.text(value)).transpose()?.unwrap_or_default();
            let text = if has_steps { text.replace("%2F", "/") } else { text };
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
