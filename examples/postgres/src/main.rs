//! Serves the database at `DATABASE_URL` on stdio. Give it a role that can only read.

mod database;

use anyhow::Context as _;
use mcplane::{prelude::*, protocol::Resource};

use crate::database::{Database, Rows};

/// The definition of a table, from the live database.
#[resource("postgres://{database}/tables/{table}/schema", mime = "application/sql", list = tables)]
async fn table_schema(db: &Database, database: String, table: String) -> Result<Option<String>> {
    Ok(db.schema(&table).await?.filter(|_| database == db.name))
}

async fn tables(ctx: Context) -> Result<Vec<Resource>> {
    let db = ctx.state::<Database>()?;
    let escaped = |name: &str| {
        name.replace('%', "%25")
            .replace('/', "%2F")
            .replace('?', "%3F")
            .replace('#', "%23")
            .replace(' ', "%20")
    };
    let link = |table: String| {
        Resource::new(
            format!("postgres://{}/tables/{}/schema", escaped(&db.name), escaped(&table)),
            table,
        )
    };
    Ok(db.tables().await?.into_iter().map(link).collect())
}

/// Run one SQL statement that only reads. It may take five seconds.
#[tool(read_only)]
async fn query(
    db: &Database,
    sql: String,
    /// The most rows to return. The default is 100.
    #[schemars(range(min = 1, max = 1000))]
    limit: Option<usize>,
) -> Result<Json<Rows>> {
    Ok(Json(db.query(&sql, limit.unwrap_or(100)).await?))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let url = std::env::var("DATABASE_URL")
        .context("set DATABASE_URL, such as postgres://reader@127.0.0.1/shop")?;
    let server =
        Server::builder("postgres", env!("CARGO_PKG_VERSION")).state(Database::open(&url).await?);
    Ok(server.mount(routes![table_schema, query]).build()?.serve_stdio().await?)
}
