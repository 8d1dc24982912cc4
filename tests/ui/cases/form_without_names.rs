use mcplane::prelude::*;

#[derive(Form)]
struct Contact(String);

fn main() {}
