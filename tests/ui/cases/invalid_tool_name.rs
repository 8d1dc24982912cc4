use mcplane::prelude::*;

#[tool(name = "look around")]
async fn look() {}

fn main() {}
