use mcplane::prelude::*;

struct Counter(i64);

#[mcplane::router]
impl Counter {
    #[tool]
    async fn bump(&mut self) {
        self.0 += 1;
    }

    #[tool]
    async fn finish(self) {}

    #[tool]
    #[prompt]
    async fn both(&self) -> String {
        String::new()
    }
}

fn main() {
    let _: Router = Counter(0).into_router();
}
