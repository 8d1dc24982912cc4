//! The requests of `list`, `call`, `read`, `watch` and `prompt`.
//!
//! A server of the configuration is reached through a host, and so has every guard that the gateway
//! gives it. One that is named on the command line has no pin, and is shown as it is.

use mcplane::{
    Revision,
    client::{Client, ClientError, Subscription},
    host::{Approval, Decision, Host, HostError, Kind, Policy, User, Watch},
    protocol::{
        Change, ElicitParams, ElicitResult, Implementation, Prompt, Resource, ResourceTemplate,
        Tool,
    },
    skills::{ClientExt, Skill},
};
use mcplane_core::json;
use serde::de::DeserializeOwned;
use serde_json::{Value, value::RawValue};

use crate::{
    args::{Options, Target},
    failure::{Failure, Result},
    output,
    person::{self, Person},
    progress,
    target::Aim,
};

pub struct Session<'a> {
    pub aim: &'a Aim,
    link: Link,
    person: Person,
}

enum Link {
    Direct(Client),
    Guarded(Host),
}

/// Whoever has typed the command. That is approval enough, unless a rule says otherwise.
struct Typist(Person);

impl Typist {
    async fn approves(&self, tool: &str, arguments: &Value) -> bool {
        let is_approved =
            self.0.confirms || person::agrees(&format!("Run {tool:?} with {arguments}?")).await;
        if !is_approved {
            output::note(format!(
                "the policy asks about {tool:?}, and it was not approved; --yes approves it"
            ));
        }
        is_approved
    }
}

impl User for Typist {
    async fn approve(&self, what: Approval) -> bool {
        match what {
            Approval::Call { tool, arguments, .. } => self.approves(&tool, &arguments.into()).await,
            Approval::Skill { skill, .. } => {
                self.approves(&format!("skill:{}", skill.name()), &skill.uri().into()).await
            }
            other => self.0.approve(other).await,
        }
    }

    async fn elicit(&self, server: &str, question: ElicitParams) -> ElicitResult {
        User::elicit(&self.0, server, question).await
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
        let mut aim = self.target(target).await?;
        let Some(mut project) = aim.project.take() else {
            let direct = async |client: &Client| {
                work(&Session { aim: &aim, link: Link::Direct(client.clone()), person }).await
            };
            return aim.with(aim.client.clone().handler(person), direct).await;
        };
        let name = aim.server.name();
        project.config.policy =
            Policy::new().otherwise(Decision::Allow).merge(project.config.policy);
        for server in project.config.servers.iter_mut().filter(|it| it.name() == name) {
            *server = aim.server.clone().on_stderr(aim.keep_stderr());
        }
        let builder = self
            .host(project)
            .only(name)
            .apps()
            .user(Typist(person))
            .on_progress(|_, it| progress::show(it));
        let builder = target.audit.iter().fold(builder, |builder, path| builder.audit_file(path));
        let host = progress::starting(name, builder.start()).await?;
        let outcome = match host.catalog().server(name).and_then(|server| server.error()) {
            Some(error) => Err(error.into()),
            None => work(&Session { aim: &aim, link: Link::Guarded(host.clone()), person }).await,
        };
        progress::clear();
        host.close().await;
        outcome.map_err(|failure| aim.explain(failure))
    }
}

/// The changes of a resource.
pub enum Changes {
    Direct(Subscription),
    Guarded(Watch),
}

impl Changes {
    pub async fn next(&mut self) -> Result {
        let ended = || Failure::connection("the server ended the subscription");
        match self {
            Self::Direct(changes) => drop(changes.next().await.ok_or_else(ended)??),
            Self::Guarded(changes) => drop(changes.next().await.ok_or_else(ended)??),
        }
        Ok(())
    }
}

