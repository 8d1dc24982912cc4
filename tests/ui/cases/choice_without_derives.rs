use mcplane::prelude::*;

#[derive(Form)]
enum Colour {
    Red,
}

fn main() {}
