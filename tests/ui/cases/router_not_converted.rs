use mcplane::prelude::*;

struct Counter;

#[mcplane::router]
impl Counter {
    #[tool]
    async fn bump(&self) {}
}

fn main() {
    let _ = Server::builder("counter", "1.0.0").mount(Counter);
}
