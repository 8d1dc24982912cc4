use mcplane::prelude::*;

#[tool(readonly)]
async fn greet(name: &str, (a, b): (u8, u8)) -> String {
    format!("{name}{a}{b}")
}

fn _still_usable() {
    let _ = (greet("x", (1, 2)), routes![greet]);
}

fn main() {}
