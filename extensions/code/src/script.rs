//! Runs one script: starts its engine, makes its calls, and writes its result.
//!
//! The engine waits while a call asks its user, so nothing is ever run again. However the script ends, the calls that
//! have begun are waited for, and no other begins.

use std::sync::{Arc, Mutex};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mcplane_core::json::{self, RawObject};
use mcplane_runtime::task::lock;
use mcplane_server::source::FailedCall;
use serde_json::json;

use crate::{
    Code,
    engine::{CALLS_AT_ONCE, Engine, Message, Reply},
    ledger::{Ledger, shortened},
    tool::read_code,
};

/// What a script can call.
pub trait Tools: Sync {
    /// Gives the JSON text of the tool's result, or why there is none.
    fn call(
        &self,
        name: &str,
        arguments: &str,
    ) -> impl Future<Output = Result<String, FailedCall>> + Send;

    /// Whether the tool says that it changes nothing.
    fn only_reads(&self, name: &str) -> impl Future<Output = bool> + Send;

    /// Whether nobody waits for the script any more.
    fn is_cancelled(&self) -> bool;

    /// Has the caller told what `report` says, if the script is given up at a question that gets no answer.
    fn tell_if_stopped(&self, _report: impl Fn() -> String + Send + Sync + 'static) {}
}

/// How much is kept of what a script logs.
const MOST_LOG_BYTES: usize = 16 << 10;
/// How much of a failure's cause stands before the list of calls, which a host that shortens results must still show.
const LONGEST_CAUSE: usize = 1000;

/// What a script has returned. It is JSON, unless it was a string.
struct Returned {
    text: String,
    is_object: bool,
}

/// What is known of a script beside its end.
#[derive(Default)]
struct Traces {
    ledger: Arc<Mutex<Ledger>>,
    log: String,
}

impl Traces {
    fn add_to_log(&mut self, line: &str) {
        let Some(room) = MOST_LOG_BYTES.checked_sub(self.log.len()) else { return };
        self.log.extend(["\n", &line[..line.floor_char_boundary(room)]]);
        if self.log.len() > MOST_LOG_BYTES {
            self.log += "\nThe rest of the log is left out.";
        }
    }
}

fn text_of_block(block: &str) -> String {
    let block = RawObject::parse(block).unwrap_or_default();
    let embedded = || json::string(json::member(block.get("resource")?, "text")?);
    match block.text("text").or_else(embedded).or_else(|| block.text("uri")) {
        Some(text) => text.into_owned(),
        None => format!("[{}, which a script cannot read]", block.text("type").unwrap_or_default()),
    }
}

/// The JSON of what a script gets for a tool's `result`, or else the message of what it throws.
fn value_of(result: &str) -> Result<String, String> {
    let result = RawObject::parse(result).unwrap_or_default();
    let text = || {
        let blocks = result.get("content").and_then(|all| json::items(all).ok());
        Vec::from_iter(blocks.into_iter().flatten().map(text_of_block)).join("\n")
    };
    if result.get("isError") == Some("true") {
        return Err(text());
    }
    Ok(match result.get("structuredContent") {
        Some(value) => json::quote_inexact_numbers(value).into_owned(),
        None => json!(text()).to_string(),
    })
}

impl Code {
    /// Answers a call of `run_code` by `principal`, and gives the JSON text of its result.
    #[doc(hidden)]
    pub async fn run(&self, principal: &str, arguments: &str, tools: &impl Tools) -> String {
        let mut traces = Traces::default();
        let ledger = traces.ledger.clone();
        tools.tell_if_stopped(move || lock(&ledger).report());
        let mut outcome = match (read_code(arguments), self.places.take(principal)) {
            (Err(fault), _) => Err(fault),
            (_, None) => {
                Err("Too many scripts are running, so this one was not. Try again later.".into())
            }
            (Ok(code), Some(_place)) => self.run_to_end(&code, tools, &mut traces).await,
        };
        if let Err(cause) = &mut outcome
            && let report = lock(&traces.ledger).report()
            && !report.is_empty()
        {
            *cause = shortened(cause, LONGEST_CAUSE) + &report;
        }

        let block = |text: &str| json!({ "type": "text", "text": text });
        let mut content = vec![block(outcome.as_ref().map_or_else(|cause| cause, |it| &it.text))];
        if !traces.log.is_empty() {
            content.push(block(&format!("The script logged:{}", traces.log)));
        }
        let mut result = RawObject::default();
        result.set("content", json!(content));
        match outcome {
            Err(_) => result.set("isError", true),
            // Some hosts show the model nothing else of a result that has structured content.
            Ok(returned) if returned.is_object && traces.log.is_empty() => {
                result.set("structuredContent", returned.text);
            }
            Ok(_) => {}
        }
        result.to_string()
    }

    async fn run_to_end(
        &self,
        code: &str,
        tools: &impl Tools,
        traces: &mut Traces,
    ) -> Result<Returned, String> {
        let (mut engine, replies) = Engine::start(code, self.limits).await.map_err(|error| {
            format!("The script was not run, because its engine did not start: {error}")
        })?;
        let ledger = &traces.ledger.clone();
        let (replies, mut running) = (&replies, FuturesUnordered::new());
        let end = loop {
            let message = tokio::select! {
                biased;
                Some(()) = running.next() => continue,
                message = engine.next_message(), if running.len() <= CALLS_AT_ONCE => message,
            };
            match message {
                Message::Call { .. } if tools.is_cancelled() => {
                    break Err("The script was cancelled.".to_owned());
                }
                Message::Call { .. } if lock(ledger).count() >= self.limits.calls => {
                    break Err(format!(
                        "The script was stopped: it may make {} calls.",
                        self.limits.calls
                    ));
                }
                Message::Call { id, name, arguments } => {
                    let place = lock(ledger).begin(&name, arguments.get());
                    running.push(async move {
                        if !lock(ledger).knows_tool(place) {
                            let only_reads = tools.only_reads(&name).await;
                            lock(ledger).note_tool(place, only_reads);
                        }
                        let outcome = tools.call(&name, arguments.get()).await.and_then(|result| {
                            value_of(&result)
                                .map_err(|message| FailedCall { message, was_refused: false })
                        });
                        lock(ledger).end(place, outcome.as_ref().err());
                        replies.send(Reply::line(id, &outcome.map_err(|it| it.message))).await;
                    });
                }
                Message::Log(line) => traces.add_to_log(&line),
                Message::Returned { text, .. } if text.len() > self.limits.output_bytes => {
                    break Err(format!(
                        "The script has run, and returned {} bytes where it may return {}.",
                        text.len(),
                        self.limits.output_bytes
                    ));
                }
                Message::Returned { text, is_object } => {
                    let is_object = is_object && RawObject::parse(&text).is_ok();
                    break Ok(Returned { text, is_object });
                }
                Message::Failed { message, line: Some(line) } => {
                    break Err(format!("The script failed at line {line}: {message}"));
                }
                Message::Failed { message, line: None } => {
                    break Err(format!("The script failed: {message}"));
                }
            }
        };
        // A reply could otherwise wait for an engine that no longer reads.
        drop(engine);
        while running.next().await.is_some() {}
        end
    }
}
