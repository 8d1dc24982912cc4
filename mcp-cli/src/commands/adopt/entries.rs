//! Moves entries between a host's file and the configuration of its gateway.
//!
//! In format 1 the folder `.mcplane/HOST` beside the host's file NAME holds `NAME`, with the entries that
//! were moved in the host's own format, `NAME.backup`, the file as it was before the first move, and
//! `mcplane.lock`. Later moves leave `NAME.backup-2` and so on. The host's file has the entry `mcplane` in their place.

use std::{collections::BTreeSet, path::PathBuf};

use mcplane::{
    host::{Config, LockFile, Review},
    protocol::JsonObject,
};
use mcplane_support::file::{self, Access};
use serde_json::{Value, json};

use crate::{
    args::Application,
    commands::install::{command_entry, own_program},
    failure::{Failure, Result},
    host_file::HostFile,
    output, trust,
};

/// The gateway's name in the host's file.
pub const GATEWAY: &str = "mcplane";

/// The members at the top of a host's file that restrict its servers, and so go with them.
fn restrictions(client: Application) -> &'static [&'static str] {
    match client {
        Application::Gemini => &["mcp", "tools", "excludeTools"],
        Application::Zed => &["agent", "context_server_timeout"],
        Application::Opencode => &["tools", "permission", "permissions"],
        _ => &[],
    }
}

/// `new`, with all of `old` that it does not replace.
fn merged(old: Value, new: &Value) -> Value {
    match (old, new) {
        (Value::Object(mut all), Value::Object(new)) => {
            for (name, value) in new {
                // Where order counts, the last rule holds.
                let old = all.shift_remove(name).unwrap_or_default();
                all.insert(name.clone(), merged(old, value));
            }
            all.into()
        }
        (Value::Array(old), Value::Array(new)) => {
            old.into_iter().filter(|it| !new.contains(it)).chain(new.iter().cloned()).collect()
        }
        _ => new.clone(),
    }
}

/// The first of `path-2`, `path-3` and so on that does not exist, after `path` itself.
fn unused(path: PathBuf) -> PathBuf {
    let numbered = (2..).map(|number| PathBuf::from(format!("{}-{number}", path.display())));
    [path.clone()]
        .into_iter()
        .chain(numbered)
        .find(|it| !it.exists())
        .expect("the numbers do not end")
}

fn texts(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array().into_iter().flatten().filter_map(Value::as_str)
}

/// The arguments of an entry. Some hosts keep them in one list with the program.
fn words(entry: &Value) -> impl Iterator<Item = &str> {
    texts(&entry["args"]).chain(texts(&entry["command"]))
}

/// The variables of the host's environment that an entry of Codex or Gemini CLI uses. Those two hosts keep
/// the others from a server, and so would keep these from the gateway.
fn variables(client: Application, entry: &Value) -> Vec<String> {
    if client == Application::Codex {
        let passed = entry["env_vars"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|it| it.get("name").unwrap_or(it));
        let in_headers =
            entry["env_http_headers"].as_object().into_iter().flat_map(|it| it.values());
        let all = passed.chain(in_headers).chain([&entry["bearer_token_env_var"]]);
        return all.filter_map(Value::as_str).map(str::to_owned).collect();
    }
    let name = |rest: &str| {
        let name = rest
            .trim_start_matches('{')
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next()?;
        let is_usual =
            name.starts_with(|c: char| c.is_ascii_uppercase()) && name == name.to_uppercase();
        (is_usual || std::env::var_os(name).is_some()).then(|| name.to_owned())
    };
    entry.to_string().split('$').skip(1).filter_map(name).collect()
}

pub struct Move {
    pub host: HostFile,
    pub gateway: HostFile,
    pub folder: PathBuf,
}

impl Move {
    pub fn of(host: HostFile) -> Result<Self> {
        let path = std::path::absolute(&host.path)?;
        let folder = path.with_file_name(".mcplane").join(host.client.to_string());
        let gateway =
            HostFile::open(folder.join(path.file_name().unwrap_or_default()), host.client)?;
        Ok(Self { host, gateway, folder })
    }

    pub fn lock_path(&self) -> PathBuf {
        self.folder.join("mcplane.lock")
    }

    fn backup_path(&self) -> PathBuf {
        self.gateway.path.with_added_extension("backup")
    }

