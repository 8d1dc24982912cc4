use mcplane::prelude::*;

#[derive(Deserialize, JsonSchema)]
struct Address {}

#[derive(Form)]
struct Contact {
    address: Address,
}

fn main() {}
