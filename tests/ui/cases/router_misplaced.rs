use mcplane::prelude::*;

#[mcplane::router]
struct Counter;

#[mcplane::router]
impl Default for Counter {
    #[tool]
    fn default() -> Self {
        Self
    }
}

fn main() {
    let _ = Router::new();
}
