//! The two tools as a model sees them: their definitions, their arguments and the search's result.
//!
//! A server's [`Search`] and a host's agent both offer them.

use std::collections::HashMap;

use mcplane_core::{
    json::{self, RawObject, quote},
    types::{JsonObject, Tool, ToolAnnotations},
};
use mcplane_server::{Item, source::Definition};
use serde_json::{Value, json};

use crate::Search;

/// The name of the tool that searches.
pub const SEARCH: &str = "search_tools";
/// The name of the tool that calls what was found.
pub const CALL: &str = "call_tool";
/// The name of the tool that does so only for tools that change nothing.
pub const CALL_READ_ONLY: &str = "call_read_only_tool";

const USUAL_HITS: usize = 5;
const MOST_HITS: usize = 50;
/// No more hits are added to a result that has this many bytes.
const MOST_RESULT_BYTES: usize = 256 << 10;
/// How much of the description may name servers and tools.
/// Past the limit, the description gives only the number of the rest.
const MOST_NAME_BYTES: usize = 1500;

fn object(value: Value) -> JsonObject {
    if let Value::Object(members) = value { members } else { JsonObject::new() }
}

/// The server and the own name of a tool that a host has named.
fn parts(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("mcp__").unwrap_or(name).split_once("__")
}

/// Whether the tool `name` stays listed beside `search`.
pub fn is_kept(search: &Search, name: &str) -> bool {
    search.kept.iter().any(|pattern| {
        let as_rule =
            |(server, own)| pattern.matches(own) || pattern.matches(&format!("{server}/{own}"));
        pattern.matches(name) || parts(name).is_some_and(as_rule)
    }) && ![SEARCH, CALL, CALL_READ_ONLY].contains(&name)
}

/// As many of `names` as there is `room` for, as the end of a sentence.
fn enumerate(names: impl ExactSizeIterator<Item = String>, room: &mut usize) -> String {
    let count = names.len();
    let mut fits =
        |name: &String| room.checked_sub(name.len() + 2).map(|rest| *room = rest).is_some();
    let mut shown: Vec<_> = names.take_while(&mut fits).collect();
    if shown.len() < count {
        shown.push(format!("and {} more", count - shown.len()));
    }
    shown.join(", ")
}

/// Tells a model what there is to find: the servers, and the tools that belong to none.
fn overview<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let (mut servers, mut counts, mut others) =
        (Vec::new(), HashMap::<_, usize>::new(), Vec::new());
    for name in names {
        match parts(name) {
            Some((server, _)) => {
                *counts.entry(server).or_insert_with(|| (servers.push(server), 0).1) += 1
            }
            None => others.push(name),
        }
    }
    let (mut text, mut room) = (String::new(), MOST_NAME_BYTES);
    if !servers.is_empty() {
        let servers = servers.iter().map(|server| format!("{server} ({})", counts[server]));
        text += &format!(
            " These servers have tools, this many each: {}.",
            enumerate(servers, &mut room)
        );
    }
    if !others.is_empty() {
        let lead = if servers.is_empty() { "The tools are" } else { "Other tools are" };
        text +=
            &format!(" {lead} {}.", enumerate(others.into_iter().map(str::to_owned), &mut room));
    }
    text
}

/// The tool that searches among the tools `names`.
pub fn search_tool<'a>(names: impl Iterator<Item = &'a str>) -> Tool {
    let input = json!({
        "type": "object",
        "properties": {
            "query": { "type": "string", "description": "A few words for what you want to do, or the name of a tool." },
            "limit": { "type": "integer", "minimum": 1, "description": format!("How many tools to give. The default is {USUAL_HITS}, and the most is {MOST_HITS}.") },
        },
        "required": ["query"],
    });
    let output = json!({
        "type": "object",
        "properties": { "tools": { "type": "array", "items": { "type": "object" } } },
        "required": ["tools"],
    });
    let description = format!(
        "Find the tools for a task. Most tools are not listed, so search before you decide that \
         there is none. It gives their definitions, best first. Run one with {CALL}.{}",
        overview(names)
    );
    Tool::new(SEARCH, object(input))
        .description(description)
        .output_schema(object(output))
        .annotations(ToolAnnotations::new().read_only_hint(true).open_world_hint(false))
}