    /// Whether the host's file has the gateway's entry. A move that was cut short has not written it.
    fn is_in_use(&self) -> Result<bool> {
        let Some(entry) = self.host.servers()?.remove(GATEWAY) else { return Ok(false) };
        let ending = std::path::Path::new(".mcplane").join(self.host.client.to_string());
        Ok(words(&entry)
            .any(|it| std::path::Path::new(it).parent().is_some_and(|it| it.ends_with(&ending))))
    }

    /// The entries that are behind the gateway.
    pub fn adopted(&self) -> Result<JsonObject> {
        if self.is_in_use()? { self.gateway.servers() } else { Ok(JsonObject::new()) }
    }

    /// The names of the entries that can be moved, and of the others with the reason.
    #[expect(clippy::type_complexity, reason = "it is two lists")]
    pub fn candidates(&self) -> Result<(Vec<String>, Vec<(String, &'static str)>)> {
        let (contents, mut entries, adopted) =
            (self.host.contents()?, self.host.servers()?, self.adopted()?);
        if entries.shift_remove(GATEWAY).is_some() && !self.is_in_use()? {
            return Err(self.host.fault(format!(
                "it has a server called {GATEWAY:?}, which is the gateway's name; rename that one"
            )));
        }
        if contents["mcp"]["allowed"].is_array()
            && texts(&contents["mcp"]["allowed"]).all(|it| it != GATEWAY)
        {
            return Err(self.host.fault(format!(
                "`mcp.allowed` would shut the gateway out; add {GATEWAY:?} to it"
            )));
        }
        let projects = contents["projects"].as_object().into_iter().flat_map(|it| it.values());
        let off_somewhere =
            BTreeSet::from_iter(projects.flat_map(|it| texts(&it["disabledMcpServers"])));
        let is_of_project = self.host.path.is_relative();
        let (mut movable, mut left) = (Vec::new(), Vec::new());
        for (name, entry) in entries {
            let why = match () {
                () if adopted.contains_key(&name) => {
                    "the gateway already has a server of that name"
                }
                () if off_somewhere.contains(&*name) => {
                    "a project turns it off, which the gateway could not do"
                }
                () if words(&entry)
                    .take(3)
                    .collect::<Vec<_>>()
                    .windows(2)
                    .any(|it| it == ["dev", "--cwd"]) =>
                {
                    "it runs under `mcplane dev`, and a pin would hold back each edit"
                }
                () if ["agent", "mode"].iter().any(|key| {
                    self.host.client == Application::Opencode
                        && contents[key].to_string().contains(&format!("\"{name}"))
                }) =>
                {
                    "an agent's rules name its tools, and would no longer match"
                }
                () if !is_of_project && entry.to_string().contains("${workspaceFolder") => {
                    "it depends on the folder that the host has open"
                }
                () => {
                    movable.push(name);
                    continue;
                }
            };
            left.push((name, why));
        }
        if let Ok(config) = Config::load(&self.host.path) {
            let (known, names) = (self.host.servers()?, config.servers.iter().map(|it| it.name()));
            let others = names.filter(|it| !known.contains_key(*it));
            left.extend(
                others.map(|it| (it.to_owned(), "it is not in the file's usual list of servers")),
            );
        }
        Ok((movable, left))
    }

    /// The gateway's configuration, once it has these entries too.
    fn gateway_with(&self, names: &[impl AsRef<str>]) -> Result<HostFile> {
        let (mut gateway, contents) = (self.gateway.clone(), self.host.contents()?);
        let mut earlier = gateway.contents()?;
        if !self.is_in_use()? {
            // If an earlier move was taken back by hand, the rules that were written for it stay.
            let policy = earlier.get("policy").or(contents.get("policy")).cloned();
            (gateway.text, earlier) = Default::default();
            gateway.set(None, [("policy", Some(&policy.unwrap_or(json!({}))))])?;
        }
        for key in restrictions(gateway.client).iter().filter(|key| contents.get(key).is_some()) {
            gateway.set(None, [(*key, Some(&merged(earlier[key].clone(), &contents[key])))])?;
        }
        gateway.copy_servers(&self.host, names.iter().map(AsRef::as_ref))?;
        Ok(gateway)
    }

    pub fn config_with(&self, names: &[String]) -> Result<Config> {
        if names.is_empty() {
            return Ok(Config::default());
        }
        // This names the host's own file and line for what is wrong in it.
        Config::load(&self.host.path)?;
        Ok(Config::parse(self.gateway_with(names)?.text, &self.gateway.path)?)
    }

    pub fn gateway_entry(&self, names: &[&str]) -> Result<Value> {
        let (client, path) = (self.host.client, self.gateway.path.to_string_lossy());
        let words = [&own_program()?, "gateway", "--host-asks", "--pinned-only", "--config", &path]
            .map(str::to_owned);
        let entries = self.gateway_with(names)?.servers()?;
        let used = BTreeSet::from_iter(entries.values().flat_map(|it| variables(client, it)));
        // The logins with which the servers were pinned are there.
        let home = std::env::var_os("MCPLANE_HOME")
            .and_then(|_| std::path::absolute(trust::home().ok()?).ok());
        let mut env = JsonObject::from_iter(home.map(|it| ("MCPLANE_HOME".to_owned(), json!(it))));
        if client == Application::Gemini {
            env.extend(used.iter().map(|name| (name.clone(), json!(format!("${name}")))));
        }
        let mut entry = command_entry(client, &words, env);
        if client == Application::Codex && !used.is_empty() {
            entry["env_vars"] = json!(used);
        }
        // The host must wait for the gateway as long as it would have for any of its servers.
        for key in ["startup_timeout_sec", "startup_timeout_ms", "tool_timeout_sec", "timeout"] {
            let times = entries.values().filter_map(|it| Some((it[key].as_f64()?, &it[key])));
            times
                .max_by(|a, b| a.0.total_cmp(&b.0))
                .inspect(|(_, longest)| entry[key] = (*longest).clone());
        }
        Ok(entry)
    }

    /// The host's file is written last, so that a move which is cut short leaves the host as it was.
    pub fn carry_out(&self, names: &[&str], reviews: &[Review]) -> Result {
        let (mut host, entry) = (self.host.clone(), self.gateway_entry(names)?);
        host.set_servers(
            [(GATEWAY, Some(&entry))].into_iter().chain(names.iter().map(|it| (*it, None))),
        )?;
        let write = |path: PathBuf, bytes: &[u8]| {
            file::replace(&path, bytes, Access::Private)
                .map_err(|error| self.host.fault(format!("{path:?} cannot be written: {error}")))
        };
        // The entries may hold keys, and git may have been told to ignore only the host's file.
        write(self.folder.with_file_name(".gitignore"), b"*\n")?;
        let mut gateway = self.gateway_with(names)?;
        if !self.is_in_use()? && self.folder.exists() {
            output::note(format!(
                "The files of an earlier move are now in {}",
                self.set_aside()?.display()
            ));
            gateway.original.clear();
        }
        write(unused(self.backup_path()), &self.host.original)?;
        gateway.save()?;
        LockFile::new(self.lock_path()).update(reviews, [])?;
        host.save()
    }

    /// Renames the gateway's folder. Its policy and pins are the user's work, so nothing deletes them.
    pub fn set_aside(&self) -> Result<PathBuf> {
        let aside = unused(self.folder.with_extension("undone"));
        Ok(std::fs::rename(&self.folder, &aside).map(|()| aside)?)
    }

    /// The host's file with its servers back. If nothing else has changed, it is the backup to the byte.
    pub fn restored(&self) -> Result<HostFile> {
        if !self.is_in_use()? {
            return Err(Failure::usage(format!(
                "{} has no gateway that `adopt` has put there",
                self.host.path.display()
            )));
        }
        let (adopted, present, mut host) =
            (self.adopted()?, self.host.servers()?, self.host.clone());
        if adopted.is_empty() {
            return Err(self.host.fault(format!(
                "{:?} is gone or has no server; the backup was {:?}",
                self.gateway.path,
                self.backup_path()
            )));
        }
        if let Some(name) =
            adopted.keys().find(|name| present.get(*name).is_some_and(|it| *it != adopted[*name]))
        {
            return Err(self
                .host
                .fault(format!("it has another server called {name:?} by now; rename that one")));
        }
        let mut again = HostFile::open(self.backup_path(), host.client)?;
        let backup = again.clone();
        let removed = adopted.keys().map(|name| (&**name, None));
        if backup
            .servers()
            .is_ok_and(|old| adopted.iter().all(|(name, it)| old.get(name) == Some(it)))
            && again
                .set_servers([(GATEWAY, present.get(GATEWAY))].into_iter().chain(removed))
                .is_ok()
            && again.text == host.text
        {
            return Ok(HostFile { text: backup.text, ..host });
        }
        host.copy_servers(&self.gateway, adopted.keys().map(String::as_str))?;
        host.set_servers([(GATEWAY, None)])?;
        Ok(host)
    }
}
