//! Turns an entry into a connection.

mod child;
#[cfg_attr(not(feature = "openapi"), path = "no_openapi.rs")]
pub(crate) mod openapi;
mod package;
mod person;

use std::sync::{Arc, Mutex};

use mcplane_client::{Client, ClientBuilder, ClientError, Http};
use mcplane_runtime::lines::Memory;
use mcplane_server::Server;

pub(crate) use self::person::Person;
use super::monitor::Identity;
use crate::{
    ConfigError, ServerConfig,
    accounts::Account,
    config::{Place, Source},
    error::Result,
    exit::Exit,
};

/// What a host adds to an entry for one connection.
#[derive(Clone, Copy, Default)]
pub(super) struct Means<'a> {
    /// Whether people have their own accounts there, so that the login of the host's own user is not for it.
    pub has_accounts: bool,
    pub account: Option<&'a Account>,
    /// What learns a child's id, and keeps its standard error.
    pub identity: Option<&'a Arc<Identity>>,
    /// Where its OpenAPI document is kept, if all its connections can share that.
    #[cfg_attr(not(feature = "openapi"), expect(dead_code))]
    pub document: Option<&'a Mutex<Option<openapi::Document>>>,
}

/// Connects to a server in this process.
async fn join(client: ClientBuilder, server: &Server) -> Result<Client, ClientError> {
    let (ours, theirs) = Memory::pair();
    tokio::spawn(server.serve(theirs));
    client.connect(ours).await
}

impl ServerConfig {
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
        Ok(Some(match self.login.apply(oauth, self)? {
            Some(oauth) => endpoint.oauth(oauth),
            None => endpoint,
        }))
    }

    /// Connects `client` to it, with no host. Its warnings go to `tracing`, with the server's name and
    /// without its secrets.
    pub async fn connect(&self, client: ClientBuilder) -> Result<Client> {
        self.launch(client, &Exit::default(), Person::Nobody, Means::default()).await
    }

    /// What logs a warning about this server.
    pub(super) fn warner(&self, exit: &Exit) -> impl Fn(&str) + Send + Sync + use<> {
        let (server, exit) = (self.name().to_owned(), exit.clone());
        move |warning| tracing::warn!(server, "{}", exit.redact(warning))
    }

    /// Connects to it for `person`, once `exit` knows the secrets that it gets.
    pub(super) async fn launch(
        &self,
        mut client: ClientBuilder,
        exit: &Exit,
        person: Person<'_>,
        means: Means<'_>,
    ) -> Result<Client> {
        client = client.on_warning(self.warner(exit));
        if let Some(revision) = self.revision {
            client = client.revision(revision);
        }
        if let Some(time) = self.start_time {
            client = client.connect_timeout(time);
        }
        if let Some(time) = self.call_time {
            client = client.timeout(time);
        }
        let mut own = self.started_for(person)?;
        if means.has_accounts {
            own.oauth = None;
        }
        let installation = own.installation(person).await?;
        exit.learn(self.secrets());
        let outcome = match &own.source {
            Source::Broken(error) => return Err(error.clone().into()),
            Source::Command(program) => {
                let command = own.child(program, installation, exit, means.identity)?;
                // Its files may have changed between the two readings.
                exit.learn(self.secrets());
                client.spawn(command).await
            }
            _ if own.sandbox.is_some() => {
                let cause =
                    "it is not started, because only a server with a `command` can have a sandbox";
                return Err(own.fault(cause).into());
            }
            Source::Url(_) => {
                let mut endpoint = own.endpoint()?.expect("it is a URL");
                if let Some(account) = means.account {
                    endpoint = endpoint.tokens(account.tokens());
                }
                exit.learn(self.secrets());
                client.connect_http(endpoint).await
            }
            Source::OpenApi(api) => {
                let server = own.serve_api(api, exit, person, means).await?;
                exit.learn(self.secrets());
                join(client, &server).await
            }
            Source::InProcess(server) => join(client, server).await,
        };
        outcome.map_err(|error| match means.account {
            Some(account) => exit.error(account.exit.client_error(error)),
            None => exit.error(error),
        })
    }
}
