//! What a handler can do besides return.

mod question;

use std::{fmt, marker::PhantomData, sync::Arc};

use mcplane_core::{
    jsonrpc::encode,
    method,
    types::{InputRequiredResult, JsonObject, LogLevel, LogMessage, Progress},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

pub use self::question::{Answer, Choice, Form, FormField, Question};
use crate::{Announced, Caller, ContextError, Request, asking::Round, request::Call, state::Need};

/// In an outbox, this stands for the end of the connection and not of the stream.
#[cfg(feature = "http")]
pub(crate) const HANG_UP: &[u8] = b"";

/// Lets a handler ask questions, report progress, and see who calls it. Take it as a parameter.
///
/// A question pauses the handler, which goes on from that line when the answer comes.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, prelude::*, testing};
///
/// /// Pay each bill that the user confirms.
/// #[tool(destructive)]
/// async fn pay_bills(ctx: Context) -> Result<String> {
///     let mut paid = Vec::new();
///     for bill in ["water", "power", "rent"] {
///         if ctx.confirm(format!("Pay the {bill} bill?")).await? {
///             paid.push(bill); // Pay it here.
///         }
///     }
///     Ok(paid.join(", "))
/// }
///
/// let server = Server::builder("bank", "1.0.0").mount(routes![pay_bills]).build()?;
/// let (client, user) = testing::connect(&server, Era::Modern).await;
/// user.accept().decline().accept();
/// assert_eq!(client.call::<String>("pay_bills", ()).await?, "water, rent");
/// # Ok(()) }
/// ```
///
/// Once the user has said yes, the handler runs to its next question or its end, whatever the client
/// does.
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
    note = "move the question above `ctx.commit()`, or use `ctx.confirm(…)`, which does not commit"
)]
pub trait MayAsk: sealed::Sealed {}

impl MayAsk for Asking {}

mod sealed {
    pub trait Sealed {}
    impl Sealed for super::Asking {}
}

/// A number for [`Context::progress`], which is an integer or a float.
#[diagnostic::on_unimplemented(message = "progress is counted in numbers, and `{Self}` is none")]
pub trait Amount {
    /// The number.
    fn amount(self) -> f64;
}

macro_rules! amounts {
    ($($number:ty),*) => {$(
        #[diagnostic::do_not_recommend]
        impl Amount for $number {
            fn amount(self) -> f64 {
                self as f64
            }
        }
    )*};
}

