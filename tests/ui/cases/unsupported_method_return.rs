use mcplane::prelude::*;

#[mcplane::method("counter/version")]
async fn version() -> u32 {
    7
}

fn main() {
    let _ = routes![version];
}
