use mcplane::prelude::*;

#[resource("log://incidents/{ticket}")]
async fn log(tiket: String) -> String {
    tiket
}

fn main() {}
