//! `install`: adds one entry to a host's file.

mod entry;

use std::path::PathBuf;

pub use self::entry::{command_entry, is_runner, own_program};
use crate::{
    args::{Application, Install},
    failure::Result,
    host_file::{HostFile, chosen_file},
    output,
};

pub fn run(file: Option<PathBuf>, install: Install) -> Result {
    // Cursor does not say in which folder it starts a server.
    let starts_here = file.is_none()
        && !install.global
        && ![Application::ClaudeDesktop, Application::Cursor].contains(&install.client);
    let mut file =
        HostFile::open(chosen_file(file, install.client, install.global)?, install.client)?;
    let (servers, entry) = (file.servers()?, entry::entry(&install, starts_here)?);
    // The host may have this very entry under another name, and it is not added twice.
    let existing = servers.iter().find(|(_, old)| **old == entry).map(|(name, _)| name.clone());
    let name = install.name.clone().or(existing).unwrap_or_else(|| entry::default_name(&install));
    match servers.get(&name) {
        Some(old) if *old == entry => {}
        Some(_) if !install.force => {
            return Err(file.fault(format!(
                "it has another server called {name:?}; --name gives this one another name, and --force replaces that one"
            )));
        }
        _ => file.set_servers([(&*name, Some(&entry))])?,
    }
    if install.dry_run {
        output::note(format!("{} would be:", file.path.display()));
        return Ok(output::line(file.text.replace("\r\n", "\n"))?);
    }
    file.save()?;
    output::note(format!(
        "{} has the server {name:?}. Restart the host to use it.",
        file.path.display()
    ));
    Ok(())
}
