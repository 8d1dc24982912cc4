use mcplane::prelude::*;

async fn greet(name: String) -> String {
    name
}

mod tools {
    pub async fn wave() {}
}

fn main() {
    let _ = routes![greet];
    let _ = routes![tools::wave];
}
