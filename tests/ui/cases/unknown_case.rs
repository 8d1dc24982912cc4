use mcplane::prelude::*;

#[tool(rename_all = "camel")]
async fn look(_at_what: String) {}

fn main() {}
