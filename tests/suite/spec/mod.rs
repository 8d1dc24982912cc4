//! Our messages against the specification's own schemas and examples.

mod examples;
mod traffic;

use std::path::PathBuf;

/// The `schema` folder of the specification's repository, which has a folder for each revision.
fn folder(revision: mcplane::Revision) -> PathBuf {
    let root =
        std::env::var_os("MCP_SCHEMA_DIR").expect("set MCP_SCHEMA_DIR; see docs/contributing.md");
    PathBuf::from(root).join(revision.as_str())
}

fn read(path: &std::path::Path) -> serde_json::Value {
    serde_json::from_slice(&std::fs::read(path).unwrap_or_else(|error| panic!("{path:?}: {error}")))
        .unwrap()
}
