use mcplane::prelude::*;

#[tool(meta = "text")]
async fn greet() {}

fn main() {}
