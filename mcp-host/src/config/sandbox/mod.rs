//! What a child server may touch, and whether that keeps the host's own files out of its reach.

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod modes;

use std::path::{Path, PathBuf};

use mcplane_client::Command;
use serde_json::{Value, json};

use super::{
    ServerConfig,
    document::Node,
    real_path::{Walk, walk},
};
use crate::ConfigError;

/// Confines a child server, and all that it starts, on Linux. Elsewhere such a server is not started.
///
/// It can read the system's programs and libraries, and write a temporary folder of its own. It reaches
/// no other file and no network unless that is granted here.
///
/// ```
/// use mcplane::host::{Sandbox, ServerConfig};
///
/// let sandbox = Sandbox::new().read("/srv/notes").write("/srv/notes/drafts");
/// let notes = ServerConfig::command("notes", "notes-server").sandbox(sandbox);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Sandbox {
    read: Vec<String>,
    write: Vec<String>,
    has_network: bool,
}

impl Sandbox {
    /// One that grants nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// Lets it read and run a file, or all that is in a folder. The path may hold variables.
    pub fn read(mut self, path: impl Into<String>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Lets it also change a file, or all that is in a folder.
    pub fn write(mut self, path: impl Into<String>) -> Self {
        self.write.push(path.into());
        self
    }

    /// Lets it use the network, loopback included. Unix sockets stay closed to it.
    pub fn network(self) -> Self {
        Self { has_network: true, ..self }
    }

    pub(super) fn from_entry(node: &Node<'_>) -> Result<Self, ConfigError> {
        node.takes_only(&["read", "write", "network"])?;
        let paths = |key| node.optional(&[key], Node::texts).map(Option::unwrap_or_default);
        let has_network = node.optional(&["network"], Node::flag)? == Some(true);
        Ok(Self { read: paths("read")?, write: paths("write")?, has_network })
    }

    /// As a pin holds it, which does not depend on the order of its paths.
    pub(super) fn pinned(&self) -> Value {
        let [read, write] = [&self.read, &self.write].map(std::collections::BTreeSet::from_iter);
        json!({ "network": self.has_network, "read": read, "write": write })
    }
}

/// A file of the host's that no sandbox may reach.
#[derive(Clone, PartialEq)]
pub(super) struct Protected {
    pub path: PathBuf,
    /// Whether it must not even be read.
    pub is_secret: bool,
}

/// A sandbox with its real paths.
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
struct Grants {
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    has_network: bool,
}

/// The folder among `write` in which the child could make `walk` lead somewhere else.
fn diverter<'a>(walk: &Walk, write: &'a [Walk]) -> Option<&'a Path> {
    let mut folders = write.iter().map(|it| &*it.end);
    folders
        .find(|folder| walk.passed.iter().any(|entry| entry != folder && entry.starts_with(folder)))
}

impl ServerConfig {
    fn follow(&self, path: &Path) -> Result<Walk, String> {
        std::path::absolute(path)
            .and_then(|it| walk(&it))
            .map_err(|error| format!("{path:?} cannot be followed: {error}"))
    }

    /// The files of the host's that are known, with the program that it runs as.
    fn all_protected(&self) -> impl Iterator<Item = Protected> {
        let of_config = self
            .origin
            .iter()
            .flat_map(|it| [it.file.clone(), it.file.with_file_name("mcplane.lock")]);
        let env_file =
            self.env_file.iter().filter_map(|it| Some(self.in_project(&self.expand(it).ok()?)));
        let own = of_config.chain(env_file).chain(std::env::current_exe());
        own.map(|path| Protected { path, is_secret: false }).chain(self.protected.iter().cloned())
    }

    fn grants(&self, sandbox: &Sandbox, program: Option<PathBuf>) -> Result<Grants, String> {
        let follow_all = |paths: &[String]| {
            let follow = |written: &String| {
                let path = self
                    .expand(written)
                    .map_err(|_| format!("{written:?} names a variable that is not set"))?;
                let in_home = path
                    .strip_prefix("~/")
                    .zip(std::env::home_dir())
                    .map(|(rest, home)| home.join(rest));
                let walk = self.follow(&in_home.unwrap_or_else(|| self.in_project(&path)))?;
                match walk.end.exists() && !path.is_empty() {
                    true => Ok(walk),
                    false => Err(format!("it grants {path:?}, which does not exist")),
                }
            };
            paths.iter().map(follow).collect::<Result<Vec<_>, _>>()
        };
        let (mut read, write) = (follow_all(&sandbox.read)?, follow_all(&sandbox.write)?);
        read.extend(program.map(|it| self.follow(&it)).transpose()?);
        for grant in read.iter().chain(&write) {
            if let Some(folder) =
                diverter(grant, &write).filter(|folder| !grant.end.starts_with(folder))
            {
                return Err(format!(
                    "a link in {folder:?}, which the server can write, leads out to {:?}",
                    grant.end
                ));
            }
        }
        let overlaps = |a: &Path, b: &Path| a.starts_with(b) || b.starts_with(a);
        if let Some(grant) =
            read.iter().chain(&write).find(|it| overlaps(&it.end, Path::new("/proc")))
        {
            return Err(format!(
                "granting {:?} would let the server inspect other processes",
                grant.end
            ));
        }

        for Protected { path, is_secret } in self.all_protected() {
            let file = self.follow(&path)?;
            let covering = |grants: &[Walk]| {
                grants.iter().map(|it| it.end.clone()).find(|it| overlaps(it, &file.end))
            };
            if let Some(grant) = covering(&write).or(diverter(&file, &write).map(Path::to_owned)) {
                return Err(format!(
                    "writing {grant:?} would let the server change {path:?}; grant a narrower folder, or move that"
                ));
            }
            if let Some(grant) = covering(&read).filter(|_| is_secret) {
                return Err(format!(
                    "reading {grant:?} would let the server read {path:?}; grant a narrower folder, or move that"
                ));
            }
        }
        let [read, write] = [read, write].map(|all| all.into_iter().map(|it| it.end).collect());
        Ok(Grants { read, write, has_network: sandbox.has_network })
    }

    /// Puts `command` into the sandbox, if there is one. `program` finds the file that it runs.
    pub(super) fn confined(
        &self,
        command: Command,
        program: impl FnOnce() -> Option<PathBuf>,
    ) -> Result<Command, ConfigError> {
        // Else any process of the same user could read this one's environment and memory.
        #[cfg(target_os = "linux")]
        rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)
            .map_err(|error| {
                self.fault(&format!("the host cannot hide its environment from it: {error}"))
            })?;
        let Some(sandbox) = &self.sandbox else { return Ok(command) };
        let has_own = |name: &str| self.env.iter().any(|(own, _)| own == name);
        let confined =
            self.grants(sandbox, program()).and_then(|grants| enforce(command, grants, &has_own));
        confined.map_err(|cause| {
            self.fault(&format!("it is not started, because its sandbox cannot be set up: {cause}"))
        })
    }
}

#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
use self::linux::enforce;

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
fn enforce(_: Command, _: Grants, _: &dyn Fn(&str) -> bool) -> Result<Command, String> {
    Err("a sandbox needs Linux on x86-64 or AArch64".into())
}
