//! The person in control: approves requests, and takes the questions that the host's own cause.

use std::sync::Arc;

use mcplane_core::{
    json::{self, quote, visible},
    method,
    types::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitParams, ElicitResult,
        InputRequest, JsonObject, ListRootsResult, Progress, Root, RpcError,
    },
};
use mcplane_model::{self as model, Model};
use mcplane_runtime::task::BoxFuture;
use mcplane_skills::Skill;
use serde_json::{Value, json};

use super::{Audit, Finding, Guard, resolve::Subject};
use crate::upstream::{Consent, OnProgress, Party, Relay};

/// The person in control of a host. They are asked one thing at a time.
///
/// A server's text comes as it was sent: escape it before it reaches a terminal.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::host::{Approval, Host, ServerConfig, User};
/// use mcplane::serde_json::json;
/// # use mcplane::prelude::*;
/// # #[tool] async fn refund(cents: u32) {}
/// # let shop = Server::builder("shop", "1.0.0").mount(routes![refund]).build()?;
///
/// /// Approves small refunds. A real program would show the request to a person.
/// struct Clerk;
///
/// impl User for Clerk {
///     async fn approve(&self, what: Approval) -> bool {
///         let Approval::Call { tool, arguments, .. } = what else { return false };
///         tool == "refund" && arguments["cents"].as_u64().is_some_and(|cents| cents <= 500)
///     }
/// }
///
/// let shop = ServerConfig::in_process("shop", shop);
/// let host = Host::builder("app", "1.0.0").server(shop).user(Clerk).start().await?;
/// assert!(host.call_tool("mcp__shop__refund", json!({ "cents": 300 })).await.is_ok());
/// assert!(host.call_tool("mcp__shop__refund", json!({ "cents": 9000 })).await.is_err());
/// # Ok(()) }
/// ```
pub trait User: Send + Sync + 'static {
    /// Whether to go ahead.
    fn approve(&self, what: Approval) -> impl Future<Output = bool> + Send;

    /// Puts a question of `server`'s. A form with no fields is a confirmation. By default it is
    /// dismissed.
    fn elicit(
        &self,
        server: &str,
        question: ElicitParams,
    ) -> impl Future<Output = ElicitResult> + Send {
        let _ = (server, question);
        async { ElicitResult::cancel() }
    }
}

/// What a [`User`] is asked to approve.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Approval {
    /// A call of a tool, or a request for an extension's method. Where a rule asks about a resource or a
    /// prompt, it is one for the method `resources/read` or `prompts/get`.
    #[non_exhaustive]
    Call {
        /// The server.
        server: String,
        /// The tool's own name, or the method.
        tool: String,
        /// Exactly what will be sent.
        arguments: JsonObject,
    },
    /// A server's use of the host's model.
    #[non_exhaustive]
    Sampling {
        /// The server.
        server: String,
        /// What the model would be asked.
        request: Box<CreateMessageParams>,
    },
    /// Passing on a result that shows signs of poisoning.
    #[non_exhaustive]
    Result {
        /// The server.
        server: String,
        /// The tool, prompt or URI that gave it.
        source: String,
        /// The signs.
        findings: Vec<Finding>,
    },
    /// Giving the model the instructions of a skill.
    #[non_exhaustive]
    Skill {
        /// The server.
        server: String,
        /// Its entry. Only files with the digests in it will be loaded.
        skill: Box<Skill>,
    },
}

/// [`User`] in the form that a host can hold.
pub(crate) trait Person: Send + Sync {
    fn approve(&self, what: Approval) -> BoxFuture<'_, bool>;
    fn elicit<'a>(&'a self, server: &'a str, question: ElicitParams)
    -> BoxFuture<'a, ElicitResult>;
}

impl<U: User> Person for U {
    fn approve(&self, what: Approval) -> BoxFuture<'_, bool> {
        Box::pin(User::approve(self, what))
    }

    fn elicit<'a>(
        &'a self,
        server: &'a str,
        question: ElicitParams,
    ) -> BoxFuture<'a, ElicitResult> {
        Box::pin(User::elicit(self, server, question))
    }
}

impl Guard {
    /// Asks a gateway's caller, or else the host's user.
    pub(super) async fn approve_call(
        &self,
        relay: Option<&Relay>,
        server: &str,
        (subject, tool): (Subject, &str),
        arguments: &str,
    ) -> Consent {
        /// Indenting can make a large text many times larger.
        const INDENTED: usize = 16 << 10;
        let Some(relay) = relay else {
            let Ok(arguments) = serde_json::from_str::<JsonObject>(arguments) else {
                return Consent::NobodyToAsk(None);
            };
            let (tool, arguments) = match subject {
                Subject::Resource => (method::READ_RESOURCE, arguments),
                Subject::Prompt => (
                    method::GET_PROMPT,
                    [("name".into(), json!(tool)), ("arguments".into(), arguments.into())]
                        .into_iter()
                        .collect(),
                ),
                _ => (tool, arguments),
            };
            return self
                .home
                .approve(Approval::Call {
                    server: server.to_owned(),
                    tool: tool.to_owned(),
                    arguments,
                })
                .await;
        };
        // The person reads each text as it is, however the caller has escaped it.
        let plain = json::map_strings(arguments, |text| text.to_owned().into());
        let shown =
            visible(&if plain.len() <= INDENTED { json::pretty(&plain).into() } else { plain });
        let (tool, server) = (quote(tool), quote(server));
        let action = match subject {
            Subject::Resource => "Read the resource",
            Subject::Prompt => "Get the prompt",
            _ => "Run the tool",
        };
        relay
            .confirm(
                [format!("{action} {tool} of the server {server} with these arguments?\n"), shown]
                    .concat(),
            )
            .await
    }

