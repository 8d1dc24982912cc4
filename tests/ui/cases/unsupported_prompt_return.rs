use mcplane::prelude::*;

#[prompt]
async fn review() -> u32 {
    1
}

fn main() {}
