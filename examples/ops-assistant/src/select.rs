//! Matches a request against the names, descriptions and schemas that were discovered.

use mcplane::{
    host::{Catalog, CatalogTool},
    protocol::Prompt,
    serde_json::{Value, json},
};

use crate::{
    state::{Capability, Kind},
    words::{Wording, terms},
};

/// The least score of a match that is acted on.
pub const GOOD_ENOUGH: f64 = 0.4;
const READING: &str = "list get read search show check query describe echo";
const WRITING: &str = "write send create delete remove update edit move pay refund charge transfer cancel run execute post set drop";

pub struct Candidate {
    pub capability: Capability,
    /// What the host calls it: a tool's shown name, a URI, or a prompt's name.
    pub handle: String,
    pub schema: Value,
    /// Whether it may write, send or pay.
    pub is_high_impact: bool,
    pub score: f64,
    description: String,
}

fn candidate(
    server: &str,
    kind: Kind,
    name: &str,
    handle: &str,
    description: &Option<String>,
    schema: Value,
) -> Candidate {
    let capability = Capability { server: server.into(), kind, name: name.into() };
    Candidate {
        capability,
        handle: handle.into(),
        schema,
        is_high_impact: false,
        score: 0.0,
        description: description.clone().unwrap_or_default(),
    }
}

/// A tool is harmless only if neither its hints nor its name say otherwise, and one of them says so.
fn tool(entry: &CatalogTool) -> Candidate {
    let (tool, name) = (entry.tool(), terms(&entry.tool().name));
    let only_reads = tool
        .annotations
        .as_ref()
        .and_then(|hints| hints.read_only_hint)
        .unwrap_or(!name.is_disjoint(&terms(READING)));
    let is_destructive =
        tool.annotations.as_ref().is_some_and(|hints| hints.destructive_hint == Some(true));
    let is_high_impact = !only_reads || is_destructive || !name.is_disjoint(&terms(WRITING));
    Candidate {
        is_high_impact,
        ..candidate(
            &entry.server,
            Kind::Tool,
            &tool.name,
            &entry.name,
            &tool.description,
            json!(tool.input_schema),
        )
    }
}

fn schema_of(prompt: &Prompt) -> Value {
    let arguments = || prompt.arguments.iter().flatten();
    let properties: Value =
        arguments().map(|it| (it.name.clone(), json!({ "description": it.description }))).collect();
    json!({ "properties": properties, "required": arguments().filter(|it| it.required == Some(true)).map(|it| &it.name).collect::<Vec<_>>() })
}

pub fn discover(catalog: &Catalog) -> Vec<Candidate> {
    let mut all: Vec<_> = catalog.tools().iter().map(tool).collect();
    for server in catalog.servers() {
        all.extend(server.resources().iter().map(|it| {
            candidate(&server.name, Kind::Resource, &it.name, &it.uri, &it.description, Value::Null)
        }));
        all.extend(server.prompts.iter().map(|it| {
            candidate(
                &server.name,
                Kind::Prompt,
                &it.name,
                &it.name,
                &it.description,
                schema_of(it),
            )
        }));
    }
    all
}

impl Candidate {
    /// From 0 to about 1: how much of the request it explains, and how much of its name is asked for.
    fn fit(&self, wording: &Wording, intent: Kind) -> f64 {
        let Capability { server, kind, name } = &self.capability;
        let is_named = wording.tokens.iter().any(|it| {
            it.is_path() && (it.text.eq_ignore_ascii_case(name) || it.text == self.handle)
        });
        if *kind == Kind::Resource && intent == Kind::Resource {
            return if is_named { 1.5 } else { 0.0 };
        }
        let fields = self.schema["properties"].as_object().into_iter().flatten();
        let fields: String = fields
            .map(|(name, field)| {
                format!(
                    "{name} {} ",
                    field["enum"].as_array().map(|all| json!(all).to_string()).unwrap_or_default()
                )
            })
            .collect();
        let sources = [
            (terms(name), 1.0),
            (terms(&format!("{server} {}", self.description)), 0.7),
            (terms(&fields), 0.7),
        ];
        let weight = |term| {
            sources
                .iter()
                .find(|(terms, _)| terms.contains(term))
                .map_or(0.0, |(_, weight)| *weight)
        };
        let explained =
            wording.terms.iter().map(weight).sum::<f64>() / wording.terms.len().max(1) as f64;
        let asked_for = sources[0].0.intersection(&wording.terms).count() as f64
            / sources[0].0.len().max(1) as f64;
        // A wish to change something is not met by a thing that only shares its nouns.
        let misses_the_verb =
            wording.terms.intersection(&terms(WRITING)).any(|verb| weight(verb) == 0.0)
                && asked_for < 1.0;
        (0.7 * explained + 0.3 * asked_for)
            * if *kind == intent { 1.0 } else { 0.8 }
            * if misses_the_verb { 0.3 } else { 1.0 }
    }
}

/// The candidates that match at all, best first. `priority` settles close matches.
pub fn rank(
    mut all: Vec<Candidate>,
    wording: &Wording,
    intent: Kind,
    priority: &[String],
) -> Vec<Candidate> {
    for it in all.iter_mut() {
        it.score = it.fit(wording, intent);
    }
    all.retain(|it| it.score > 0.0);
    let bonus = |it: &Candidate| {
        priority
            .iter()
            .position(|name| *name == it.capability.server)
            .map_or(0.0, |at| 0.15 / (at + 1) as f64)
    };
    all.sort_by(|a, b| (b.score + bonus(b)).total_cmp(&(a.score + bonus(a))));
    all
}
