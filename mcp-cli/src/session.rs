//! The requests of `list`, `call`, `read`, `watch` and `prompt`.
//!
//! They go through a host, and so have every guard that the gateway gives a server. Whoever names a server on
//! the command line wants to see it as it is, so all that it offers counts as approved.

use std::{cell::RefCell, collections::HashSet};

use mcplane::{
    Revision,
    host::{Approval, Config, Decision, Host, HostError, Kind, Policy, Reason, User, Watch},
    protocol::{
        ElicitParams, ElicitResult, Implementation, Prompt, Resource, ResourceTemplate, Tool,
    },
    skills::Skill,
};
use mcplane_core::json;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, value::RawValue};

use crate::{
    args::{Options, Target},
    failure::{Failure, Result},
    output,
    person::{self, Person},
    progress,
    project::Project,
    target::ChosenServer,
};

pub struct Session<'a> {
    pub chosen: &'a ChosenServer,
    host: Host,
    is_configured: bool,
    /// Such a server lists nothing. A request is still made, so that the host logs its refusal.
    pub is_held_back: bool,
    told: RefCell<HashSet<String>>,
}

/// Whoever has typed the command. That is approval enough, unless a rule says otherwise.
struct CommandUser {
    person: Person,
    /// Whether the server is one of the configuration, whose results are held to the scan.
    is_configured: bool,
}

impl CommandUser {
    async fn approves(&self, tool: &str, arguments: &Value) -> bool {
        let is_approved = self.person.confirms
            || person::agrees(&format!("Run {tool:?} with {arguments}?")).await;
        if !is_approved {
            output::note(format!(
                "the policy asks about {tool:?}, and it was not approved; --yes approves it"
            ));
        }
        is_approved
    }
}

impl User for CommandUser {
    async fn approve(&self, what: Approval) -> bool {
        match what {
            Approval::Call { tool, arguments, .. } => self.approves(&tool, &arguments.into()).await,
            Approval::Skill { skill, .. } => {
                self.approves(&format!("skill:{}", skill.name()), &skill.uri().into()).await
            }
            Approval::Result { .. } if !self.is_configured => true,
            other => self.person.approve(other).await,
        }
    }

    async fn elicit(&self, server: &str, question: ElicitParams) -> ElicitResult {
        User::elicit(&self.person, server, question).await
    }
}

impl Options {
    /// Connects to `target`, does `work`, and waits for the server to end.
    pub async fn session(
        &self,
        target: &Target,
        person: Person,
        work: impl AsyncFnOnce(&Session<'_>) -> Result,
    ) -> Result {
        let mut chosen = self.target(target).await?;
        let (is_configured, may_start) = (chosen.project.is_some(), chosen.may_start());
        let server = chosen.server.clone().on_stderr(chosen.keep_stderr());
        let mut project = chosen.project.take().unwrap_or_else(|| {
            let mut config = Config::default();
            config.servers.push(server.clone());
            config.policy = self.policy();
            Project { config, lock_path: None }
        });
        let name = chosen.server.name();
        project.config.policy =
            Policy::new().otherwise(Decision::Allow).merge(project.config.policy);
        for configured in project.config.servers.iter_mut().filter(|it| it.name() == name) {
            *configured = server.clone();
        }
        let builder = self
            .host(project)
            .only(name)
            .apps()
            .user(CommandUser { person, is_configured })
            .on_progress(|_, it| progress::show(it));
        let builder = match &target.audit {
            Some(path) => builder.audit_file(path),
            None => builder,
        };
        let host = progress::starting(chosen.label(), builder.start()).await?;
        let is_held_back = may_start.is_err();
        let session = Session {
            chosen: &chosen,
            host: host.clone(),
            is_configured,
            is_held_back,
            told: RefCell::default(),
        };
        let outcome = match host.catalog().server(name).and_then(|server| server.error()) {
            Some(error) if !is_held_back => Err(error.into()),
            Some(_) => work(&session).await,
            None => {
                for warning in host.catalog().warnings() {
                    output::note(format!("warning: {warning}"));
                }
                work(&session).await
            }
        };
        progress::clear();
        host.close().await;
        may_start.and(outcome).map_err(|failure| chosen.explain(failure))
    }
}

impl Session<'_> {
    fn name(&self) -> &str {
        self.chosen.server.name()
    }

