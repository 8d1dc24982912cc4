//! What an entry lets its child server touch.

use std::path::PathBuf;

use mcplane_client::Command;
use mcplane_sandbox::{Confinement, Protected};
use serde_json::{Value, json};

use super::{ServerConfig, document::Node};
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

impl ServerConfig {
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

    fn confinement(
        &self,
        sandbox: &Sandbox,
        program: Option<PathBuf>,
    ) -> Result<Confinement, String> {
        let path_of = |written: &String| match self.expand(written) {
            Ok(path) if path.is_empty() => Err(format!("it grants {path:?}, which does not exist")),
            Ok(path) => Ok(self.in_home_or_project(&path)),
            Err(_) => Err(format!("{written:?} names a variable that is not set")),
        };
        let request = mcplane_sandbox::Request {
            read: sandbox
                .read
                .iter()
                .map(path_of)
                .chain(program.map(Ok))
                .collect::<Result<_, _>>()?,
            write: sandbox.write.iter().map(path_of).collect::<Result<_, _>>()?,
            has_network: sandbox.has_network,
            protected: self.all_protected().collect(),
            own_folder: None,
        };
        Confinement::new(request.check()?)
    }

    /// Puts `command` into the sandbox, if there is one. `program` finds the file that it runs.
    pub(super) fn confined(
        &self,
        mut command: Command,
        program: impl FnOnce() -> Option<PathBuf>,
    ) -> Result<Command, ConfigError> {
        mcplane_sandbox::close_this_process().map_err(|error| {
            self.fault(&format!("the host cannot hide its environment from it: {error}"))
        })?;
        let Some(sandbox) = &self.sandbox else { return Ok(command) };
        let confinement = self.confinement(sandbox, program()).map_err(|cause| {
            self.fault(&format!("it is not started, because its sandbox cannot be set up: {cause}"))
        })?;
        // Many programs fail if they cannot look for their settings in the home folder.
        for name in ["HOME", "TMPDIR", "TMP", "TEMP"] {
            if self.env.iter().all(|(own, _)| own != name) {
                command = command.env(name, confinement.temporary_folder());
            }
        }
        Ok(command.prepare(move |command| confinement.apply(command)))
    }
}
