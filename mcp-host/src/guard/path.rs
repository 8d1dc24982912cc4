//! The steps that every request to a server passes, whoever makes it and whatever its method:
//!
//! resolve the name → pin → arguments → policy → rate → approval → log the decision → send → scan and redact
//! → log the outcome.
//!
//! A request stays JSON text all the way, so that what is not checked or owned here passes unchanged.

use std::{fmt, sync::Arc};

use mcplane_client::{Client, ClientError, Subscription};
use mcplane_core::{
    json::RawObject,
    meta, method,
    types::{Change, Tool},
    wire,
};
use mcplane_server::Caller;
use mcplane_skills::Skill;
use mcplane_support::secrets::Secrets;
use serde_json::json;

use super::{
    Guard, Part,
    arguments::{OWN_MEMBERS, check_arguments, check_reading, read_arguments},
    audit::Record,
    catalog::Definition,
    contents::Expected,
    resolve::{Address, SERVER_KEY, Subject},
    ruling::{Ground, Limiter, Verdict},
    standing::{Engaged, Refusal, args_of, connection},
};
use crate::{
    Decision, HostError, Status,
    config::Facts,
    error::{Result, without_secrets},
    upstream::{Lease, ListKind, Offer, Outgoing, Relay},
};

/// JSON up to this size is checked in place, if its tool's schemas are plain.
pub(super) const SMALL: usize = 16 << 10;
/// The members of `_meta` that belong to one connection.
const OWN_META: [&str; 7] = [
    meta::PROTOCOL_VERSION,
    meta::CLIENT_CAPABILITIES,
    meta::CLIENT_INFO,
    meta::LOG_LEVEL,
    meta::PROGRESS_TOKEN,
    meta::SUBSCRIPTION_ID,
    SERVER_KEY,
];

/// A request, for the host's own user or for a caller of its gateway.
pub(crate) struct Request {
    pub address: Address,
    pub method: String,
    /// A JSON object.
    pub params: String,
    /// Who makes it of a gateway, if their credentials have been checked.
    pub caller: Option<Caller>,
    pub relay: Option<Arc<Relay>>,
    pub is_notification: bool,
    /// Whether a task that a call becomes is the caller's to follow.
    pub keeps_task: bool,
    /// The call that a request about a task goes back to. Without it, such a request is refused.
    pub task: Option<TaskOrigin>,
    /// Whether its maker shows views, and so may call the tools that only views may call.
    pub shows_views: bool,
    /// The entry of the skill that it loads, or reads a file of.
    pub skill: Option<Arc<Skill>>,
}

/// A call that was let through and has become a task.
#[derive(Clone)]
pub(crate) struct TaskOrigin {
    pub server: String,
    pub(super) tool: Arc<Definition<Tool>>,
    /// The id of its lines in the audit log.
    pub(super) audit_id: String,
    pub(super) connection: u64,
    /// Keeps its server running.
    pub lease: Lease,
}

/// A result that has passed.
pub(crate) struct Passed {
    /// As the server wrote it, but for secrets in an error.
    pub text: String,
    /// Present if it is a task.
    pub task: Option<TaskOrigin>,
}

impl Request {
    pub fn new(address: Address, method: &str, params: String) -> Self {
        let method = method.to_owned();
        Self {
            shows_views: matches!(address, Address::Server(_)),
            skill: None,
            address,
            method,
            params,
            caller: None,
            relay: None,
            is_notification: false,
            keeps_task: false,
            task: None,
        }
    }

    pub(super) fn facts(&self) -> Facts {
        Facts::of_caller(self.caller.as_ref())
    }

    pub(super) fn principal(&self) -> &str {
        self.relay.as_ref().map_or("", |relay| &relay.principal)
    }
}

/// A request that may be sent.
pub(super) struct Permit {
    pub at: usize,
    pub client: Client,
    /// The number of that connection.
    pub connection: u64,
    /// What its maker called its subject.
    pub name: String,
    pub tool: Option<Arc<Definition<Tool>>>,
    pub expected: Option<Box<Expected>>,
    pub engaged: Engaged,
    params: String,
    /// Whether a user has said yes to it.
    is_approved: bool,
}

