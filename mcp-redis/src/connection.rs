//! One connection for all commands, which fails quickly while Redis is down and follows its primary.

use std::{
    io,
    sync::{Arc, Weak},
    time::Duration,
};

use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, InfoDict, RedisError,
    aio::MultiplexedConnection,
};
use tokio::{
    sync::{Mutex, watch},
    time::Instant,
};

use crate::primary::{Primary, SENTINEL_FORM};

/// How long connecting, or one command, may take.
/// Past the limit, the request that needs it fails.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
/// How long a failure to connect answers for all.
const PAUSE: Duration = Duration::from_millis(200);
/// How often the Sentinels are asked. A primary that they have replaced may go on answering for a while.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub(crate) struct Shared {
    pub primary: Primary,
    /// The address of the last connection's node. Subscriptions end when it changes.
    pub address: watch::Sender<String>,
    state: Mutex<ConnectionState>,
}

#[derive(Clone)]
pub(crate) struct Open {
    pub client: Arc<Client>,
    commands: MultiplexedConnection,
    /// Counts connections, so that a late failure does not close a newer one.
    generation: u64,
}

#[derive(Default)]
struct ConnectionState {
    open: Option<Open>,
    generation: u64,
    failure: Option<(Instant, String)>,
}

pub(crate) fn failure(error: RedisError) -> io::Error {
    let kind = if error.code() == Some("OOM") {
        io::ErrorKind::StorageFull
    } else {
        io::ErrorKind::NotConnected
    };
    io::Error::new(kind, format!("Redis: {error}"))
}

pub(crate) fn address_of(client: &Client) -> String {
    client.get_connection_info().addr().to_string()
}

/// Why a node cannot be a store, by what it says of itself.
fn objection(about: &InfoDict) -> Option<String> {
    let mode = about.get::<String>("redis_mode").or_else(|| about.get("server_mode"));
    match mode.as_deref() {
        Some("cluster") => {
            return Some("this Redis is a node of a Redis Cluster, which mcplane cannot use; give it the URL of a single primary".into());
        }
        Some("sentinel") => {
            return Some(format!("this Redis is a Sentinel; write its URL as {SENTINEL_FORM}"));
        }
        _ => {}
    }
    let policy = about.get::<String>("maxmemory_policy")?;
    if policy == "noeviction" || about.get::<u64>("maxmemory") == Some(0) {
        return None;
    }
    Some(format!(
        "this Redis evicts keys when it is full, by the policy {policy:?}, so an approval could act twice; set its `maxmemory-policy` to `noeviction`"
    ))
}

impl Shared {
    pub async fn connect(primary: Primary) -> io::Result<Arc<Self>> {
        let shared =
            Arc::new(Self { primary, address: Default::default(), state: Mutex::default() });
        shared.run::<()>(&redis::cmd("PING"), true).await?;
        if shared.primary.can_move() {
            tokio::spawn(follow_primary(Arc::downgrade(&shared)));
        }
        Ok(shared)
    }

    /// Each new connection is checked, because a failover may lead to a node with other settings.
    async fn open(&self, generation: u64) -> io::Result<Open> {
        let client = self.primary.find().await?;
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let mut commands =
            client.get_multiplexed_async_connection_with_config(&config).await.map_err(failure)?;
        match redis::cmd("INFO").query_async(&mut commands).await {
            Ok(about) if let Some(objection) = objection(&about) => {
                return Err(io::Error::new(io::ErrorKind::Unsupported, objection));
            }
            Err(error) if error.is_io_error() => return Err(failure(error)),
            // An account that may not run `INFO` is told so when a replica first needs it.
            _ => {}
        }
        Ok(Open { client: Arc::new(client), commands, generation })
    }

    pub async fn connection(&self) -> io::Result<Open> {
        let mut state = self.state.lock().await;
        if let Some(open) = &state.open {
            return Ok(open.clone());
        }
        if let Some((_, cause)) =
            state.failure.as_ref().filter(|(moment, _)| moment.elapsed() < PAUSE)
        {
            return Err(io::Error::new(io::ErrorKind::NotConnected, cause.clone()));
        }
        state.generation += 1;
        let outcome = self.open(state.generation).await;
        let open = outcome
            .inspect_err(|error| state.failure = Some((Instant::now(), error.to_string())))?;
        self.address.send_replace(address_of(&open.client));
        Ok(state.open.insert(open).clone())
    }

    /// Runs a command. If it `may_repeat`, a connection that turns out to be dead costs no failure.
    pub async fn run<T: FromRedisValue>(
        &self,
        command: &Cmd,
        mut may_repeat: bool,
    ) -> io::Result<T> {
        loop {
            let Open { mut commands, generation, .. } = self.connection().await?;
            let error = match command.query_async(&mut commands).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            // After a failover the same address may lead to the new primary.
            if error.is_io_error()
                || error.is_unrecoverable_error()
                || error.code() == Some("READONLY")
            {
                self.state.lock().await.open.take_if(|open| open.generation == generation);
            }
            if !(error.is_connection_dropped() && std::mem::take(&mut may_repeat)) {
                return Err(failure(error));
            }
        }
    }
}

async fn follow_primary(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let Some(shared) = shared.upgrade() else { return };
        // Without its Sentinels, a primary goes on working.
        let Ok(primary) = shared.primary.find().await else { continue };
        if *shared.address.borrow() != address_of(&primary) {
            shared.state.lock().await.open = None;
            let _ = shared.connection().await;
        }
    }
}
