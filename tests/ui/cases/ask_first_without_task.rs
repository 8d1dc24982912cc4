use mcplane::prelude::*;

#[tool(ask_first)]
async fn reindex() {}

fn main() {}
