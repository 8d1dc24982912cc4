//! The tools, resource and prompt for issues, as the functions of one value.

use std::sync::Arc;

use chrono::NaiveDate;
use mcplane::{
    prelude::*,
    protocol::Resource,
    source::{Cursor, Page},
};

use crate::db::{Db, Issue};

pub fn uri(id: i64) -> String {
    format!("issue://{id}")
}

#[derive(Form)]
struct Deadline {
    /// The day by which it must be done.
    due: NaiveDate,
}

pub struct Issues(pub Arc<Db>);

#[mcplane::router]
impl Issues {
    /// An issue, with its assignee and due date.
    #[resource("issue://{id}", list = Self::list)]
    async fn issue(&self, id: i64) -> Result<Json<Issue>> {
        Ok(Json(self.0.get(id).await?))
    }

    /// A page goes on from the last id of the one before, so a deletion cannot make it skip a row.
    async fn list(&self, cursor: Cursor) -> Result<Page<Resource>> {
        let rows = self.0.page(String::new(), cursor.parse()?.unwrap_or(0), cursor.limit()).await?;
        Ok(Page::of_rows(rows, &cursor, |issue| issue.id)
            .map(|issue| Resource::new(uri(issue.id), issue.title)))
    }

    /// Decide what to do about an issue.
    #[prompt]
    async fn triage(&self, id: i64) -> Vec<Message> {
        vec![Message::resource(uri(id)), Message::user("Who should take this, and by when?")]
    }

    /// Open an issue, and give its id.
    #[tool(destructive = false)]
    async fn open_issue(
        &self,
        ctx: Context,
        #[serde(alias = "summary")] title: String,
    ) -> Result<i64> {
        let id = self.0.create(title).await?;
        ctx.server().resource_list_changed();
        Ok(id)
    }

    /// Change an issue. What is left out stays as it is.
    #[tool(idempotent)]
    async fn update_issue(
        &self,
        ctx: Context,
        id: i64,
        title: Option<String>,
        /// Who works on it. Null means nobody.
        assignee: Option<Option<String>>,
    ) -> Result<()> {
        if let Some(title) = title {
            self.0.rename(id, title).await?;
        }
        if let Some(assignee) = assignee {
            self.0.assign(id, assignee).await?;
        }
        ctx.resource_updated(uri(id));
        Ok(())
    }

    /// Ask the user when an issue is due, and note that.
    #[tool(idempotent)]
    async fn schedule_issue(&self, ctx: Context, id: i64) -> Result<String> {
        self.0.get(id).await?;
        let answer = ctx.elicit::<Deadline>(format!("When is issue {id} due?")).await?;
        let Deadline { due } =
            answer.accepted().ok_or_else(|| Error::tool("The user gave no date."))?;
        ctx.commit().await?;
        self.0.schedule(id, due).await?;
        ctx.resource_updated(uri(id));
        Ok(format!("Issue {id} is due on {due}."))
    }

    /// Delete an issue for good.
    #[tool(destructive)]
    async fn delete_issue(&self, ctx: Context, id: i64) -> Result<String> {
        self.0.get(id).await?;
        ctx.approve(format!("Delete issue {id}?")).await?;
        self.0.delete(id).await?;
        ctx.server().resource_list_changed();
        Ok(format!("Deleted issue {id}."))
    }

    /// Go through every issue, and count those that nobody works on.
    #[tool(read_only, task)]
    async fn count_unassigned(&self, ctx: Context) -> Result<usize> {
        let (total, mut after, mut seen, mut unassigned) = (self.0.count().await?, 0, 0, 0);
        loop {
            let rows = self.0.page(String::new(), after, 500).await?;
            let Some(last) = rows.last() else { return Ok(unassigned) };
            (after, seen) = (last.id, seen + rows.len());
            unassigned += rows.iter().filter(|issue| issue.assignee.is_none()).count();
            ctx.progress_with(seen, total, format!("{unassigned} unassigned so far")).await;
        }
    }
}
