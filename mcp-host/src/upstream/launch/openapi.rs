//! Serves the operations of an OpenAPI document in this process.

use std::time::Duration;

use mcplane_core::jsonrpc::RpcError;
use mcplane_openapi::{ClientCredentials, OpenApi, Operations};
use mcplane_runtime::task::lock;
use mcplane_server::Server;

use super::{Means, Person};
use crate::{
    ConfigError, ServerConfig,
    config::{Api, Place, openapi::Filter},
    exit::Exit,
};

/// A document that has been read.
pub(crate) type Document = OpenApi;

/// Whether a call has had no effect, because its person had no token.
pub(crate) fn lacked_token(error: &RpcError) -> bool {
    error.code == mcplane_openapi::NO_TOKEN
}

fn operations(filter: &Filter) -> Operations {
    let mut chosen = Operations::new();
    chosen = filter.tags.iter().fold(chosen, Operations::tag);
    chosen = filter.paths.iter().fold(chosen, Operations::path);
    chosen = filter.methods.iter().fold(chosen, Operations::method);
    filter.names.iter().fold(chosen, Operations::name)
}

impl ServerConfig {
    /// Makes the server that offers its operations. A person gets those of the document that was listed.
    pub(super) async fn serve_api(
        &self,
        api: &Api,
        exit: &Exit,
        person: Person<'_>,
        means: Means<'_>,
    ) -> Result<Server, ConfigError> {
        let listed = means.document.filter(|_| matches!(person, Person::Caller(_)));
        let mut operations = match listed.and_then(|it| lock(it).clone()) {
            Some(operations) => operations,
            None => self.load_api(api, exit).await?,
        };
        if let Some(document) = means.document {
            *lock(document) = Some(operations.clone());
        }
        if let Some(account) = means.account {
            operations = operations.with_tokens(self.account_origin()?, account.tokens());
        }
        let server = Server::builder(self.name(), env!("CARGO_PKG_VERSION")).mount(operations);
        server.build().map_err(|error| self.fault(&error.to_string()))
    }

    async fn load_api(&self, api: &Api, exit: &Exit) -> Result<OpenApi, ConfigError> {
        let location = self.expand(&api.location)?;
        let mut builder = if location.contains("://") {
            OpenApi::url(location)
        } else {
            OpenApi::file(self.in_project(&location))
        };
        if let Some(url) = &api.base_url {
            builder = builder.base_url(self.expand(url)?);
        }
        for (stated, address) in &api.servers {
            builder = builder.server(stated, self.expand(address)?);
        }
        let value = |setting| self.value_of(setting, Place::Other, &mut |_, _| {});
        for (name, setting) in &self.headers {
            if let Some(value) = value(setting)? {
                builder = builder.header(name, value);
            }
        }
        for (name, setting) in &api.query {
            if let Some(value) = value(setting)? {
                builder = builder.query(name, value);
            }
        }
        if self.has_account {
            builder = builder.expect_tokens();
        }
        if let Some(client) = &api.client {
            let mut login =
                ClientCredentials::new(self.expand(&client.id)?, self.expand(&client.secret)?);
            if let Some(url) = &client.token_url {
                login = login.token_url(self.expand(url)?);
            }
            if let Some(scopes) = &client.scopes {
                login = login.scopes(
                    scopes.iter().map(|it| self.expand(it)).collect::<Result<Vec<_>, _>>()?,
                );
            }
            for (name, value) in &client.parameters {
                login = login.parameter(name, self.expand(value)?);
            }
            builder = builder.client_credentials(login);
        }
        builder = api.included.iter().map(operations).fold(builder, |it, more| it.include(more));
        builder = api.excluded.iter().map(operations).fold(builder, |it, more| it.exclude(more));
        for (operation, name, description) in &api.edits {
            if let Some(name) = name {
                builder = builder.rename(operation, name);
            }
            if let Some(text) = description {
                builder = builder.describe(operation, text);
            }
        }
        // The request ends a little before the call, so that the caller learns whether it may have acted.
        if let Some(time) = self.call_time {
            builder = builder.timeout(time.mul_f64(0.9));
        }

        let limit = self.start_time.unwrap_or(Duration::from_secs(60));
        match tokio::time::timeout(limit, builder.load()).await {
            Ok(loaded) => {
                loaded.map_err(|error| self.fault(&exit.messages().hide(&error.to_string())))
            }
            Err(_) => Err(self.fault(&format!("its document was not read within {limit:?}"))),
        }
    }
}
