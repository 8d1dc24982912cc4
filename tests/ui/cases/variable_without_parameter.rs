use mcplane::prelude::*;

#[resource("log://incidents/{id}")]
async fn log() -> String {
    String::new()
}

fn main() {}
