//! Writes the manifest, which tells a host what a bundle's server is and how to start it.

use std::path::Path;

use mcplane::client::Client;
use serde_json::{Value, json};

use crate::{
    args::Pack,
    failure::{Failure, Result},
    output,
};

pub const MANIFEST: &str = "manifest.json";
/// What a host replaces with the folder that it has unpacked the bundle in.
pub const UNPACKED: &str = "${__dirname}";

/// What a host replaces with its user's value for a setting.
pub fn placeholder(variable: &str) -> String {
    format!("${{user_config.{}}}", variable.to_lowercase())
}

/// What the server says of itself, as the members of a manifest.
pub async fn describe(client: &Client, pack: &Pack, program: &Path) -> Result<Value> {
    let (tools, prompts) = tokio::try_join!(client.list_tools(), client.list_prompts())?;
    for problem in tools.problems().iter() {
        output::note(format!("warning: {problem}"));
    }
    let info = json!(client.server_info());
    let said = |member: &str| info[member].as_str().map(str::trim).filter(|it| !it.is_empty());
    let name = said("name")
        .map_or_else(|| program.file_stem().unwrap_or_default().to_string_lossy(), Into::into);
    let version = said("version")
        .ok_or_else(|| Failure::found("the server gives no version, which a bundle needs"))?;
    let first_paragraph = client
        .instructions()
        .and_then(|it| it.trim().split("\n\n").next())
        .filter(|it| !it.is_empty());
    let description =
        pack.description.as_deref().or(said("description")).or(first_paragraph).map_or_else(
            || {
                output::note("warning: the server has no description; give one with --description");
                format!("The MCP server {name}")
            },
            output::flat,
        );
    let tools = tools.iter().map(|tool| match &tool.description {
        Some(text) => json!({ "name": tool.name, "description": text }),
        None => json!({ "name": tool.name }),
    });
    let mut manifest = json!({
        "manifest_version": "0.3", "name": name, "display_name": said("title"), "version": version,
        "description": description, "author": { "name": pack.author.as_deref().unwrap_or(&format!("The authors of {name}")) },
        "homepage": said("websiteUrl").filter(|it| url::Url::parse(it).is_ok()),
        "tools": Value::from_iter(tools),
        // A manifest's own prompts are fixed texts, and a server makes its prompts as it is asked.
        "prompts_generated": (!prompts.is_empty()).then_some(true),
    });
    if let Some(members) = manifest.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    Ok(manifest)
}

/// Adds how the server is started, and what the host asks its user for at installation.
pub fn add_start(manifest: &mut Value, pack: &Pack, entry_point: &str, arguments: Vec<String>) {
    let mut start = json!({ "command": format!("{UNPACKED}/{entry_point}"), "args": arguments });
    let settings =
        pack.setting.iter().map(|it| (it, false)).chain(pack.secret.iter().map(|it| (it, true)));
    for ((variable, about), is_secret) in settings {
        let key = variable.to_lowercase();
        start["env"][variable] = placeholder(variable).into();
        manifest["user_config"][key] = json!({ "type": "string", "title": variable, "description": about, "required": true, "sensitive": is_secret });
    }
    manifest["server"] =
        json!({ "type": "binary", "entry_point": entry_point, "mcp_config": start });
    // The program has just run here.
    let platform = [("macos", "darwin"), ("windows", "win32"), ("linux", "linux")];
    if let Some((_, platform)) = platform.iter().find(|(os, _)| *os == std::env::consts::OS) {
        manifest["compatibility"] = json!({ "platforms": [platform] });
    }
}
