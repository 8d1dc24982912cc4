//! The party to a request: whoever gets its server's questions, progress and logs.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use mcplane_client::Handler;
use mcplane_core::{
    answers::is_yes,
    json::{self, quote},
    meta, method,
    types::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitParams, ElicitResult,
        InputRequest, InputRequiredResult, JsonObject, ListRootsResult, LogLevel, LogMessage,
        Progress, Root, RpcError,
    },
};
use mcplane_runtime::task::BoxFuture;
use mcplane_server::Context;
use mcplane_support::secrets::Secrets;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

/// Notifications beyond these are dropped while the caller is slow or away.
const MOST_NOTICES: usize = 256;
const LARGEST_NOTICE: usize = 64 << 10;
/// The key of a question that has none of its own.
const KEY: &str = "question";
const NO_ANSWER: &str = "The caller gave no answer";

pub(crate) type OnProgress = Box<dyn Fn(Progress) + Send>;

/// The host's own user, or a caller of its gateway.
pub(crate) trait Party: Send + Sync {
    fn capabilities(&self) -> ClientCapabilities;

    fn answer<'a>(
        &'a self,
        server: &'a str,
        question: InputRequest,
    ) -> BoxFuture<'a, Result<Value, RpcError>>;

    /// Takes a log or another notification, with its parameters as JSON text.
    fn notice(&self, server: &str, method: &str, params: &str);

    /// What takes the progress of a request, if the party wants it.
    fn progress(self: Arc<Self>, _server: &str) -> Option<OnProgress> {
        None
    }

    /// Itself, if it is a caller of the gateway.
    fn relay(&self) -> Option<&Relay> {
        None
    }
}

/// A party, as one server's client sees it. No secret of the configuration gets through to it.
pub(super) struct Listening {
    server: String,
    party: Arc<dyn Party>,
    secrets: Secrets,
}

impl Listening {
    pub fn new(server: &str, party: Arc<dyn Party>, secrets: &Secrets) -> Self {
        Self { server: server.to_owned(), party, secrets: secrets.clone() }
    }

    async fn ask<T: DeserializeOwned>(&self, question: InputRequest) -> Result<T, RpcError> {
        let unreadable = |error| RpcError::internal(format!("It cannot be read: {error}"));
        let question = json::decode(&self.secrets.hide_in_json(&json!(question).to_string()));
        let answer = self.party.answer(&self.server, question.map_err(unreadable)?).await?;
        serde_json::from_value(answer).map_err(unreadable)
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

    fn log(&self, mut message: LogMessage) {
        message.logger.get_or_insert_with(|| self.server.clone());
        self.notification(method::LOG, &json!(message).to_string());
    }

    fn notification(&self, method: &str, params: &str) {
        if params.len() <= LARGEST_NOTICE {
            self.party.notice(
                &self.server,
                &self.secrets.hide(method),
                &self.secrets.hide_in_json(params),
            );
        }
    }
}

/// No server may speak in the gateway's voice, or in another's.
pub(crate) fn name_the_asker(server: &str, question: &mut InputRequest) {
    if let InputRequest::Elicit(question) = question {
        question.message = format!("The server {} asks: {}", quote(server), question.message);
    }
}

/// What came of asking a person to approve something.
#[derive(PartialEq, Eq)]
pub(crate) enum Consent {
    Approved,
    Declined,
    /// They closed the question without choosing.
    Dismissed,
    /// It has the reason, if there is more to say.
    NobodyToAsk(Option<String>),
}

impl Consent {
    /// The word for the audit log.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Approved => "approved",
            Self::Declined => "declined",
            Self::Dismissed => "dismissed",
            Self::NobodyToAsk(_) => "nobody-to-ask",
        }
    }

    /// Why the request is refused, unless it is approved.
    pub fn refusal(&self) -> Option<String> {
        const NOBODY: &str = "it needs approval, and there is nobody to ask";
        match self {
            Self::Approved => None,
            Self::Declined => Some("the user declined".into()),
            Self::Dismissed => Some("the user dismissed the question".into()),
            Self::NobodyToAsk(None) => Some(NOBODY.into()),
            Self::NobodyToAsk(Some(cause)) => Some(format!("{NOBODY}. {cause}")),
        }
    }
}

/// One round of questions for a gateway's caller.
pub(crate) struct Questions {
    pub asked: InputRequiredResult,
    /// How many bytes of the server's are kept until the answers come.
    pub held_bytes: usize,
    /// Takes the JSON text of an object, or the reason why no answer will come.
    pub answers: oneshot::Sender<Result<String, String>>,
}

