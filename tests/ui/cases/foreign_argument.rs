use mcplane::prelude::*;

mod url {
    pub struct Url;
}

#[tool]
async fn fetch(address: url::Url) {
    let _ = address;
}

fn main() {}