impl Session<'_> {
    pub fn is_guarded(&self) -> bool {
        matches!(self.link, Link::Guarded(_))
    }

    /// The result as the server wrote it.
    pub async fn request(&self, method: &str, params: Value) -> Result<Box<RawValue>, HostError> {
        let (client, server) = match &self.link {
            Link::Guarded(host) => {
                return host.request(self.aim.server.name(), method, params).await;
            }
            Link::Direct(client) => (client, self.aim.server.name()),
        };
        let mut request = client.request(method, &params);
        if let Some(tool) = params["name"].as_str().filter(|_| method == "tools/call") {
            let refused =
                |why: &str| Err(HostError::Refused(format!("{tool:?} was not run: {why}")));
            match self.aim.policy.decide(server, tool) {
                Some(Decision::Deny) => return refused("the policy denies it"),
                Some(Decision::Ask)
                    if !Typist(self.person).approves(tool, &params["arguments"]).await =>
                {
                    return refused("the user declined");
                }
                _ => request = request.on_progress(progress::show),
            }
        }
        Ok(request.await?)
    }

    async fn list<T: DeserializeOwned>(
        &self,
        (method, member): (&str, &str),
        direct: impl AsyncFnOnce(&Client) -> Result<mcplane::client::Listing<T>, ClientError>,
    ) -> Result<(Vec<T>, Vec<String>)> {
        let Link::Direct(client) = &self.link else {
            let result = self.request(method, Value::Null).await?;
            let entries = json::member(result.get(), member).and_then(|all| json::items(all).ok());
            let entries = entries.into_iter().flatten().map(json::decode).collect::<Result<_, _>>();
            return Ok((entries.map_err(Failure::connection)?, Vec::new()));
        };
        let listing = direct(client).await?;
        let problems = listing.problems().to_vec();
        Ok((listing.into_iter().collect(), problems))
    }

    /// Each list comes with the reasons why entries are missing from it.
    pub async fn tools(&self) -> Result<(Vec<Tool>, Vec<String>)> {
        let (tools, mut problems) = self.list(("tools/list", "tools"), Client::list_tools).await?;
        if let Link::Guarded(host) = &self.link {
            let (catalog, name) = (host.catalog(), self.aim.server.name());
            problems.extend(catalog.server(name).iter().flat_map(|it| it.problems()).cloned());
            problems.extend(
                catalog.withheld().iter().filter(|it| it.server == name).map(ToString::to_string),
            );
        }
        Ok((tools, problems))
    }

    pub async fn prompts(&self) -> Result<(Vec<Prompt>, Vec<String>)> {
        self.list(("prompts/list", "prompts"), Client::list_prompts).await
    }

    pub async fn resources(&self) -> Result<(Vec<Resource>, Vec<String>)> {
        self.list(("resources/list", "resources"), Client::list_resources).await
    }

    pub async fn templates(&self) -> Result<(Vec<ResourceTemplate>, Vec<String>)> {
        self.list(
            ("resources/templates/list", "resourceTemplates"),
            Client::list_resource_templates,
        )
        .await
    }

    pub async fn skills(&self) -> Result<(Vec<Skill>, Vec<String>)> {
        self.list(("skills/list", "skills"), Client::list_skills).await
    }

    /// Who the server says that it is, and what it speaks.
    pub fn identity(&self) -> (Option<Implementation>, Option<Revision>) {
        match &self.link {
            Link::Direct(client) => (client.server_info().cloned(), Some(client.revision())),
            Link::Guarded(host) => {
                let catalog = host.catalog();
                let server = catalog.server(self.aim.server.name());
                (server.and_then(|it| it.info().cloned()), server.and_then(|it| it.revision()))
            }
        }
    }

    /// It is `None` if the server does not announce the resource's changes.
    pub async fn watch(&self, uri: &str) -> Result<Option<Changes>> {
        Ok(match &self.link {
            Link::Direct(client) => {
                let changes = client.subscribe([Change::Resource(uri.into())]).await?;
                (!changes.granted().is_empty()).then_some(Changes::Direct(changes))
            }
            Link::Guarded(host) => Some(host.watch(self.aim.server.name(), uri).await?)
                .filter(Watch::is_granted)
                .map(Changes::Guarded),
        })
    }

    /// The failure for a tool or prompt that was refused, with how it differs from its pin if it does.
    pub fn refusal(&self, kind: Kind, name: &str, error: HostError) -> Failure {
        let (Link::Guarded(host), HostError::Refused(cause)) = (&self.link, &error) else {
            return error.into();
        };
        let review = host
            .review(self.aim.server.name())
            .ok()
            .filter(|_| cause.contains("awaits the user's approval"));
        let mut differences = review.iter().flat_map(|review| {
            review.differences.iter().filter(|it| {
                (it.kind == Kind::Source && review.is_pinned)
                    || (it.kind == kind && it.name.as_deref() == Some(name))
            })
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
