//! Brings a server's logs and questions to a caller, without the configuration's secrets.

use std::sync::{Arc, Mutex};

use mcplane_client::Handler;
use mcplane_core::{
    json::{self, visible},
    method,
    types::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitParams, ElicitResult,
        InputRequest, JsonObject, ListCapability, ListRootsResult, LogMessage, Progress, Root,
        RpcError,
    },
};
use mcplane_runtime::task::lock;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    Abilities, Mailbox, Shared,
    running::{Calls, Recipient, Unowned},
};
use crate::exit::Exit;

const LARGEST_NOTICE: usize = 64 << 10;
/// How many calls a question is tried on. It moves on when the one that carries it ends first.
const MOST_TRIES: usize = 8;
const UNOWNED: &str =
    "The gateway cannot tell whose call this question belongs to; make the call again";

#[derive(Default)]
struct Roots {
    /// Whether the server has asked for them when no call could give any.
    are_wanted: bool,
    /// Whether it has asked a session of a daemon, which has not given them yet. No other may use it meanwhile.
    are_awaited: bool,
    given: Option<Vec<Root>>,
}

/// Those whom one connection's messages can be for.
pub(super) struct Callers {
    server: String,
    shared: Arc<Shared>,
    /// What hides the tokens of the account that the connection has, if it has one.
    pub account_exit: Option<Exit>,
    pub calls: Calls,
    roots: Mutex<Roots>,
    roots_taken: Notify,
}

impl Callers {
    pub fn new(server: &str, shared: Arc<Shared>, account_exit: Option<Exit>) -> Self {
        Self {
            server: server.to_owned(),
            calls: Calls::new(shared.is_pooled),
            shared,
            account_exit,
            roots: Mutex::default(),
            roots_taken: Notify::new(),
        }
    }

    /// The JSON of something that the server says by itself, without secrets.
    fn without_secrets(&self, text: &str) -> String {
        let text = self.shared.exit.messages().hide_in_json(text).into_owned();
        match &self.account_exit {
            Some(exit) => exit.data(&text).into_owned(),
            None => text,
        }
    }

    pub fn has_asked_for_roots(&self) -> bool {
        let roots = lock(&self.roots);
        roots.are_wanted || roots.are_awaited
    }

    pub async fn roots_asked_for(&self) {
        let taken = self.roots_taken.notified();
        if !self.has_asked_for_roots() {
            taken.await;
        }
    }

    pub fn has_roots(&self, roots: &[Root]) -> bool {
        let own = lock(&self.roots);
        !own.are_awaited && own.given.as_ref().unwrap_or(&self.shared.user.roots) == roots
    }

    /// Keeps `roots` for the server. If they are new, it gives what resolves once the server has asked for them.
    pub fn set_roots(&self, roots: Vec<Root>) -> Option<impl Future<Output = ()>> {
        let given = &mut lock(&self.roots).given;
        let is_new = *given.as_ref().unwrap_or(&self.shared.user.roots) != roots;
        *given = Some(roots);
        is_new.then(|| self.roots_taken.notified())
    }

    async fn answer_roots(&self, question: InputRequest) -> Result<Value, RpcError> {
        let has_none = {
            let mut roots = lock(&self.roots);
            // In a daemon, a server that has asked before any call is the one for sessions with no roots.
            let has_none = roots.given.is_none() && !(self.shared.is_pooled && roots.are_wanted);
            roots.are_awaited = has_none && self.shared.is_pooled;
            has_none
        };
        if has_none && let Some(answer) = self.roots_of_caller(question).await {
            let list = answer.as_ref().ok().and_then(|it| serde_json::from_value(it.clone()).ok());
            if let Some(ListRootsResult { roots, .. }) = list.filter(|_| self.shared.is_pooled) {
                *lock(&self.roots) =
                    Roots { are_wanted: true, are_awaited: false, given: Some(roots) };
            }
            return answer;
        }
        let mut roots = lock(&self.roots);
        (roots.are_wanted, roots.are_awaited) = (true, false);
        self.roots_taken.notify_waiters();
        Ok(json!(ListRootsResult::new(
            roots.given.as_ref().unwrap_or(&self.shared.user.roots).clone()
        )))
    }

    /// The answer of the caller whose call has asked for roots, if there is one who can give any.
    async fn roots_of_caller(&self, question: InputRequest) -> Option<Result<Value, RpcError>> {
        match self.calls.carrier(&question).await {
            Ok((Some(mailbox), _open))
                if mailbox.gives_roots && mailbox.abilities.can_answer(&question) =>
            {
                mailbox.ask(question).await
            }
            Ok(_) | Err(Unowned::NoCall) => None,
            // An empty list would be a wrong answer.
            Err(Unowned::SeveralSessions | Unowned::GivenUp) => {
                Some(Err(RpcError::internal(UNOWNED)))
            }
        }
    }

