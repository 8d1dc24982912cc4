use mcplane::prelude::*;

#[tool]
async fn wipe(ctx: Context) -> Result<bool> {
    let ctx = ctx.commit().await?;
    Ok(ctx.confirm("Wipe it?").await?)
}

fn main() {}
