use mcplane::prelude::*;

#[derive(Form, Deserialize, JsonSchema)]
enum Colour {
    Red,
    Other(String),
}

fn main() {}
