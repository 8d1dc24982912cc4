use mcplane::prelude::*;

#[tool(scopes = "orders:write")]
async fn cancel() {}

fn main() {}
