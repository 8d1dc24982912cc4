use mcplane::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Caller {
    number: String,
}

#[tool]
async fn ring_back(caller: Caller) -> String {
    caller.number
}

fn main() {}
