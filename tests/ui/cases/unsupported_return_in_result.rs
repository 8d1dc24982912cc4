use mcplane::prelude::*;

#[tool]
async fn names() -> Result<Vec<String>> {
    Ok(Vec::new())
}

fn main() {}
