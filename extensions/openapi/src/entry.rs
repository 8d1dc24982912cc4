//! Finds a document's operations, and reads what each declares.

use std::collections::{BTreeSet, HashSet};

use mcplane_core::json::quote;
use reqwest::header::HeaderValue;
use serde_json::Value;

use crate::{
    document::{Document, Layers, items, members, prose, text},
    keys, media,
    parameter::{Declared, PLACES, variable_name, variables},
    style::plain,
};

pub(crate) const METHODS: [&str; 9] =
    ["get", "put", "post", "delete", "options", "head", "patch", "trace", "query"];
/// Limits the parameters of an operation. Past the limit, the operation is left out.
const MOST_PARAMETERS: usize = 1000;
/// What else may stand under a path.
const OF_A_PATH: [&str; 5] = ["$ref", "summary", "description", "servers", "parameters"];

/// An operation as the document has it.
pub(crate) struct Entry<'a> {
    pub method: &'a str,
    pub path: &'a str,
    /// What the operations of its path share.
    pub shared: Layers<'a>,
    pub node: Layers<'a>,
    /// Why the operation that it refers to cannot be read.
    pub fault: Option<String>,
}

/// The methods and operations under a path. Any key that may hide one gets a warning.
fn operations<'a>(
    document: &Document<'a>,
    (path, shared): (&str, &Layers<'a>),
    warnings: &mut Vec<String>,
) -> Result<Vec<(&'a str, &'a Value)>, String> {
    if !shared.last().is_object() {
        return Err("it is not an object".into());
    }
    let mut all = Vec::new();
    for (key, node) in shared.0.iter().flat_map(|it| members(it)) {
        match key {
            "additionalOperations" => all.extend(members(document.follow(node)?)),
            _ if METHODS.contains(&&*key.to_lowercase()) => all.push((key, node)),
            _ if OF_A_PATH.contains(&key) => {}
            _ if key.starts_with("x-") && node.get("responses").is_none() => {}
            _ => warnings.push(format!(
                "{} of the path {} is left out: it is no method of HTTP",
                quote(key),
                quote(path)
            )),
        }
    }
    let mut seen = HashSet::new();
    all.retain(|(method, _)| seen.insert(method.to_lowercase()));
    Ok(all)
}

/// The operations of a document, in its order. A path that cannot be read gets a warning.
pub(crate) fn entries<'a>(
    document: &Document<'a>,
    warnings: &mut Vec<String>,
) -> Result<Vec<Entry<'a>>, String> {
    let mut entries = Vec::new();
    // Azure keeps the paths that have a query under a key of its own.
    let mut sections = document.layers(&document.root["paths"])?.0;
    sections.push(&document.root["x-ms-paths"]);
    let paths = sections.into_iter().flat_map(members);
    for (path, shared) in paths.filter(|(key, _)| *key != "$ref" && !key.starts_with("x-")) {
        let read = document
            .layers(shared)
            .and_then(|shared| Ok((operations(document, (path, &shared), warnings)?, shared)));
        match read {
            Ok((operations, shared)) => {
                entries.extend(operations.into_iter().map(|(method, node)| {
                    let (node, fault) = match document.layers(node) {
                        Ok(layers) => (layers, None),
                        Err(cause) => (Layers(vec![node]), Some(cause)),
                    };
                    Entry { method, path, shared: shared.clone(), node, fault }
                }))
            }
            Err(cause) => warnings.push(format!("the path {} is left out: {cause}", quote(path))),
        }
    }
    Ok(entries)
}

/// The value of a parameter `Accept`, in which many documents give the media type of the reply.
pub(crate) fn stated_accept<'a>(
    document: &Document<'a>,
    declared: &[Declared<'a>],
) -> Option<HeaderValue> {
    let mut headers = declared.iter().filter(|it| it.place == "header");
    let node = headers.find(|it| it.name.eq_ignore_ascii_case("accept"))?.node;
    let schema = document.follow(node.get("schema").unwrap_or(node)).ok()?;
    let values = items(&schema["enum"]).iter().filter_map(text);
    let stated = text(&schema["default"]).or(text(&schema["const"]));
    HeaderValue::try_from(stated.or_else(|| values.min_by_key(|it| media::preference(it)))?).ok()
}

