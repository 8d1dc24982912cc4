//! What a handler can do besides return.

mod question;

use std::{fmt, marker::PhantomData, sync::Arc};

use mcplane_core::{
    json::RawObject,
    jsonrpc::{Field, encode},
    method,
    types::{Change, JsonObject, LogLevel, LogMessage, Progress, RequestId},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::question::{Answer, Choice, Form, FormField, Question};
use crate::{Caller, ContextError, Request, replay::Round, state::Need};

/// In an outbox, this stands for the end of the connection and not of the stream.
#[cfg(feature = "http")]
pub(crate) const HANG_UP: &[u8] = b"";

/// Lets a handler ask questions, report progress, and see who calls it. Take it as a parameter.
///
/// A question looks like a pause, but it is a restart: when the answer comes, the handler runs
/// again from its start, and this time the question returns at once. Each run is called a *round*.
/// A handler should therefore read, then ask, and only then act.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// use mcplane::{Era, prelude::*, testing};
///
/// /// Count the rounds of a call.
/// #[tool]
/// async fn rounds(ctx: Context, runs: &AtomicU32) -> Result<u32> {
///     runs.fetch_add(1, Relaxed); // This runs before the question, and again after the answer.
///     ctx.approve("Go on?").await?;
///     Ok(runs.load(Relaxed)) // This runs once.
/// }
///
/// let server = Server::builder("demo", "1.0.0").state(AtomicU32::new(0)).mount(routes![rounds]);
/// let (client, user) = testing::connect(&server.build()?, Era::Modern).await;
/// user.accept();
/// assert_eq!(client.call::<u32>("rounds", ()).await?, 2);
/// # Ok(()) }
/// ```
///
/// To *commit* is to say that the asking is over and the acting begins. [`approve`](Self::approve)
/// asks one question and commits. After any other questions, call [`commit`](Self::commit)
/// yourself.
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

/// A number for [`Context::progress`]: any type that converts into an `f64`, or an `i64`, `isize`,
/// `u64` or `usize`. `Kind` only keeps the implementations for those two groups apart.
#[diagnostic::on_unimplemented(message = "progress is counted in numbers, and `{Self}` is none")]
pub trait Amount<Kind> {
    /// The number.
    fn amount(self) -> f64;
}

#[diagnostic::do_not_recommend]
impl<T: Into<f64>> Amount<f64> for T {
    fn amount(self) -> f64 {
        self.into()
    }
}

macro_rules! wide_amounts {
    ($($wide:ty),*) => {$(
        impl Amount<usize> for $wide {
            fn amount(self) -> f64 {
                self as f64
            }
        }
    )*};
}

wide_amounts!(i64, isize, u64, usize);

impl Context {
    pub(crate) fn new(round: Arc<Round>) -> Self {
        Self { round, stage: PhantomData }
    }

    /// Says that the handler has asked its last question and is about to act. The context that it
    /// returns cannot ask.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Era, prelude::*, testing};
    ///
    /// /// Delete the old logs that the user chooses.
    /// #[tool(destructive)]
    /// async fn clean(ctx: Context) -> Result<String> {
    ///     let mut chosen = Vec::new();
    ///     for file in ["may.log", "june.log"] {
    ///         if ctx.confirm(format!("Delete {file}?")).await? {
    ///             chosen.push(file);
    ///         }
    ///     }
    ///     ctx.commit().await?;
    ///     // Delete the files here. Inside the loop, each round would delete them again.
    ///     Ok(format!("Deleted {}.", chosen.join(", ")))
    /// }
    ///
    /// let server = Server::builder("logs", "1.0.0").mount(routes![clean]).build()?;
    /// let (client, user) = testing::connect(&server, Era::Modern).await;
    /// user.accept().decline();
    /// assert_eq!(client.call::<String>("clean", ()).await?, "Deleted may.log.");
    /// # Ok(()) }
    /// ```
    ///
    /// It fails if the same answers have been acted on before, as when a client sends them twice.
    /// Once the handler has committed, a cancellation or a lost connection does not stop it. It
    /// runs to its end, within `Limits::commit_time`.
    pub async fn commit(self) -> Result<Context<Committed>, ContextError> {
        self.round.commit().await?;
        Ok(Context { round: self.round, stage: PhantomData })
    }

    /// Runs `step` in the first round that reaches it, and returns the recorded result in later
    /// rounds.
    ///
    /// Use it for a value that must not differ between rounds, such as a quote or a time.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    ///
    /// use mcplane::{Era, prelude::*, testing};
    ///
    /// /// Buy a ticket. The price rises each time that it is looked up.
    /// #[tool]
    /// async fn buy(ctx: Context, market: &AtomicU32) -> Result<u32> {
    ///     let look_up = async { Ok::<_, Error>(market.fetch_add(5, Relaxed)) };
    ///     let price = ctx.once("price", look_up).await?;
    ///     ctx.approve(format!("Pay ${price}?")).await?;
    ///     Ok(price)
    /// }
    ///
    /// let server = Server::builder("tickets", "1.0.0").state(AtomicU32::new(40)).mount(routes![buy]);
    /// let (client, user) = testing::connect(&server.build()?, Era::Modern).await;
    /// user.accept();
    /// assert_eq!(client.call::<u32>("buy", ()).await?, 40);
    /// # Ok(()) }
    /// ```
    ///
    /// Each step needs a name of its own. A step that fails is not recorded, and a step cannot ask
    /// questions.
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
    /// It was encrypted on its way, so the client has neither read nor changed it.
    pub fn request_state(&self) -> Option<String> {
        self.round.raw_input().1
    }
}

impl Context<Committed> {
    /// An unguessable key that stays the same if the client sends this approval again. Pass it to a
    /// service that takes idempotency keys, so that the action happens only once there too.
    pub fn idempotency_key(&self) -> &str {
        self.round.call_id()
    }
}

impl<Stage> Context<Stage> {
    /// The request that is being served.
    pub fn request(&self) -> &Request {
        &self.round.request
    }

    /// The server, for adding and removing routes.
    pub fn server(&self) -> crate::Server {
        self.round.server.clone()
    }

    /// Who makes the request: its subject, scopes and claims. There is none on stdio.
    pub fn caller(&self) -> Option<&Caller> {
        self.request().caller()
    }

    /// The server's state of type `T`. A `&T` parameter is the same, and is checked at `build()`.
    pub fn state<T: ?Sized + Send + Sync + 'static>(&self) -> Result<Arc<T>, ContextError> {
        let missing = || ContextError::internal(Need::of::<T>().advice());
        self.round.shared().state.get().ok_or_else(missing)
    }

    /// Whether the caller has stopped waiting for this run. The server cannot stop a handler that
    /// is not `async`, so a long one should check this from time to time.
    pub fn is_cancelled(&self) -> bool {
        self.round.is_over()
    }

    /// Reports that `done` of `total` is done, if the client has asked for progress.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Era, prelude::*, testing};
    ///
    /// /// Import three files.
    /// #[tool]
    /// async fn import(ctx: Context) {
    ///     let files = ["a.csv", "b.csv", "c.csv"];
    ///     for (index, _file) in files.iter().enumerate() {
    ///         ctx.progress(index + 1, files.len()).await;
    ///     }
    /// }
    ///
    /// let server = Server::builder("data", "1.0.0").mount(routes![import]).build()?;
    /// let (client, _) = testing::connect(&server, Era::Modern).await;
    /// let (seen, reports) = std::sync::mpsc::channel();
    /// client.call_tool("import", ()).on_progress(move |it| seen.send(it.progress).unwrap()).await?;
    /// assert_eq!(Vec::from_iter(reports.try_iter()), [1.0, 2.0, 3.0]);
    /// # Ok(()) }
    /// ```
    ///
    /// Each of the two may be an integer or a float. Give 0 for a total that is not known. A report
    /// is sent only if `done` is greater than in the last one.
    pub async fn progress<D, T>(&self, done: impl Amount<D>, total: impl Amount<T>) {
        self.report(done.amount(), total.amount(), None).await;
    }

    /// Like [`progress`](Self::progress), with a message that says what is happening.
    pub async fn progress_with<D, T>(
        &self,
        done: impl Amount<D>,
        total: impl Amount<T>,
        message: impl Into<String>,
    ) {
        self.report(done.amount(), total.amount(), Some(message.into())).await;
    }

    async fn report(&self, done: f64, total: f64, message: Option<String>) {
        if !done.is_finite() || !self.round.advance(done) {
            return;
        }
        let (total, token) =
            (total.is_normal().then_some(total), self.request().field(Field::ProgressToken));
        if self.round.supervisor.get().is_none() && self.round.is_committed() {
            // A task that starts at the commit takes the call over when the handler next waits.
            tokio::task::yield_now().await;
        }
        if let Some(supervisor) = self.round.supervisor.get() {
            if self.round.is_live() {
                supervisor.progress(done, total, message).await;
            }
        } else if let Some(token) = token.and_then(RequestId::from_raw) {
            let mut progress = Progress::new(token, done);
            (progress.total, progress.message) = (total, message);
            self.send(encode::notification(method::PROGRESS, &progress)).await;
        }
    }

    /// Sends the client a notification of your own, such as an extension's, while it waits for the
    /// response to this request. `params` is a struct, a `json!` object or `()`.
    ///
    /// Like a log, it is not sent again when a handler is replayed. It fails in a task, whose client
    /// is no longer listening.
    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<(), ContextError> {
        let refuse = |cause: &dyn fmt::Display| {
            ContextError::internal(format!("the notification `{method}` cannot be sent: {cause}"))
        };
        if let Some(keeper) = method::reserved_by(method) {
            return Err(refuse(&format_args!("its name is reserved by {keeper}")));
        }
        if self.round.supervisor.get().is_some() {
            return Err(refuse(&"a task can only report progress"));
        }
        let params = crate::response::object(&params).map_err(|error| refuse(&error))?;
        self.send(encode::notification(method, &params)).await;
        Ok(())
    }

    /// Sends the client a log message, if it wants this level. Never log a secret.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Era, prelude::*, testing};
    ///
    /// /// Back the database up.
    /// #[tool]
    /// async fn backup(ctx: Context) {
    ///     ctx.log(LogLevel::Warning, "The disk is nearly full.").await;
    /// }
    ///
    /// let server = Server::builder("db", "1.0.0").mount(routes![backup]).build()?;
    /// let (client, user) = testing::connect(&server, Era::Modern).await;
    /// client.call_tool("backup", ()).await?;
    /// assert_eq!(user.logs()[0].data, "The disk is nearly full.");
    /// # Ok(()) }
    /// ```
    pub async fn log(&self, level: LogLevel, data: impl Into<Value>) {
        if self.request().call.terms.log_level.is_some_and(|lowest| level >= lowest) {
            self.send(encode::notification(method::LOG, &LogMessage::new(level, data))).await;
        }
    }

    /// Passes on a notification that another server has sent for this request, with `params` as JSON
    /// text. Progress gets this request's token, and a log is sent only if the client wants its level.
    /// Any other notification of the protocol's own is not sent, nor is one that is malformed.
    pub async fn forward(&self, method: &str, params: &str) {
        let params = params.replace(['\n', '\r'], "");
        let Ok(mut params) = RawObject::parse(&params) else { return };
        let is_wanted = match method {
            method::PROGRESS => {
                let token = self.request().field(Field::ProgressToken);
                let done = params.get("progress").and_then(|done| done.parse().ok());
                token.inspect(|token| params.set("progressToken", token)).is_some()
                    && done.is_some_and(|done| self.round.advance(done))
            }
            method::LOG => {
                let level =
                    params.get("level").and_then(|it| serde_json::from_str::<LogLevel>(it).ok());
                self.request().log_level().is_some_and(|lowest| level >= Some(lowest))
            }
            other => method::reserved_by(other).is_none(),
        };
        if is_wanted {
            self.send(encode::call(None, method, |out| out.extend(params.to_string().bytes())))
                .await;
        }
    }

    async fn send(&self, message: Vec<u8>) {
        let outbox = self.request().call.peer.outbox();
        outbox.room().await;
        if self.round.is_live() && self.round.supervisor.get().is_none() {
            outbox.push(message);
        }
    }

    /// Closes the HTTP connection of a call that will run for a long time. The client reconnects to
    /// get the rest. Only the revision 2025-11-25 supports that, and in any other this does
    /// nothing.
    #[cfg(feature = "http")]
    pub async fn release_connection(&self) {
        if self.request().is_http() && self.request().call.terms.can_hang_up {
            self.send(HANG_UP.into()).await;
        }
    }

    /// Tells every client that watches `uri` that its contents have changed.
    pub async fn resource_updated(&self, uri: impl Into<String>) {
        self.round.shared().publish(&Change::Resource(uri.into()));
    }
}

impl<Stage> fmt::Debug for Context<Stage> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("request", self.request()).finish_non_exhaustive()
    }
}