    pub(super) async fn approve_skill(
        &self,
        relay: Option<&Relay>,
        server: &str,
        skill: &Skill,
    ) -> Consent {
        let Some(relay) = relay else {
            return self
                .home
                .approve(Approval::Skill { server: server.to_owned(), skill: skill.clone().into() })
                .await;
        };
        relay
            .confirm(format!(
                "Load the skill {} of the server {}?",
                quote(skill.name()),
                quote(server)
            ))
            .await
    }

    pub(super) async fn approve_result(
        &self,
        relay: Option<&Relay>,
        server: &str,
        source: &str,
        findings: Vec<Finding>,
    ) -> Consent {
        let Some(relay) = relay else {
            return self
                .home
                .approve(Approval::Result {
                    server: server.to_owned(),
                    source: source.to_owned(),
                    findings,
                })
                .await;
        };
        let findings: String = findings.iter().map(|finding| format!("\n{finding}")).collect();
        let (source, server) = (quote(source), quote(server));
        relay.confirm(format!("The result of {source} from the server {server} shows signs of poisoning. Pass it on all the same?{findings}")).await
    }
}

type ProgressHook = Box<dyn Fn(&str, Progress) + Send + Sync>;

/// The host's own user, model and roots.
#[derive(Default)]
pub(crate) struct Home {
    pub user: Option<Box<dyn Person>>,
    pub model: Option<Box<dyn Model>>,
    pub roots: Vec<Root>,
    pub shows_views: bool,
    pub on_progress: Option<ProgressHook>,
    pub audit: Audit,
    pub one_at_a_time: tokio::sync::Mutex<()>,
}

impl Home {
    async fn approve(&self, what: Approval) -> Consent {
        let Some(user) = &self.user else { return Consent::NobodyToAsk(None) };
        let _turn = self.one_at_a_time.lock().await;
        if user.approve(what).await { Consent::Approved } else { Consent::Declined }
    }

    async fn sample(
        &self,
        model: &dyn Model,
        server: &str,
        request: Box<CreateMessageParams>,
    ) -> Result<Value, RpcError> {
        let asked = Approval::Sampling { server: server.to_owned(), request: request.clone() };
        let answer = self.approve(asked).await;
        let is_approved = answer == Consent::Approved;
        let details = || Audit::decided(json!({}), is_approved, answer.reason());
        // The causes may name the host's files and settings, which are no business of the server's.
        let failed = |error: &dyn std::error::Error| {
            tracing::warn!(server, error = %json::one_line(&error.to_string()), "sampling failed");
            RpcError::internal("The host could not get a completion")
        };
        self.audit.record("sampling", Some(server), details).map_err(|error| failed(&error))?;
        if !is_approved {
            return Err(RpcError::new(-1, "The user declined the request"));
        }
        let reply = model
            .complete(&model::Request::from(*request), &|_| {})
            .await
            .map_err(|error| failed(&error))?;
        Ok(json!(CreateMessageResult::from(reply)))
    }
}

impl Party for Home {
    fn capabilities(&self) -> ClientCapabilities {
        let can = match (&self.user, &self.model) {
            (None, _) => ClientCapabilities::new(),
            (Some(_), None) => ClientCapabilities::new().with_forms().with_urls(),
            (Some(_), Some(_)) => {
                ClientCapabilities::new().with_forms().with_urls().with_sampling_tools()
            }
        };
        let can = match self.shows_views {
            true => can.with_extension(mcplane_apps::EXTENSION, mcplane_apps::client_settings()),
            false => can,
        };
        if self.roots.is_empty() { can } else { can.with_roots() }
    }

    fn notice(&self, server: &str, method: &str, params: &str) {
        tracing::debug!(server, method, params = %visible(&params.replace('\n', " ")), "a notification");
    }

    fn progress(self: Arc<Self>, server: &str) -> Option<OnProgress> {
        let server = self.on_progress.as_ref().map(|_| server.to_owned())?;
        Some(Box::new(move |progress| {
            self.on_progress.iter().for_each(|report| report(&server, progress.clone()))
        }))
    }

    fn answer<'a>(
        &'a self,
        server: &'a str,
        question: InputRequest,
    ) -> BoxFuture<'a, Result<Value, RpcError>> {
        Box::pin(async move {
            match (question, &self.user, &self.model) {
                (InputRequest::Elicit(question), Some(user), _) => {
                    let _turn = self.one_at_a_time.lock().await;
                    Ok(json!(user.elicit(server, *question).await))
                }
                (InputRequest::Sample(request), _, Some(model)) => {
                    self.sample(&**model, server, request).await
                }
                (InputRequest::Roots(_), ..) => Ok(json!(ListRootsResult::new(self.roots.clone()))),
                _ => Err(RpcError::method_not_found(method::ELICIT)),
            }
        })
    }
}
