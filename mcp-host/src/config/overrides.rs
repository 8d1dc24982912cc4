//! What an entry changes of its server's tools: a name, a description, and arguments that are fixed.

use std::{collections::BTreeMap, sync::Arc};

use mcplane_core::{json::quote, types::JsonObject};

use super::document::Node;
use crate::{ConfigError, names};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Override {
    pub name: Option<String>,
    pub description: Option<String>,
    pub arguments: JsonObject,
}

/// By the tools' own names.
pub(crate) type Overrides = BTreeMap<String, Arc<Override>>;

fn name(node: &Node<'_>) -> Result<String, ConfigError> {
    let name = Some(node.text()?).filter(|name| names::is_portable(name));
    name.ok_or_else(|| {
        node.wrong("at most 63 letters, digits, `_` and `-`, and begin with a letter")
    })
}

fn arguments(node: &Node<'_>) -> Result<JsonObject, ConfigError> {
    let mut arguments = node.value.as_object().ok_or_else(|| node.wrong("an object"))?.clone();
    arguments.retain(|name, _| !name.starts_with("//"));
    if node.value.to_string().contains("${") {
        return Err(node.error(
            "a fixed argument is sent as it is written, so it cannot hold a `${…}`; give a secret in `env` or `headers`",
        ));
    }
    Ok(arguments)
}

pub(super) fn read(node: &Node<'_>) -> Result<Overrides, ConfigError> {
    let mut all = Overrides::new();
    for (tool, node) in node.members()? {
        node.takes_only(&["name", "description", "arguments"])?;
        let change = Override {
            name: node.optional(&["name"], name)?,
            description: node.optional(&["description"], Node::text)?,
            arguments: node.optional(&["arguments"], arguments)?.unwrap_or_default(),
        };
        if let Some(name) = &change.name
            && all.values().any(|other| other.name == change.name)
        {
            return Err(node.error(format!("two tools are given the name {}", quote(name))));
        }
        all.insert(tool.to_owned(), change.into());
    }
    Ok(all)
}

impl super::ServerConfig {
    /// The name that its entry gives the tool `own`, if it gives another.
    pub(crate) fn new_name(&self, own: &str) -> Option<&str> {
        self.overrides.get(own)?.name.as_deref().filter(|name| *name != own)
    }

    /// The own name of the tool to which its entry gives `name`. Where two tools swap names, each keeps its own here.
    #[doc(hidden)]
    pub fn renamed_tool(&self, name: &str) -> Option<&str> {
        if self.new_name(name).is_some() {
            return None;
        }
        self.overrides.keys().map(String::as_str).find(|own| self.new_name(own) == Some(name))
    }

    /// Whether its entry gives the name of the tool `own` to another tool, and none to this one.
    pub(crate) fn gives_away(&self, own: &str) -> bool {
        self.renamed_tool(own).is_some()
    }
}
