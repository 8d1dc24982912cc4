use mcplane::prelude::*;

#[resource("log://incidents/{id")]
async fn log(id: String) -> String {
    id
}

fn main() {}
