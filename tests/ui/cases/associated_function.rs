use mcplane::prelude::*;

struct App;

impl App {
    /// Greet.
    #[tool]
    async fn greet(name: String) -> String {
        name
    }
}

fn main() {
    let _ = routes![App::greet];
}
