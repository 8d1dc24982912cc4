//! A Swagger 2.0 or OpenAPI 3 document as one tree, and the references within it.

use std::path::Path;

use mcplane_core::json::{self, quote};
use mcplane_support::{ConfigError, text_file};
use serde_json::Value;

pub(crate) const LARGEST: usize = 128 << 20;
const LONGEST_DESCRIPTION: usize = 2000;
/// How many references may lead from one to the next.
const LONGEST_CHAIN: usize = 64;

pub(crate) struct Document {
    pub root: Value,
    pub is_swagger: bool,
}

/// The items of a list. Anything else has none.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// The members of an object. Anything else has none.
pub(crate) fn members(value: &Value) -> impl Iterator<Item = (&str, &Value)> + Clone {
    value.as_object().map(|all| all.iter()).into_iter().flatten().map(|(key, it)| (&**key, it))
}

/// A string that is not blank.
pub(crate) fn text(value: &Value) -> Option<&str> {
    value.as_str().map(str::trim).filter(|text| !text.is_empty())
}

/// `text` with at most `longest` characters, and a mark if it had more.
pub(crate) fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", text[..end].trim_end()),
        None => text.to_owned(),
    }
}

/// A description for a model. The padding of a Markdown table costs it tokens, and a host takes much blank
/// space for an attempt to hide something.
pub(crate) fn prose(text: &str) -> String {
    let mut lines: Vec<_> =
        text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    shortened(&lines.join("\n"), LONGEST_DESCRIPTION)
}

fn yaml(text: &str) -> Result<Value, serde_saphyr::Error> {
    let options = serde_saphyr::options! {
        strict_booleans: true,
        allow_numeric_underscores: false,
        leading_zero_numbers_as_strings: true,
        non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
        with_snippet: false,
        budget: serde_saphyr::budget! {
            max_depth: 128,
            max_events: 16_000_000,
            max_nodes: 8_000_000,
            max_total_scalar_bytes: LARGEST,
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_str_with_options(text, options)
}

/// The line of a key at the top of the document: of the lines that begin with it, the least indented.
fn line_of(text: &str, key: &str) -> usize {
    let found = text.lines().zip(1..).filter_map(|(line, number)| {
        let rest = line.trim_start_matches([' ', '\t', '{', '"', '\'']);
        let is_key = rest.strip_prefix(key)?.trim_start_matches(['"', '\'', ' ']).starts_with(':');
        is_key.then_some((line.len() - rest.len(), number))
    });
    found.min().map_or(1, |(_, number)| number)
}

impl Document {
    /// Errors call the document `name`.
    pub fn parse(bytes: Vec<u8>, name: &Path) -> Result<Self, ConfigError> {
        let fault = |line, cause: String| ConfigError::at(name, Some(line), cause);
        if bytes.len() > LARGEST {
            return Err(ConfigError::at(name, None, format!("it is larger than {LARGEST} bytes")));
        }
        let text =
            text_file::decode(&bytes).map_err(|error| fault(error.line, error.to_string()))?;
        drop(bytes);
        let root: Value = match text.trim_start().chars().next() {
            None => return Err(fault(1, "it is empty".into())),
            Some('<') => {
                let cause = "it is HTML or XML; give the JSON or YAML of an OpenAPI document";
                return Err(fault(1, cause.into()));
            }
            Some('{' | '/') => json::parse(&text)
                .map_err(|error| fault(error.line().max(1), format!("it is not JSON: {error}")))?,
            Some(_) => yaml(&text).map_err(|error| {
                let line = error.location().map_or(1, |it| it.line() as usize);
                fault(
                    line,
                    format!(
                        "it is not YAML: {:.300}",
                        error.render_with_formatter(&serde_saphyr::UserMessageFormatter)
                    ),
                )
            })?,
        };

        let is_swagger = root.get("openapi").is_none();
        let (key, major) = if is_swagger { ("swagger", "2") } else { ("openapi", "3") };
        let version = match &root[key] {
            Value::Null => {
                let cause = "it is not an OpenAPI document, since it has no `openapi` or `swagger` at its top";
                return Err(fault(1, cause.into()));
            }
            Value::String(version) => version.trim().to_owned(),
            other => other.to_string(),
        };
        if version.split('.').next() != Some(major) {
            let cause = format!(
                "`{key}` is {}, and only Swagger 2.0 and OpenAPI 3 can be read",
                quote(&version)
            );
            return Err(fault(line_of(&text, key), cause));
        }
        match &root["paths"] {
            Value::Object(_) => {}
            Value::Null if root.get("webhooks").or(root.get("components")).is_some() => {}
            Value::Null => return Err(fault(line_of(&text, "paths"), "it has no `paths`".into())),
            _ => return Err(fault(line_of(&text, "paths"), "`paths` must be an object".into())),
        }
        Ok(Self { root, is_swagger })
    }

    /// What a `$ref` points at.
    pub fn target(&self, reference: &str) -> Result<&Value, String> {
        if !reference.starts_with('#') {
            let reference = quote(reference);
            return Err(format!(
                "it refers to {reference} in another document, which is not fetched"
            ));
        }
        let target = mcplane_schema::Document::new(&self.root).resolve(reference);
        target.ok_or_else(|| {
            format!("it refers to {}, which is not in the document", quote(reference))
        })
    }

    /// `node` itself, or what it refers to.
    pub fn follow<'a>(&'a self, mut node: &'a Value) -> Result<&'a Value, String> {
        for _ in 0..LONGEST_CHAIN {
            let Some(reference) = node["$ref"].as_str() else { return Ok(node) };
            node = self.target(reference)?;
        }
        Err(format!("its references go round in a circle, or through over {LONGEST_CHAIN} others"))
    }

    /// The places and names of the API keys that it declares.
    pub fn api_keys(&self) -> impl Iterator<Item = (&str, &str)> {
        let schemes = members(&self.root["components"]["securitySchemes"])
            .chain(members(&self.root["securityDefinitions"]));
        schemes.filter_map(|(_, scheme)| {
            let scheme = self.follow(scheme).ok()?;
            scheme["in"].as_str().zip(scheme["name"].as_str())
        })
    }

    /// The URL of the first of `node`'s servers, which may be relative. Its variables have their defaults.
    pub fn server(&self, node: &Value) -> Option<String> {
        if self.is_swagger {
            let path = text(&node["basePath"]).unwrap_or_default().trim_start_matches('/');
            let Some(host) = text(&node["host"]) else {
                return (!path.is_empty()).then(|| format!("/{path}"));
            };
            let has = |scheme: &str| items(&node["schemes"]).iter().any(|it| it == scheme);
            let scheme = if has("http") && !has("https") { "http" } else { "https" };
            return Some(format!("{scheme}://{host}/{path}"));
        }
        let server = &node["servers"][0];
        let mut pieces = text(&server["url"])?.split('{');
        let mut url = pieces.next()?.to_owned();
        for (name, rest) in pieces.map(|piece| piece.split_once('}').unwrap_or((piece, ""))) {
            match &server["variables"][name]["default"] {
                Value::String(value) => url.extend([&*shortened(value, 2000), rest]),
                Value::Number(value) => url.extend([&value.to_string(), rest]),
                _ => url.extend(["{", name, "}", rest]),
            }
        }
        Some(url)
    }
}