/// A gateway's caller, as the party to one request that it has made.
pub(crate) struct Relay {
    /// The caller's principal, or empty if that is not known.
    pub principal: String,
    /// Whether other people may be that principal too, as over HTTP with no authorization.
    pub is_anybody: bool,
    /// Whether the caller reaches the gateway over HTTP, and so may be far from its machine.
    pub is_remote: bool,
    /// Whether the request's method lets a server ask.
    pub can_be_asked: bool,
    pub log_level: Option<LogLevel>,
    wants_progress: bool,
    held_bytes: AtomicUsize,
    can: ClientCapabilities,
    questions: mpsc::Sender<Questions>,
    notices: mpsc::Sender<(String, String)>,
}

/// The caller's end of a relay.
pub(crate) struct Inbox {
    pub questions: mpsc::Receiver<Questions>,
    /// The method and the parameters of each notification.
    pub notices: mpsc::Receiver<(String, String)>,
}

impl Relay {
    pub fn new(ctx: &Context) -> (Arc<Self>, Inbox) {
        let request = ctx.request();
        let mut can = request.client_capabilities().clone();
        if !can.has_forms() && ctx.asks_in_browser() {
            can = can.with_forms();
        }
        let ((ask, questions), (tell, notices)) = (mpsc::channel(1), mpsc::channel(MOST_NOTICES));
        let relay = Self {
            principal: request.caller().map(|it| it.principal().to_owned()).unwrap_or_default(),
            is_anybody: request.caller().is_none() && request.is_http(),
            is_remote: request.is_http(),
            can_be_asked: matches!(
                request.method(),
                method::CALL_TOOL | method::READ_RESOURCE | method::GET_PROMPT
            ),
            log_level: request.log_level(),
            wants_progress: request.meta(meta::PROGRESS_TOKEN).is_some(),
            can,
            held_bytes: AtomicUsize::new(0),
            questions: ask,
            notices: tell,
        };
        (Arc::new(relay), Inbox { questions, notices })
    }

    /// Says how large the server's message is that the request keeps while the caller is asked.
    pub fn hold(&self, bytes: usize) {
        self.held_bytes.store(bytes, Relaxed);
    }

    pub async fn ask(&self, asked: InputRequiredResult) -> Result<String, RpcError> {
        let (answers, answered) = oneshot::channel();
        let held_bytes = self.held_bytes.load(Relaxed);
        let _ = self.questions.send(Questions { asked, held_bytes, answers }).await;
        answered.await.unwrap_or_else(|_| Err(NO_ANSWER.to_owned())).map_err(RpcError::internal)
    }

    pub fn shows_forms(&self) -> bool {
        self.can.has_forms()
    }

    pub fn can_answer(&self, question: &InputRequest) -> bool {
        self.can_be_asked
            && match question {
                InputRequest::Elicit(question) if question.is_url() => self.can.has_urls(),
                InputRequest::Elicit(_) => self.can.has_forms(),
                InputRequest::Sample(_) => self.can.sampling.is_some(),
                _ => self.can.roots.is_some(),
            }
    }

    async fn ask_one(&self, question: InputRequest) -> Result<Value, RpcError> {
        if !self.can_answer(&question) {
            let mut refusal = RpcError::method_not_found(question.method());
            if let InputRequest::Elicit(question) = &question {
                refusal.message = format!(
                    "The client does not support elicitation, so it cannot show the question {}",
                    quote(&question.message)
                );
            }
            return Err(refusal);
        }
        let answers = self.ask(InputRequiredResult::new().ask(KEY, question)).await?;
        let answer =
            json::member(&answers, KEY).and_then(|answer| serde_json::from_str(answer).ok());
        answer.ok_or_else(|| RpcError::internal(NO_ANSWER))
    }

    /// Asks in the gateway's own voice.
    pub async fn confirm(&self, message: String) -> Consent {
        match self.ask_one(ElicitParams::confirmation(message).into()).await {
            Ok(answer) if is_yes(&answer) => Consent::Approved,
            Ok(answer) if answer["action"] == "decline" => Consent::Declined,
            Ok(_) => Consent::Dismissed,
            Err(error) => Consent::NobodyToAsk(Some(error.message)),
        }
    }
}

impl Party for Relay {
    fn capabilities(&self) -> ClientCapabilities {
        self.can.clone()
    }

    fn answer<'a>(
        &'a self,
        server: &'a str,
        mut question: InputRequest,
    ) -> BoxFuture<'a, Result<Value, RpcError>> {
        name_the_asker(server, &mut question);
        Box::pin(self.ask_one(question))
    }

    fn notice(&self, _: &str, method: &str, params: &str) {
        if params.len() <= LARGEST_NOTICE {
            let _ = self.notices.try_send((method.to_owned(), params.to_owned()));
        }
    }

    fn progress(self: Arc<Self>, _: &str) -> Option<OnProgress> {
        self.wants_progress.then(|| -> OnProgress {
            Box::new(move |report| self.notice("", method::PROGRESS, &json!(report).to_string()))
        })
    }

    fn relay(&self) -> Option<&Relay> {
        Some(self)
    }
}
