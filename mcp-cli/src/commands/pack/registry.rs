//! The `server.json` that describes a bundle to the MCP registry.

use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{
    args::Pack,
    failure::{Failure, Result},
    files, output,
};

const SCHEMA: &str = "https://static.modelcontextprotocol.io/schemas/2025-12-11/server.schema.json";
/// The registry's limit on a title and on a description.
const LONGEST: usize = 100;

pub struct Listing {
    /// What the file has now, which is kept as far as the bundle does not replace it.
    file: Value,
    url: String,
}

fn is_registry_name(name: &str) -> bool {
    let is_made_of = |text: &str, marks: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c))
    };
    name.len() <= 200
        && name
            .split_once('/')
            .is_some_and(|(space, own)| is_made_of(space, ".-") && is_made_of(own, "._-"))
}

fn shortened(text: &Value) -> Option<String> {
    let text = output::flat(text.as_str()?);
    if text.chars().count() <= LONGEST {
        return Some(text);
    }
    let start: String = text.chars().take(LONGEST - 1).collect();
    Some(format!("{}…", start.rsplit_once(' ').map_or(&*start, |(words, _)| words)))
}

impl Listing {
    /// Checks all that can be checked before the server is started.
    pub fn open(path: &Path, pack: &Pack) -> Result<Self> {
        let fault =
            |cause: String| Failure::usage(format!("{} was not changed: {cause}", path.display()));
        let text = if path.is_file() { files::read_text(path) } else { Ok(String::new()) };
        let text = text.map_err(|error| fault(error.to_string()))?;
        let mut file = match serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
        {
            Ok(file @ Value::Object(_)) => file,
            Ok(_) => return Err(fault("it is not an object".into())),
            Err(error) => return Err(fault(format!("it is not JSON: {error}"))),
        };
        file["$schema"] = SCHEMA.into();
        pack.registry_name.iter().for_each(|name| file["name"] = json!(name));
        if !file["name"].as_str().is_some_and(is_registry_name) {
            return Err(Failure::usage(
                "--server-json needs --registry-name, written as io.github.YOU/SERVER or com.example/SERVER",
            ));
        }
        let url = pack.download_url.clone().filter(|it| {
            url::Url::parse(it).is_ok_and(|it| it.scheme() == "https")
                && it.to_lowercase().contains("mcp")
        });
        let url = url.ok_or_else(|| {
            Failure::usage("--server-json needs --download-url, the https address at which you will publish the bundle. The registry takes only an address with \"mcp\" in it, as one that ends in .mcpb has")
        })?;
        if pack.description.is_some() {
            file["description"] = Value::Null;
        }
        Ok(Self { file, url })
    }

    /// The file's text, with this bundle among its packages.
    pub fn with(mut self, manifest: &Value, bundle: &[u8]) -> String {
        let version = &manifest["version"];
        let facts = [
            ("title", shortened(&manifest["display_name"])),
            ("description", shortened(&manifest["description"])),
            ("websiteUrl", manifest["homepage"].as_str().map(str::to_owned)),
        ];
        for (member, value) in facts.into_iter().filter(|it| it.1.is_some()) {
            if self.file[member].is_null() {
                self.file[member] = value.into();
            }
        }
        // The bundles of this version for other systems stay, and those of older versions go.
        let is_same_version = self.file["version"] == *version;
        let stays = |it: &&Value| {
            it["registryType"] != "mcpb" || (is_same_version && it["identifier"] != self.url)
        };
        let others = self.file["packages"].as_array().into_iter().flatten().filter(stays).cloned();
        let package = json!({
            "registryType": "mcpb", "identifier": self.url, "version": version,
            "fileSha256": output::hex(&Sha256::digest(bundle)), "transport": { "type": "stdio" },
        });
        let packages = Value::from_iter(others.chain([package]));
        (self.file["version"], self.file["packages"]) = (version.clone(), packages);
        format!("{:#}\n", self.file)
    }
}
