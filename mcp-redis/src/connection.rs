//! One connection for all commands, which fails quickly while Redis is down.

use std::{io, time::Duration};

use redis::{
    AsyncConnectionConfig, Client, Cmd, FromRedisValue, RedisError, aio::MultiplexedConnection,
};
use tokio::{sync::Mutex, time::Instant};

/// How long connecting, or one command, may take.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);
/// How long a failure to connect answers for all.
const PAUSE: Duration = Duration::from_millis(200);

pub(crate) struct Shared {
    pub client: Client,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    connection: Option<MultiplexedConnection>,
    /// Counts connections, so that a late failure does not close a newer one.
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

impl Shared {
    pub fn new(client: Client) -> Self {
        Self { client, state: Mutex::default() }
    }

    async fn connection(&self) -> io::Result<(MultiplexedConnection, u64)> {
        let mut state = self.state.lock().await;
        if let Some(connection) = &state.connection {
            return Ok((connection.clone(), state.generation));
        }
        if let Some((_, cause)) =
            state.failure.as_ref().filter(|(moment, _)| moment.elapsed() < PAUSE)
        {
            return Err(io::Error::new(io::ErrorKind::NotConnected, cause.clone()));
        }
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(PATIENCE))
            .set_response_timeout(Some(PATIENCE));
        let outcome = self
            .client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .map_err(failure);
        let connection = outcome
            .inspect_err(|error| state.failure = Some((Instant::now(), error.to_string())))?;
        (state.connection, state.generation) = (Some(connection.clone()), state.generation + 1);
        Ok((connection, state.generation))
    }

    /// Runs a command. If it `may_repeat`, a connection that turns out to be dead costs no failure.
    pub async fn run<T: FromRedisValue>(
        &self,
        command: &Cmd,
        mut may_repeat: bool,
    ) -> io::Result<T> {
        loop {
            let (mut connection, generation) = self.connection().await?;
            let error = match command.query_async(&mut connection).await {
                Ok(value) => return Ok(value),
                Err(error) => error,
            };
            // After a failover the same address may lead to the new primary.
            if error.is_io_error()
                || error.is_unrecoverable_error()
                || error.code() == Some("READONLY")
            {
                let mut state = self.state.lock().await;
                state.connection =
                    state.connection.take().filter(|_| state.generation != generation);
            }
            if !(error.is_connection_dropped() && std::mem::take(&mut may_repeat)) {
                return Err(failure(error));
            }
        }
    }
}
