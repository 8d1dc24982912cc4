//! Tests a server through a real client, in memory.
//!
//! ```
//! use mcplane::{prelude::*, testing};
//!
//! #[tool]
//! async fn wipe(ctx: Context) -> Result<&'static str> {
//!     ctx.approve("Wipe it?").await?;
//!     Ok("wiped")
//! }
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let server = || Server::builder("disk", "1.0.0").mount(routes![wipe]);
//! testing::both_eras(server, async |client, user| {
//!     user.accept();
//!     assert_eq!(client.call::<String>("wipe", ()).await.unwrap(), "wiped");
//!     assert_eq!(user.questions()[0].message, "Wipe it?");
//! })
//! .await;
//! # }
//! ```

mod resend;
mod store;

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use mcplane_runtime::task::lock;
use serde::Serialize;

pub use self::store::check_store;
use crate::{
    Era, Revision, Server, ServerBuilder,
    client::{Client, Handler},
    protocol::{
        ClientCapabilities, CreateMessageParams, CreateMessageResult, ElicitParams, ElicitResult,
        LogLevel, LogMessage, Root, RpcError,
    },
    transport::{Memory, Transport},
};

/// Runs `test` once in each [era](Era), each time against a new server. The [module](self) has an
/// example.
///
/// # Panics
///
/// If the server does not build, if the test panics, or if it meets a question that was not
/// scripted or leaves a scripted answer unused.
pub async fn both_eras(server: impl Fn() -> ServerBuilder, test: impl AsyncFn(Client, User)) {
    run(server, test, false).await;
}

/// Like [`both_eras`], but in the modern era every round of a call that asks is sent twice, as it
/// would be by a client that has lost a response. The test sees the first response to each.
///
/// The copy of a first round is a new call, so a handler that acts before its first question acts
/// twice. One that [replays](crate::Route::replay) does so before any question. A legacy call is a
/// single request, so that era runs as usual.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// use mcplane::{prelude::*, testing};
///
/// /// Pay the invoice, and return how many payments have been made.
/// #[tool]
/// async fn pay(ctx: Context, payments: &AtomicU32) -> Result<u32> {
///     ctx.approve("Pay $5?").await?;
///     Ok(payments.fetch_add(1, Relaxed) + 1)
/// }
///
/// let server = || Server::builder("bank", "1.0.0").state(AtomicU32::new(0)).mount(routes![pay]);
/// testing::both_eras_resending(server, async |client, user| {
///     user.accept().accept();
///     assert_eq!(client.call::<u32>("pay", ()).await.unwrap(), 1);
///     // The first approval was sent twice, and has paid only once.
///     assert_eq!(client.call::<u32>("pay", ()).await.unwrap(), 2);
/// })
/// .await;
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// As `both_eras` does. It also panics if a call that asked a question does not ask when its first
/// round is sent again, because the first run must then have changed something.
pub async fn both_eras_resending(
    server: impl Fn() -> ServerBuilder,
    test: impl AsyncFn(Client, User),
) {
    run(server, test, true).await;
}

async fn run(server: impl Fn() -> ServerBuilder, test: impl AsyncFn(Client, User), resends: bool) {
    /// Says which era a failure was in.
    struct Running(Era);

    impl Drop for Running {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("The test failed in the {:?} era ({}).", self.0, self.0.newest());
            }
        }
    }

    for era in [Era::Modern, Era::Legacy] {
        let _running = Running(era);
        let (server, user) = (server().build().expect("the server builds"), User::default());
        let client = if resends {
            open(resend::proxy(&server, user.clone()), era.into(), &user).await
        } else {
            open(in_memory(&server), era.into(), &user).await
        };
        test(client, user.clone()).await;
        let script = lock(&user.0);
        assert!(script.unscripted.is_empty(), "no answer was scripted for {:?}", script.unscripted);
        assert!(
            script.acted_early.is_empty(),
            "{:?} asked, and did not when the same round was sent again, so it has acted before its answer",
            script.acted_early
        );
        let unused = script.answers.len() + script.completions.len();
        assert!(unused == 0, "{unused} scripted answers were never asked for");
    }
}

/// Joins a client to `server` in memory, in one [era](Era) or [revision](Revision). It returns the
/// client, and the [`User`] who answers the server's questions.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Revision, Server, testing};
///
/// let server = Server::builder("shop", "1.0.0").build()?;
/// let (client, _user) = testing::connect(&server, Revision::V2025_03_26).await;
/// assert_eq!(client.revision().as_str(), "2025-03-26");
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// If the server does not speak it.
pub async fn connect(server: &Server, revision: impl Into<Revision>) -> (Client, User) {
    let user = User::default();
    (open(in_memory(server), revision.into(), &user).await, user)
}

