use mcplane::prelude::*;

#[resource("app://count")]
async fn count() -> u32 {
    1
}

fn main() {}
