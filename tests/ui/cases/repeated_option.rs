use mcplane::prelude::*;

#[tool(read_only, read_only)]
async fn look() {}

fn main() {}
