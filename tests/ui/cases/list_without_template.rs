use mcplane::prelude::*;

#[resource("log://today", list = logs)]
async fn log() -> String {
    String::new()
}

fn main() {}
