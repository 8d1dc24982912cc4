use mcplane::prelude::*;

#[resource("file://{/path*}")]
async fn file(path: String) -> String {
    path
}

fn main() {}
