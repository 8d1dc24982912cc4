use mcplane::prelude::*;

/// Greet someone by name.
#[tool(read_only)]
async fn greet(name: String) -> String {
    format!("Hello, {name}!")
}

#[tokio::main]
async fn main() -> Result<(), ServeError> {
    Server::builder("hello", "1.0.0").mount(routes![greet]).build()?.serve_stdio().await
}
