//! The database. It knows nothing of MCP, and it is PostgreSQL that refuses a write.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use mcplane::prelude::{JsonSchema, Serialize, schemars};
use tokio::sync::Semaphore;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};

const MOST_CONNECTIONS: usize = 4;
const LONGEST_QUERY: Duration = Duration::from_secs(5);
const LARGEST_RESULT: usize = 1 << 20;

pub struct Database {
    pub name: String,
    config: Config,
    places: Semaphore,
}

/// What a query gave. Each value is in PostgreSQL's text form.
#[derive(Default, Serialize, JsonSchema)]
pub struct Rows {
    columns: Vec<String>,
    rows: Vec<Vec<Option<String>>>,
    /// Whether there were more rows, or more than a mebibyte of them.
    truncated: bool,
}

/// Ends the database's process for work that is given up, since SQL can catch its own timeout.
struct Backend {
    config: Config,
    running: Option<i32>,
}

impl Drop for Backend {
    fn drop(&mut self) {
        let (Some(pid), config) = (self.running, self.config.clone()) else { return };
        tokio::spawn(async move {
            let (client, connection) = config.connect(NoTls).await?;
            tokio::spawn(connection);
            client.execute("SELECT pg_terminate_backend($1)", &[&pid]).await
        });
    }
}

impl Database {
    pub async fn open(url: &str) -> Result<Self> {
        let mut config: Config =
            url.parse().ok().context("DATABASE_URL is not a PostgreSQL URL")?;
        config.connect_timeout(LONGEST_QUERY);
        let mut database =
            Self { name: String::new(), config, places: Semaphore::new(MOST_CONNECTIONS) };
        let about = database
            .with(async |client| {
                Ok(client
                    .query_one("SELECT current_database(), current_setting('is_superuser')", &[])
                    .await?)
            })
            .await?;
        ensure!(
            about.get::<_, &str>(1) == "off",
            "the role is a superuser, who can write files and run programs from a read-only transaction; use another"
        );
        database.name = about.get(0);
        Ok(database)
    }

    /// Does `work` in a read-only transaction on a new connection, so that no setting outlasts it.
    async fn with<T>(&self, work: impl AsyncFnOnce(&Client) -> Result<T>) -> Result<T> {
        let _place = self.places.acquire().await?;
        let (client, connection) = self.config.connect(NoTls).await?;
        let mut backend = Backend { config: self.config.clone(), running: None };
        let working = async {
            backend.running = Some(client.query_one("SELECT pg_backend_pid()", &[]).await?.get(0));
            // Once a transaction has run a query, it cannot be made writable.
            client
                .batch_execute(&format!(
                    "BEGIN READ ONLY; SET LOCAL statement_timeout = {}; SELECT 1",
                    LONGEST_QUERY.as_millis()
                ))
                .await?;
            let outcome = work(&client).await;
            backend.running = None;
            outcome
        };
        tokio::select! {
            outcome = tokio::time::timeout(2 * LONGEST_QUERY, working) => outcome?,
            closed = connection => Err(closed.err().map_or_else(|| anyhow::anyhow!("the database closed the connection"), Into::into)),
        }
    }

    pub async fn tables(&self) -> Result<Vec<String>> {
        let sql = "SELECT table_name::text FROM information_schema.tables WHERE table_schema = current_schema() ORDER BY 1";
        self.with(async |client| {
            Ok(client.query(sql, &[]).await?.iter().map(|row| row.get(0)).collect())
        })
        .await
    }

    pub async fn schema(&self, table: &str) -> Result<Option<String>> {
        let sql = r"SELECT format(E'CREATE TABLE %I (\n  %s\n);', relname, array_to_string(
                ARRAY(SELECT format('%I %s', attname, format_type(atttypid, atttypmod)) || CASE WHEN attnotnull THEN ' NOT NULL' ELSE '' END
                    FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum)
                || ARRAY(SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = c.oid ORDER BY conname), E',\n  '))
            FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relname = $1::text AND nspname = current_schema() AND has_any_column_privilege(c.oid, 'SELECT')";
        self.with(async |client| Ok(client.query_opt(sql, &[&table]).await?.map(|row| row.get(0))))
            .await
    }

    pub async fn query(&self, sql: &str, limit: usize) -> Result<Rows> {
        let running = async |client: &Client| {
            // Preparing refuses a second statement, which could follow a COMMIT.
            let columns = client
                .prepare(sql)
                .await?
                .columns()
                .iter()
                .map(|column| column.name().to_owned())
                .collect();
            let (mut result, mut bytes) = (Rows { columns, ..Rows::default() }, 0);
            let mut messages = std::pin::pin!(client.simple_query_raw(sql).await?);
            while let Some(message) = messages.try_next().await? {
                let SimpleQueryMessage::Row(row) = message else { continue };
                let values =
                    (0..row.len()).map(|at| row.try_get(at)).collect::<Result<Vec<_>, _>>()?;
                bytes += values.iter().flatten().map(|value| value.len()).sum::<usize>();
                result.truncated = result.rows.len() == limit || bytes > LARGEST_RESULT;
                if result.truncated {
                    break;
                }
                result
                    .rows
                    .push(values.into_iter().map(|value| value.map(str::to_owned)).collect());
            }
            Ok(result)
        };
        self.with(running).await
    }
}
