//! Keeps one server connected, and what it offers known.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_client::{Client, ClientBuilder, ClientError};
use mcplane_core::types::Change;
use mcplane_runtime::task::lock;
use tokio::time::Instant;

use crate::{HostError, ServerConfig, Status, catalog::Offer, error::Result, relay::Switchboard};

const PAUSES: std::ops::Range<Duration> = Duration::from_millis(100)..Duration::from_secs(60);
/// How long a server must run for its next restart to be quick again.
const STEADY: Duration = Duration::from_secs(10);
/// Keeps a server that announces changes without end from taking all our time.
const BETWEEN_LISTINGS: Duration = Duration::from_millis(20);

pub(crate) struct Upstream {
    pub config: ServerConfig,
    builder: ClientBuilder,
    /// Present in a gateway.
    pub switchboard: Option<Arc<Switchboard>>,
    state: Mutex<(Status, Option<Arc<Offer>>)>,
    /// The connection, from before it has been listed.
    pub client: Mutex<Option<Client>>,
    /// Held while the server is listed.
    pub listing: tokio::sync::RwLock<()>,
}

impl Upstream {
    pub fn new(
        config: ServerConfig,
        builder: ClientBuilder,
        switchboard: Option<Arc<Switchboard>>,
    ) -> Self {
        Self {
            config,
            builder,
            switchboard,
            state: Mutex::new((Status::Starting, None)),
            client: Mutex::default(),
            listing: Default::default(),
        }
    }

    pub fn state(&self) -> (Status, Option<Arc<Offer>>) {
        lock(&self.state).clone()
    }

    pub fn fail(&self, reason: String) {
        lock(&self.state).0 = Status::Failed(reason);
    }

    /// Lists what the server offers now. `changed` is called before any call can go on.
    ///
    /// Only a `new` connection makes the server ready. Without one it lists the server if it is.
    pub async fn list(
        &self,
        new: Option<&Client>,
        changed: &(dyn Fn() + Sync),
    ) -> Result<(), ClientError> {
        let _alone = self.listing.write().await;
        let (status, last) = self.state();
        let Some(client) =
            new.or(last.as_ref().filter(|_| status == Status::Ready).map(|it| &it.client))
        else {
            return Ok(());
        };
        let offer = Offer::fetch(&self.config, client, last.as_deref()).await?;
        let is_same = |last: &Arc<Offer>| {
            last.pin == offer.pin
                && last.resources == offer.resources
                && last.templates == offer.templates
        };
        let mut state = lock(&self.state);
        if new.is_some() || (state.0 == Status::Ready && !last.as_ref().is_some_and(is_same)) {
            *state = (Status::Ready, Some(Arc::new(offer)));
            drop(state);
            changed();
        }
        Ok(())
    }

    /// Runs one connection, and gives the reason for its end.
    async fn serve(&self, changed: &(dyn Fn() + Sync)) -> Result<std::convert::Infallible> {
        let client = self.config.connect(self.builder.clone()).await?;
        *lock(&self.client) = Some(client.clone());
        let following = async {
            // Subscribing comes first, so that no change falls between the two.
            let mut changes =
                client.subscribe([Change::Tools, Change::Prompts, Change::Resources]).await.ok();
            self.list(Some(&client), changed).await?;
            while let Some(changes) = changes.as_mut().filter(|it| !it.granted().is_empty()) {
                match changes.next().await {
                    Some(Ok(_)) => self.list(None, changed).await?,
                    Some(Err(error)) => return Err(error),
                    None => {
                        tokio::time::sleep(PAUSES.start).await;
                        *changes = client.subscribe(changes.granted().to_vec()).await?;
                        self.list(None, changed).await?;
                    }
                }
                tokio::time::sleep(BETWEEN_LISTINGS).await;
            }
            std::future::pending().await
        };
        let error = tokio::select! {
            biased;
            error = client.closed() => error,
            Err::<(), _>(error) = following => error,
        };
        Err(self.config.without_secrets(error))
    }

    /// Connects again after each failure that time could mend.
    pub async fn keep(&self, changed: &(dyn Fn() + Sync)) {
        let mut pause = PAUSES.start;
        loop {
            let (start, Err(error)) = (Instant::now(), self.serve(changed).await);
            tracing::warn!(server = self.config.name(), %error, "a server has failed");
            self.fail(error.to_string());
            changed();
            let client = lock(&self.client).clone();
            if let Some(client) = client {
                client.close().await;
            }
            if matches!(
                error,
                HostError::Config(_)
                    | HostError::Client(
                        ClientError::Auth(_) | ClientError::Http { status: 401 | 403, .. }
                    )
            ) {
                return;
            }
            pause = if start.elapsed() > STEADY { PAUSES.start } else { PAUSES.end.min(pause * 2) };
            tokio::time::sleep(pause).await;
        }
    }
}
