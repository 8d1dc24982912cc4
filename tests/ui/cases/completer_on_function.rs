use mcplane::prelude::*;

#[prompt(complete = names)]
async fn greet(name: String) -> String {
    name
}

fn main() {}
