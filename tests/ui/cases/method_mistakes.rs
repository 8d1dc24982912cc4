use mcplane::prelude::*;

#[mcplane::method]
async fn nameless() {}

#[mcplane::method(name = "a/b")]
async fn named() {}

#[mcplane::method("a/c", read_only)]
async fn hinted(#[param(header = "A")] _a: u8) {}

#[mcplane::notification]
async fn told() {}

fn main() {
    let _ = routes![nameless, named, hinted, told];
}
