//! Another host's configuration file: where it is, and edits of its servers that keep all else as it was.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
};
use mcplane::protocol::JsonObject;
use mcplane_support::file::{self, Access};
use mcplane_support::text_file;
use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use crate::{
    args::Application,
    failure::{Failure, Result},
};

fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|it| !it.is_empty()).map(PathBuf::from)
}

/// Installed as a Windows package, Claude Desktop reads a copy of the usual folder that is its own.
fn packaged_claude() -> Option<PathBuf> {
    let packages = fs::read_dir(folder_in("LOCALAPPDATA")?.join("Packages")).ok()?.flatten();
    let own = packages.filter(|it| it.file_name().to_string_lossy().starts_with("Claude_"));
    own.map(|it| it.path().join("LocalCache/Roaming/Claude")).find(|folder| folder.is_dir())
}

/// The host's file for this project, or the user's own.
pub fn usual_file(client: Application, is_global: bool) -> Option<PathBuf> {
    use Application::*;
    let in_home = |path: &str| Some(dirs::home_dir()?.join(path));
    let xdg = || folder_in("XDG_CONFIG_HOME").or_else(|| in_home(".config"));
    let path = match (client, is_global) {
        (ClaudeDesktop, _) => packaged_claude()
            .or_else(|| Some(dirs::config_dir()?.join("Claude")))?
            .join("claude_desktop_config.json"),
        (ClaudeCode, false) => ".mcp.json".into(),
        (ClaudeCode, true) => {
            folder_in("CLAUDE_CONFIG_DIR").or_else(dirs::home_dir)?.join(".claude.json")
        }
        (Cursor, false) => ".cursor/mcp.json".into(),
        (Cursor, true) => in_home(".cursor/mcp.json")?,
        (Vscode, false) => ".vscode/mcp.json".into(),
        (Vscode, true) => dirs::config_dir()?.join("Code/User/mcp.json"),
        (Codex, false) => ".codex/config.toml".into(),
        (Codex, true) => folder_in("CODEX_HOME").or_else(|| in_home(".codex"))?.join("config.toml"),
        (Gemini, false) => ".gemini/settings.json".into(),
        (Gemini, true) => {
            folder_in("GEMINI_CLI_HOME").or_else(dirs::home_dir)?.join(".gemini/settings.json")
        }
        (Zed, false) => ".zed/settings.json".into(),
        (Zed, true) if cfg!(windows) => dirs::config_dir()?.join("Zed/settings.json"),
        (Zed, true) => xdg()?.join("zed/settings.json"),
        (Opencode, false) => "opencode.json".into(),
        (Opencode, true) => xdg()?.join("opencode/opencode.json"),
    };
    let with_comments = Some(path.with_extension("jsonc"))
        .filter(|it| client == Opencode && it.exists() && !path.exists());
    Some(with_comments.unwrap_or(path))
}

/// The file that `--config` names, or else the usual one.
pub fn chosen_file(
    named: Option<PathBuf>,
    client: Application,
    is_global: bool,
) -> Result<PathBuf> {
    named
        .or_else(|| usual_file(client, is_global))
        .ok_or_else(|| Failure::usage("there is no home folder; name the file with --config"))
}

/// A file as it was read, and its text with the edits since.
#[derive(Clone)]
pub struct HostFile {
    pub path: PathBuf,
    pub client: Application,
    /// It is empty if there was no file.
    pub original: Vec<u8>,
    pub text: String,
}

fn bytes_of(path: &Path) -> io::Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        bytes => bytes,
    }
}

fn unchanged(path: &Path, cause: impl std::fmt::Display) -> Failure {
    Failure::usage(format!("{} was not changed: {cause}", path.display()))
}

impl HostFile {
    pub fn open(path: PathBuf, client: Application) -> Result<Self> {
        let original = bytes_of(&path).map_err(|error| unchanged(&path, error))?;
        let text = text_file::decode(&original)
            .map_err(|error| unchanged(&path, format!("line {}: {error}", error.line)))?;
        Ok(Self { path, client, original, text })
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Failure {
        unchanged(&self.path, cause)
    }

    fn section(&self) -> &'static str {
        match self.client {
            Application::Vscode => "servers",
            Application::Zed => "context_servers",
            Application::Opencode => "mcp",
            Application::Codex => "mcp_servers",
            _ => "mcpServers",
        }
    }

