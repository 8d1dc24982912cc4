//! The shop: a SQLite database behind a connection pool. It knows nothing of MCP.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, anyhow, bail};
use deadpool_sqlite::{
    Config, Pool, PoolError, Runtime, Timeouts,
    rusqlite::{self, Connection, OptionalExtension, TransactionBehavior},
};
use futures_util::{StreamExt, stream::FuturesUnordered};
use mcplane::prelude::{Deserialize, JsonSchema, Serialize, schemars};

/// Too few for a burst, which is the incident.
const DEFAULT_POOL_SIZE: usize = 5;
/// How many queries a check runs at once.
pub const BURST: u32 = 20;
/// How long a query in a burst waits for a connection.
const PATIENCE: Duration = Duration::from_millis(100);
/// How many errors the log keeps.
const ERRORS_KEPT: u32 = 1000;

pub struct Shop {
    pool: Pool,
    /// One check at a time, or each would measure the other.
    checking: tokio::sync::Mutex<()>,
}

/// A refund that has been paid.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Refund {
    /// The number to give the customer.
    pub refund_number: String,
    pub order_id: String,
    pub amount: String,
    pub reason: String,
}

/// How the pool stood up to a burst of queries.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolReport {
    pub pool_size: usize,
    pub queries: u32,
    pub succeeded: u32,
    /// The queries that got no connection in time.
    pub failed: u32,
}

fn dollars(cents: i64) -> String {
    format!("${}.{:02}", cents / 100, cents % 100)
}

fn refund_number(row: i64) -> String {
    format!("REF-{row:06}")
}

/// Why an order cannot be cancelled, in words for whoever has asked.
#[derive(Debug)]
pub struct NotRefundable(pub String);

impl std::fmt::Display for NotRefundable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotRefundable {}

/// The total of an order that can be cancelled.
fn refundable(db: &Connection, order: &str) -> Result<i64> {
    let sql = "SELECT total_cents, status, number FROM orders LEFT JOIN refunds ON order_id = id WHERE id = ?";
    let row = db.query_row(sql, [order], |row| <(i64, String, Option<i64>)>::try_from(row));
    let reason = match row.optional()? {
        None => format!("There is no order {order}."),
        Some((_, _, Some(refund))) => {
            format!("{order} is already cancelled, with refund {}.", refund_number(refund))
        }
        Some((_, status, _)) if status != "paid" => {
            format!("{order} is {status}, so it cannot be cancelled.")
        }
        Some((total, ..)) => return Ok(total),
    };
    Err(NotRefundable(reason)).context("the order cannot be cancelled")
}

impl Shop {
    /// Opens the database, and fills a new one with sample data.
    pub async fn open(path: &Path) -> Result<Self> {
        let pool =
            Config::new(path).builder(Runtime::Tokio1)?.max_size(DEFAULT_POOL_SIZE).build()?;
        let shop = Self { pool, checking: Default::default() };
        let prepared = shop.with(|db| {
            let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let tables: u32 =
                tx.query_row("SELECT count(*) FROM sqlite_schema", [], |row| row.get(0))?;
            match tx.query_row("PRAGMA user_version", [], |row| row.get(0))? {
                0 if tables == 0 => tx.execute_batch(include_str!("shop.sql"))?,
                1 => {}
                0 => bail!("it is some other database"),
                other => bail!("it has the unknown format {other}"),
            }
            Ok(tx.commit()?)
        });
        prepared.await.with_context(|| format!("cannot open the database {path:?}"))?;
        Ok(shop)
    }

