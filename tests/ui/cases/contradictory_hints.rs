use mcplane::prelude::*;

#[tool(read_only, destructive)]
async fn look() {}

fn main() {}