    fn json(&self) -> Result<(CstRootNode, CstObject)> {
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let root = CstRootNode::parse(&self.text, &options)
            .map_err(|error| self.fault(format!("it is not JSON: {error}")))?;
        let top = root.object_value_or_create().ok_or_else(|| self.fault("it is not an object"))?;
        Ok((root, top))
    }

    fn toml(&self) -> Result<DocumentMut> {
        // The error's own display quotes the line, which may hold a secret.
        self.text.parse().map_err(|error: toml_edit::TomlError| {
            let line =
                1 + self.text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
            self.fault(format!("it is not TOML: {} (line {line})", error.message()))
        })
    }

    /// All that the file says.
    pub fn contents(&self) -> Result<Value> {
        Ok(match self.client {
            Application::Codex => from_toml(&self.toml()?.into_table().into_inline_table().into()),
            _ => self.json()?.0.value().and_then(|it| it.to_serde_value()).unwrap_or_default(),
        })
    }

    /// A plugin of Claude Code has its servers at the top, and a section would hide them.
    fn has_servers_on_top(&self, contents: &Value) -> bool {
        let is_entry = |it: &Value| it["command"].is_string() || it["url"].is_string();
        self.client == Application::ClaudeCode
            && contents.get(self.section()).is_none()
            && contents.as_object().is_some_and(|all| all.values().any(is_entry))
    }

    /// The entries of the servers, as they are written.
    pub fn servers(&self) -> Result<JsonObject> {
        let mut contents = self.contents()?;
        let section = if self.has_servers_on_top(&contents) {
            contents
        } else {
            contents[self.section()].take()
        };
        let mut servers = if let Value::Object(all) = section { all } else { JsonObject::new() };
        servers.retain(|name, entry| entry.is_object() && !name.starts_with("//"));
        Ok(servers)
    }

