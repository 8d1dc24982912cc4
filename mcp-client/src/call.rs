//! A request that can be adjusted before it is awaited.

use std::{fmt, sync::Arc, time::Duration};

use mcplane_core::{
    jsonrpc::Payload,
    method,
    types::{CallToolResult, Change, Progress, RpcError},
};
use mcplane_runtime::task::{BoxFuture, lock};
use serde_json::Value;

use crate::{
    Handler,
    connection::Options,
    decode,
    era::{CallOutcome, OpenConnection},
    error::Result,
    inbox::Tracker,
    listing, task,
};

/// A request that is sent when it is awaited. Until then, its methods change the settings of this
/// one request. Dropping its future cancels the request.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use std::time::Duration;
/// # use mcplane::prelude::*;
/// # #[tool] async fn import(ctx: Context) -> u32 { ctx.progress_with(1, 2, "Reading").await; 120 }
/// # let server = Server::builder("data", "1.0.0").mount(routes![import]).build()?;
/// # let (client, _) = mcplane::testing::connect(&server, mcplane::Era::Modern).await;
///
/// let (seen, reports) = std::sync::mpsc::channel();
/// let rows: u32 = client
///     .call("import", ())
///     .timeout(Duration::from_secs(300))
///     .on_progress(move |progress| _ = seen.send(progress.message))
///     .await?;
/// assert_eq!(rows, 120);
/// assert_eq!(reports.try_recv()?.as_deref(), Some("Reading"));
/// # Ok(()) }
/// ```
#[must_use = "a request is sent only when it is awaited"]
pub struct Call<T> {
    session: Arc<OpenConnection>,
    method: std::borrow::Cow<'static, str>,
    params: Result<String>,
    options: Options,
    decode: fn(&str, &Payload) -> Result<T>,
}

impl<T> Call<T> {
    pub(crate) fn new(
        session: &Arc<OpenConnection>,
        method: impl Into<std::borrow::Cow<'static, str>>,
        params: Result<String>,
        decode: fn(&str, &Payload) -> Result<T>,
    ) -> Self {
        Self {
            session: session.clone(),
            method: method.into(),
            params,
            options: Options::default(),
            decode,
        }
    }

    /// Takes parameters that the caller has written whole, and that may so have a `_meta`.
    pub(crate) fn merging_meta(mut self) -> Self {
        self.params = self.params.and_then(|params| self.options.take_meta(params));
        self
    }

    /// Uses this timeout for the request, in place of [the
    /// client's](crate::ClientBuilder::timeout).
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Asks for progress, also that of a task. Each report restarts the timeout. `report` must not block.
    pub fn on_progress(mut self, report: impl FnMut(Progress) + Send + 'static) -> Self {
        self.options.tracker = Some(Tracker::new(Box::new(report)));
        self
    }

    /// Has `handler` answer this call's questions, in place of the client's handler.
    ///
    /// A legacy server does not say which call a question belongs to. If it could belong to this call
    /// or to another, the client refuses the question.
    pub fn handler(mut self, handler: impl Handler) -> Self {
        self.options.handler = Some(Arc::new(handler));
        self
    }

    /// Says that your user has approved this request. It is then treated like one whose question they
    /// have said yes to: at its timeout you get the error, but the server is not told to cancel it.
    pub fn approved(mut self) -> Self {
        self.options.is_approved = true;
        self
    }

    /// Sets a member of the request's `_meta`. Those that the client itself sends cannot be replaced.
    pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.options.meta.insert(key.to_owned(), value.into().to_string());
        self
    }

    /// Leaves a modern server's questions to you. The result may then have the `resultType`
    /// `input_required`, so make the request with [`Client::request`](crate::Client::request).
    pub fn keep_questions(mut self) -> Self {
        self.options.keeps_questions = true;
        self
    }

    /// Leaves a task to you, and does not follow it. The result may then have the `resultType` `task`,
    /// so make the request with [`Client::request`](crate::Client::request).
    pub fn keep_task(mut self) -> Self {
        self.options.keeps_task = true;
        self
    }
}

impl Call<CallToolResult> {
    /// Makes a failure of the tool a [`ClientError::Tool`](crate::ClientError::Tool), as it is in a typed call.
    pub fn error_for_failure(self) -> Self {
        Self { decode: |method, result| decode::succeeded(decode::result(method, result)?), ..self }
    }
}

impl<T: 'static> IntoFuture for Call<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { session, method, params, options, decode } = self;
        Box::pin(async move {
            let (session, params) = (&session, params?);
            if method != method::CALL_TOOL {
                return decode(
                    &method,
                    &Box::pin(session.result(&method, &params, &options)).await?,
                );
            }
            match tool(session, &params, &options).await? {
                CallOutcome::Result(result) => decode(&method, &result),
                CallOutcome::Task(task) => {
                    decode(&method, &Box::pin(task::follow(session, *task, options)).await?)
                }
            }
        })
    }
}

/// Calls a tool, with the headers that its schema demands.
pub(crate) async fn tool(
    session: &OpenConnection,
    params: &str,
    options: &Options,
) -> Result<CallOutcome> {
    if session.lacks_task_tools() && Box::pin(listing::tools(session)).await.is_err() {
        session.note_task_tools(&[]);
    }
    let routing = session.mirrors();
    if let Some(routing) = routing.filter(|routing| lock(&routing.mirrors).is_none()) {
        let _alone = routing.listing.lock().await;
        if lock(&routing.mirrors).is_none() && Box::pin(listing::tools(session)).await.is_err() {
            // The call may need no header, and if it does the server says so.
            lock(&routing.mirrors).get_or_insert_default();
        }
    }
    match session.request(method::CALL_TOOL, params, options).await {
        // The tool has changed, and the server ran nothing.
        Err(error) if routing.is_some() && error.code() == Some(RpcError::HEADER_MISMATCH) => {
            session.connection.inbox.cache.forget(&Change::Tools);
            Box::pin(listing::tools(session)).await?;
            Box::pin(session.request(method::CALL_TOOL, params, options)).await
        }
        outcome => outcome,
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("method", &self.method).finish_non_exhaustive()
    }
}
