use mcplane::prelude::*;

#[tool(readonly)]
async fn look() {}

fn main() {}
