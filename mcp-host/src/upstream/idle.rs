//! Lets a server be stopped while nobody uses it, and started again by the next who does.

use std::time::Duration;

use tokio::{sync::watch, time::timeout};

/// The count of users and the decision to stop change under one lock, so that no request can begin
/// between the two.
#[derive(Clone, Copy)]
struct Usage {
    users: usize,
    /// Whether a pin can stand in for the server.
    is_pinned: bool,
    /// From the decision to stop the server until it is being started again.
    is_stopped: bool,
}

/// Who uses a server of a lazy host.
pub(super) struct Idleness {
    usage: watch::Sender<Usage>,
    /// How long it may be unused. With none, it keeps running once it has started.
    limit: Option<Duration>,
}

/// Keeps a server running until it is dropped. It holds nothing unless the host is lazy.
#[derive(Default)]
pub(crate) struct Awake(Option<watch::Sender<Usage>>);

impl Awake {
    fn new(usage: &watch::Sender<Usage>) -> Self {
        usage.send_modify(|now| now.users += 1);
        Self(Some(usage.clone()))
    }
}

impl Clone for Awake {
    fn clone(&self) -> Self {
        self.0.as_ref().map(Self::new).unwrap_or_default()
    }
}

impl Drop for Awake {
    fn drop(&mut self) {
        if let Some(usage) = &self.0 {
            usage.send_modify(|now| now.users -= 1);
        }
    }
}

impl Idleness {
    pub fn new(limit: Option<Duration>) -> Self {
        Self {
            usage: watch::Sender::new(Usage { users: 0, is_pinned: false, is_stopped: true }),
            limit,
        }
    }

    async fn wait(&self, is_enough: impl FnMut(&Usage) -> bool) {
        let _ = self.usage.subscribe().wait_for(is_enough).await;
    }

    /// Resolves once the server runs or is being started.
    pub async fn wake(&self) -> Awake {
        let awake = Awake::new(&self.usage);
        self.wait(|now| !now.is_stopped).await;
        awake
    }

    pub fn set_pinned(&self, is_pinned: bool) {
        self.usage.send_modify(|now| now.is_pinned = is_pinned);
    }

    /// Resolves when the stopped server must be started.
    pub async fn needed(&self) {
        self.wait(|now| now.users > 0 || !now.is_pinned).await;
    }

    /// Has requests wait for [`resume`](Self::resume), as they do at first.
    pub fn pause(&self) {
        self.usage.send_modify(|now| now.is_stopped = true);
    }

    /// Lets the requests that wait for a start go on.
    pub fn resume(&self) {
        self.usage.send_modify(|now| now.is_stopped = false);
    }

    /// Resolves when the server is to be stopped. From then on, requests wait for [`resume`](Self::resume).
    pub async fn unused(&self) {
        let Some(limit) = self.limit else { return std::future::pending().await };
        let (mut changes, is_unused) =
            (self.usage.subscribe(), |now: &Usage| now.users == 0 && now.is_pinned);
        loop {
            let _ = changes.wait_for(is_unused).await;
            let stop = |now: &mut Usage| {
                now.is_stopped = is_unused(now);
                now.is_stopped
            };
            if timeout(limit, changes.changed()).await.is_err() && self.usage.send_if_modified(stop)
            {
                return;
            }
        }
    }
}
