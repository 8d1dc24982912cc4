use mcplane::prelude::*;

struct Counter;

#[mcplane::router]
impl Counter {
    async fn bump(&self) {}
}

struct Named;

#[mcplane::router("named")]
impl Named {
    #[tool]
    async fn bump(&self) {}
}

fn main() {
    let _: Router = Counter.into_router();
}
