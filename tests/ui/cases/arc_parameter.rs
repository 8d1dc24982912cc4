use mcplane::prelude::*;

struct Db;

#[tool]
async fn count(db: std::sync::Arc<Db>, table: String) -> String {
    drop(db);
    table
}

fn main() {
    let _ = routes![count];
}
