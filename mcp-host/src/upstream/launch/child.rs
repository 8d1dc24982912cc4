//! The command of a child server, with its environment and its sandbox.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    sync::Arc,
};

use mcplane_applications::Environment;
use mcplane_client::Command;
use mcplane_sandbox::{Confinement, Protected};
use mcplane_support::secrets::replace_shapes;

use super::package::Installation;
use crate::{
    ConfigError, Sandbox, ServerConfig, config::Place, exit::Exit, upstream::monitor::Identity,
};

/// What programs need to run at all. None of it is a credential.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    // Those below are for Windows.
    "APPDATA",
    "COMSPEC",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "TMP",
    "USERNAME",
    "USERPROFILE",
];

fn is_same_variable(one: &str, other: &str) -> bool {
    one == other || (cfg!(windows) && one.eq_ignore_ascii_case(other))
}

impl ServerConfig {
    fn inherits(&self, name: &OsStr, value: &OsStr) -> bool {
        INHERITED.iter().any(|it| is_same_variable(it, &name.to_string_lossy()))
            || self.inherits_from_its_host(name, value)
    }

    /// Whether it gets a variable only because it is adopted, and its host gave it that.
    pub(crate) fn inherits_from_its_host(&self, name: &OsStr, value: &OsStr) -> bool {
        let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
        let is_named = |it: &str| is_same_variable(it, &name);
        let host = self.adopted_from().filter(|_| self.sandbox.is_none());
        match host.map(|it| &it.entries.environment) {
            _ if INHERITED.iter().copied().any(is_named) => false,
            _ if name.starts_with("MCPLANE_") => false,
            None => false,
            Some(Environment::Whole) => true,
            Some(Environment::Only(names)) => names.split_whitespace().any(is_named),
            Some(Environment::WithoutSecrets(words)) => {
                !words.split_whitespace().any(|word| name.to_uppercase().contains(word))
                    && replace_shapes(&value, |_| String::new()) == value
            }
        }
    }

    pub(super) fn child(
        &self,
        program: &str,
        installation: Installation,
        exit: &Exit,
        identity: Option<&Arc<Identity>>,
    ) -> Result<Command, ConfigError> {
        let folder = self.folder.as_ref().map(|it| self.expand(it)).transpose()?;
        // Many servers fail if they see a `.env` in their working folder and cannot read it.
        let usual = || {
            installation
                .data_folder
                .clone()
                .or_else(|| self.starts_in_project.then(|| self.in_project("")))
                .or_else(|| self.session_folder().map(Path::to_owned))
        };
        let folder = folder.map(|it| self.in_project(&it)).or_else(usual);
        let (mut program, first_args) = match installation.words.split_first() {
            Some((program, rest)) => (program.clone(), rest),
            None => (PathBuf::from(self.expand(program)?), &[][..]),
        };
        // Systems differ on where a relative program is looked for.
        if let Some(folder) =
            folder.as_ref().filter(|it| it.is_absolute() && program.components().count() > 1)
        {
            program = folder.join(program);
        }
        mcplane_sandbox::close_this_process().map_err(|error| {
            self.fault(&format!("the host cannot hide its environment from it: {error}"))
        })?;
        let confinement = self.sandbox.as_ref().map(|sandbox| {
            let program = self.find_program(&program, folder.as_deref());
            self.confinement(sandbox, program, &installation, exit)
        });
        let confinement = confinement.transpose().map_err(|cause| {
            self.fault(&format!("it is not started, because its sandbox cannot be set up: {cause}"))
        })?;
        let launcher = confinement.iter().flat_map(Confinement::launcher).map(Path::new);
        let mut words = launcher.chain([&*program]).chain(first_args.iter().map(|it| &**it));
        let command = Command::new(words.next().expect("it has a program")).args(words);
        let mut command = match &folder {
            Some(folder) => command.current_dir(folder),
            None => command,
        };
        if !self.is_typed {
            command = command.env_clear();
        }
        for (name, value) in
            self.environment().into_iter().filter(|(name, value)| self.inherits(name, value))
        {
            command = command.env(name, value);
        }
        for (name, value) in self.file_variables()? {
            command = command.env(name, value);
        }
        if let Some(confinement) = &confinement {
            // Many programs fail if they cannot look for their settings in the home folder.
            for name in ["HOME", "TMPDIR", "TMP", "TEMP"] {
                command = command.env(name, confinement.temporary_folder());
            }
        }
        for (name, value) in &installation.env {
            command = command.env(name, value);
        }
        for (name, setting) in &self.env {
            if let Some(value) = self.value_of(setting, Place::Env, &mut |_, _| {})? {
                command = command.env(name, value);
            }
        }
        for arg in &self.args {
            command = command.arg(self.expand_noting(arg, Place::Argument, &mut |_, _| {})?);
        }
        if let Some(identity) = identity.cloned() {
            command = command.on_start(move |pid| identity.set_pid(pid));
        }
        if self.on_stderr.is_some() || identity.is_some() {
            let (exit, report, identity) =
                (exit.clone(), self.on_stderr.clone(), identity.cloned());
            command = command.on_stderr(move |line| {
                let secrets = exit.messages();
                let line = secrets.hide(line);
                if let Some(report) = &report {
                    report(&line);
                }
                if let Some(identity) = &identity {
                    identity.keep_line(&line);
                }
            });
        }
        Ok(match confinement {
            Some(confinement) => command.prepare(move |command| confinement.apply(command)),
            None => command,
        })
    }

