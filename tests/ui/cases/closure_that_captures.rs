use mcplane::prelude::*;

fn main() {
    let region = String::new();
    let tool = mcplane::protocol::Tool::named("region");
    let _ = Router::from(mcplane::Route::tool(tool, async move |_, ()| region.clone()));
}
