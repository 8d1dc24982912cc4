//! A gateway's caller, as the party to the call that it has made.

mod switchboard;

use std::sync::Arc;

use mcplane_core::{
    json::{quote, visible},
    meta,
    types::{ClientCapabilities, ElicitParams, InputRequest, Progress, RpcError},
};
use mcplane_runtime::task::BoxFuture;
use mcplane_server::Request;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

pub(crate) use self::switchboard::Switchboard;
use crate::{Approval, party::Party};

/// Reports beyond these are dropped while the caller is slow or away.
const MOST_REPORTS: usize = 256;

type Question = (InputRequest, oneshot::Sender<Value>);

pub(crate) struct Relay {
    /// The caller's subject, if it is known.
    principal: String,
    can: ClientCapabilities,
    questions: mpsc::Sender<Question>,
    progress: Option<mpsc::Sender<Progress>>,
    /// The caller's trace context, for a gateway that has no span of its own to give.
    trace: Vec<(&'static str, Value)>,
}

/// The caller's end of a relay.
pub(crate) struct Line {
    pub questions: mpsc::Receiver<Question>,
    pub progress: mpsc::Receiver<Progress>,
}

impl Relay {
    pub(crate) fn new(request: &Request) -> (Arc<Self>, Line) {
        let ((ask, questions), (report, progress)) =
            (mpsc::channel(1), mpsc::channel(MOST_REPORTS));
        let mut can = request.client_capabilities().clone();
        // The gateway cannot speak for extensions that it does not know.
        (can.extensions, can.experimental) = (None, None);
        let trace = ["traceparent", "tracestate"]
            .into_iter()
            .filter_map(|key| Some((key, request.meta(key)?)))
            .collect();
        let relay = Self {
            principal: request.caller().map(|it| it.subject().to_owned()).unwrap_or_default(),
            trace,
            can,
            questions: ask,
            progress: request.meta(meta::PROGRESS_TOKEN).map(|_| report),
        };
        (Arc::new(relay), Line { questions, progress })
    }

    async fn ask(&self, question: InputRequest) -> Result<Value, RpcError> {
        let can_answer = match &question {
            InputRequest::Elicit(question) if question.is_url() => self.can.has_urls(),
            InputRequest::Elicit(_) => self.can.has_forms(),
            InputRequest::Sample(_) => self.can.sampling.is_some(),
            _ => self.can.roots.is_some(),
        };
        if !can_answer {
            return Err(RpcError::method_not_found(question.method()));
        }
        let (answer, answered) = oneshot::channel();
        let _ = self.questions.send((question, answer)).await;
        answered.await.map_err(|_| RpcError::internal("The caller gave no answer"))
    }
}

impl Party for Relay {
    fn capabilities(&self) -> ClientCapabilities {
        self.can.clone()
    }

    fn approve(&self, what: Approval) -> BoxFuture<'_, Option<bool>> {
        let message = match what {
            Approval::Call { server, tool, arguments } => format!(
                "Run the tool {} of the server {} with these arguments?\n{}",
                quote(&tool),
                quote(&server),
                visible(&format!("{:#}", json!(arguments)))
            ),
            Approval::Result { server, source, findings } => {
                let findings: String =
                    findings.iter().map(|finding| format!("\n{finding}")).collect();
                format!(
                    "The result of {} from the server {} shows signs of poisoning. Pass it on all the same?{findings}",
                    quote(&source),
                    quote(&server)
                )
            }
            Approval::Sampling { .. } => return Box::pin(async { None }),
        };
        Box::pin(async {
            Some(
                self.ask(ElicitParams::confirmation(message).into()).await.ok()?["action"]
                    == "accept",
            )
        })
    }

    fn answer<'a>(
        &'a self,
        server: &'a str,
        mut question: InputRequest,
    ) -> BoxFuture<'a, Result<Value, RpcError>> {
        // No server may speak in the gateway's voice, or in another's.
        if let InputRequest::Elicit(question) = &mut question {
            question.message = format!("The server {} asks: {}", quote(server), question.message);
        }
        Box::pin(self.ask(question))
    }
}
