use mcplane::prelude::*;

#[tool("look")]
async fn look() {}

fn main() {}
