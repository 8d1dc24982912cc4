//! Turns an entry into a connection.

use mcplane_client::{Client, ClientBuilder, ClientError, Command, Http, oauth::Credentials};
use mcplane_runtime::lines::Memory;

use super::{ServerConfig, server::Source};
use crate::{ConfigError, HostError, error::Result, redact::redact_text};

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

impl ServerConfig {
    fn child(&self, program: &str) -> Result<Command, ConfigError> {
        let mut command = Command::new(self.expand(program)?).env_clear();
        for (name, value) in
            INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)))
        {
            command = command.env(name, value);
        }
        for (name, value) in &self.env {
            command = command.env(name, self.expand(value)?);
        }
        for arg in &self.args {
            command = command.arg(self.expand(arg)?);
        }
        if let Some(report) = self.on_stderr.clone() {
            command = command.on_stderr(move |line| report(line));
        }
        if let Some(folder) = &self.folder {
            let project =
                self.origin.as_ref().map(|origin| origin.project.clone()).unwrap_or_default();
            command = command.current_dir(project.join(self.expand(folder)?));
        }
        Ok(command)
    }

    /// Its endpoint, if it is an HTTP server.
    pub fn endpoint(&self) -> Result<Option<Http>, ConfigError> {
        let Source::Url(url) = &self.source else { return Ok(None) };
        let mut endpoint = Http::new(self.expand(url)?);
        for (name, value) in &self.headers {
            endpoint = endpoint.header(name, self.expand(value)?);
        }
        let has_credentials =
            self.headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"));
        let Some(mut oauth) = self.oauth.clone().filter(|_| !has_credentials) else {
            return Ok(Some(endpoint));
        };
        if let Some((id, secret)) = &self.client {
            let credentials = match secret {
                Some(secret) => Credentials::secret(self.expand(id)?, self.expand(secret)?),
                None => Credentials::public(self.expand(id)?),
            };
            oauth = oauth.credentials(self.issuer.iter().fold(credentials, Credentials::issuer));
        }
        let oauth = self.callback_port.iter().fold(oauth, |oauth, port| {
            oauth.redirect_url(format!("http://localhost:{port}/callback"))
        });
        Ok(Some(endpoint.oauth(oauth)))
    }

    /// Connects `client` to it, with no host.
    pub async fn connect(&self, mut client: ClientBuilder) -> Result<Client> {
        client = self.revision.into_iter().fold(client, ClientBuilder::revision);
        client = self.start_time.into_iter().fold(client, ClientBuilder::connect_timeout);
        client = self.call_time.into_iter().fold(client, ClientBuilder::timeout);
        let outcome = match &self.source {
            Source::Broken(error) => return Err(error.clone().into()),
            Source::Command(program) => client.spawn(self.child(program)?).await,
            Source::Url(_) => client.connect_http(self.endpoint()?.expect("it is a URL")).await,
            Source::InProcess(server) => {
                let (ours, theirs) = Memory::pair();
                tokio::spawn(server.serve(theirs));
                client.connect(ours).await
            }
        };
        outcome.map_err(|error| self.without_secrets(error))
    }

    /// A dying server often prints its settings.
    pub(crate) fn without_secrets(&self, mut error: ClientError) -> HostError {
        match &mut error {
            ClientError::Exited { stderr: text, .. } | ClientError::Http { message: text, .. } => {
                redact_text(text, &self.secrets())
            }
            ClientError::Rpc(error) => {
                redact_text(&mut error.message, &self.secrets());
                error.data.iter_mut().for_each(|data| crate::redact(data, &self.secrets()));
            }
            _ => {}
        }
        error.into()
    }
}
