use mcplane::prelude::*;

#[resource]
async fn log() -> String {
    String::new()
}

fn main() {}
