use mcplane::prelude::*;

#[tool(name)]
async fn look() {}

fn main() {}
