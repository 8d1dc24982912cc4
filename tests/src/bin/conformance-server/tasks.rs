//! The tools of the task scenarios.

use std::time::Duration;

use mcplane::{prelude::*, protocol::RpcError};

use crate::asking::Name;

pub fn routes() -> Router {
    routes![
        greet,
        slow_compute,
        failing_job,
        protocol_error_job,
        confirm_delete,
        multi_input,
        test_tool_with_task
    ]
}

/// Never becomes a task.
#[tool]
async fn greet(name: String) -> String {
    format!("Hello, {name}!")
}

/// Takes its time.
#[tool(task)]
async fn slow_compute(seconds: f64, label: Option<String>) -> Result<String> {
    tokio::time::sleep(Duration::try_from_secs_f64(seconds)?).await;
    Ok(format!("Computed {}.", label.unwrap_or_default()))
}

/// Ends with a tool's failure.
#[tool(task = "required")]
async fn failing_job() -> Result<()> {
    Err(Error::tool("The job failed."))
}

/// Ends with a protocol error.
#[tool(task)]
async fn protocol_error_job() -> Result<()> {
    Err(Error::protocol(RpcError::internal("The job broke.")))
}

/// Asks from inside its task.
#[tool(task)]
async fn confirm_delete(ctx: Context, filename: String) -> Result<String> {
    let verb = if ctx.confirm(format!("Delete {filename}?")).await? { "Deleted" } else { "Kept" };
    Ok(format!("{verb} {filename}."))
}

/// Has two questions open at once.
#[tool(task)]
async fn multi_input(ctx: Context) -> Result<String> {
    Ok(format!("{:?}", tokio::try_join!(ctx.confirm("First?"), ctx.confirm("Second?"))?))
}

/// Asks before its task exists.
#[tool(task = "required", ask_first)]
async fn test_tool_with_task(ctx: Context) -> Result<String> {
    let name = ctx
        .elicit::<Name>("What is your name?")
        .key("user_name")
        .await?
        .accepted()
        .ok_or("no name")?
        .name;
    ctx.commit().await?;
    tokio::time::sleep(Duration::from_millis(50)).await;
    Ok(format!("Hello, {name}!"))
}
