use mcplane::prelude::*;

#[tool]
async fn refund(ctx: Context) -> Result<()> {
    let ctx = ctx.approve("Refund?").await?;
    ctx.approve("Again?").await?;
    Ok(())
}

fn main() {}
