//! The tracker's database. It knows nothing of MCP.

use std::{
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use chrono::NaiveDate;
use deadpool_sqlite::{
    Config, Pool, Runtime,
    rusqlite::{self, Connection, OptionalExtension, Row, params},
};
use serde::Serialize;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS issues (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        title TEXT NOT NULL,
        assignee TEXT,
        due TEXT,
        views INTEGER NOT NULL DEFAULT 0
    );
    CREATE TABLE IF NOT EXISTS searches (name TEXT PRIMARY KEY, words TEXT NOT NULL);";

#[derive(Debug, thiserror::Error)]
pub enum DbError {
    #[error("there is no issue {0}")]
    NoIssue(i64),
    #[error("the database failed: {0}")]
    Failed(String),
}

impl From<rusqlite::Error> for DbError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

type Result<T> = std::result::Result<T, DbError>;

#[derive(Debug, Serialize)]
pub struct Issue {
    pub id: i64,
    pub title: String,
    pub assignee: Option<String>,
    pub due: Option<String>,
    pub views: i64,
}

/// A search that someone has saved under a name.
pub struct Search {
    pub name: String,
    pub words: String,
}

fn issue(row: &Row<'_>) -> rusqlite::Result<Issue> {
    Ok(Issue {
        id: row.get(0)?,
        title: row.get(1)?,
        assignee: row.get(2)?,
        due: row.get(3)?,
        views: row.get(4)?,
    })
}

fn search(row: &Row<'_>) -> rusqlite::Result<Search> {
    Ok(Search { name: row.get(0)?, words: row.get(1)? })
}

pub struct Db {
    pool: Pool,
    /// How many rows have been read for pages of issues.
    pub rows_listed: AtomicU64,
}

impl Db {
    pub async fn open(path: &Path) -> anyhow::Result<Self> {
        let db =
            Self { pool: Config::new(path).create_pool(Runtime::Tokio1)?, rows_listed: 0.into() };
        db.run(|db| Ok(db.execute_batch(SCHEMA)?)).await?;
        Ok(db)
    }

    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let connection = self.pool.get().await.map_err(|it| DbError::Failed(it.to_string()))?;
        connection.interact(|db| work(db)).await.map_err(|it| DbError::Failed(it.to_string()))?
    }

    /// Runs a statement that must change the issue `id`, which is its `?1`.
    async fn change(
        &self,
        id: i64,
        sql: &'static str,
        value: Option<Option<String>>,
    ) -> Result<()> {
        let changed = self.run(move |db| {
            Ok(match value {
                Some(value) => db.execute(sql, params![id, value])?,
                None => db.execute(sql, [id])?,
            })
        });
        if changed.await? == 0 { Err(DbError::NoIssue(id)) } else { Ok(()) }
    }

    pub async fn create(&self, title: String) -> Result<i64> {
        let sql = "INSERT INTO issues (title) VALUES (?) RETURNING id";
        self.run(move |db| Ok(db.query_row(sql, [title], |row| row.get(0))?)).await
    }

    pub async fn get(&self, id: i64) -> Result<Issue> {
        let sql = "SELECT * FROM issues WHERE id = ?";
        self.run(move |db| db.query_row(sql, [id], issue).optional()?.ok_or(DbError::NoIssue(id)))
            .await
    }

    pub async fn rename(&self, id: i64, title: String) -> Result<()> {
        self.change(id, "UPDATE issues SET title = ?2 WHERE id = ?1", Some(Some(title))).await
    }

    pub async fn assign(&self, id: i64, assignee: Option<String>) -> Result<()> {
        self.change(id, "UPDATE issues SET assignee = ?2 WHERE id = ?1", Some(assignee)).await
    }

    pub async fn schedule(&self, id: i64, due: NaiveDate) -> Result<()> {
        self.change(id, "UPDATE issues SET due = ?2 WHERE id = ?1", Some(Some(due.to_string())))
            .await
    }

    pub async fn count_view(&self, id: i64) -> Result<()> {
        self.change(id, "UPDATE issues SET views = views + 1 WHERE id = ?1", None).await
    }

    pub async fn delete(&self, id: i64) -> Result<()> {
        self.change(id, "DELETE FROM issues WHERE id = ?1", None).await
    }

    pub async fn count(&self) -> Result<i64> {
        self.run(|db| Ok(db.query_row("SELECT count(*) FROM issues", [], |row| row.get(0))?)).await
    }

    /// The first `limit` issues after the id `after` whose title has `words`.
    pub async fn page(&self, words: String, after: i64, limit: usize) -> Result<Vec<Issue>> {
        let sql = "SELECT * FROM issues WHERE id > ? AND instr(title, ?) ORDER BY id LIMIT ?";
        let rows: Vec<_> = self
            .run(move |db| {
                Ok(db
                    .prepare(sql)?
                    .query_map(params![after, words, limit as i64], issue)?
                    .collect::<rusqlite::Result<_>>()?)
            })
            .await?;
        self.rows_listed.fetch_add(rows.len() as u64, Relaxed);
        Ok(rows)
    }

    pub async fn save_search(&self, Search { name, words }: Search) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO searches VALUES (?, ?)";
        self.run(move |db| Ok(db.execute(sql, [name, words]).map(drop)?)).await
    }

    pub async fn search(&self, name: String) -> Result<Option<Search>> {
        let sql = "SELECT * FROM searches WHERE name = ?";
        self.run(move |db| Ok(db.query_row(sql, [name], search).optional()?)).await
    }

    /// The first `limit` saved searches after the name `after`.
    pub async fn searches(&self, after: String, limit: usize) -> Result<Vec<Search>> {
        let sql = "SELECT * FROM searches WHERE name > ? ORDER BY name LIMIT ?";
        self.run(move |db| {
            Ok(db
                .prepare(sql)?
                .query_map(params![after, limit as i64], search)?
                .collect::<rusqlite::Result<_>>()?)
        })
        .await
    }
}
