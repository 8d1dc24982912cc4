//! Tells which host's file this is, and reads it as that host does.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use mcplane_core::json::quote;

use super::{
    Sandbox, ServerConfig,
    document::Node,
    entry, misspelt,
    restrictions::{Gate, RuleList},
    server::{Origin, Source},
    sharing,
    variables::Syntax,
};
use crate::ConfigError;

type Result<T> = std::result::Result<T, ConfigError>;

/// Reads one entry of a file: its name, the entry, and the whole file.
type Reader = fn(&str, &Node<'_>, &File<'_>) -> Result<ServerConfig>;

struct File<'a> {
    root: &'a Node<'a>,
    path: PathBuf,
    /// The folder that it is about.
    project: PathBuf,
}

impl File<'_> {
    fn is_in(&self, folder: &str) -> bool {
        self.path.parent().is_some_and(|it| it.ends_with(folder))
    }

    fn is_called(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.path.ends_with(name))
    }

    /// Whether it belongs to a project, and is not the user's own for all projects.
    fn is_of_project(&self) -> bool {
        let is_in_home = std::env::home_dir().is_some_and(|home| home == self.project);
        !is_in_home && !self.is_in("opencode") && !self.is_in("zed")
    }

    /// The reader of `mcpServers`, which five programs share.
    fn reader_of_mcp_servers(&self) -> Reader {
        let entries =
            self.root.value["mcpServers"].as_object().into_iter().flat_map(|all| all.values());
        let has_gemini_keys = ["allowed", "excluded"]
            .iter()
            .any(|key| self.root.at(&["mcp", key]).is_some())
            || entries.into_iter().any(|it| {
                ["includeTools", "excludeTools", "trust"].iter().any(|key| it.get(key).is_some())
            });
        match () {
            () if self.is_called(&["claude_desktop_config.json"]) => claude_desktop,
            () if self.is_called(&[".mcp.json", ".claude.json"]) => claude_code,
            () if self.is_in(".cursor") => cursor,
            () if self.is_in(".gemini") || has_gemini_keys => gemini,
            () => own,
        }
    }

    /// What Claude Code keeps for the project that the working folder is in.
    fn claude_project(&self) -> Option<(PathBuf, Node<'_>)> {
        let here = std::env::current_dir().ok()?;
        let projects = self
            .root
            .get("projects")?
            .members()
            .ok()?
            .into_iter()
            .map(|(path, it)| (PathBuf::from(path), it));
        let is_here = |path: &Path| {
            here.starts_with(path) || path.canonicalize().is_ok_and(|it| here.starts_with(it))
        };
        projects
            .filter(|(path, _)| path.is_absolute() && is_here(path))
            .max_by_key(|(path, _)| path.components().count())
    }

    fn server(&self, name: &str, node: &Node<'_>, read: Reader) -> Result<ServerConfig> {
        let entry = read(name, node, self).and_then(|it| self.restrict(it));
        let entry = entry.and_then(|it| sharing::check(it, node));
        let misspelling = misspelt::check_entry(node);
        let has_misspelt_guard = misspelling.is_err();
        let mut server = misspelling
            .and(entry)
            .unwrap_or_else(|error| ServerConfig::new(name, Source::Broken(error)));
        server.has_misspelt_guard = has_misspelt_guard;
        server.is_disabled |= node.value["disabled"] == true || node.value["enabled"] == false;
        let file = std::path::absolute(self.root.document.path).unwrap_or_default();
        let people = self.root.optional(&["peopleFolder"], Node::text)?;
        server.people_folder = Some(match people {
            Some(folder) => self.project.join(folder),
            None => self.path.with_file_name(".mcplane").join("people"),
        });
        let mut warnings = Vec::new();
        if let Source::Command(_) | Source::Url(_) = server.source {
            let cause = "`openapi` is ignored beside a `command` or a `url`; the address of an API is its `baseUrl`";
            warnings.extend(node.get("openapi").map(|it| it.error(cause).to_string()));
        }
        server.origin =
            Some(Origin { project: self.project.clone(), file, place: node.error(""), warnings });
        // VS Code has a key of this name, which counts only with `sandboxEnabled`.
        let sandbox = node
            .get("sandbox")
            .filter(|it| !(self.is_in(".vscode") && it.get("filesystem").is_some()));
        server.sandbox = sandbox.as_ref().map(Sandbox::from_entry).transpose()?;
        Ok(server)
    }

    /// Applies Gemini CLI's lists of servers, whoever else reads the file.
    fn restrict(&self, mut server: ServerConfig) -> Result<ServerConfig> {
        let has =
            |key| {
                let names = self
                    .root
                    .at(&["mcp", key])
                    .filter(|it| !it.value.is_object())
                    .as_ref()
                    .map(Node::texts)
                    .transpose()?;
                Ok::<_, ConfigError>(names.map(|names| {
                    names.iter().any(|it| it.trim().eq_ignore_ascii_case(server.name()))
                }))
            };
        server.is_disabled |= has("allowed")? == Some(false) || has("excluded")? == Some(true);
        Ok(server)
    }
}

