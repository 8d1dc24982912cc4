//! Whoever answers for a call: approves it, and takes its server's questions.

use std::sync::Arc;

use mcplane_client::Handler;
use mcplane_core::{
    method,
    types::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitParams, ElicitResult,
        InputRequest, JsonObject, ListRootsResult, Root, RpcError,
    },
};
use mcplane_runtime::task::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{
    Finding,
    control::Audit,
    model::{self, Model},
};

/// The person in control of a host. They are asked one thing at a time.
///
/// A server's text comes as it was sent: escape it before it reaches a terminal.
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
    /// A call of a tool.
    #[non_exhaustive]
    Call {
        /// The server.
        server: String,
        /// The tool's own name.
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

pub(crate) trait Party: Send + Sync {
    fn capabilities(&self) -> ClientCapabilities;

    /// `None` if there is nobody to ask.
    fn approve(&self, what: Approval) -> BoxFuture<'_, Option<bool>>;

    fn answer<'a>(
        &'a self,
        server: &'a str,
        question: InputRequest,
    ) -> BoxFuture<'a, Result<Value, RpcError>>;
}

/// A party, as one server's client sees it.
pub(crate) struct Listening {
    pub server: String,
    pub party: Arc<dyn Party>,
}

impl Listening {
    async fn ask<T: DeserializeOwned>(&self, question: InputRequest) -> Result<T, RpcError> {
        let answer = self.party.answer(&self.server, question).await?;
        serde_json::from_value(answer)
            .map_err(|error| RpcError::internal(format!("The answer cannot be read: {error}")))
    }
}

impl Handler for Listening {
    fn capabilities(&self) -> ClientCapabilities {
        self.party.capabilities()
    }

    async fn elicit(&self, params: ElicitParams) -> Result<ElicitResult, RpcError> {
        self.ask(params.into()).await
    }

    async fn sample(&self, params: CreateMessageParams) -> Result<CreateMessageResult, RpcError> {
        self.ask(params.into()).await
    }

    async fn roots(&self) -> Result<Vec<Root>, RpcError> {
        self.ask(InputRequest::Roots(JsonObject::new()))
            .await
            .map(|list: ListRootsResult| list.roots)
    }
}

/// The host's own user, model and roots.
#[derive(Default)]
pub(crate) struct Home {
    pub user: Option<Box<dyn Person>>,
    pub model: Option<Box<dyn Model>>,
    pub roots: Vec<Root>,
    pub audit: Arc<Audit>,
    pub one_at_a_time: tokio::sync::Mutex<()>,
}

impl Home {
    async fn sample(
        &self,
        model: &dyn Model,
        server: &str,
        request: Box<CreateMessageParams>,
    ) -> Result<Value, RpcError> {
        let asked = Approval::Sampling { server: server.to_owned(), request: request.clone() };
        let answer = self.approve(asked).await;
        let is_approved = answer == Some(true);
        let details = || Audit::decided(json!({}), is_approved, Audit::answer(answer));
        // The causes may name the host's files and settings, which are no business of the server's.
        let failed = |error: &dyn std::error::Error| {
            tracing::warn!(%error, "sampling failed");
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
        if self.roots.is_empty() { can } else { can.with_roots() }
    }

    fn approve(&self, what: Approval) -> BoxFuture<'_, Option<bool>> {
        Box::pin(async {
            let (user, _turn) = (self.user.as_ref()?, self.one_at_a_time.lock().await);
            Some(user.approve(what).await)
        })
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
