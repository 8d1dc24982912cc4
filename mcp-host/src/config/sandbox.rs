//! What an entry lets its child server touch.

use serde_json::{Value, json};

use super::document::Node;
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
    pub(crate) read: Vec<String>,
    pub(crate) write: Vec<String>,
    pub(crate) has_network: bool,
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
    pub(crate) fn pinned(&self) -> Value {
        let [read, write] = [&self.read, &self.write].map(std::collections::BTreeSet::from_iter);
        json!({ "network": self.has_network, "read": read, "write": write })
    }
}