/// The tool that calls another. It has no hints, since the other may do anything.
pub fn call_tool() -> Tool {
    let input = json!({
        "type": "object",
        "properties": {
            "name": { "type": "string", "description": "The name in the tool's definition." },
            "arguments": { "type": "object", "additionalProperties": true, "description": "The arguments, as the tool's definition describes them." },
        },
        "required": ["name"],
    });
    Tool::new(CALL, object(input)).description(format!("Run a tool that {SEARCH} has found."))
}

/// The same for the tools that only read, so that a host need not ask its user about those.
pub fn call_read_only_tool() -> Tool {
    let mut tool = call_tool().annotations(ToolAnnotations::new().read_only_hint(true));
    tool.name = CALL_READ_ONLY.to_owned();
    tool.description(format!(
        "Like {CALL}, for a tool whose readOnlyHint is true. Prefer it for those."
    ))
}

fn members<'a>(arguments: &'a str, known: [&str; 2]) -> Result<RawObject<'a>, String> {
    let members = RawObject::parse(arguments).map_err(|_| "The arguments must be a JSON object")?;
    // A host that shows the call to its user may take the other one.
    let is_repeated = |name: &&str| members.iter().filter(|(own, _)| own == name).count() > 1;
    if let Some(name) = known.into_iter().find(is_repeated) {
        return Err(format!("Invalid arguments: the member {} is repeated", quote(name)));
    }
    let Some(unknown) = members
        .iter()
        .map(|(name, _)| quote(name))
        .find(|name| known.iter().all(|it| quote(it) != *name))
    else {
        return Ok(members);
    };
    Err(format!(
        "Invalid arguments: there is no {unknown}, but only `{}` and `{}`",
        known[0], known[1]
    ))
}

/// Runs a call of `search_tools` over `tools`, and gives its structured content as JSON text.
pub async fn search(
    search: &Search,
    tools: &[Definition],
    arguments: &str,
    to_json: impl Fn(&Definition) -> String,
) -> Result<String, String> {
    let members = members(arguments, ["query", "limit"])?;
    let query = members.text("query").filter(|query| !query.trim().is_empty());
    let query =
        query.ok_or("Invalid arguments: `query` must be a few words for what you want to do")?;
    let limit = match members.get("limit").filter(|it| *it != "null") {
        None => USUAL_HITS,
        Some(limit) => match limit.trim_matches('"').parse::<f64>() {
            Ok(limit) if limit >= 1.0 => MOST_HITS.min(limit as usize),
            _ => return Err("Invalid arguments: `limit` must be a number from 1 on".into()),
        },
    };
    let mut hits = String::new();
    for at in search.rank(tools, &query, limit).await {
        if hits.len() < MOST_RESULT_BYTES {
            let hit = match (search.show, tools[at].item()) {
                (Some(show), Item::Tool(tool)) => show(tool),
                _ => to_json(&tools[at]),
            };
            hits.extend([if hits.is_empty() { "" } else { "," }, &hit]);
        }
    }
    Ok(format!(r#"{{"tools":[{hits}]}}"#))
}

/// The tool that a call of `call_tool` means, and the JSON text of the arguments for that.
pub fn read_call(arguments: &str) -> Result<(String, String), String> {
    let members = members(arguments, ["name", "arguments"])?;
    let name =
        members.text("name").ok_or("Invalid arguments: `name` must be the name of a tool")?;
    // A model whose provider has no open objects writes them as a string.
    let written = members.text("arguments");
    let inner = match written.as_deref().or(members.get("arguments")).map(str::trim) {
        None | Some("" | "null") => "{}",
        Some(text) => text,
    };
    match json::members(inner, &mut |_, _| {}) {
        Ok(()) => Ok((name.into_owned(), inner.to_owned())),
        Err(_) => Err("Invalid arguments: `arguments` must be a JSON object".into()),
    }
}
