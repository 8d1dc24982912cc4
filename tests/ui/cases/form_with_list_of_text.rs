use mcplane::prelude::*;

#[derive(Form)]
struct Contact {
    tags: Vec<String>,
}

fn main() {}
