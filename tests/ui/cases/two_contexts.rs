use mcplane::prelude::*;

#[tool]
async fn look(_first: Context, _second: Context) {}

fn main() {}
