//! Questions for the client, and the forms that a user fills in.

use std::collections::{BTreeSet, HashSet};

use mcplane_core::types::{
    CreateMessageParams, CreateMessageResult, ElicitAction, ElicitMode, ElicitParams, ElicitResult,
    InputRequest, JsonObject, ListRootsResult, Root,
};
use mcplane_runtime::task::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Committed, Context, MayAsk};
use crate::{
    ContextError,
    replay::{self, Round},
    schema,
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

/// Reads an answer, or says why it does not fit, so that the question must be put again.
type Reader<T> = Box<dyn FnOnce(Value) -> Result<T, String> + Send>;

/// A question that is put when it is awaited. Join several to put them in one round.
///
/// If the client cannot be asked it, the call ends with an error and the handler goes no further.
#[must_use = "a question is put only when it is awaited"]
pub struct Question<'a, T> {
    round: &'a Round,
    request: InputRequest,
    key: Option<String>,
    read: Result<Reader<T>, ContextError>,
    /// Whether an answer is anything but a refusal.
    agrees: fn(&T) -> bool,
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
        let Self { round, mut request, key, read, agrees } = self;
        Box::pin(async move {
            let (digest, read) = (replay::digest(&request), read?);
            let (key, answer) = round.recall(key.unwrap_or_else(|| digest.clone()), &digest);
            match (answer.map(read), &mut request) {
                (Some(Ok(answer)), _) => {
                    return round.spend_answers(agrees(&answer)).await.map(|()| answer);
                }
                // The digest stays that of the question as it was first put.
                (Some(Err(reason)), InputRequest::Elicit(params)) => {
                    params.message += &format!("\n\n{reason}")
                }
                _ => {}
            }
            Err(round.ask(key, digest, request).await)
        })
    }
}

impl<T> std::fmt::Debug for Question<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Question").field("method", &self.request.method()).finish_non_exhaustive()
    }
}

const UNFIT: &str = "The last answer could not be used";

fn decode<T: DeserializeOwned>(answer: Value) -> Result<T, String> {
    schema::read(answer).map_err(|unreadable| schema::report(UNFIT, &[unreadable.into()]))
}

/// Reads what the user did, and with `fields` what they filled in.
fn outcome<T>(
    answer: Value,
    fields: impl FnOnce(JsonObject) -> Result<T, String>,
) -> Result<Answer<T>, String> {
    let answer: ElicitResult = decode(answer)?;
    match answer.action {
        ElicitAction::Accept => fields(answer.content.unwrap_or_default()).map(Answer::Accepted),
        ElicitAction::Decline => Ok(Answer::Declined),
        _ => Ok(Answer::Cancelled),
    }
}

fn is_accepted<T>(answer: &Answer<T>) -> bool {
    matches!(answer, Answer::Accepted(_))
}

impl<Stage> Context<Stage> {
    fn question<T>(
        &self,
        request: impl Into<InputRequest>,
        read: impl FnOnce(Value) -> Result<T, String> + Send + 'static,
    ) -> Question<'_, T> {
        let (round, request) = (&*self.round, request.into());
        Question { round, request, key: None, read: Ok(Box::new(read)), agrees: |_| true }
    }

    fn form<T: 'static>(
        &self,
        message: String,
        schema: Result<JsonObject, String>,
        read: fn(Value) -> Result<T, String>,
    ) -> Question<'_, Answer<T>> {
        let read: Result<Reader<_>, _> = match schema
            .clone()
            .and_then(|it| schema::form::Checker::new(&it))
        {
            Err(obstacle) => Err(ContextError::internal(format!("a form is unusable: {obstacle}"))),
            Ok(checker) => Ok(Box::new(move |answer| {
                outcome(answer, |fields| {
                    read(checker.admit(fields).map_err(|it| schema::report(UNFIT, &it))?)
                })
            })),
        };
        let request =
            ElicitParams::new(message).requested_schema(schema.unwrap_or_default()).into();
        Question { round: &self.round, request, key: None, read, agrees: is_accepted }
    }

    /// Asks the user to approve an action, and [commits](Context::commit) if they do. If they do not,
    /// it fails, and `?` tells the caller so in a tool error.
    ///
    /// The handler runs again from its start when the answer comes, so act only after this line.
    /// Say all that matters in `message`: the approval covers those words and no others.
    ///
    /// ```
    /// # use mcplane_server::{Context, Result};
    /// async fn refund(ctx: Context) -> Result<String> {
    ///     let ctx = ctx.approve("Refund $5?").await?;
    ///     Ok(format!("Refunded under the key {}.", ctx.idempotency_key()))
    /// }
    /// ```
    #[must_use = "the user is asked only when this is awaited"]
    pub fn approve(
        self,
        message: impl Into<String>,
    ) -> BoxFuture<'static, Result<Context<Committed>, ContextError>>
    where
        Stage: MayAsk,
    {
        let (ctx, message) = (Context::new(self.round), message.into());
        Box::pin(async move {
            if !ctx.confirm(message).await? {
                return Err(ContextError::refusal("The user declined, so nothing was done."));
            }
            ctx.commit().await
        })
    }

    /// Asks the user a question of yes or no. To ask before an action, use [`approve`](Self::approve).
    pub fn confirm(&self, message: impl Into<String>) -> Question<'_, bool>
    where
        Stage: MayAsk,
    {
        let params = ElicitParams::confirmation(message);
        let read = |answer| outcome(answer, |_| Ok(())).map(|answer| is_accepted(&answer));
        Question { agrees: |approved| *approved, ..self.question(params, read) }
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
        self.form(message.into(), Ok(schema), decode)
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
        Question {
            agrees: is_accepted,
            ..self.question(params, |answer| outcome(answer, |_| Ok(())))
        }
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

/// A struct that [`Context::elicit`](crate::Context::elicit) can ask the user for. Derive it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a form",
    note = "ask for a struct with `#[derive(Form)]`"
)]
pub trait Form: Sized + Send + 'static {
    /// The same fields, with the impls that describe and read them.
    #[doc(hidden)]
    type Fields: DeserializeOwned + JsonSchema;

    #[doc(hidden)]
    fn from_fields(fields: Self::Fields) -> Self;
}

/// A type that one field of a form can hold.
#[diagnostic::on_unimplemented(
    message = "a form cannot carry a field of type `{Self}`",
    label = "forms are flat",
    note = "use `String`, a number, `bool`, a type that parses from text such as a date, a unit enum \
            with `#[derive(Form)]`, a `Vec` of such an enum, or an `Option` of those"
)]
pub trait FormField {}

/// A unit enum that a form can offer.
#[diagnostic::on_unimplemented(
    message = "a form cannot carry a list of `{Self}`",
    label = "a list in a form is a multiple choice",
    note = "use a `Vec` of a unit enum with `#[derive(Form)]`"
)]
pub trait Choice {}

macro_rules! fields {
    ($($plain:ty),*) => {$(#[diagnostic::do_not_recommend] impl FormField for $plain {})*};
}

fields!(String, char, bool, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl<T: FormField> FormField for Option<T> {}
impl<T: Choice> FormField for Vec<T> {}
impl<T: Choice> FormField for BTreeSet<T> {}
impl<T: Choice> FormField for HashSet<T> {}
