//! What a handler can do besides return.

mod ask;
mod form;

use std::{fmt, marker::PhantomData, sync::Arc};

use mcplane_core::{
    jsonrpc::{Field, encode},
    method,
    types::{Change, JsonObject, LogLevel, LogMessage, Progress, RequestId},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::{
    ask::{Answer, Question},
    form::{Choice, Form, FormField},
};
use crate::{Caller, ContextError, Request, replay::Round, state::Need};

/// In an outbox, this stands for the end of the connection and not of the stream.
#[cfg(feature = "http")]
pub(crate) const HANG_UP: &[u8] = b"";

/// A handler's link to its caller and its server.
///
/// A handler that asks a question is run again from its start once the answer has come, so read,
/// ask, and only then act. [`commit`](Self::commit) is the line between asking and acting.
pub struct Context<Stage = Asking> {
    pub(crate) round: Arc<Round>,
    stage: PhantomData<Stage>,
}

/// The stage of a [`Context`] that may still ask.
#[derive(Debug)]
pub enum Asking {}

/// The stage of a [`Context`] after [`commit`](Context::commit).
#[derive(Debug)]
pub enum Committed {}

/// The stage in which a [`Context`] may ask.
#[diagnostic::on_unimplemented(
    message = "a handler cannot ask after `commit`",
    label = "this context has committed",
    note = "a question runs the handler again from its start, which would repeat the action",
    note = "move the question above `ctx.commit()`"
)]
pub trait MayAsk: sealed::Sealed {}

impl MayAsk for Asking {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Asking {}
}

impl Context {
    pub(crate) fn new(round: Arc<Round>) -> Self {
        Self { round, stage: PhantomData }
    }

    /// Ends the asking and begins the acting.
    ///
    /// It fails if the same approval has acted before. From here on a cancellation or disconnect
    /// does not drop the handler: it runs to its end, within `Limits::commit_time`.
    pub async fn commit(self) -> Result<Context<Committed>, ContextError> {
        self.round.commit().await?;
        Ok(Context { round: self.round, stage: PhantomData })
    }

    /// Runs `step` in the first round that reaches it, and gives its result again in later ones.
    ///
    /// Use it for what must not differ between rounds, such as a quote or a time. Each step needs
    /// a name of its own. One that fails is not recorded, and a step cannot ask.
    pub async fn once<T, E>(
        &self,
        name: &str,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<ContextError>,
    {
        let unfit =
            |error| ContextError::internal(format!("the step `{name}` is not JSON: {error}"));
        match self.round.step(name)? {
            Ok(recorded) => Ok(serde_json::from_value(recorded).map_err(unfit)?),
            Err(running) => {
                let value = running.run(step).await?;
                running.record(serde_json::to_value(&value).map_err(unfit)?);
                Ok(value)
            }
        }
    }

    /// The answers that came with this round, for a handler that asks with
    /// [`Error::input_required`](crate::Error::input_required). The client may have made them up.
    pub fn input_responses(&self) -> JsonObject {
        self.round.raw_input().0
    }

    /// The state that the handler gave to [`Error::input_required`](crate::Error::input_required).
    /// It was sealed on its way, so the client has neither read nor changed it.
    pub fn request_state(&self) -> Option<String> {
        self.round.raw_input().1
    }
}

impl Context<Committed> {
    /// An unguessable key that is the same for every resend of this approval. Pass it to a system
    /// that takes one, and the action happens once there too.
    pub fn idempotency_key(&self) -> &str {
        self.round.call_id()
    }
}

impl<Stage> Context<Stage> {
    /// The request that is being served.
    pub fn request(&self) -> &Request {
        &self.round.request
    }

    /// Who makes the request: its subject, scopes and claims. There is none on stdio.
    pub fn caller(&self) -> Option<&Caller> {
        self.request().caller()
    }

    /// The server's state of type `T`. A `&T` parameter is the same, and is checked at `build()`.
    pub fn state<T: ?Sized + Send + Sync + 'static>(&self) -> Result<Arc<T>, ContextError> {
        let missing = || ContextError::internal(Need::of::<T>().advice());
        self.round.shared.state.get().ok_or_else(missing)
    }

    /// Whether nobody waits for this run any more. A plain `fn` cannot be stopped, so it may look.
    pub fn is_cancelled(&self) -> bool {
        self.round.is_over()
    }

    /// Reports that `done` of `total` is done, if the client asked for progress. Give 0 for a
    /// total that is not known. A value no greater than the last is not sent.
    pub async fn progress(&self, done: impl Into<f64>, total: impl Into<f64>) {
        self.report(done.into(), total.into(), None).await;
    }

    /// Like [`progress`](Self::progress), with words for what is happening.
    pub async fn progress_with(
        &self,
        done: impl Into<f64>,
        total: impl Into<f64>,
        message: impl Into<String>,
    ) {
        self.report(done.into(), total.into(), Some(message.into())).await;
    }

    async fn report(&self, done: f64, total: f64, message: Option<String>) {
        let token = self.request().field(Field::ProgressToken);
        if let Some(token) = token.and_then(RequestId::from_raw)
            && done.is_finite()
            && self.round.advance(done)
        {
            let mut progress = Progress::new(token, done);
            (progress.total, progress.message) = (total.is_normal().then_some(total), message);
            self.notify(encode::notification(method::PROGRESS, &progress)).await;
        }
    }

    /// Sends the client a log, if it wants this level. Never log a secret.
    pub async fn log(&self, level: LogLevel, data: impl Into<Value>) {
        if self.request().call.terms.log_level.is_some_and(|lowest| level >= lowest) {
            self.notify(encode::notification(method::LOG, &LogMessage::new(level, data))).await;
        }
    }

    async fn notify(&self, message: Vec<u8>) {
        let outbox = self.request().call.peer.outbox();
        outbox.room().await;
        if self.round.is_live() {
            outbox.push(message);
        }
    }

    /// Closes the HTTP connection of a call that has long to run. The client comes back for the rest.
    /// Only 2025-11-25 provides for that; anywhere else this does nothing.
    #[cfg(feature = "http")]
    pub async fn release_connection(&self) {
        if self.request().http().is_some()
            && mcplane_core::wire::has_priming_events(self.request().revision())
        {
            self.notify(HANG_UP.into()).await;
        }
    }

    /// Tells every client that watches `uri` that its contents have changed.
    pub async fn resource_updated(&self, uri: impl Into<String>) {
        self.round.shared.publish(&Change::Resource(uri.into()));
    }
}

impl<Stage> fmt::Debug for Context<Stage> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("request", self.request()).finish_non_exhaustive()
    }
}
