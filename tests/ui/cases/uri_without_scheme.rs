use mcplane::prelude::*;

#[resource("/incidents")]
async fn log() -> String {
    String::new()
}

fn main() {}