    async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.pool.get().await?.interact(work).await.map_err(|error| anyhow!("{error}"))?
    }

    /// The first column of a query that takes one parameter.
    async fn column(&self, sql: &'static str, parameter: &str) -> Result<Vec<String>> {
        let parameter = parameter.to_owned();
        self.with(move |db| {
            let mut query = db.prepare_cached(sql)?;
            let rows = query.query_map([parameter], |row| row.get(0))?;
            Ok(rows.collect::<rusqlite::Result<_>>()?)
        })
        .await
    }

    pub async fn incidents(&self, prefix: &str) -> Result<Vec<String>> {
        self.column(
            "SELECT id FROM incidents WHERE instr(id, upper(?)) = 1 ORDER BY id DESC",
            prefix,
        )
        .await
    }

    pub async fn incident_log(&self, id: &str) -> Result<Option<String>> {
        Ok(self.column("SELECT log FROM incidents WHERE id = ?", id).await?.pop())
    }

    pub async fn table_schema(&self, table: &str) -> Result<Option<String>> {
        Ok(self
            .column("SELECT sql || ';' FROM sqlite_schema WHERE type = 'table' AND name = ?", table)
            .await?
            .pop())
    }

    pub async fn errors_today(&self) -> Result<String> {
        let sql = "SELECT at || ' ERROR ' || message FROM errors WHERE at >= date(?) ORDER BY id";
        Ok(self.column(sql, "now").await?.join("\n"))
    }

    pub async fn log_error(&self, message: String) -> Result<()> {
        self.with(move |db| {
            db.execute("INSERT INTO errors (message) VALUES (?)", [message])?;
            db.execute("DELETE FROM errors WHERE id <= last_insert_rowid() - ?", [ERRORS_KEPT])?;
            Ok(())
        })
        .await
    }

    /// What cancelling an order would refund.
    pub async fn refundable(&self, order: &str) -> Result<String> {
        let order = order.to_owned();
        self.with(move |db| refundable(db, &order).map(dollars)).await
    }

    /// Cancels an order and refunds it, in one transaction.
    pub async fn cancel(&self, order_id: String, reason: String, key: &str) -> Result<Refund> {
        let key = key.to_owned();
        self.with(move |db| {
            let tx = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let cents = refundable(&tx, &order_id)?;
            tx.execute("UPDATE orders SET status = 'cancelled' WHERE id = ?", [&order_id])?;
            tx.execute(
                "INSERT INTO refunds VALUES (NULL, ?, ?, ?, ?)",
                (&order_id, cents, &reason, key),
            )?;
            let refund_number = refund_number(tx.last_insert_rowid());
            tx.commit()?;
            Ok(Refund { refund_number, order_id, amount: dollars(cents), reason })
        })
        .await
    }

    /// Resizes the pool, and gives its former size.
    pub fn scale_pool(&self, size: usize) -> usize {
        let before = self.pool.status().max_size;
        self.pool.resize(size);
        before
    }

    /// Runs a burst of checkouts. Each keeps its connection until the burst is over, as one that
    /// waits for a payment does. Gives the figures and the errors.
    pub async fn check_pool<F: Future>(
        &self,
        finished: impl Fn(u32) -> F,
    ) -> Result<(PoolReport, Vec<String>)> {
        let _alone = self.checking.lock().await;
        let (pool_size, timeouts) =
            (self.pool.status().max_size, Timeouts::wait_millis(PATIENCE.as_millis() as u64));
        let checkout = || async {
            let connection = match self.pool.timeout_get(&timeouts).await {
                Err(PoolError::Timeout(_)) => return Ok(None),
                connection => connection?,
            };
            let sum = |db: &mut Connection| {
                db.query_row("SELECT sum(total_cents) FROM orders", [], |_| Ok(()))
            };
            connection.interact(sum).await.map_err(|error| anyhow!("{error}"))??;
            anyhow::Ok(Some(connection))
        };
        let mut burst: FuturesUnordered<_> = (0..BURST).map(|_| checkout()).collect();
        let (mut held, mut errors) = (Vec::new(), Vec::new());
        while let Some(outcome) = burst.next().await {
            match outcome? {
                Some(connection) => held.push(connection),
                None => errors.push(format!(
                    "connection pool exhausted: none of {pool_size} connections was free within {PATIENCE:?}"
                )),
            }
            finished((held.len() + errors.len()) as u32).await;
        }
        let (succeeded, failed) = (held.len() as u32, errors.len() as u32);
        Ok((PoolReport { pool_size, queries: BURST, succeeded, failed }, errors))
    }
}
