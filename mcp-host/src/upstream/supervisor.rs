//! Starts a server's first connection, starts it again when it fails, and stops it while it is not needed.
//!
//! A failed server is tried again after 0.2 seconds, and the wait doubles each time, up to a minute. After a
//! failed login it is the whole minute.

use std::{convert::Infallible, ops::Range, time::Duration};

use mcplane_client::ClientError;
use mcplane_core::json;
use mcplane_runtime::{
    Latch,
    task::{BoxFuture, lock},
};
use tokio::time::{Instant, sleep, timeout};

use super::{Connection, Status, Upstream, UpstreamState, launch::Person, lister::Lister};
use crate::{HostError, error::Result};

const PAUSES: Range<Duration> = Duration::from_millis(100)..Duration::from_secs(60);
/// How long something must work for the pause after its next failure to be short again.
const STEADY: Duration = Duration::from_secs(10);
/// How long a new connection waits for the last to end, since the two may not be able to run at once.
const HANDOVER: Duration = Duration::from_secs(1);

/// Brings the catalog up to date with the server's [`UpstreamState`].
pub(super) type Publish<'a> = &'a (dyn Fn() -> BoxFuture<'static, ()> + Sync);

/// The pauses between attempts at something that keeps failing. Each is twice as long as the last.
pub(crate) struct Backoff {
    pause: Duration,
    attempt_began: Instant,
}

impl Backoff {
    pub fn new() -> Self {
        Self { pause: PAUSES.start, attempt_began: Instant::now() }
    }

    pub async fn pause(&mut self) {
        // An attempt that has waited for a timeout has not worked, but it was a pause in itself.
        let was_steady = self.attempt_began.elapsed() > STEADY;
        self.pause = if was_steady { PAUSES.start } else { PAUSES.end.min(self.pause * 2) };
        self.attempt_began = Instant::now() + self.pause;
        sleep(self.pause).await;
    }

    /// Makes the next pause the longest.
    fn slow_down(&mut self) {
        *self = Self { pause: PAUSES.end, ..Self::new() };
    }
}

impl Upstream {
    /// Runs the server until it is retired. It begins once `earlier` has ended.
    pub async fn keep(&self, earlier: Option<Latch>, publish: Publish<'_>) {
        if let Some(earlier) = earlier {
            let _ = timeout(HANDOVER, earlier.wait()).await;
        }
        tokio::select! {
            biased;
            () = self.retirement.wait() => {}
            never = self.run_unless_held_back(publish) => match never {},
        }
        self.stop();
        let first = &self.first;
        lock(first).state.offer = None;
        lock(first).untouched = None;
        self.disconnect().await;
        self.has_ended.set();
    }

    /// Says that the host has ended it, and lets the requests go on that wait for it.
    pub fn stop(&self) {
        lock(&self.first).state.fail(HostError::Unavailable("the host is closed".into()));
        self.readiness.send_modify(|now| (now.has_started, now.is_up) = (true, false));
        if let Some(idleness) = &self.idleness {
            idleness.resume();
        }
    }

    async fn run_unless_held_back(&self, publish: Publish<'_>) -> Infallible {
        let mut hindrances = self.hindrance.subscribe();
        loop {
            let hindrance = *hindrances.borrow_and_update();
            let Some(hindrance) = hindrance else {
                tokio::select! {
                    biased;
                    _ = hindrances.changed() => continue,
                    never = self.run_while_needed(publish) => match never {},
                }
            };
            let (server, cause) = (self.config.name(), hindrance.cause());
            tracing::warn!(server, "a server is not started: {cause}");
            self.monitor.note_failure(None, &hindrance.error().to_string());
            self.show_as_held_back(hindrance);
            publish().await;
            self.disconnect().await;
            if let Some(idleness) = &self.idleness {
                idleness.resume();
            }
            let _ = hindrances.wait_for(Option::is_none).await;
            lock(&self.first).state = UpstreamState::new(Status::Starting);
            self.readiness.send_modify(|now| now.has_started = false);
            if let Some(idleness) = &self.idleness {
                idleness.pause();
            }
            self.begin_idle();
            publish().await;
        }
    }

    /// Keeps the server connected, or in a lazy host for as long as it is used.
    async fn run_while_needed(&self, publish: Publish<'_>) -> Infallible {
        let Some(idleness) = &self.idleness else { return self.reconnect(publish).await };
        loop {
            idleness.needed().await;
            // Its status stays as it is, so the gateway goes on listing it and stays ready.
            self.readiness.send_modify(|now| now.has_started = false);
            idleness.resume();
            tokio::select! {
                never = self.reconnect(publish) => match never {},
                () = idleness.unused() => {}
            }
            {
                let state = &mut lock(&self.first).state;
                state.status = Status::Idle;
                state.error = None;
            }
            publish().await;
            self.disconnect().await;
        }
    }

    /// Connects again after each failure that time could mend.
    async fn reconnect(&self, publish: Publish<'_>) -> Infallible {
        let (mut backoff, mut last_cause) = (Backoff::new(), String::new());
        loop {
            let connections = self.readiness.borrow().connections;
            let Err(error) = Box::pin(self.serve(publish)).await else { continue };
            if self.needs_lender_after(&error) {
                let has_lender_failed = self.borrows();
                self.await_lender(error, publish).await;
                if has_lender_failed {
                    backoff.pause().await;
                }
                continue;
            }
            let cause = json::one_line(&error.to_string());
            if cause != last_cause || connections != self.readiness.borrow().connections {
                tracing::warn!(server = self.config.name(), error = %cause, "a server has failed");
                self.monitor.note_failure(None, &cause);
            }
            last_cause = cause;
            let is_about_login = matches!(
                error,
                HostError::Client(
                    ClientError::Auth(_) | ClientError::Http { status: 401 | 403, .. }
                )
            );
            lock(&self.first).state.fail(error);
            publish().await;
            self.disconnect().await;
            let opens_browser = self.config.oauth.as_ref().is_some_and(|it| it.opens_browser());
            if self.config.entry_fault().is_some() || (is_about_login && opens_browser) {
                return std::future::pending().await;
            }
            // A service may lock an account that is tried too often.
            if is_about_login {
                backoff.slow_down();
            }
            backoff.pause().await;
        }
    }

    /// Runs one connection until it fails or is released.
    async fn serve(&self, publish: Publish<'_>) -> Result<()> {
        let connection =
            Connection::open(self, Person::Nobody, Default::default(), None, None).await?;
        let is_released = Latch::default();
        {
            let mut first = lock(&self.first);
            first.connection = Some(connection.clone());
            first.is_released = is_released.clone();
        }
        let lister = Lister::new(self, &connection, publish);
        let error = tokio::select! {
            biased;
            () = is_released.wait() => None,
            () = connection.ended() => connection.failure(),
            error = lister.run() => Some(error),
        };
        match error {
            Some(error) => Err(self.shared.exit.error(error)),
            None if self.shared.closing.is_set() || self.is_retired() => {
                std::future::pending().await
            }
            None => {
                if connection.has_ended() {
                    let _ = timeout(HANDOVER, connection.closed()).await;
                }
                Ok(())
            }
        }
    }

    /// Ends the first connection, once the catalog knows why.
    pub(super) async fn disconnect(&self) {
        self.readiness.send_modify(|now| (now.has_started, now.is_up) = (true, false));
        let Some(connection) = lock(&self.first).release() else { return };
        connection.retire();
        if connection.may_be_working() {
            let _ = timeout(HANDOVER, connection.closed()).await;
        } else {
            connection.closed().await;
        }
    }
}