    /// The result as the server wrote it.
    pub async fn request(
        &self,
        method: &str,
        params: impl Serialize,
    ) -> Result<Box<RawValue>, HostError> {
        self.host.request(self.name(), method, params).await
    }

    /// Pins a server of the command line for this run, if it has something that only a person can approve.
    async fn approve_what_is_withheld(&self) -> Result<bool> {
        let catalog = self.host.catalog();
        let is_pinned = catalog.server(self.name()).is_some_and(|it| it.is_pinned);
        if self.is_configured || is_pinned || catalog.withheld().is_empty() {
            return Ok(false);
        }
        // A review waits for no list. One that fails is reported when it is asked for.
        for method in ["prompts/list", "skills/list"] {
            let _ = self.request(method, Value::Null).await;
        }
        self.host.pin(&self.host.review(self.name())?)?;
        Ok(true)
    }

    /// A list, and the reasons why entries are missing from it.
    async fn list<T: DeserializeOwned>(
        &self,
        method: &str,
        member: &str,
    ) -> Result<(Vec<T>, Vec<String>)> {
        if self.is_held_back {
            return Ok(Default::default());
        }
        let mut result = self.request(method, Value::Null).await?;
        if self.approve_what_is_withheld().await? {
            result = self.request(method, Value::Null).await?;
        }
        let entries = json::member(result.get(), member).and_then(|all| json::items(all).ok());
        let entries = entries.into_iter().flatten().map(json::decode).collect::<Result<_, _>>();
        Ok((entries.map_err(Failure::connection)?, self.new_problems()))
    }

    /// What the host has left out, and has not been told of yet.
    fn new_problems(&self) -> Vec<String> {
        let catalog = self.host.catalog();
        let unread = catalog.server(self.name()).into_iter().flat_map(|it| it.problems()).cloned();
        let withheld = catalog.withheld().iter().filter(|it| it.server == self.name());
        let mut told = self.told.borrow_mut();
        unread
            .chain(withheld.map(ToString::to_string))
            .filter(|it| told.insert(it.clone()))
            .collect()
    }

    pub async fn tools(&self) -> Result<(Vec<Tool>, Vec<String>)> {
        self.list("tools/list", "tools").await
    }

    pub async fn prompts(&self) -> Result<(Vec<Prompt>, Vec<String>)> {
        self.list("prompts/list", "prompts").await
    }

    pub async fn resources(&self) -> Result<(Vec<Resource>, Vec<String>)> {
        self.list("resources/list", "resources").await
    }

    pub async fn templates(&self) -> Result<(Vec<ResourceTemplate>, Vec<String>)> {
        self.list("resources/templates/list", "resourceTemplates").await
    }

    pub async fn skills(&self) -> Result<(Vec<Skill>, Vec<String>)> {
        self.list("skills/list", "skills").await
    }

    /// Who the server says that it is, and what it speaks.
    pub fn identity(&self) -> (Option<Implementation>, Option<Revision>) {
        let catalog = self.host.catalog();
        let server = catalog.server(self.name());
        (server.and_then(|it| it.info().cloned()), server.and_then(|it| it.revision()))
    }

    /// It is `None` if the server does not announce the resource's changes.
    pub async fn watch(&self, uri: &str) -> Result<Option<Watch>> {
        Ok(Some(self.host.watch(self.name(), uri).await?).filter(Watch::is_granted))
    }

    /// The failure for a tool or prompt that was refused, with how it differs from its pin if it does.
    pub fn refusal(&self, kind: Kind, name: &str, error: HostError) -> Failure {
        let review = match &error {
            HostError::Refused(it) if it.reason == Reason::Unpinned => {
                self.host.review(self.name()).ok()
            }
            _ => None,
        };
        let mut differences = review.iter().flat_map(|review| {
            review
                .differences
                .iter()
                .filter(|it| it.kind == kind && it.name.as_deref() == Some(name))
        });
        differences.next().map_or_else(
            || Failure::from(&error),
            |it| {
                Failure::found(format!(
                    "{name:?} is withheld until `mcplane lock` approves this:\n{it}"
                ))
            },
        )
    }
}

/// Reads a result for a person.
pub fn decode<T: DeserializeOwned>(result: &RawValue) -> Result<T> {
    json::decode(result.get())
        .map_err(|error| Failure::connection(format!("the result cannot be read: {error}")))
}
