use mcplane::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Search {}

#[tool]
async fn search(#[args] _search: Search, _page: u32) {}

fn main() {}