impl Guard {
    /// Runs a check. Unless it is `quick`, it gets a thread, of which each server has one at a time.
    pub(super) async fn check<T: Send + 'static>(
        &self,
        at: usize,
        is_quick: bool,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        if is_quick {
            return work();
        }
        let turn = self.server(at).checking.clone().acquire_owned().await;
        match tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await {
            Ok(output) => output,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    /// Every step before the decision is logged. It also gives the reason for a yes.
    async fn admit<'a>(
        &'a self,
        request: &Request,
        record: &mut Record<'a>,
    ) -> Result<(Permit, &'static str), Refusal> {
        let mut params = RawObject::parse(&request.params).unwrap_or_default();
        if params.iter().next().is_none()
            && mcplane_core::json::members(&request.params, &mut |_, _| {}).is_err()
        {
            check_reading(&request.params, &params)?;
            return Err(Refusal::invalid("The parameters must be a JSON object".into()));
        }
        let (subject, at, own) = self.locate(request, &params, record)?;
        let (part, name) = (self.part(at), record.name.clone());
        // What is refused in any case starts no server.
        if part.state.status == Status::Idle
            && let Err(refusal @ Refusal("policy", _)) =
                self.standing(request, (at, &part), subject, (&name, &own))
        {
            return Err(refusal);
        }
        drop(part);
        let (mut engaged, part) = self.engage(at, subject.list()).await?;
        let ruling = self.standing(request, (at, &part), subject, (&name, &own))?;
        let (mut of_skill, mut loads, mut expected) = (None, None, None);
        if subject == Subject::Resource && request.method != method::COMPLETE {
            let terms = self.terms(request, (at, &part), (&name, &own))?;
            of_skill = terms.loads.as_ref().map(|_| terms.decision);
            (loads, expected) = (terms.loads, Some(Box::new(terms.expected)));
        }

        check_reading(&request.params, &params)?;
        params.edit("_meta", |meta| meta.remove(&OWN_META));
        params.remove(if params.get("_meta").is_none_or(|meta| meta == "{}") {
            &["_meta"]
        } else {
            &[]
        });
        let tool = part
            .tool(&own)
            .ok()
            .filter(|_| subject == Subject::Tool)
            .map(|it| it.definition.clone());
        match (subject, &tool) {
            (_, Some(tool)) => {
                let (text, name, tool) =
                    (record.arguments.clone().unwrap_or_default(), name.clone(), tool.clone());
                let is_quick = text.len() <= SMALL && tool.is_plain();
                let arguments =
                    self.check(at, is_quick, move || check_arguments(&tool, &name, text)).await?;
                params.set("name", json!(own));
                params.set("arguments", &arguments);
                record.arguments = Some(arguments);
            }
            (Subject::Prompt, _) if request.method == method::COMPLETE => {
                params.edit("ref", |it| it.set("name", json!(own)))
            }
            (Subject::Prompt, _) => params.set("name", json!(own)),
            (Subject::Resource, _) if expected.is_some() && own != name => {
                params.set("uri", json!(own))
            }
            (Subject::Tool, None) => {
                drop(read_arguments(record.arguments.as_deref().unwrap_or("{}"))?)
            }
            (Subject::Method, _) => {
                read_arguments(&request.params)?;
                record.arguments = Some(params.to_string());
            }
            _ => {}
        }
        let mut client = connection(&part)?;
        if !matches!(subject, Subject::Method | Subject::Task) {
            // A modern server takes answers that come unasked, and no state of the gateway's.
            let takes_answers = wire::ties_questions_to_calls(client.revision());
            params.remove(&OWN_MEMBERS[usize::from(takes_answers)..]);
        }

        let args = args_of(&request.method, &own, &params, record.arguments.as_deref());
        let permitted = |verdict: Verdict| match (verdict.decision, &verdict.ground) {
            (Decision::Deny, Ground::Rule(_, Some(_))) => Err(Refusal::denied(
                subject,
                &name,
                ", since a rule cannot be checked against these arguments",
            )),
            (Decision::Deny, _) => Err(Refusal::denied(subject, &name, " with these arguments")),
            (decision, _) => Ok((decision, verdict.reason())),
        };
        let ruled = permitted(self.verdict(request, at, ruling, args.clone()).await)?;
        let (decision, mut ground) = of_skill.filter(|it| it.0 >= ruled.0).unwrap_or(ruled);
        if subject != Subject::Task {
            let caller = request.caller.as_ref().map_or("", Caller::subject);
            Limiter::take(&self.table().limiters, caller, &part.state.name).map_err(|wait| {
                Refusal::new(
                    "rate-limit",
                    &name,
                    &format!("the rate limit is reached; try again in {wait} ms"),
                )
            })?;
        }

        if decision != Decision::Allow {
            let (server, arguments) = (part.state.name.clone(), args.as_deref().unwrap_or("{}"));
            drop(part);
            let answer = match &loads {
                Some(skill) => self.approve_skill(request.relay.as_deref(), &server, skill).await,
                None => {
                    self.approve_call(request.relay.as_deref(), &server, (subject, &own), arguments)
                        .await
                }
            };
            let refusal = if loads.is_some() { Refusal::of_read } else { Refusal::new };
            ground = answer.reason();
            if let Some(why) = answer.refusal() {
                return Err(refusal(ground, &name, &why));
            }
            let part;
            (engaged, part) = self.engage(at, subject.list()).await?;
            let is_same = |tool: &Arc<Definition<Tool>>| {
                part.tool(&own).is_ok_and(|now| now.definition.pinned == tool.pinned)
            };
            if part.state.is_replaced || !tool.as_ref().is_none_or(is_same) {
                return Err(Refusal::new("changed", &name, "it changed while the user was asked"));
            }
            // A new rule, or a link that has been made meanwhile, still counts.
            let ruling = self.standing(request, (at, &part), subject, (&name, &own))?;
            permitted(self.verdict(request, at, ruling, args).await)?;
            client = connection(&part)?;
        }
        let tool = tool.or_else(|| request.task.as_ref().map(|task| task.tool.clone()));
        let upstream = &engaged.server.upstream;
        let connection = upstream.connections();
        // A child that has been started again may give the same id to someone else's task.
        if request.task.as_ref().is_some_and(|task| task.connection != connection)
            && !upstream.config.is_remote()
        {
            return Err(Refusal(
                "unknown",
                HostError::Unknown("the task has ended with its server".into()),
            ));
        }
        Ok((
            Permit {
                is_approved: decision != Decision::Allow,
                at,
                client,
                connection,
                name,
                tool,
                expected,
                engaged,
                params: params.to_string(),
            },
            ground,
        ))
    }

