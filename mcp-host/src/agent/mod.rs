//! The loop in which a model calls tools until it has an answer.
//!
//! It looks for changes of the servers' definitions at the start of each run, and after each call to that
//! server.

#[cfg(feature = "code")]
mod scripts;
mod skills;
mod toolbox;

use std::{
    borrow::Cow,
    collections::HashSet,
    fmt,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mcplane_core::types::{CallToolResult, Content, Role};
use mcplane_model::{
    self as model, Delta, Message, Model, Reply, Request, Stop, ToolCall, ToolResult,
};
use serde::Serialize;
use tracing::Instrument;

use self::toolbox::Toolbox;
use crate::{Host, HostError, Withheld, error::Result, upstream::ListKind};

/// How many calls of one reply are run. The rest get an error.
const MOST_CALLS: usize = 64;
/// How often more is left out of a conversation that the model refuses, before the run fails.
const MOST_RECOVERIES: usize = 8;

/// Something that happens in a run.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// A piece of the model's answer.
    Text(&'a str),
    /// A piece of its reasoning.
    Thinking(&'a str),
    /// A reply is complete.
    Reply(&'a Reply),
    /// The model wants a call. It is yet to be checked and approved.
    Call(&'a ToolCall),
    /// What the model will be told of that call.
    Result(&'a ToolCall, &'a CallToolResult),
    /// Something is kept from the model that was not before.
    Withheld(&'a Withheld),
    /// Something is left out of the requests, because the model would not take it. The text says
    /// what and why.
    Warning(&'a str),
}

/// A conversation between a user, a model and a host's tools. [`Host::agent`] makes one.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::host::model::{Delta, Message, Model, ModelError, Reply, Request, ToolCall};
/// use mcplane::{BoxFuture, Server, host::Host, routes, tool};
///
/// /// Tell the time.
/// #[tool(read_only)]
/// async fn time() -> &'static str {
///     "12:00"
/// }
///
/// /// Stands in for an `HttpModel`. It calls the tool, and then repeats the result.
/// struct Scripted;
///
/// impl Model for Scripted {
///     fn complete<'a>(
///         &'a self,
///         request: &'a Request,
///         _on_delta: &'a (dyn Fn(Delta<'_>) + Sync),
///     ) -> BoxFuture<'a, Result<Reply, ModelError>> {
///         let reply = match request.messages.last() {
///             Some(Message::Results(all)) => Reply::new(all[0].result.text()),
///             _ => Reply::new("").call(ToolCall::new("1", "time", "{}")),
///         };
///         Box::pin(async { Ok(reply) })
///     }
/// }
///
/// let clock = Server::builder("clock", "1.0.0").mount(routes![time]).build()?;
/// let host = Host::builder("app", "1.0.0").builtin(clock).start().await?;
/// let mut agent = host.agent(Scripted).system("Be brief.").max_turns(5);
/// let reply = agent.run("What time is it?", |event| println!("{event:?}")).await?;
/// assert_eq!(reply.text, "12:00");
/// # Ok(()) }
/// ```
#[must_use]
pub struct Agent {
    host: Host,
    model: Box<dyn Model>,
    system: String,
    request: Request,
    /// What goes with the next message.
    attached: Vec<Content>,
    reported: HashSet<Withheld>,
    /// The warnings about the last request, which are not repeated for the next.
    warned: HashSet<String>,
    /// Where the unanswered messages begin, if known. A prompt may add replies that no model gave.
    unanswered_from: Option<usize>,
    /// Whether the history may have calls that this agent has not made.
    is_history_edited: bool,
    toolbox: Toolbox,
    max_turns: usize,
    max_time: Duration,
}

/// The results of one reply's calls. However the wait for them ends, each call has one.
struct Round<'a> {
    history: &'a mut Vec<Message>,
    results: Vec<ToolResult>,
}

impl Drop for Round<'_> {
    fn drop(&mut self) {
        self.history.push(Message::Results(std::mem::take(&mut self.results)));
    }
}

impl Host {
    /// Starts a conversation with `model`.
    pub fn agent(&self, model: impl Model) -> Agent {
        let host = Self { conversation: Some(Default::default()), ..self.clone() };
        Agent {
            toolbox: Toolbox::new(&host, model.defers_tools()),
            host,
            model: Box::new(model),
            system: String::new(),
            request: Request::default(),
            attached: Vec::new(),
            reported: HashSet::new(),
            warned: HashSet::new(),
            unanswered_from: None,
            is_history_edited: false,
            max_turns: 25,
            max_time: Duration::from_secs(1800),
        }
    }
}

impl Agent {
    /// Sets the system prompt. The servers' instructions and the list of their skills follow it.
    pub fn system(mut self, prompt: impl Into<String>) -> Self {
        self.system = prompt.into();
        self
    }

    /// How often one run may ask the model. Default: 25.
    pub fn max_turns(mut self, turns: usize) -> Self {
        self.max_turns = turns;
        self
    }

    /// How long one run may take, the user's answers included. Default: 30 minutes.
    pub fn max_time(mut self, time: Duration) -> Self {
        self.max_time = time;
        self
    }

    /// How much text of one result or resource the model gets. The default is the host's
    /// [`max_result`](crate::HostBuilder::max_result), or else 100,000 bytes. Without that setting the rest is cut off.
    pub fn max_result_bytes(mut self, bytes: usize) -> Self {
        self.toolbox.max_result_bytes = bytes;
        self
    }

    /// The conversation so far.
    pub fn history(&self) -> &[Message] {
        &self.request.messages
    }

    /// The conversation, to restore, shorten or clear it. The flow rule counts the calls that are put there, and
    /// still counts those that are taken out.
    pub fn history_mut(&mut self) -> &mut Vec<Message> {
        self.is_history_edited = true;
        self.unanswered_from = None;
        &mut self.request.messages
    }

    /// Reads a resource, to go with the next message.
    pub async fn attach(&mut self, server: &str, uri: &str) -> Result<()> {
        let parts =
            self.host.read_resource(server, uri).await?.contents.into_iter().map(Content::from);
        self.attached.extend(model::shortened(parts.collect(), self.toolbox.max_result_bytes));
        Ok(())
    }

    /// Adds the messages of a prompt to the conversation. Then [`run`](Self::run) with no text.
    pub async fn prompt(
        &mut self,
        server: &str,
        name: &str,
        arguments: impl Serialize,
    ) -> Result<()> {
        let messages = self.host.get_prompt(server, name, arguments).await?.messages;
        self.unanswered_from = Some(self.first_unanswered());
        for message in messages {
            let content = model::shortened(vec![message.content], self.toolbox.max_result_bytes);
            self.request.messages.push(match message.role {
                Role::Assistant => Message::Assistant(model::reply_of(content)),
                _ => Message::User(content),
            });
        }
        Ok(())
    }

    /// Sends `text` as the user's message, lets the model call tools until it stops, and returns
    /// its last reply. `on_event` is told of each step as it happens.
    ///
    /// Dropping the future cancels what is running. After that, or any error, the history is whole
    /// and the conversation can go on.
    pub async fn run(
        &mut self,
        text: impl Into<String>,
        on_event: impl Fn(Event<'_>) + Sync,
    ) -> Result<Reply> {
        let text = text.into();
        if !text.is_empty() {
            self.attached.push(Content::text(text));
        }
        if !self.attached.is_empty() {
            self.request.messages.push(Message::User(std::mem::take(&mut self.attached)));
        }
        let limit = self.max_time;
        let span = tracing::info_span!("invoke_agent", gen_ai.operation.name = "invoke_agent");
        let outcome = tokio::time::timeout(limit, self.turns(&on_event)).instrument(span).await;
        outcome.unwrap_or_else(|_| {
            Err(HostError::Limit(format!("the run was stopped after {limit:?}")))
        })
    }

    async fn mark_calls_of_history(&mut self) -> Result<()> {
        for message in &self.request.messages {
            let Message::Assistant(reply) = message else { continue };
            for call in &reply.calls {
                for name in self.toolbox.real_names(&call.name, &call.arguments) {
                    self.host.pipeline.recall(self.host.conversation.clone(), &name).await?;
                }
            }
        }
        self.is_history_edited = false;
        Ok(())
    }

    async fn turns(&mut self, on_event: &(dyn Fn(Event<'_>) + Sync)) -> Result<Reply> {
        self.host.pipeline.servers.refresh(|_| true, &[ListKind::Tools]).await;
        if self.is_history_edited {
            self.mark_calls_of_history().await?;
        }
        for _ in 0..self.max_turns {
            let catalog = self.host.catalog();
            for it in catalog.withheld().iter().filter(|it| !self.reported.contains(*it)) {
                on_event(Event::Withheld(it));
            }
            self.reported = catalog.withheld().iter().cloned().collect();
            let skills = self.toolbox.offer(&catalog, &mut self.request);
            let sections = [&*self.system, &catalog.instructions(), &skills.unwrap_or_default()]
                .map(str::to_owned);
            self.request.system = sections
                .into_iter()
                .filter(|it| !it.is_empty())
                .collect::<Vec<_>>()
                .join("\n\n")
                .trim()
                .to_owned();
            let reply = self.ask_model(on_event).await?;
            on_event(Event::Reply(&reply));
            let unanswered = self.first_unanswered();
            self.unanswered_from = None;
            if reply.stop == Stop::Refusal {
                // A filter goes on refusing for as long as the cause is in the conversation.
                model::withdraw(&mut self.request.messages[unanswered..]);
                self.request
                    .messages
                    .push(Message::Assistant(Reply::new("I cannot help with that.")));
                on_event(Event::Warning(
                    "what the model refused to answer is left out from now on",
                ));
                return Ok(reply);
            }
            self.request.messages.push(Message::Assistant(reply.clone()));
            if !reply.calls.is_empty() {
                self.run_calls(&reply, on_event).await;
                // A tool may have changed its server, and not every server says so.
                let names = reply
                    .calls
                    .iter()
                    .flat_map(|it| self.toolbox.real_names(&it.name, &it.arguments));
                let called: HashSet<_> =
                    names.filter_map(|name| Some(&*catalog.tool(&name)?.server)).collect();
                let was_called = |server: &str| called.contains(server);
                self.host.pipeline.servers.refresh(was_called, &[ListKind::Tools]).await;
            } else if reply.stop != Stop::Paused {
                return Ok(reply);
            }
        }
        Err(HostError::Limit(format!(
            "the model still wanted tools after {} turns",
            self.max_turns
        )))
    }

    /// The place of the first message that the model has not replied to.
    fn first_unanswered(&self) -> usize {
        let last_reply =
            || self.history().iter().rposition(|it| matches!(it, Message::Assistant(_)));
        self.unanswered_from.unwrap_or_else(|| last_reply().map_or(0, |at| at + 1))
    }

    /// Gets the next reply. If the model refuses the conversation, it is asked again with less. The
    /// history changes only once that has worked, so a refusal with another cause loses nothing.
    async fn ask_model(&mut self, on_event: &(dyn Fn(Event<'_>) + Sync)) -> Result<Reply> {
        let (warnings, has_spoken) = (Mutex::new(HashSet::new()), AtomicBool::new(false));
        let on_delta = |delta: Delta<'_>| {
            let event = match delta {
                Delta::Text(text) => Event::Text(text),
                Delta::Thinking(text) => Event::Thinking(text),
                Delta::Warning(text) => {
                    let is_new = warnings.lock().is_ok_and(|mut all| all.insert(text.to_owned()));
                    if is_new && !self.warned.contains(text) {
                        on_event(Event::Warning(text));
                    }
                    return;
                }
                _ => return,
            };
            has_spoken.store(true, Relaxed);
            on_event(event);
        };
        let (mut request, mut left_out) = (Cow::Borrowed(&self.request), Vec::new());
        let unanswered_count = self.history().len() - self.first_unanswered();
        let reply = loop {
            let error = match self.model.complete(&request, &on_delta).await {
                Ok(reply) => break reply,
                Err(error) if left_out.len() < MOST_RECOVERIES && !has_spoken.load(Relaxed) => {
                    error
                }
                Err(error) => return Err(error.into()),
            };
            let messages = &mut request.to_mut().messages;
            let unanswered = messages.len().saturating_sub(unanswered_count);
            left_out.push(model::leave_out_suspect(messages, unanswered, &error).ok_or(error)?);
        };
        if let Cow::Owned(request) = request {
            let unanswered = request.messages.len().saturating_sub(unanswered_count);
            (self.request, self.unanswered_from) = (request, Some(unanswered));
        }
        left_out.dedup();
        for what in left_out {
            on_event(Event::Warning(what));
        }
        self.warned = warnings.into_inner().unwrap_or_default();
        Ok(reply)
    }

    async fn run_calls(&mut self, reply: &Reply, on_event: &(dyn Fn(Event<'_>) + Sync)) {
        let unfinished = |call: &ToolCall| {
            ToolResult::new(
                &call.id,
                CallToolResult::error("The call was cancelled. It may have had its effect."),
            )
        };
        let mut round = Round {
            history: &mut self.request.messages,
            results: reply.calls.iter().map(unfinished).collect(),
        };
        let toolbox = &self.toolbox;
        let run = |at: usize| async move {
            let call = &reply.calls[at];
            on_event(Event::Call(call));
            let outcome = match call.parse() {
                // Its arguments may be cut short and still be JSON.
                _ if !matches!(reply.stop, Stop::ToolUse | Stop::End) => {
                    Err("The reply was cut off, so the call was not run.".to_owned())
                }
                _ if at >= MOST_CALLS => {
                    Err(format!("The call was not run: a reply may make {MOST_CALLS} at most."))
                }
                Ok(arguments) => {
                    // The model's own text goes on, so that no digit of a number is lost.
                    let text = if arguments.is_empty() { "{}" } else { call.arguments.trim() };
                    Ok(toolbox.call(&call.name, text).await)
                }
                Err(error) => Err(format!("The arguments are not a JSON object: {error}")),
            };
            (at, outcome.unwrap_or_else(CallToolResult::error))
        };
        let mut running: FuturesUnordered<_> = (0..reply.calls.len()).map(run).collect();
        while let Some((at, result)) = running.next().await {
            on_event(Event::Result(&reply.calls[at], &result));
            round.results[at].result = result;
        }
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("messages", &self.history().len()).finish_non_exhaustive()
    }
}
