use mcplane::prelude::*;

#[tool]
struct Look;

fn main() {}
