//! Turns an entry into a connection.

use std::path::PathBuf;

use mcplane_client::{Client, ClientBuilder, ClientError, Command, Http};
use mcplane_runtime::lines::Memory;
use mcplane_server::Server;
use mcplane_support::secrets::Secrets;

use super::{ServerConfig, server::Source, variables::Place};
use crate::{
    ConfigError,
    error::{Result, without_secrets},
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
    "USER", // Unix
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

/// Connects to a server in this process.
async fn join(client: ClientBuilder, server: &Server) -> Result<Client, ClientError> {
    let (ours, theirs) = Memory::pair();
    tokio::spawn(server.serve(theirs));
    client.connect(ours).await
}

impl ServerConfig {
    fn child(&self, program: &str, secrets: &Secrets) -> Result<Command, ConfigError> {
        let folder = self.folder.as_ref().map(|it| self.expand(it)).transpose()?;
        let folder =
            folder.or(self.starts_in_project.then(String::new)).map(|it| self.in_project(&it));
        let mut program = PathBuf::from(self.expand(program)?);
        // Systems differ on where a relative program is looked for.
        if let Some(folder) =
            folder.as_ref().filter(|it| it.is_absolute() && program.components().count() > 1)
        {
            program = folder.join(program);
        }
        let mut command =
            folder.iter().fold(Command::new(&program).env_clear(), Command::current_dir);
        for (name, value) in
            INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)))
        {
            command = command.env(name, value);
        }
        for (name, value) in self.file_variables()? {
            command = command.env(name, value);
        }
        for (name, setting) in &self.env {
            command = self
                .value_of(setting, Place::Env, &mut |_, _| {})?
                .into_iter()
                .fold(command, |it, value| it.env(name, value));
        }
        for arg in &self.args {
            command = command.arg(self.expand_noting(arg, Place::Argument, &mut |_, _| {})?);
        }
        if let Some(report) = self.on_stderr.clone() {
            let secrets = secrets.clone();
            command = command.on_stderr(move |line| report(&secrets.hide(line)));
        }
        self.confined(command, || {
            let own_path = self.env.iter().rfind(|(name, _)| name == "PATH");
            let own_path =
                own_path.and_then(|(_, it)| self.value_of(it, Place::Env, &mut |_, _| {}).ok()?);
            let here = std::path::absolute(folder.unwrap_or(".".into())).ok()?;
            which::which_in(
                program,
                own_path.map(Into::into).or_else(|| std::env::var_os("PATH")),
                here,
            )
            .ok()
        })
    }

    /// Its endpoint, if it is an HTTP server.
    pub fn endpoint(&self) -> Result<Option<Http>, ConfigError> {
        let Source::Url(url) = &self.source else { return Ok(None) };
        let mut endpoint = Http::new(self.expand(url)?);
        let mut has_credentials = false;
        for (name, setting) in &self.headers {
            if let Some(value) = self.value_of(setting, Place::Other, &mut |_, _| {})? {
                has_credentials |= name.eq_ignore_ascii_case("authorization");
                endpoint = endpoint.header(name, value);
            }
        }
        let Some(oauth) = self.oauth.clone().filter(|_| !has_credentials) else {
            return Ok(Some(endpoint));
        };
        Ok(Some(self.login.apply(oauth, self)?.into_iter().fold(endpoint, Http::oauth)))
    }

    /// Connects `client` to it, with no host. Its warnings go to `tracing`, with the server's name and
    /// without its secrets.
    pub async fn connect(&self, client: ClientBuilder) -> Result<Client> {
        self.connect_hiding(client, &Secrets::new(&self.secrets())).await
    }

    /// What logs a warning about this server.
    pub(crate) fn warner(&self, secrets: &Secrets) -> impl Fn(&str) + Send + Sync + use<> {
        let (server, secrets) = (self.name().to_owned(), secrets.clone());
        move |warning| tracing::warn!(server, "{}", secrets.redact_text(warning))
    }

    pub(crate) async fn connect_hiding(
        &self,
        mut client: ClientBuilder,
        secrets: &Secrets,
    ) -> Result<Client> {
        client = client.on_warning(self.warner(secrets));
        client = self.revision.into_iter().fold(client, ClientBuilder::revision);
        client = self.start_time.into_iter().fold(client, ClientBuilder::connect_timeout);
        client = self.call_time.into_iter().fold(client, ClientBuilder::timeout);
        let outcome = match &self.source {
            Source::Broken(error) => return Err(error.clone().into()),
            Source::Command(program) => client.spawn(self.child(program, secrets)?).await,
            _ if self.sandbox.is_some() => {
                return Err(self.fault("it is not started, because only a server with a `command` can have a sandbox").into());
            }
            Source::Url(_) => client.connect_http(self.endpoint()?.expect("it is a URL")).await,
            Source::OpenApi(api) => join(client, &self.serve_api(api, secrets).await?).await,
            Source::InProcess(server) => join(client, server).await,
        };
        outcome.map_err(|error| without_secrets(error, secrets))
    }
}
