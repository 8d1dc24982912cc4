use mcplane::prelude::*;

#[resource("log://incidents")]
async fn log(id: String) -> String {
    id
}

fn main() {}
