//! Keeps a request alive while its caller is asked a question.
//!
//! The request runs once, and moves to a task of its own once it has to wait for its caller. A question ends the caller's round with a handle in
//! sealed state, and the round that brings the answer takes the request up again. A handle works once.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use mcplane_core::json;
use mcplane_runtime::task::{BoxFuture, lock};
use mcplane_server::{Context, Error, Result};
use serde_json::Value;
use tokio::{sync::oneshot, task::JoinHandle};
use tracing::Instrument;

use super::source::principal;
use crate::upstream::{Inbox, Relay};

const LONGEST_STAY: Duration = Duration::from_secs(600);
const MOST: Load = Load { calls: 8192, bytes: 128 << 20 };
const MOST_OF_A_CALLER: Load = Load { calls: 1024, bytes: 16 << 20 };

/// Parked calls, and the bytes of their parameters and of the results that they hold.
#[derive(Clone, Copy, Default)]
struct Load {
    calls: usize,
    bytes: usize,
}

impl Load {
    /// One call always fits, however large it is.
    fn has_room(self, bytes: usize, most: Self) -> bool {
        self.calls == 0 || (self.calls < most.calls && self.bytes + bytes <= most.bytes)
    }
}

/// Ends a task when it is dropped.
struct Tied<T>(JoinHandle<T>);

impl<T> Drop for Tied<T> {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A request under way. Dropping it cancels the request.
struct Live {
    outcome: BoxFuture<'static, Result<String>>,
    inbox: Inbox,
    has_task: bool,
}

impl Live {
    /// Has it go on while nobody awaits it.
    fn with_task(self) -> Self {
        if self.has_task {
            return self;
        }
        let mut task = Tied(tokio::spawn(self.outcome.in_current_span()));
        let outcome = Box::pin(async move { (&mut task.0).await.map_err(Error::internal)? });
        Self { outcome, inbox: self.inbox, has_task: true }
    }
}

struct Parked {
    live: Live,
    answer: oneshot::Sender<String>,
    principal: String,
    bytes: usize,
    _expiry: Tied<()>,
}

#[derive(Default)]
struct Table {
    parked: HashMap<String, Parked>,
    load: Load,
    shares: HashMap<String, Load>,
}

#[derive(Default)]
pub(super) struct Parking(Mutex<Table>);

/// Dropping it cancels the request with this handle if that is still parked, or without one all of them.
struct Ticket(Weak<Parking>, Option<String>);

impl Drop for Ticket {
    fn drop(&mut self) {
        match (self.0.upgrade(), &self.1) {
            (Some(parking), Some(handle)) => drop(parking.take(handle)),
            (Some(parking), None) => *lock(&parking.0) = Table::default(),
            (None, _) => {}
        }
    }
}

pub(super) fn random_id() -> Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| Error::internal(error.to_string()))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

impl Parking {
    /// Cancels whatever is parked when this future is dropped.
    pub fn cancel_all_at_the_end(self: &Arc<Self>) -> impl Future<Output = ()> + use<> {
        let ticket = Ticket(Arc::downgrade(self), None);
        async move { (std::future::pending::<()>().await, drop(ticket)).0 }
    }

    fn ticket(self: &Arc<Self>, handle: &str) -> Ticket {
        Ticket(Arc::downgrade(self), Some(handle.to_owned()))
    }

    fn park(
        self: &Arc<Self>,
        ctx: &Context,
        live: Live,
        answer: oneshot::Sender<String>,
        held: usize,
    ) -> Result<String> {
        let (handle, principal, bytes) =
            (random_id()?, principal(ctx).to_owned(), ctx.request().params().len() + held);
        let mut table = lock(&self.0);
        let share = table.shares.get(&principal).copied().unwrap_or_default();
        for (load, most, whose) in [(share, MOST_OF_A_CALLER, "of yours "), (table.load, MOST, "")]
        {
            if !load.has_room(bytes, most) {
                return Err(Error::tool(format!(
                    "Too many calls {whose}wait for an answer (the limit is {} calls or {} MiB), so this one was cancelled.",
                    most.calls,
                    most.bytes >> 20
                )));
            }
        }
        let Table { parked, load, shares } = &mut *table;
        for load in [load, shares.entry(principal.clone()).or_default()] {
            *load = Load { calls: load.calls + 1, bytes: load.bytes + bytes };
        }
        let (parking, expired) = (Arc::downgrade(self), Some(handle.clone()));
        let _expiry = Tied(tokio::spawn(async move {
            tokio::time::sleep(LONGEST_STAY).await;
            drop(Ticket(parking, expired));
        }));
        parked.insert(handle.clone(), Parked { live, answer, principal, bytes, _expiry });
        Ok(handle)
    }

    fn take(&self, handle: &str) -> Option<Parked> {
        let Table { parked, load, shares } = &mut *lock(&self.0);
        let parked = parked.remove(handle)?;
        for load in [Some(load), shares.get_mut(&parked.principal)].into_iter().flatten() {
            *load = Load { calls: load.calls - 1, bytes: load.bytes - parked.bytes };
        }
        (shares[&parked.principal].calls == 0).then(|| shares.remove(&parked.principal));
        Some(parked)
    }

    fn resume(&self, handle: &str, ctx: &Context) -> Result<Live> {
        let Parked { live, answer, .. } = self.take(handle).ok_or_else(|| {
            Error::tool(
                "This question has been answered already, or has expired. Nothing was done again.",
            )
        })?;
        // A modern caller's answers go on as it has written them.
        let (params, answers) = (ctx.request().params(), Value::from(ctx.input_responses()));
        let written = json::member(params, "inputResponses")
            .filter(|it| json::decode(it).is_ok_and(|it: Value| it == answers));
        let _ = answer.send(written.map_or_else(|| answers.to_string(), str::to_owned));
        Ok(live)
    }

    /// Serves one round of a request: has `start` begin it, or takes it up again.
    pub async fn serve<F>(
        self: &Arc<Self>,
        ctx: &Context,
        start: impl FnOnce(Arc<Relay>) -> F,
    ) -> Result<String>
    where
        F: Future<Output = Result<String>> + Send + 'static,
    {
        let mut live = match ctx.request_state() {
            Some(handle) => self.resume(&handle, ctx)?,
            None => {
                let (relay, inbox) = Relay::new(ctx.request());
                Live { outcome: Box::pin(start(relay)), inbox, has_task: false }
            }
        };
        loop {
            tokio::select! {
                biased;
                Some((method, params)) = live.inbox.notices.recv() => {
                    live = live.with_task();
                    ctx.forward(&method, &params).await;
                }
                outcome = &mut live.outcome => {
                    while let Ok((method, params)) = live.inbox.notices.try_recv() {
                        ctx.forward(&method, &params).await;
                    }
                    return outcome;
                }
                Some((questions, answer, held)) = live.inbox.questions.recv() => {
                    let handle = self.park(ctx, live.with_task(), answer, held)?;
                    ctx.request().keep_over_rounds(|| self.ticket(&handle));
                    return Err(Error::input_required(questions.request_state(handle)));
                }
            }
        }
    }
}
