use mcplane::prelude::*;

#[derive(Deserialize)]
struct Filter;

#[tool]
async fn search(_filter: Filter) {}

fn main() {}
