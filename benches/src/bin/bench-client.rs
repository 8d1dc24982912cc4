//! The client under test: `bench-client SERVER CALLS` keeps 64 calls in flight, then waits for a line.

use mcplane::client::{Client, Command};

#[derive(serde::Serialize)]
struct Sum {
    a: u64,
    b: u64,
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let [_, server, calls] = &std::env::args().collect::<Vec<_>>()[..] else {
        anyhow::bail!("see the source")
    };
    let (client, calls) = (
        Client::builder("bench", "1.0.0").spawn(Command::new(server)).await?,
        calls.parse::<u64>()?,
    );
    let callers = [(); 64].map(|()| {
        let client = client.clone();
        tokio::spawn(async move {
            for a in 0..calls / 64 {
                let result = client.call_tool("add", Sum { a, b: 1 }).await.unwrap();
                assert_eq!(result.content[0].as_text().unwrap().parse(), Ok(a + 1));
            }
        })
    });
    for caller in callers {
        caller.await?;
    }
    println!("done");
    std::io::stdin().lines().next();
    Ok(())
}
