//! The path of a request through a host: checked, approved, logged, sent, and its result judged.

use std::{sync::Arc, time::Instant};

use mcplane_client::{Call, Client};
use mcplane_core::{
    json::quote,
    types::{CallToolResult, GetPromptResult, JsonObject, ReadResourceResult},
};
use mcplane_server::internal::{nearest, report};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    Approval, Catalog, CatalogTool, Decision, Finding, Host, HostError, Kind, Status, Withheld,
    catalog::DENIED,
    control::{Audit, scan_json},
    error::Result,
    host::Shared,
    names,
    party::Party,
    relay::Relay,
    scan_result,
};

impl Host {
    /// Calls the tool that the catalog shows as `name`, under the policy and the pins.
    ///
    /// The arguments are converted and checked against its schema, and exactly those are approved
    /// and sent. A failure of the tool itself is a result.
    pub async fn call_tool(&self, name: &str, arguments: impl Serialize) -> Result<CallToolResult> {
        let arguments = encoded(arguments)?;
        Visit { host: &self.shared, relay: None }.call(name, arguments).await
    }

    /// Reads a resource. One that shows signs of poisoning needs the user's approval.
    pub async fn read_resource(&self, server: &str, uri: &str) -> Result<ReadResourceResult> {
        Visit { host: &self.shared, relay: None }.read(server, uri).await
    }

    /// Expands a prompt that is not withheld.
    pub async fn get_prompt(
        &self,
        server: &str,
        name: &str,
        arguments: impl Serialize,
    ) -> Result<GetPromptResult> {
        let arguments = encoded(arguments)?;
        Visit { host: &self.shared, relay: None }.prompt(server, name, arguments).await
    }
}

fn encoded(arguments: impl Serialize) -> Result<Value> {
    serde_json::to_value(arguments).map_err(|error| HostError::InvalidArguments(error.to_string()))
}

/// One request, made for the host's own user or for a caller of its gateway.
pub(crate) struct Visit<'a> {
    pub host: &'a Shared,
    pub relay: Option<Arc<Relay>>,
}

/// Logs a request that was sent, also if it is dropped.
struct Sent<'a> {
    host: &'a Shared,
    event: &'static str,
    server: &'a str,
    details: Value,
    start: Instant,
}

impl Drop for Sent<'_> {
    fn drop(&mut self) {
        self.details["ms"] = json!(self.start.elapsed().as_millis() as u64);
        if let Err(error) =
            self.host.home.audit.record(self.event, Some(self.server), || self.details.take())
        {
            tracing::error!(%error, "a request that was made is not in the audit log");
        }
    }
}

fn withheld<'a>(catalog: &'a Catalog, name: &str) -> Option<&'a Withheld> {
    catalog.withheld().iter().find(|it| {
        it.kind == Kind::Tool
            && it.name.as_ref().is_some_and(|own| names::plain(&it.server, own) == name)
    })
}

/// Why a call is not made: a word for the audit log, and the error for its caller.
struct Refusal(&'static str, HostError);

impl Refusal {
    fn new(reason: &'static str, name: &str, why: &str) -> Self {
        Self(reason, HostError::Refused(format!("{} was not run: {why}", quote(name))))
    }

    fn missing(catalog: &Catalog, name: &str) -> Self {
        if let Some(Withheld { reason, .. }) = withheld(catalog, name) {
            return Self::new(if reason == DENIED { "policy" } else { "withheld" }, name, reason);
        }
        let hint = nearest(name, catalog.tools().iter().map(|tool| &*tool.name))
            .map(|meant| format!("; did you mean {meant:?}?"));
        let message = format!("there is no tool {}{}", quote(name), hint.unwrap_or_default());
        Self("unknown", HostError::Unknown(message))
    }
}

/// The server and the own name of the tool that is called `name`, be it withheld.
fn identify<'a>(catalog: &'a Catalog, name: &str) -> Option<(&'a str, &'a str)> {
    let shown = catalog.tool(name).map(|it| (&*it.server, &*it.tool().name));
    shown
        .or_else(|| withheld(catalog, name).and_then(|it| Some((&*it.server, it.name.as_deref()?))))
}

/// All that a server has said in an error.
fn words(error: &HostError) -> Value {
    match error {
        HostError::Client(mcplane_client::ClientError::Rpc(error)) => json!(error),
        other => json!(other.to_string()),
    }
}

