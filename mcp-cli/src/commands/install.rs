//! `install`.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstRootNode},
};
use serde_json::{Value, json};

use crate::{
    args::{Application, Install},
    failure::{Failure, Result},
    output, values,
};

fn usual_file(client: Application, is_global: bool) -> Option<PathBuf> {
    Some(match (client, is_global) {
        (Application::ClaudeDesktop, _) => {
            dirs::config_dir()?.join("Claude/claude_desktop_config.json")
        }
        (Application::ClaudeCode, false) => ".mcp.json".into(),
        (Application::ClaudeCode, true) => dirs::home_dir()?.join(".claude.json"),
        (Application::Cursor, false) => ".cursor/mcp.json".into(),
        (Application::Cursor, true) => dirs::home_dir()?.join(".cursor/mcp.json"),
        (Application::Vscode, false) => ".vscode/mcp.json".into(),
        (Application::Vscode, true) => dirs::config_dir()?.join("Code/User/mcp.json"),
    })
}

fn entry(install: &Install) -> Result<Value> {
    let program = Path::new(&install.command[0]);
    // The client starts it from a folder of its own.
    let program = if program.components().count() > 1 {
        std::path::absolute(program)?
    } else {
        program.into()
    };
    let mut entry =
        if install.client == Application::Vscode { json!({ "type": "stdio" }) } else { json!({}) };
    (entry["command"], entry["args"]) =
        (json!(program.to_string_lossy()), json!(install.command[1..]));
    for pair in &install.env {
        let (name, value) = values::pair(pair)?;
        entry["env"][name] = json!(value);
    }
    Ok(entry)
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(name, value)| (name.clone(), input(value))).collect(),
        ),
        text => CstInputValue::String(text.as_str().unwrap_or_default().to_owned()),
    }
}

/// `text` with the entry in it, and all else as it was.
fn edited(text: &str, name: &str, entry: &Value, install: &Install) -> Result<String, String> {
    let (mark, text) = text.split_at(if text.starts_with('\u{feff}') { 3 } else { 0 });
    let root = CstRootNode::parse(
        text,
        &ParseOptions { allow_missing_commas: false, ..ParseOptions::default() },
    )
    .map_err(|error| format!("it is not JSON: {error}"))?;
    let section = if install.client == Application::Vscode { "servers" } else { "mcpServers" };
    let servers =
        root.object_value_or_create().and_then(|object| object.object_value_or_create(section));
    let servers = servers.ok_or(format!("it, or its `{section}`, is not an object"))?;
    match servers.get(name) {
        None => drop(servers.append(name, input(entry))),
        Some(old) if old.value().and_then(|it| it.to_serde_value()).as_ref() == Some(entry) => {}
        Some(old) if install.force => old.set_value(input(entry)),
        Some(_) => {
            return Err(format!(
                "it has another server called {name:?}; --name gives this one another name, and --force replaces that one"
            ));
        }
    }
    Ok(format!("{mark}{root}"))
}

/// Replaces the file in one step, through any link, with the permissions that it had.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    draft.write_all(text.as_bytes())?;
    path.metadata()
        .into_iter()
        .try_for_each(|old| draft.as_file().set_permissions(old.permissions()))?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

pub fn run(file: Option<PathBuf>, install: Install) -> Result {
    let path = file.or_else(|| usual_file(install.client, install.global));
    let path =
        path.ok_or_else(|| Failure::usage("there is no home folder; name the file with --config"))?;
    let unchanged =
        |cause: String| Failure::usage(format!("{} was not changed: {cause}", path.display()));
    let old = match fs::read_to_string(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        old => old.map_err(|error| unchanged(error.to_string()))?,
    };
    let program = Path::new(&install.command[0]).file_stem().unwrap_or_default().to_string_lossy();
    let name = install.name.as_deref().unwrap_or(&program);
    let new = edited(&old, name, &entry(&install)?, &install).map_err(unchanged)?;
    if install.dry_run {
        output::note(format!("{} would be:", path.display()));
        return Ok(output::line(new.replace("\r\n", "\n"))?);
    }
    replace(&path, &new).map_err(|error| unchanged(error.to_string()))?;
    output::note(format!(
        "{} has the server {name:?}. Restart the client to use it.",
        path.display()
    ));
    Ok(())
}
