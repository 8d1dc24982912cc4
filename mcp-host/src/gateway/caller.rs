//! Brings what a request causes to the gateway's caller: its questions, progress and logs.

use std::convert::Infallible;

use mcplane_server::{Context, Error, Result};
use tokio::sync::{mpsc, oneshot, watch};

use crate::upstream::{Inbox, Questions};

/// Awaits `request`, and meanwhile passes on what comes into its `inbox`. It gives up when the sender
/// of `host_is_open` is dropped, since a paused request would otherwise outlast its host.
pub(super) async fn attend(
    ctx: &Context,
    request: impl Future<Output = Result<String>>,
    Inbox { questions, mut notices }: Inbox,
    host_is_open: &watch::Receiver<()>,
) -> Result<String> {
    let (report_end, mut end) = oneshot::channel::<()>();
    // A caller that reads slowly holds up only this, and not the request.
    let notifying = async {
        loop {
            tokio::select! {
                biased;
                Some((method, params)) = notices.recv() => ctx.forward(&method, &params).await,
                _ = &mut end => return,
            }
        }
    };
    let running = async {
        let outcome = tokio::select! {
            biased;
            outcome = request => outcome,
            error = ask_caller(ctx, questions, host_is_open) => Err(error),
        };
        drop(report_end);
        outcome
    };
    tokio::join!(biased; running, notifying).0
}

/// Puts each round of questions to the caller, and ends only if the host does meanwhile.
async fn ask_caller(
    ctx: &Context,
    mut questions: mpsc::Receiver<Questions>,
    host_is_open: &watch::Receiver<()>,
) -> Error {
    while let Some(Questions { asked, held_bytes, mut answers }) = questions.recv().await {
        let mut host_is_open = host_is_open.clone();
        let reply = tokio::select! {
            biased;
            reply = ctx.forward_questions(asked, held_bytes) => reply,
            // The server has withdrawn its question.
            () = answers.closed() => continue,
            _ = host_is_open.changed() => return Error::tool("The gateway has shut down."),
        };
        let _ = answers.send(reply.map_err(|error| error.to_string()));
    }
    match std::future::pending::<Infallible>().await {}
}