pub(super) fn is_entry(node: &Node<'_>) -> bool {
    ["command", "url", "openapi"]
        .iter()
        .any(|key| node.get(key).is_some_and(|it| !it.value.is_object()))
}

/// The servers of a file, in its order.
pub(super) fn servers(root: &Node<'_>) -> Result<Vec<ServerConfig>> {
    let file = File { root, path: root.document.home(), project: root.document.project() };
    let is_opencode = file.is_called(&["opencode.json", "opencode.jsonc"]);
    let sections: [(&[&str], Reader); 5] = [
        (&["mcpServers"], file.reader_of_mcp_servers()),
        (&["servers"], vs_code),
        (&["mcp_servers"], codex),
        (&["mcp", "servers"], if is_opencode { opencode } else { vs_code }),
        (&["context_servers"], zed),
    ];
    let (mut entries, mut has_section) = (Vec::new(), false);
    for (section, read) in
        sections.into_iter().filter_map(|(keys, read)| Some((root.at(keys)?, read)))
    {
        has_section = true;
        misspelt::check_section(&section)?;
        entries.extend(section.members()?.into_iter().map(|(name, node)| (name, node, read)));
    }
    if !has_section {
        // opencode has its entries right under `mcp`, and a plugin of Claude Code has them at the top.
        let (section, read): (_, Reader) = root
            .get("mcp")
            .filter(|it| !is_entry(it))
            .map_or((root.clone(), claude_code), |it| (it, opencode));
        let members = section.members()?;
        has_section = members.iter().any(|(_, node)| is_entry(node))
            || (is_opencode && root.get("mcp").is_some());
        let members = members.into_iter().filter(|(name, node)| {
            has_section && node.value.is_object() && !["policy", "apiKeys"].contains(name)
        });
        entries.extend(members.map(|(name, node)| (name, node, read)));
    }
    let (mut names, mut servers) = (HashSet::new(), Vec::new());
    for (name, node, read) in entries {
        if !names.insert(name) {
            return Err(node.error(format!("there are two servers called {}", quote(name))));
        }
        servers.push(file.server(name, &node, read)?);
    }
    if let Some((project, settings)) = file.claude_project() {
        let local = File { root, path: project.join(".mcp.json"), project };
        for (name, node) in settings.optional(&["mcpServers"], Node::members)?.into_iter().flatten()
        {
            servers.retain(|it| it.name() != name);
            servers.push(local.server(name, &node, claude_code)?);
        }
        let disabled = settings.optional(&["disabledMcpServers"], Node::texts)?.unwrap_or_default();
        servers
            .iter_mut()
            .for_each(|server| server.is_disabled |= disabled.iter().any(|it| it == server.name()));
    } else if !has_section {
        let cause = match root.get("projects") {
            Some(_) => {
                "it has no `mcpServers`, and none of its `projects` holds the working folder"
            }
            None => "it has no `mcpServers`, `servers`, `mcp_servers`, `context_servers` or `mcp`",
        };
        return Err(ConfigError::at(root.document.path, None, cause));
    }
    Ok(servers)
}

/// mcplane's own format, in which a server starts in the working folder.
fn own(name: &str, node: &Node<'_>, _: &File<'_>) -> Result<ServerConfig> {
    entry::read(name, node, node.optional(&["command"], Node::text)?)
}

/// Claude Desktop has no variables, so one that is not set is left for the server to expand.
fn claude_desktop(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut server = own(name, node, file)?;
    server.syntax = Syntax::Lenient;
    Ok(server)
}

fn claude_code(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut server = own(name, node, file)?;
    server.starts_in_project = file.is_called(&[".mcp.json"]);
    Ok(server)
}

fn cursor(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut server = own(name, node, file)?;
    server.starts_in_project = file.is_of_project();
    Ok(server)
}

fn vs_code(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut server = own(name, node, file)?;
    (server.syntax, server.starts_in_project) = (Syntax::VsCode, file.is_in(".vscode"));
    Ok(server)
}

/// Codex has no variables. A file of its shape in another place may have been written for mcplane.
fn codex(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut server = own(name, node, file)?;
    let home = std::env::var_os("CODEX_HOME").and_then(|it| std::path::absolute(it).ok());
    let is_its_own = file.is_in(".codex") || home.as_deref() == file.path.parent();
    server.syntax = if is_its_own { Syntax::None } else { Syntax::Lenient };
    server.starts_in_project = file.is_in(".codex") && file.is_of_project();
    Ok(server)
}

