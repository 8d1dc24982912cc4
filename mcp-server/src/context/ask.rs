//! Questions for the client.

use mcplane_core::types::{
    CreateMessageParams, CreateMessageResult, ElicitAction, ElicitMode, ElicitParams, ElicitResult,
    InputRequest, JsonObject, ListRootsResult, Root,
};
use mcplane_runtime::task::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Context, Form, MayAsk};
use crate::{
    ContextError,
    replay::{self, Round},
    schema::{self, Checker},
};

/// What the user made of a question.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer<T> {
    /// They agreed, or filled in the form.
    Accepted(T),
    /// They refused.
    Declined,
    /// They dismissed it without choosing.
    Cancelled,
}

impl<T> Answer<T> {
    /// What was accepted, if anything.
    pub fn accepted(self) -> Option<T> {
        if let Self::Accepted(value) = self { Some(value) } else { None }
    }
}

/// Reads an answer; `None` if it does not fit, and the question must be put again.
type Reader<T> = Box<dyn FnOnce(Value) -> Option<T> + Send>;

/// A question that is put when it is awaited. Join several to put them in one round.
///
/// If the client cannot be asked it, the call ends with an error and the handler goes no further.
#[must_use = "a question is put only when it is awaited"]
pub struct Question<'a, T> {
    round: &'a Round,
    request: InputRequest,
    key: Option<String>,
    read: Result<Reader<T>, ContextError>,
    /// Whether an answer is an approval, which may act only once.
    approves: fn(&T) -> bool,
}

impl<T> Question<'_, T> {
    /// Names the question in the exchange. By default its key is made from its contents.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = Some(key.into());
        self
    }
}

impl<'a, T: Send + 'static> IntoFuture for Question<'a, T> {
    type Output = Result<T, ContextError>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { round, request, key, read, approves } = self;
        Box::pin(async move {
            let digest = replay::digest(&request);
            let (key, answer) = round.recall(key.unwrap_or_else(|| digest.clone()), &digest);
            let Some(answer) = answer.and_then(read?) else {
                return Err(round.ask(key, digest, request).await);
            };
            // Claimed here too, so that a handler that never commits still acts once.
            if approves(&answer) {
                round.claim().await?;
            }
            Ok(answer)
        })
    }
}

impl<T> std::fmt::Debug for Question<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Question").field("method", &self.request.method()).finish_non_exhaustive()
    }
}

fn decode<T: DeserializeOwned>(answer: Value) -> Option<T> {
    serde_json::from_value(answer).ok()
}

/// Reads what the user did, and with `fields` what they filled in.
fn outcome<T>(answer: Value, fields: impl FnOnce(JsonObject) -> Option<T>) -> Option<Answer<T>> {
    let answer: ElicitResult = decode(answer)?;
    match answer.action {
        ElicitAction::Accept => fields(answer.content.unwrap_or_default()).map(Answer::Accepted),
        ElicitAction::Decline => Some(Answer::Declined),
        _ => Some(Answer::Cancelled),
    }
}

impl<Stage> Context<Stage> {
    fn question<T>(
        &self,
        request: impl Into<InputRequest>,
        read: impl FnOnce(Value) -> Option<T> + Send + 'static,
    ) -> Question<'_, T> {
        let (round, request) = (&*self.round, request.into());
        Question { round, request, key: None, read: Ok(Box::new(read)), approves: |_| false }
    }

    fn form<T: 'static>(
        &self,
        message: String,
        schema: JsonObject,
        read: fn(Value) -> Option<T>,
    ) -> Question<'_, Answer<T>> {
        let checker = Checker::new(&schema.clone().into());
        let mut question =
            self.question(ElicitParams::new(message).requested_schema(schema), |_| None);
        question.read = match checker {
            Err(obstacle) => Err(ContextError::internal(format!("a form is unusable: {obstacle}"))),
            Ok(checker) => Ok(Box::new(move |answer| {
                outcome(answer, |fields| {
                    let mut fields = Value::from(fields);
                    let size = fields.to_string().len();
                    checker.admit(&mut fields, size).is_empty().then(|| read(fields))?
                })
            })),
        };
        Question { approves: |answer| matches!(answer, Answer::Accepted(_)), ..question }
    }

    /// Asks the user to approve something. Say all that matters in `message`: the approval covers
    /// those words and no others.
    pub fn confirm(&self, message: impl Into<String>) -> Question<'_, bool>
    where
        Stage: MayAsk,
    {
        let params = ElicitParams::confirmation(message);
        let read = |answer| Some(outcome(answer, |_| Some(()))? == Answer::Accepted(()));
        Question { approves: |approved| *approved, ..self.question(params, read) }
    }

    /// Asks the user to fill in a form. Never ask for a secret in one.
    pub fn elicit<F: Form>(&self, message: impl Into<String>) -> Question<'_, Answer<F>>
    where
        Stage: MayAsk,
    {
        let schema = schema::form::derive(schema::shape::source::<F::Fields>());
        self.form(message.into(), schema, |fields| decode(fields).map(F::from_fields))
    }

    /// Like [`elicit`](Self::elicit), for a form whose fields are known only at run time.
    pub fn elicit_with_schema(
        &self,
        message: impl Into<String>,
        schema: JsonObject,
    ) -> Question<'_, Answer<JsonObject>>
    where
        Stage: MayAsk,
    {
        self.form(message.into(), schema, decode)
    }

    /// Asks the user to visit a page. Acceptance is consent to go there, not proof that they did.
    pub fn elicit_url(
        &self,
        message: impl Into<String>,
        url: impl Into<String>,
    ) -> Question<'_, Answer<()>>
    where
        Stage: MayAsk,
    {
        let params = ElicitParams::new(message).mode(ElicitMode::URL).url(url);
        self.question(params, |answer| outcome(answer, |_| Some(())))
    }

    /// Asks the client's model for a completion.
    pub fn sample(&self, params: CreateMessageParams) -> Question<'_, CreateMessageResult>
    where
        Stage: MayAsk,
    {
        self.question(params, decode)
    }

    /// Asks which folders the client works in.
    pub fn roots(&self) -> Question<'_, Vec<Root>>
    where
        Stage: MayAsk,
    {
        let read = |answer| decode(answer).map(|list: ListRootsResult| list.roots);
        self.question(InputRequest::Roots(JsonObject::new()), read)
    }
}
