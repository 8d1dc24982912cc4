use mcplane::prelude::*;

struct App;

impl App {
    #[tool]
    async fn look(&self) {}
}

fn main() {}
