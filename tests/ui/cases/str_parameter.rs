use mcplane::prelude::*;

#[tool]
async fn greet(name: &str) -> String {
    name.to_owned()
}

fn main() {}