    /// The file that the system would run for `program`.
    pub(crate) fn find_program(&self, program: &Path, folder: Option<&Path>) -> Option<PathBuf> {
        let own_path = self.env.iter().rfind(|(name, _)| name == "PATH");
        let own_path =
            own_path.and_then(|(_, it)| self.value_of(it, Place::Env, &mut |_, _| {}).ok()?);
        let here = std::path::absolute(folder.unwrap_or(Path::new("."))).ok()?;
        let path = own_path.or_else(|| self.environment_variable("PATH"));
        which::which_in(program, path, here).ok()
    }

    /// The files of the host's that are known, with the program that it runs as.
    fn all_protected(&self) -> impl Iterator<Item = Protected> {
        let of_config = self
            .origin
            .iter()
            .flat_map(|it| [it.file.clone(), it.file.with_file_name("mcplane.lock")]);
        let env_file = self.env_file_path();
        // A server that could put a link in the place of its secret would be given any file at its next start.
        let own =
            of_config.chain(env_file).chain(self.secret_files()).chain(std::env::current_exe());
        own.map(|path| Protected { path, is_secret: false }).chain(self.protected.iter().cloned())
    }

    fn confinement(
        &self,
        sandbox: &Sandbox,
        program: Option<PathBuf>,
        installation: &Installation,
        exit: &Exit,
    ) -> Result<Confinement, String> {
        let path_of = |written: &String| match self.expand(written) {
            Ok(path) if path.is_empty() => Err(format!("it grants {path:?}, which does not exist")),
            Ok(path) if path == "~" => Ok(self.in_home_or_project("~/")),
            Ok(path) => Ok(self.in_home_or_project(&path)),
            Err(_) => Err(format!("{written:?} names a variable that is not set")),
        };
        let paths = |all: &[String]| all.iter().map(path_of).collect::<Result<Vec<_>, _>>();
        let mut protected = Vec::from_iter(self.all_protected());
        if let Some(exceptions) = &sandbox.exceptions {
            for (all, is_secret) in [(&exceptions.read, true), (&exceptions.write, false)] {
                protected.extend(paths(all)?.into_iter().map(|path| Protected { path, is_secret }));
            }
        }
        let mut read = paths(&sandbox.read)?;
        read.extend(
            installation.read.iter().cloned().chain(program.filter(|_| self.package.is_none())),
        );
        let request = mcplane_sandbox::Request {
            read,
            write: paths(&sandbox.write)?,
            network: sandbox.reach()?,
            protected,
            grants_around_protected: sandbox.exceptions.is_some(),
            own_folders: self
                .own_folder()
                .into_iter()
                .chain(installation.data_folder.clone())
                .collect(),
            own_code: installation.tree.clone(),
        };
        let (server, exit) = (self.name().to_owned(), exit.clone());
        let log = move |refusal: &str| {
            tracing::warn!(target: "mcplane_sandbox", "the server {server:?}: {}", exit.redact(refusal));
        };
        Confinement::new(request.check()?, Arc::new(log))
    }
}