    /// Logs a refusal, and gives its error.
    fn refuse(&self, record: &mut Record<'_>, Refusal(reason, error): Refusal) -> HostError {
        let hide = |text: String| self.secrets().hide(&text).into_owned();
        record.tool.take_if(|_| reason == "unknown");
        match (record.decide(false, reason), error) {
            (Err(error), _) => error.into(),
            (_, HostError::InvalidArguments(text)) => HostError::InvalidArguments(hide(text)),
            (_, HostError::Refused(text)) => HostError::Refused(hide(text)),
            (_, error) => error,
        }
    }

    /// Admits a request or refuses it, and logs which.
    async fn decide<'a>(&'a self, request: &'a Request) -> Result<(Permit, Record<'a>)> {
        let mut record = Record::new(&self.home.audit, request);
        match self.admit(request, &mut record).await {
            Ok((permit, reason)) => {
                record.decide(true, reason).map(|()| (permit, record)).map_err(Into::into)
            }
            Err(refusal) => Err(self.refuse(&mut record, refusal)),
        }
    }

    /// Logs a request that a gateway turns away because its subject is not listed, or because its
    /// arguments are no object, and gives the reason. Nothing is sent, whatever the catalog has by now.
    pub fn turn_away(&self, request: &Request) -> HostError {
        let (mut record, params) =
            (Record::new(&self.home.audit, request), RawObject::parse(&request.params));
        let mut judge = || {
            let (subject, at, own) =
                self.locate(request, &params.clone().unwrap_or_default(), &mut record)?;
            self.standing(request, (at, &self.part(at)), subject, (&record.name, &own))?;
            record.arguments.as_deref().map(read_arguments).transpose()?;
            if subject == Subject::Resource
                && self.denies_resource(&self.part(at).state.name, &own, &request.facts())
            {
                return Err(Refusal::denied(subject, &record.name, ""));
            }
            Err::<std::convert::Infallible, _>(self.unknown(request, subject, &record.name, ""))
        };
        let Err(refusal) = judge();
        self.refuse(&mut record, refusal)
    }

    /// Makes a request, or sends a notification, if it may be made.
    pub async fn request(&self, request: &Request) -> Result<Passed> {
        let (mut permit, mut record) = self.decide(request).await?;
        let (upstream, client) = (&permit.engaged.server.upstream, &permit.client);
        let Request { method, relay, keeps_task, .. } = request;
        let params = std::mem::take(&mut permit.params);
        let tool = permit.tool.as_ref().map(|tool| &*tool.item.name);
        let outgoing = Outgoing {
            method,
            params,
            tool,
            relay: relay.as_ref(),
            keeps_task: *keeps_task,
            is_approved: permit.is_approved,
        };
        let outcome = match &**method {
            method::COMPLETE if client.capabilities().completions.is_none() => {
                Ok(r#"{"completion":{"values":[]}}"#.to_owned())
            }
            method::SUBSCRIBE => {
                Err(ClientError::Conversion("a subscription is made with `watch`".into()))
            }
            _ if request.is_notification => {
                upstream.notify(client, outgoing).await.map(|()| "{}".into())
            }
            _ => upstream.send(client, outgoing).await,
        };
        self.screen(request, permit, &mut record, outcome).await
    }

    /// Watches the resource that a `resources/subscribe` names, if it may be watched.
    pub async fn watch(&self, request: &Request) -> Result<Watch> {
        let (permit, mut record) = self.decide(request).await?;
        match permit.client.subscribe([Change::Resource(permit.name.clone())]).await {
            Ok(changes) => {
                record.outcome = "ok";
                let _lease = (!changes.granted().is_empty()).then_some(permit.engaged.lease);
                Ok(Watch { changes, secrets: self.secrets(), _lease })
            }
            Err(error) => Err(self.screen_error(request, &permit, &mut record, error).await),
        }
    }

    /// One of a server's lists as its result, without what is withheld. It is `None` if `method` is no list.
    pub async fn list(&self, server: &str, method: &str) -> Option<Result<String>> {
        type Entries = fn(&Guard, &Part, &mut Facts) -> Vec<String>;
        let (kind, member, entries): (_, _, Entries) = match method {
            method::LIST_TOOLS => (ListKind::Tools, "tools", |_, part, facts| {
                part.tools_as_listed()
                    .filter(|it| !it.ruling.denies(facts))
                    .map(|it| it.definition.json())
                    .collect()
            }),
            method::LIST_PROMPTS => (ListKind::Prompts, "prompts", |_, part, facts| {
                part.prompts
                    .iter()
                    .filter(|it| !it.ruling.denies(facts))
                    .map(|it| it.definition.json())
                    .collect()
            }),
            method::LIST_RESOURCES => (ListKind::Resources, "resources", |guard, part, facts| {
                let open = part
                    .resources
                    .iter()
                    .filter(|it| !guard.denies_resource(&part.state.name, &it.item.uri, facts));
                open.map(|it| it.json()).collect()
            }),
            mcplane_skills::method::LIST => (ListKind::Skills, "skills", |guard, part, facts| {
                let open = part
                    .state
                    .skills()
                    .filter(|it| !guard.denies_skill(&part.state.name, it.name(), facts));
                open.map(|it| json!(it).to_string()).collect()
            }),
            method::LIST_TEMPLATES => {
                (ListKind::Resources, "resourceTemplates", |guard, part, facts| {
                    let open = part.templates.iter().filter(|it| {
                        !guard.denies_template(&part.state.name, &it.item.uri_template, facts)
                    });
                    open.map(|it| it.json()).collect()
                })
            }
            _ => return None,
        };
        let list = async {
            let (_engaged, part) =
                self.engage(self.place(server)?, Some(kind)).await.map_err(|refusal| refusal.1)?;
            connection(&part).map_err(|refusal| refusal.1)?;
            let failure = part.state.offer.as_ref().and_then(|Offer { lists, .. }| match method {
                method::LIST_PROMPTS => lists.prompts.failure.clone(),
                method::LIST_RESOURCES => lists.resources.failure.clone(),
                method::LIST_TEMPLATES => lists.templates.failure.clone(),
                mcplane_skills::method::LIST => lists.skills.failure.clone(),
                _ => None,
            });
            failure.map_or(Ok(()), |error| Err(without_secrets(error, &self.secrets())))?;
            Ok(format!(
                r#"{{"{member}":[{}]}}"#,
                entries(self, &part, &mut Facts::of_caller(None)).join(",")
            ))
        };
        Some(list.await)
    }
}

/// The changes of one resource. [`Host::watch`](crate::Host::watch) makes one, and dropping it
/// unsubscribes.
pub struct Watch {
    changes: Subscription,
    secrets: Secrets,
    _lease: Option<Lease>,
}

impl Watch {
    /// Whether the server has agreed to announce the resource's changes.
    pub fn is_granted(&self) -> bool {
        !self.changes.granted().is_empty()
    }

    /// Waits for the next change. It gives `None` once the server has ended the subscription.
    pub async fn next(&mut self) -> Option<Result<Change>> {
        Some(self.changes.next().await?.map_err(|error| without_secrets(error, &self.secrets)))
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").field("is_granted", &self.is_granted()).finish_non_exhaustive()
    }
}