    /// The section that the servers are in, unless they are at the top.
    fn section_in_use(&self) -> Option<&'static str> {
        Some(self.section())
            .filter(|_| !self.contents().is_ok_and(|it| self.has_servers_on_top(&it)))
    }

    /// Gives each name its entry, or takes it out if it has none.
    pub fn set_servers<'a>(
        &mut self,
        entries: impl IntoIterator<Item = (&'a str, Option<&'a Value>)>,
    ) -> Result {
        self.set(self.section_in_use(), entries)
    }

    /// The same for any members of a section, or of the top of the file.
    pub fn set<'a>(
        &mut self,
        section: Option<&str>,
        members: impl IntoIterator<Item = (&'a str, Option<&'a Value>)>,
    ) -> Result {
        let members = members.into_iter();
        match self.client {
            Application::Codex => self.set_toml(
                section,
                members.map(|(name, it)| (name, it.map(|it| Item::Value(to_toml(it))))),
            ),
            _ => self.set_json(section, members.map(|(name, it)| (name, it.map(to_json)))),
        }
    }

    /// Takes over entries of another file of the same host as they are written, with their comments.
    pub fn copy_servers<'a>(
        &mut self,
        from: &Self,
        names: impl Iterator<Item = &'a str>,
    ) -> Result {
        if self.client == Application::Codex {
            let source = from.toml()?;
            let entry = |name| source.get(from.section())?.get(name).cloned().map(unplaced);
            return self.set_toml(self.section_in_use(), names.map(|name| (name, entry(name))));
        }
        let (_root, top) = from.json()?;
        let source = from.section_in_use().map_or(Some(top.clone()), |name| top.object_value(name));
        // The library writes the text of a number as it is given, and has no other way to insert any text.
        let entry =
            |name| Some(CstInputValue::Number(source.as_ref()?.get(name)?.value()?.to_string()));
        self.set_json(self.section_in_use(), names.map(|name| (name, entry(name))))
    }

    fn wrong_section(&self, section: Option<&str>, kind: &str) -> Failure {
        self.fault(format!("its `{}` is not {kind}", section.unwrap_or_default()))
    }

    fn set_json<'a>(
        &mut self,
        section: Option<&str>,
        members: impl Iterator<Item = (&'a str, Option<CstInputValue>)>,
    ) -> Result {
        let (root, top) = self.json()?;
        let object = section.map_or(Some(top.clone()), |name| top.object_value_or_create(name));
        let object = object.ok_or_else(|| self.wrong_section(section, "an object"))?;
        for (name, value) in members {
            match (object.get(name), value) {
                (Some(old), Some(value)) => old.set_value(value),
                (None, Some(value)) => drop(object.append(name, value)),
                (old, None) => old.into_iter().for_each(|it| it.remove()),
            }
        }
        self.text = root.to_string();
        Ok(())
    }

    fn set_toml<'a>(
        &mut self,
        section: Option<&str>,
        members: impl Iterator<Item = (&'a str, Option<Item>)>,
    ) -> Result {
        let (mut file, mut blank) = (self.toml()?, toml_edit::Table::new());
        blank.set_implicit(true);
        let item = match section {
            Some(name) => file.entry(name).or_insert(Item::Table(blank)),
            None => file.as_item_mut(),
        };
        let is_inline = item.is_inline_table();
        let table: &mut dyn TableLike =
            item.as_table_like_mut().ok_or_else(|| self.wrong_section(section, "a table"))?;
        for (name, value) in members {
            match value {
                Some(value) if is_inline => table.insert(name, value),
                Some(value) => {
                    table.insert(name, value.into_table().map_or_else(|it| it, Item::Table))
                }
                None => table.remove(name),
            };
        }
        // The library writes every line with a plain line end.
        self.text = match self.text.contains("\r\n") {
            true => file.to_string().replace("\r\n", "\n").replace('\n', "\r\n"),
            false => file.to_string(),
        };
        Ok(())
    }

    /// Writes the edits, unless the host has written the file since it was read.
    pub fn save(&self) -> Result {
        if bytes_of(&self.path).map_err(|error| self.fault(error))? != self.original {
            return Err(self
                .fault("another program has written it meanwhile; close the host, and try again"));
        }
        let bytes = text_file::encode_like(&self.original, &self.text);
        file::replace(&self.path, &bytes, Access::Private).map_err(|error| self.fault(error))
    }
}

/// A table remembers its place in the file that it was read from, which means nothing in another.
fn unplaced(mut item: Item) -> Item {
    if let Item::Table(table) = &mut item {
        table.set_position(None);
        table.iter_mut().for_each(|(_, inner)| *inner = unplaced(std::mem::take(inner)));
    }
    item
}

// Both parsers bound how deep a file may nest.
fn to_json(value: &Value) -> CstInputValue {
    match value {
        Value::Array(items) => CstInputValue::Array(items.iter().map(to_json).collect()),
        Value::Object(members) => CstInputValue::Object(
            members.iter().map(|(name, value)| (name.clone(), to_json(value))).collect(),
        ),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Null => CstInputValue::Null,
    }
}

fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(members) => {
            members.iter().map(|(name, value)| (name, to_toml(value))).collect()
        }
        Value::Bool(flag) => (*flag).into(),
        _ if let Some(integer) = value.as_i64() => integer.into(),
        _ if let Some(number) = value.as_f64() => number.into(),
        text => text.as_str().unwrap_or_default().into(),
    }
}

fn from_toml(value: &toml_edit::Value) -> Value {
    use toml_edit::Value::*;
    match value {
        Array(items) => items.iter().map(from_toml).collect(),
        InlineTable(members) => {
            members.iter().map(|(name, value)| (name, from_toml(value))).collect()
        }
        String(text) => text.value().as_str().into(),
        Integer(number) => (*number.value()).into(),
        Float(number) => (*number.value()).into(),
        Boolean(flag) => (*flag.value()).into(),
        Datetime(time) => time.value().to_string().into(),
    }
}