impl<'a> Entry<'a> {
    pub fn id(&self) -> Option<&'a str> {
        text(self.node.get("operationId"))
    }

    /// How a warning names it.
    pub fn label(&self) -> String {
        let request = quote(&format!("{} {}", self.method.to_uppercase(), self.path));
        self.id().map_or(request.clone(), |id| format!("{} ({request})", quote(id)))
    }

    /// Its own value for `key`, or else the document's.
    pub fn own_or_documents(&self, key: &str, document: &Document<'a>) -> &'a Value {
        Some(self.node.get(key)).filter(|it| !it.is_null()).unwrap_or(&document.root[key])
    }

    /// Whether each of its ways to log in has mutual TLS.
    pub fn needs_certificate(&self, document: &Document<'a>) -> bool {
        let is_certificate = |name: &str| {
            document.security_schemes().any(|(own, it)| own == name && it["type"] == "mutualTLS")
        };
        let ways = items(self.own_or_documents("security", document));
        !ways.is_empty()
            && ways.iter().all(|way| members(way).any(|(name, _)| is_certificate(name)))
    }

    /// Its parameters. Its own replace those of its path. One that has no place in a request gets a note.
    pub fn parameters(
        &self,
        document: &Document<'a>,
        path: &'a str,
        notes: &mut BTreeSet<String>,
    ) -> Result<Vec<Declared<'a>>, String> {
        let mut nodes = Vec::new();
        for layer in self.node.0.iter().chain(&self.shared.0) {
            match document.follow(&layer["parameters"])? {
                Value::Array(own) => nodes.extend(own.iter().rev()),
                Value::Null => {}
                _ => return Err("its `parameters` are not a list".into()),
            }
        }
        if nodes.len() > MOST_PARAMETERS {
            return Err(format!("it has more than {MOST_PARAMETERS} parameters"));
        }
        let (mut all, mut seen) = (Vec::new(), HashSet::new());
        for node in nodes {
            let layers = document.layers(node)?;
            notes.extend(keys::ignored(layers.last(), keys::OF_A_PARAMETER));
            let (place, name) = text(layers.get("in"))
                .zip(text(layers.get("name")))
                .ok_or("one of its parameters has no `name` or no `in`")?;
            let others: &[_] =
                if document.is_swagger { &["body", "formData"] } else { &["querystring"] };
            let known = PLACES.iter().chain(others).find(|it| it.eq_ignore_ascii_case(place));
            let Some(place) = known else {
                // The body of a Swagger document in a later one is seldom optional, whatever it says.
                if layers.get("required") == true || ["body", "formData"].contains(&place) {
                    return Err(format!("its parameter {} is in {}", quote(name), quote(place)));
                }
                notes.insert(format!(
                    "its parameter {} is left out: it is in {}",
                    quote(name),
                    quote(place)
                ));
                continue;
            };
            let name = if *place == "path" { variable_name(name).0 } else { name };
            let key = if *place == "header" { name.to_lowercase() } else { name.to_owned() };
            if seen.insert((place, key)) {
                let description = document.text(layers.get("description"));
                let is_required = *place == "path" || layers.get("required") == true;
                all.push(Declared { place, name, node: layers.last(), description, is_required });
            }
        }
        all.reverse();

        // Documents forget to declare a path's variable, and declare ones that it lacks.
        let names = || variables(path).take(MOST_PARAMETERS).map(|it| variable_name(it).0);
        let has_no_variable =
            |it: &mut Declared<'a>| it.place == "path" && !names().any(|name| name == it.name);
        for it in all.extract_if(.., has_no_variable) {
            notes
                .insert(format!("its parameter {} is left out: its path lacks it", quote(it.name)));
        }
        for name in names() {
            if !all.iter().any(|it| (it.place, it.name) == ("path", name)) {
                let node = &Value::Null;
                all.push(Declared {
                    place: "path",
                    name,
                    node,
                    description: None,
                    is_required: true,
                });
            }
        }
        Ok(all)
    }

    /// The media types of its successful replies.
    pub fn reply_types(&self, document: &Document<'a>) -> Vec<String> {
        let follow = |node| document.follow(node).unwrap_or(&Value::Null);
        if document.is_swagger {
            return items(self.own_or_documents("produces", document)).iter().map(plain).collect();
        }
        let of = |is_wanted: fn(&str) -> bool| -> Vec<_> {
            let replies = members(follow(self.node.get("responses"))).filter(|it| is_wanted(it.0));
            let contents =
                replies.flat_map(|(_, reply)| members(follow(&follow(reply)["content"])));
            contents.map(|(media_type, _)| media_type.to_owned()).collect()
        };
        let successes = of(|status| status.starts_with('2'));
        if successes.is_empty() { of(|status| status == "default") } else { successes }
    }

    pub fn description(&self, document: &Document<'a>) -> String {
        let own = |key: &str| document.text(self.node.get(key));
        let texts = match (own("summary"), own("description")) {
            (Some(summary), Some(rest)) if !rest.starts_with(summary) => {
                format!("{summary}\n\n{rest}")
            }
            (_, Some(one)) | (Some(one), None) => one.to_owned(),
            (None, None) => text(self.shared.get("summary")).map_or_else(
                || format!("{} {}", self.method.to_uppercase(), self.path),
                str::to_owned,
            ),
        };
        let warning = if self.node.get("deprecated") == true { "Deprecated. " } else { "" };
        format!("{warning}{}", prose(&texts))
    }
}