amounts!(f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl Context {
    /// Has the caller told what `report` says, if the call is given up at a question that gets no answer.
    #[doc(hidden)]
    pub fn tell_if_stopped(&self, report: impl Fn() -> String + Send + Sync + 'static) {
        self.round.tell_if_stopped(Box::new(report));
    }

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
    ///     // Delete the files here.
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
    /// Once the handler has committed, a cancellation or a lost connection does not stop it, even if
    /// it has asked nothing. It runs to its end, within `Limits::task_time`.
    pub async fn commit(&self) -> Result<Context<Committed>, ContextError> {
        self.round.commit().await?;
        Ok(Context { round: self.round.clone(), stage: PhantomData })
    }

    /// Runs `step` in the first round that reaches it, and returns the recorded result in later
    /// rounds.
    ///
    /// A handler that [replays](crate::Route::replay) uses it for a value that must not differ between
    /// rounds, such as a quote or a time.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
    ///
    /// use mcplane::{Era, prelude::*, testing};
    ///
    /// /// Buy a ticket. The price rises each time that it is looked up.
    /// #[tool(replay)]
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
    /// It is a [`step`](Self::step), and follows the same rules.
    pub async fn once<T, E>(
        &self,
        name: &str,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
        E: From<ContextError>,
    {
        self.round.step(name, step).await?
    }

    /// Puts another server's questions to the client, and gives the answers as the JSON text of an
    /// object. It is for a proxy, whose handler pauses here even on a server that replays.
    ///
    /// The `requestState` of `questions` is not sent. `held_bytes` is the size of what the proxy keeps
    /// meanwhile, which counts against `Limits::paused_bytes`. It fails if the answers will not come,
    /// so that the proxy can tell the server that asked.
    pub async fn forward_questions(
        &self,
        questions: InputRequiredResult,
        held_bytes: usize,
    ) -> Result<String, ContextError> {
        self.round.relay(questions.input_requests.unwrap_or_default(), held_bytes).await
    }

    /// Who has sent the last answers, with the rights that they had then.
    #[doc(hidden)]
    pub fn answering_caller(&self) -> Option<Caller> {
        self.round.answering_caller()
    }

    /// Whether the user can be asked to open a page of this server's login, by the client or by a link.
    #[cfg(feature = "login")]
    #[doc(hidden)]
    pub fn can_ask_to_open_page(&self) -> bool {
        let method = self.request().method();
        [method::CALL_TOOL, method::READ_RESOURCE, method::GET_PROMPT].contains(&method)
            && (self.request().client_capabilities().has_urls() || self.asks_in_browser())
    }

    /// Whether a confirmation or a form that the client cannot show is shown in the user's browser.
    pub fn asks_in_browser(&self) -> bool {
        // A task has no result in which a link could reach the user.
        #[cfg(feature = "login")]
        if crate::browser::link::pages_for(&self.round.server, self.request()).is_some() {
            return self.round.supervisor().is_none();
        }
        #[cfg(feature = "browser")]
        return crate::browser::of(&self.round.server, self.request()).is_some()
            && crate::browser::is_allowed(self.request());
        #[cfg(not(feature = "browser"))]
        false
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
    /// An unguessable key that belongs to this call and no other. Pass it to a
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

    /// Runs `work` and records its result, unless the step `name` has finished before. It then gives the
    /// recorded result, so a task that [resumes](crate::Route::resume) goes on where it was.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> mcplane::Result<()> {
    /// use mcplane::{Era, MemoryStore, prelude::*, testing};
    ///
    /// async fn export_page(page: u32) -> std::io::Result<u32> {
    ///     Ok(page * 10)
    /// }
    ///
    /// /// Export every order.
    /// #[tool(task, resume)]
    /// async fn export(ctx: Context) -> Result<u32> {
    ///     let mut rows = 0;
    ///     for page in 1..=3 {
    ///         rows += ctx.step(format!("page {page}"), export_page(page)).await?;
    ///     }
    ///     Ok(rows)
    /// }
    ///
    /// // A real server would have `Sqlite` or `Redis` as its store.
    /// let server = Server::builder("shop", "1.0.0").store(MemoryStore::new()).mount(routes![export]);
    /// let (client, _) = testing::connect(&server.build()?, Era::Modern).await;
    /// assert_eq!(client.call::<u32>("export", ()).await?, 60);
    /// # Ok(()) }
    /// ```
    ///
    /// A step that fails is not recorded, and a step cannot ask questions. The call ends with an error if
    /// two steps have one name, or if a result cannot be recorded.
    pub async fn step<T, E>(
        &self,
        name: impl AsRef<str>,
        work: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E>
    where
        T: Serialize + DeserializeOwned,
    {
        let error = match self.round.step(name.as_ref(), work).await {
            Ok(outcome) => return outcome,
            Err(error) => error,
        };
        self.round.fail(error).await
    }

    /// An unguessable key that belongs to the [step](Self::step) `name` of this call, in whichever process
    /// it runs. Pass it to a service that takes idempotency keys, so that a step which a crash has cut
    /// short has its effect only once.
    pub fn step_key(&self, name: impl AsRef<str>) -> String {
        crate::asking::digest_of_text(&format!("{} {}", self.round.call_id(), name.as_ref()))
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
    pub async fn progress(&self, done: impl Amount, total: impl Amount) {
        self.report(done.amount(), total.amount(), None).await;
    }

    /// Like [`progress`](Self::progress), with a message that says what is happening.
    pub async fn progress_with(
        &self,
        done: impl Amount,
        total: impl Amount,
        message: impl Into<String>,
    ) {
        self.report(done.amount(), total.amount(), Some(message.into())).await;
    }

    pub(crate) async fn report(&self, done: f64, total: f64, message: Option<String>) {
        if !done.is_finite() {
            return;
        }
        let total = total.is_normal().then_some(total);
        self.round.let_task_start().await;
        if let Some(supervisor) = self.round.supervisor() {
            if self.round.is_live() {
                supervisor.progress(done, total, message).await;
            }
            return;
        }
        self.send(|call| {
            let mut progress = Progress::new(call.progress_token()?, done);
            (progress.total, progress.message) = (total, message);
            call.advance(done).then(|| encode::notification(method::PROGRESS, &progress))
        })
        .await;
    }

    /// Sends the client a notification of your own, such as an extension's, while it waits for the
    /// response to this request. `params` is a struct, a `json!` object or `()`.
    ///
    /// It fails in a task, whose client is no longer listening.
    pub async fn notify(&self, method: &str, params: impl Serialize) -> Result<(), ContextError> {
        let refuse = |cause: &dyn fmt::Display| {
            ContextError::internal(format!("the notification `{method}` cannot be sent: {cause}"))
        };
        if let Some(keeper) = method::reserved_by(method) {
            return Err(refuse(&format_args!("its name is reserved by {keeper}")));
        }
        if self.round.supervisor().is_some() {
            return Err(refuse(&"a task can only report progress"));
        }
        let params = crate::response::object(&params).map_err(|error| refuse(&error))?;
        self.send(|_| Some(encode::notification(method, &params))).await;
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
        self.send(|call| {
            let is_wanted = level >= call.protocol.log_level?;
            is_wanted.then(|| encode::notification(method::LOG, &LogMessage::new(level, data)))
        })
        .await;
    }

    /// Passes on a notification that another server has sent for this request, with `params` as JSON
    /// text. Progress gets this request's token, and a log is sent only if the client wants its level.
    /// Any other notification of the protocol's own is not sent, nor is one that is malformed.
    pub async fn forward(&self, method: &str, params: &str) {
        self.send(|call| call.passed_on(method, params)).await;
    }

    /// Sends what `message` makes for the request that gets this call's notifications now.
    async fn send(&self, message: impl FnOnce(&Call) -> Option<Vec<u8>>) {
        let Some(call) = self.round.recipient() else { return };
        let Some(message) = message(&call) else { return };
        let outbox = call.peer.outbox();
        outbox.room().await;
        if self.round.is_live() && self.round.supervisor().is_none() {
            outbox.push(message);
        }
    }

    /// Closes the HTTP connection of a call that will run for a long time. The client reconnects to
    /// get the rest. Only the revision 2025-11-25 supports that, and in any other this does
    /// nothing.
    #[cfg(feature = "http")]
    pub async fn release_connection(&self) {
        if self.request().is_http() && self.request().call.protocol.can_hang_up {
            self.send(|_| Some(HANG_UP.into())).await;
        }
    }

    /// Tells every client that watches `uri` that its contents have changed.
    pub fn resource_updated(&self, uri: impl Into<String>) -> Announced {
        self.round.server.resource_updated(uri)
    }
}

impl<Stage> fmt::Debug for Context<Stage> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").field("request", self.request()).finish_non_exhaustive()
    }
}