fn gemini(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut server = own(name, node, file)?;
    if let Some(url) = node.optional(&["httpUrl"], Node::text)?.filter(|_| server.is_remote()) {
        server.source = Source::Url(url);
    }
    (server.syntax, server.starts_in_project) =
        (Syntax::Gemini, file.is_in(".gemini") && file.is_of_project());
    server.call_time = server.call_time.or(node.optional(&["timeout"], Node::milliseconds)?);
    let excluded = file.root.at(&["tools", "exclude"]).or_else(|| file.root.get("excludeTools"));
    for tool in excluded.as_ref().map(Node::texts).transpose()?.into_iter().flatten() {
        let own = [format!("mcp_{name}_"), format!("{name}__")]
            .into_iter()
            .find_map(|it| tool.strip_prefix(&it));
        server.restrictions.excluded.insert(own.unwrap_or(&tool).to_owned());
    }
    Ok(server)
}

fn zed(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut server = match node.get("command") {
        // So Zed wrote it at first.
        Some(command) if command.value.is_object() => {
            let mut server = entry::read(name, node, command.optional(&["path"], Node::text)?)?;
            server.args = command.optional(&["args"], Node::texts)?.unwrap_or_default();
            server.env = entry::written(&command, &["env"])?;
            server
        }
        None if node.get("url").is_none() && node.get("settings").is_some() => {
            return Err(
                node.error("this server comes from an extension of Zed, and only Zed can start it")
            );
        }
        _ => own(name, node, file)?,
    };
    (server.syntax, server.starts_in_project) = (Syntax::None, file.is_in(".zed"));
    server.call_time = node
        .optional(&["timeout"], Node::seconds)?
        .or(file.root.optional(&["context_server_timeout"], Node::seconds)?);
    let Some(agent) = file.root.get("agent") else { return Ok(server) };

    let mut switches = RuleList::default();
    let profile =
        agent.optional(&["default_profile"], Node::text)?.unwrap_or_else(|| "write".into());
    if let Some(profile) = agent.at(&["profiles", &profile]) {
        (profile.value["enable_all_context_servers"] == false)
            .then(|| switches.add("*", Gate::Closed));
        for (tool, switch) in profile
            .at(&["context_servers", name, "tools"])
            .as_ref()
            .map(Node::members)
            .transpose()?
            .into_iter()
            .flatten()
        {
            switches.add(tool, if switch.flag()? { Gate::Open } else { Gate::Closed });
        }
    }
    let mut permissions = RuleList { prefix: format!("mcp:{name}:"), ..RuleList::default() };
    if let Some(section) = agent.get("tool_permissions") {
        section.optional(&["default"], permission)?.inspect(|gate| permissions.add("*", *gate));
        for (tool, settings) in section.optional(&["tools"], Node::members)?.into_iter().flatten() {
            settings
                .optional(&["default"], permission)?
                .inspect(|gate| permissions.add(tool, *gate));
        }
    }
    server.restrictions.rule_lists.extend([switches, permissions]);
    Ok(server)
}

/// The words of Zed and opencode.
fn permission(node: &Node<'_>) -> Result<Gate> {
    match &*node.text()? {
        "allow" | "true" => Ok(Gate::Open),
        "ask" | "confirm" => Ok(Gate::Asks),
        "deny" | "false" => Ok(Gate::Closed),
        _ => Err(node.wrong("\"allow\", \"ask\" or \"deny\"")),
    }
}

fn opencode(name: &str, node: &Node<'_>, file: &File<'_>) -> Result<ServerConfig> {
    let mut words = node.optional(&["command"], Node::texts)?.unwrap_or_default().into_iter();
    let mut server = entry::read(name, node, words.next())?;
    (server.args, server.env) = (words.collect(), entry::written(node, &["environment"])?);
    (server.syntax, server.starts_in_project) = (Syntax::Opencode, file.is_of_project());
    server.call_time = node
        .get("timeout")
        .filter(|it| it.value.is_number())
        .as_ref()
        .map(Node::milliseconds)
        .transpose()?;

    let mut rules = RuleList { prefix: format!("{name}_"), ..RuleList::default() };
    for section in ["tools", "permission"].into_iter().filter_map(|key| file.root.get(key)) {
        let settings =
            if section.value.is_object() { section.members()? } else { vec![("*", section)] };
        for (pattern, setting) in settings {
            // A tool of a server has no argument that a rule could look at, so only `*` can match.
            if let Some(setting) =
                if setting.value.is_object() { setting.get("*") } else { Some(setting) }
            {
                rules.add(pattern, permission(&setting)?);
            }
        }
    }
    for rule in file.root.optional(&["permissions"], Node::items)?.into_iter().flatten() {
        let (action, effect) = rule
            .get("action")
            .zip(rule.get("effect"))
            .ok_or_else(|| rule.wrong("rules with `action` and `effect`"))?;
        if rule.get("resource").is_none_or(|it| *it.value == "*") {
            rules.add(&action.text()?, permission(&effect)?);
        }
    }
    server.restrictions.rule_lists.push(rules);
    Ok(server)
}
