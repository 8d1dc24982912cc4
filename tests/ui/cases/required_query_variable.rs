use mcplane::prelude::*;

#[resource("log://incidents{?page}")]
async fn log(page: u32) -> String {
    page.to_string()
}

fn main() {}
