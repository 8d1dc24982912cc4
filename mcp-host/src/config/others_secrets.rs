//! Finds the files that hold a configuration's secrets, which a confined server must not read unless they are its own.

use std::{collections::BTreeSet, path::PathBuf};

use mcplane_sandbox::Protected;

use super::{FOLDER, ServerConfig, document::Node, stored::Unexpanded};

/// The secrets of one server, or of the gateway itself.
struct Holder {
    files: Vec<PathBuf>,
    /// Whether one is written out in the configuration.
    has_written: bool,
}

impl Holder {
    fn of_server(server: &ServerConfig) -> Self {
        let files = server.secret_files().chain(server.env_file_path()).collect();
        Self { files, has_written: !server.written_secrets().is_empty() }
    }

    fn of_gateway(root: &Node<'_>) -> Self {
        let people = root.get("apiKeys").and_then(|it| it.members().ok()).unwrap_or_default();
        let keys = people.iter().filter_map(|(_, person)| person.get("key"));
        let secrets = keys.chain(root.at(&["login", "clientSecret"]));
        let secrets = Vec::from_iter(secrets.filter_map(|it| Unexpanded::read(&it).ok()));
        Self {
            files: secrets.iter().flat_map(Unexpanded::secret_files).collect(),
            has_written: secrets.iter().any(|it| !it.text.contains("${") || it.text.contains(":-")),
        }
    }
}

/// The folders in which any of `servers` keeps people's data.
pub(crate) fn people_folders(servers: &[ServerConfig]) -> BTreeSet<PathBuf> {
    let personal = servers.iter().filter(|server| server.uses(FOLDER));
    personal.filter_map(|server| server.people_folder.clone()).collect()
}

pub(super) fn protect(servers: &mut [ServerConfig], root: &Node<'_>) {
    if servers.iter().all(|server| server.sandbox.is_none()) {
        return;
    }
    let mut holders = Vec::from_iter(servers.iter().map(Holder::of_server));
    holders.push(Holder::of_gateway(root));
    holders.push(Holder { files: Vec::from_iter(people_folders(servers)), has_written: false });
    for (own, server) in servers.iter_mut().enumerate().filter(|(_, it)| it.sandbox.is_some()) {
        let others = holders[..own].iter().chain(&holders[own + 1..]);
        let is_shared = others.clone().any(|it| it.has_written);
        let configuration = server.origin.iter().filter(|_| is_shared).map(|it| &it.file);
        let files = others.flat_map(|it| &it.files).filter(|it| !holders[own].files.contains(it));
        let secret = |path: &PathBuf| Protected { path: path.clone(), is_secret: true };
        server.protected.extend(Vec::from_iter(files.chain(configuration).map(secret)));
    }
}
