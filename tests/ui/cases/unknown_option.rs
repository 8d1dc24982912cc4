use mcplane::prelude::*;

#[prompt(destructive)]
async fn review() -> String {
    String::new()
}

fn main() {}
