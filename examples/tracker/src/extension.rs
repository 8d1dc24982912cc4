//! A protocol extension for the tracker's own clients: two methods and a notification each way.

use std::sync::atomic::Ordering::Relaxed;

use mcplane::{Request, Response, middleware::Next, prelude::*, serde_json::json};

use crate::db::Db;

const ID: &str = "com.example/tracker";

pub fn router() -> Router {
    routes![stats, export, viewed]
        .extension(ID, json!({ "schema": 1 }))
        .middleware(require_declaration)
}

/// Wraps this router alone, so the tools work for any client.
async fn require_declaration(request: Request, next: Next) -> Result<Response> {
    request.require_extension(ID)?;
    next.run(request).await
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Stats {
    issues: i64,
    rows_listed: u64,
}

#[mcplane::method("tracker/stats")]
async fn stats(db: &Db) -> Result<Json<Stats>> {
    Ok(Json(Stats { issues: db.count().await?, rows_listed: db.rows_listed.load(Relaxed) }))
}

/// Sends the id of every issue after `after`, in notifications of up to 1,000 each.
#[mcplane::method("tracker/export")]
async fn export(ctx: Context, db: &Db, #[serde(default)] mut after: i64) -> Result<()> {
    loop {
        let ids: Vec<_> =
            db.page(String::new(), after, 1000).await?.iter().map(|issue| issue.id).collect();
        let Some(last) = ids.last() else { return Ok(()) };
        after = *last;
        ctx.notify("notifications/tracker/ids", json!({ "ids": ids })).await?;
    }
}

/// A client says that its user has looked at an issue.
#[mcplane::notification("notifications/tracker/viewed")]
async fn viewed(ctx: Context, db: &Db, id: i64) -> Result<()> {
    db.count_view(id).await?;
    ctx.resource_updated(crate::issues::uri(id));
    Ok(())
}
