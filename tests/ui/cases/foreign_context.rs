use mcplane::prelude::*;

mod app {
    pub struct Context;
}

#[tool]
async fn look(_ctx: app::Context) {}

fn main() {}