fn checked(entry: &CatalogTool, arguments: Value) -> Result<Value> {
    let mut arguments = if arguments.is_null() { JsonObject::new().into() } else { arguments };
    let (Ok(checker), true) = (&entry.definition.input, arguments.is_object()) else {
        return Err(HostError::InvalidArguments("The arguments must be a JSON object".into()));
    };
    let size = arguments.to_string().len();
    match checker.admit(&mut arguments, size) {
        problems if problems.is_empty() => Ok(arguments),
        problems => Err(HostError::InvalidArguments(report("Invalid arguments", &problems))),
    }
}

impl Visit<'_> {
    fn party(&self) -> &dyn Party {
        self.relay.as_ref().map_or(&*self.host.home, |relay| &**relay)
    }

    /// The catalog, once any listing of `server` that is under way has ended.
    async fn catalog(&self, server: &str) -> Result<Arc<Catalog>> {
        let _listed = self.host.upstream(server)?.listing.read().await;
        Ok(self.host.catalog.borrow().clone())
    }

    fn client(catalog: &Catalog, server: &str) -> Result<Client> {
        let state = catalog.server(server);
        state.and_then(|state| state.client().cloned()).ok_or_else(|| {
            // The cause may hold the server's own words, which no scan has seen.
            let status = if state.is_some_and(|it| it.status == Status::Starting) {
                "is still starting"
            } else {
                "is down"
            };
            HostError::Unavailable(format!("the server {} {status}", quote(server)))
        })
    }

    async fn send<T: 'static>(&self, server: &str, client: &Client, call: Call<T>) -> Result<T> {
        let upstream = self.host.upstream(server)?;
        let outcome = match self.relay.as_ref().zip(upstream.switchboard.as_ref()) {
            Some((relay, switchboard)) => switchboard.send(relay, server, client, call).await,
            None => call.await,
        };
        outcome.map_err(|error| upstream.config.without_secrets(error))
    }

    fn sent<'a>(&'a self, event: &'static str, server: &'a str, mut details: Value) -> Sent<'a> {
        details["outcome"] = json!("cancelled");
        Sent { host: self.host, event, server, details, start: Instant::now() }
    }

    /// Lets a result pass if it has no findings, or the user takes it all the same.
    async fn screen(
        &self,
        sent: &mut Sent<'_>,
        source: &str,
        findings: Vec<Finding>,
    ) -> Result<()> {
        if findings.is_empty() {
            return Ok(());
        }
        sent.details["findings"] = findings.iter().map(ToString::to_string).collect();
        let outcome = std::mem::replace(&mut sent.details["outcome"], json!("withheld"));
        let what = Approval::Result {
            server: sent.server.to_owned(),
            source: source.to_owned(),
            findings,
        };
        if self.party().approve(what).await != Some(true) {
            return Err(HostError::BadResult(format!(
                "{} has run, and its result is withheld: it shows signs of poisoning",
                quote(source)
            )));
        }
        sent.details["outcome"] = outcome;
        Ok(())
    }

    /// The tool, the arguments and the connection of a call that may be made, and why it may.
    async fn admit(
        &self,
        name: &str,
        (server, tool): (&str, &str),
        arguments: &mut Value,
    ) -> Result<(CatalogTool, Client, &'static str), Refusal> {
        let unavailable = |error| Refusal("unavailable", error);
        let catalog = self.catalog(server).await.map_err(unavailable)?;
        let entry = catalog.tool(name).filter(|it| it.server == server && it.tool().name == tool);
        let entry = entry.ok_or_else(|| Refusal::missing(&catalog, name))?.clone();
        *arguments = checked(&entry, arguments.clone())
            .map_err(|error| Refusal("invalid-arguments", error))?;
        let client = Self::client(&catalog, server).map_err(unavailable)?;
        if entry.decision == Decision::Allow {
            return Ok((entry.clone(), client, entry.ground));
        }
        let arguments = arguments.as_object().cloned().unwrap_or_default();
        let asked = Approval::Call { server: server.to_owned(), tool: tool.to_owned(), arguments };
        let answer = self.party().approve(asked).await;
        let refused = |why| Err(Refusal::new(Audit::answer(answer), name, why));
        match answer {
            None => return refused("it needs approval, and there is nobody to ask"),
            Some(false) => return refused("the user declined"),
            Some(true) => {}
        }
        let catalog = self.catalog(server).await.map_err(unavailable)?;
        if !catalog.tool(name).is_some_and(|now| Arc::ptr_eq(&now.definition, &entry.definition)) {
            return Err(Refusal::new("changed", name, "it changed while the user was asked"));
        }
        Ok((entry, Self::client(&catalog, server).map_err(unavailable)?, Audit::answer(answer)))
    }

    /// Admits a call or refuses it, and logs which. It also gives what each line on that call has.
    async fn decide(
        &self,
        name: &str,
        arguments: &mut Value,
    ) -> Result<(CatalogTool, Client, Value)> {
        let catalog = self.host.catalog.borrow().clone();
        let identity = identify(&catalog, name);
        let admitted = match identity {
            Some(identity) => self.admit(name, identity, arguments).await,
            None => Err(Refusal::missing(&catalog, name)),
        };
        let ((server, tool), audit) = (identity.unzip(), &self.host.home.audit);
        let about = json!({ "id": audit.next_id(), "tool": tool, "shown": name });
        audit.record("decision", server, || {
            let (Ok((.., reason)) | Err(Refusal(reason, _))) = &admitted;
            let mut line = about.clone();
            line["arguments"] = arguments.clone();
            Audit::decided(line, admitted.is_ok(), reason)
        })?;
        let (entry, client, _) = admitted.map_err(|refusal| refusal.1)?;
        Ok((entry, client, about))
    }

    pub async fn call(&self, name: &str, mut arguments: Value) -> Result<CallToolResult> {
        let (entry, client, about) = self.decide(name, &mut arguments).await?;
        let server = &entry.server;
        let mut sent = self.sent("call", server, about);
        let outcome =
            self.send(server, &client, client.call_tool(&entry.tool().name, &arguments)).await;
        sent.details["outcome"] =
            json!(outcome.as_ref().map_or("failed", |result| if result.failed() {
                "error"
            } else {
                "ok"
            }));
        let result = match outcome {
            Ok(result) => result,
            Err(error) => {
                return self
                    .screen(&mut sent, name, scan_json("error", &words(&error)))
                    .await
                    .and(Err(error));
            }
        };
        if let Some(checker) = entry.definition.output.as_ref().filter(|_| !result.failed())
            && !result
                .structured_content
                .as_ref()
                .is_some_and(|value| checker.check(value, value.to_string().len()).is_empty())
            && mcplane_core::wire::has_structured_content(client.revision())
        {
            sent.details["outcome"] = json!("off-schema");
            return Err(HostError::BadResult(format!(
                "{} has run, and its result does not fit its output schema",
                quote(name)
            )));
        }
        self.screen(&mut sent, name, scan_result(&result)).await.map(|()| result)
    }

    /// Sends a request that needs no approval, and screens what comes of it.
    async fn fetch<T: Serialize + 'static>(
        &self,
        event: &'static str,
        server: &str,
        name: &str,
        call: impl FnOnce(&Client) -> Call<T>,
    ) -> Result<T> {
        let client = Self::client(&*self.catalog(server).await?, server)?;
        let mut sent = self.sent(event, server, json!({ "name": name }));
        let outcome = self.send(server, &client, call(&client)).await;
        sent.details["outcome"] = json!(if outcome.is_ok() { "ok" } else { "failed" });
        let seen = outcome.as_ref().map_or_else(words, |result| json!(result));
        self.screen(&mut sent, name, scan_json(event, &seen)).await.and(outcome)
    }

    pub async fn read(&self, server: &str, uri: &str) -> Result<ReadResourceResult> {
        if self.catalog(server).await?.server(server).is_some_and(|it| it.is_replaced) {
            return Err(HostError::Refused(format!(
                "the command or URL of the server {} has changed since it was pinned",
                quote(server)
            )));
        }
        self.fetch("read", server, uri, |client| client.read_resource(uri)).await
    }

    pub async fn prompt(
        &self,
        server: &str,
        name: &str,
        arguments: Value,
    ) -> Result<GetPromptResult> {
        let catalog = self.catalog(server).await?;
        if let Some(withheld) = catalog.withheld().iter().find(|it| {
            (it.kind, &*it.server, it.name.as_deref()) == (Kind::Prompt, server, Some(name))
        }) {
            return Err(HostError::Refused(withheld.to_string()));
        }
        Self::client(&catalog, server)?;
        if !catalog
            .server(server)
            .is_some_and(|state| state.prompts.iter().any(|prompt| prompt.name == name))
        {
            return Err(HostError::Unknown(format!(
                "the server {} has no prompt {}",
                quote(server),
                quote(name)
            )));
        }
        self.fetch("prompt", server, name, |client| client.get_prompt(name, arguments)).await
    }
}