    async fn answer(&self, question: InputRequest) -> Result<Value, RpcError> {
        if matches!(question, InputRequest::Roots(_)) {
            return self.answer_roots(question).await;
        }
        for _ in 0..MOST_TRIES {
            let Ok((recipient, open)) = self.calls.carrier(&question).await else { break };
            if let Some(answer) = self.ask(&recipient, question.clone()).await {
                let _turn = self.calls.turn_of(recipient.as_ref()).await;
                drop(open);
                return answer;
            }
        }
        Err(RpcError::internal(UNOWNED))
    }

    /// It is `None` if the recipient's request ends first.
    async fn ask(
        &self,
        recipient: &Recipient,
        question: InputRequest,
    ) -> Option<Result<Value, RpcError>> {
        let Shared { user, audit, .. } = &*self.shared;
        match recipient {
            Some(mailbox) if mailbox.abilities.can_answer(&question) => mailbox.ask(question).await,
            Some(_) => Some(Err(Abilities::refusal(&question))),
            None => Some(user.answer(&self.server, question, audit).await),
        }
    }
}

/// What a client calls with a server's messages. No secret of the configuration gets past it.
pub(super) struct Listener {
    callers: Arc<Callers>,
    /// Present if it is known whose the messages are.
    recipient: Option<Recipient>,
}

impl Listener {
    pub fn of_connection(callers: &Arc<Callers>) -> Self {
        Self { callers: callers.clone(), recipient: (!callers.shared.is_gateway).then_some(None) }
    }

    pub fn of_call(callers: &Arc<Callers>, mailbox: Option<&Arc<Mailbox>>) -> Self {
        Self { callers: callers.clone(), recipient: Some(mailbox.cloned()) }
    }

    pub fn progress(&self, mut progress: Progress) {
        let Callers { server, shared, .. } = &*self.callers;
        if let Some(Some(_)) = self.recipient {
            self.notification(method::PROGRESS, &json!(progress).to_string());
        } else if let Some(report) = &shared.user.on_progress {
            progress.message =
                progress.message.map(|it| shared.exit.messages().hide(&it).into_owned());
            report(server, progress);
        }
    }

    async fn ask<T: DeserializeOwned>(&self, question: InputRequest) -> Result<T, RpcError> {
        let unreadable = |error| RpcError::internal(format!("It cannot be read: {error}"));
        let question = self.callers.without_secrets(&json::text(&question));
        let question = json::decode(&question).map_err(unreadable)?;
        let answer = match &self.recipient {
            Some(recipient) => {
                let answer = self.callers.ask(recipient, question).await;
                answer.ok_or_else(|| RpcError::internal("The caller gave no answer"))?
            }
            None => self.callers.answer(question).await,
        };
        serde_json::from_value(answer?).map_err(unreadable)
    }
}

impl Handler for Listener {
    fn capabilities(&self) -> ClientCapabilities {
        match &self.recipient {
            Some(Some(mailbox)) => mailbox.abilities.capabilities(),
            Some(None) => self.callers.shared.user.capabilities(),
            // It is opened before any caller has come, so it declares all that one could do.
            None => {
                let mut can =
                    ClientCapabilities::new().with_forms().with_urls().with_sampling_tools();
                can.roots = Some(ListCapability::new().list_changed(true));
                can.with_extension(mcplane_apps::EXTENSION, mcplane_apps::client_settings())
            }
        }
    }

    async fn elicit(&self, params: ElicitParams) -> Result<ElicitResult, RpcError> {
        self.ask(params.into()).await
    }

    async fn sample(&self, params: CreateMessageParams) -> Result<CreateMessageResult, RpcError> {
        self.ask(params.into()).await
    }

    async fn roots(&self) -> Result<Vec<Root>, RpcError> {
        let list: ListRootsResult = self.ask(InputRequest::Roots(JsonObject::new())).await?;
        Ok(list.roots)
    }

    fn log(&self, mut message: LogMessage) {
        message.logger.get_or_insert_with(|| self.callers.server.clone());
        self.notification(method::LOG, &json!(message).to_string());
    }

    fn notification(&self, method: &str, params: &str) {
        if params.len() > LARGEST_NOTICE {
            return;
        }
        let secrets = self.callers.shared.exit.messages();
        let (method, params) = (secrets.hide(method), self.callers.without_secrets(params));
        match self.recipient.clone().unwrap_or_else(|| self.callers.calls.reader()) {
            Some(mailbox) => mailbox.notices.push((method.into_owned(), params)),
            None => {
                let (server, params) = (&self.callers.server, visible(&params.replace('\n', " ")));
                tracing::debug!(server, %method, %params, "a notification");
            }
        }
    }
}