fn in_memory(server: &Server) -> Memory {
    let (ours, theirs) = Memory::pair();
    tokio::spawn(server.serve(theirs));
    ours
}

async fn open(transport: impl Transport, revision: Revision, user: &User) -> Client {
    let client = Client::builder("mcplane-testing", env!("CARGO_PKG_VERSION"));
    let client = client.revision(revision).handler(user.clone()).log_level(LogLevel::Debug);
    client.connect(transport).await.expect("the server accepts a connection")
}

/// The person and the model behind a test's client. Script their answers, in order, before the call.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, prelude::*, testing};
///
/// /// Publish the draft.
/// #[tool]
/// async fn publish(ctx: Context) -> Result<()> {
///     ctx.approve("Publish the draft?").await?;
///     Ok(())
/// }
///
/// let server = Server::builder("blog", "1.0.0").mount(routes![publish]).build()?;
/// let (client, user) = testing::connect(&server, Era::Modern).await;
/// user.decline().accept();
/// assert!(client.call_tool("publish", ()).await?.failed());
/// assert!(!client.call_tool("publish", ()).await?.failed());
/// assert_eq!(user.questions().len(), 2);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct User(Arc<Mutex<Script>>);

#[derive(Debug, Default)]
struct Script {
    answers: VecDeque<ElicitResult>,
    completions: VecDeque<CreateMessageResult>,
    roots: Vec<Root>,
    questions: Vec<ElicitParams>,
    samplings: Vec<CreateMessageParams>,
    logs: Vec<LogMessage>,
    unscripted: Vec<String>,
    /// What a resent round has shown to act before it asks.
    acted_early: Vec<String>,
}

impl Script {
    fn surprise(&mut self, question: String) -> RpcError {
        let error = RpcError::internal(format!("the test scripted no answer for {question:?}"));
        self.unscripted.push(question);
        error
    }
}

impl User {
    fn answer(&self, answer: ElicitResult) -> &Self {
        lock(&self.0).answers.push_back(answer);
        self
    }

    /// Agrees to the next question.
    pub fn accept(&self) -> &Self {
        self.answer(ElicitResult::accept())
    }

    /// Fills in the next form.
    ///
    /// # Panics
    ///
    /// If `fields` is not a struct, a map or a `json!` object.
    pub fn fill(&self, fields: impl Serialize) -> &Self {
        match serde_json::to_value(fields) {
            Ok(serde_json::Value::Object(fields)) => {
                self.answer(ElicitResult::accept().content(fields))
            }
            other => panic!("a form's fields are an object, not {other:?}"),
        }
    }

    /// Refuses the next question.
    pub fn decline(&self) -> &Self {
        self.answer(ElicitResult::decline())
    }

    /// Dismisses the next question.
    pub fn cancel(&self) -> &Self {
        self.answer(ElicitResult::cancel())
    }

    /// Has the model answer the next sampling request with `text`.
    pub fn model_says(&self, text: impl Into<String>) -> &Self {
        lock(&self.0).completions.push_back(CreateMessageResult::reply("scripted", text));
        self
    }

    /// Sets the `file://` URIs that the client gives as its roots.
    pub fn works_in(&self, roots: impl IntoIterator<Item: Into<String>>) -> &Self {
        lock(&self.0).roots = roots.into_iter().map(Root::new).collect();
        self
    }

    /// What the user has been asked so far.
    pub fn questions(&self) -> Vec<ElicitParams> {
        lock(&self.0).questions.clone()
    }

    /// What the model has been asked so far.
    pub fn samplings(&self) -> Vec<CreateMessageParams> {
        lock(&self.0).samplings.clone()
    }

    /// What the server has logged so far.
    pub fn logs(&self) -> Vec<LogMessage> {
        lock(&self.0).logs.clone()
    }
}

impl Handler for User {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms().with_urls().with_sampling_tools().with_roots()
    }

    async fn elicit(&self, params: ElicitParams) -> Result<ElicitResult, RpcError> {
        let mut script = lock(&self.0);
        script.questions.push(params.clone());
        script.answers.pop_front().ok_or_else(|| script.surprise(params.message))
    }

    async fn sample(&self, params: CreateMessageParams) -> Result<CreateMessageResult, RpcError> {
        let mut script = lock(&self.0);
        script.samplings.push(params);
        script.completions.pop_front().ok_or_else(|| script.surprise("a sampling request".into()))
    }

    async fn roots(&self) -> Result<Vec<Root>, RpcError> {
        Ok(lock(&self.0).roots.clone())
    }

    fn log(&self, message: LogMessage) {
        lock(&self.0).logs.push(message);
    }
}
