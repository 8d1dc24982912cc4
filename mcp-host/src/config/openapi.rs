//! An entry that names an OpenAPI document.

use mcplane_openapi::Operations;

use super::{
    ServerConfig,
    document::Node,
    entry,
    server::{Setting, Source},
};
use crate::ConfigError;

/// The keys of such an entry whose misspelling would send requests elsewhere, or offer more than was meant.
const KEYS: [&str; 5] = ["baseUrl", "query", "include", "exclude", "operations"];

#[derive(Clone, PartialEq)]
pub(crate) struct Api {
    /// The document's path or URL.
    pub location: String,
    pub base_url: Option<String>,
    pub query: Vec<(String, Setting)>,
    pub included: Vec<Operations>,
    pub excluded: Vec<Operations>,
    /// An operation, with the name and the description that its tool gets.
    pub edits: Vec<(String, Option<String>, Option<String>)>,
}

/// One value, or a list that is not empty.
fn one_or_more<'a>(node: &Node<'a>) -> Result<Vec<Node<'a>>, ConfigError> {
    match node.items() {
        Ok(items) if items.is_empty() => Err(node.wrong("given a value, or left out")),
        Ok(items) => Ok(items),
        Err(_) => Ok(vec![node.clone()]),
    }
}

fn choices(node: &Node<'_>) -> Result<Vec<Operations>, ConfigError> {
    type Narrow = fn(Operations, String) -> Operations;
    let kinds: [(_, Narrow); 4] = [
        ("tags", Operations::tag),
        ("paths", Operations::path),
        ("methods", Operations::method),
        ("names", Operations::name),
    ];
    let choice = |node: &Node<'_>| {
        node.takes_only(&kinds.map(|(key, _)| key))?;
        let mut operations = Operations::new();
        for (key, narrow) in kinds {
            for value in node
                .optional(&[key], |it| one_or_more(it)?.iter().map(Node::text).collect())?
                .unwrap_or_else(Vec::new)
            {
                operations = narrow(operations, value);
            }
        }
        Ok(operations)
    };
    one_or_more(node)?.iter().map(choice).collect()
}

/// Reads an entry whose document is at `location`.
pub(super) fn read(
    name: &str,
    location: String,
    node: &Node<'_>,
) -> Result<ServerConfig, ConfigError> {
    let mut edits = Vec::new();
    for (operation, edit) in node.optional(&["operations"], Node::members)?.into_iter().flatten() {
        edit.takes_only(&["name", "description"])?;
        let text = |key| edit.optional(&[key], Node::text);
        edits.push((operation.to_owned(), text("name")?, text("description")?));
    }
    let api = Api {
        location,
        base_url: node.optional(&["baseUrl", "base_url"], Node::text)?,
        query: entry::written(node, &["query"])?,
        included: node.optional(&["include"], choices)?.unwrap_or_default(),
        excluded: node.optional(&["exclude"], choices)?.unwrap_or_default(),
        edits,
    };
    let misspelt =
        KEYS.into_iter().flat_map(|key| node.near_keys(key).into_iter().map(move |it| (key, it)));
    let misplaced = ["tags", "paths", "methods"]
        .into_iter()
        .filter_map(|key| Some(("include", (key, node.get(key)?))));
    let mut slips = misspelt.chain(misplaced);
    match slips.find(|(_, (key, _))| *key != "base_url" && !KEYS.contains(key)) {
        Some((meant, (key, node))) => Err(node.error(format!(
            "an entry with `openapi` has no key {}. Did you mean `{meant}`?",
            mcplane_core::json::quote(key)
        ))),
        None => Ok(ServerConfig::new(name, Source::OpenApi(Box::new(api)))),
    }
}
