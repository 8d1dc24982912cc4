//! A generated client that calls incident-triage.
//!
//! ```sh
//! cargo build -p incident-triage
//! mcplane generate -- target/debug/incident-triage > examples/typed-client/src/shop.rs
//! cargo run -p typed-client -- target/debug/incident-triage
//! ```

mod shop;

use std::time::Duration;

use mcplane::{
    client::{Client, Command, Handler},
    protocol::{ClientCapabilities, ElicitParams, ElicitResult, RpcError},
};

use self::shop::{
    CancelOrderArgs, IncidentTriagePromptArgs, ReadTableSchemaArgs, ScaleConnectionPoolArgs,
};

/// A user who confirms whatever the server asks.
struct Agreeable;

impl Handler for Agreeable {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms()
    }

    async fn elicit(&self, question: ElicitParams) -> Result<ElicitResult, RpcError> {
        println!("Confirming {:?}", question.message);
        Ok(ElicitResult::accept())
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let program = std::env::args().nth(1).ok_or("give the path of incident-triage")?;
    let client = Client::builder("typed-client", "1.0.0").handler(Agreeable);
    let shop = shop::Client::new(client.spawn(Command::new(program)).await?);

    shop.scale_connection_pool(ScaleConnectionPoolArgs { size: 50 }).await?;
    let pool = shop
        .check_pool()
        .timeout(Duration::from_secs(30))
        .on_progress(|report| eprintln!("{} queries are done.", report.progress))
        .await?;
    println!("{} of {} queries failed in a pool of {}.", pool.failed, pool.queries, pool.pool_size);

    let refund =
        shop.cancel_order(CancelOrderArgs::new("ORD-20251124-001", "It came late.")).await?;
    println!("The refund is {}.", refund.refund_number);

    println!("{}", shop.read_table_schema(ReadTableSchemaArgs::new("orders")).await?.text());
    let incident =
        IncidentTriagePromptArgs { ticket_id: "INC-9942".into(), severity: "HIGH".into() };
    println!(
        "The prompt has {} messages.",
        shop.incident_triage_prompt(incident).await?.messages.len()
    );

    let refused = shop.scale_connection_pool(ScaleConnectionPoolArgs { size: 0 }).await;
    println!("With no connections, {}", refused.err().ok_or("a size of 0 was taken")?);
    shop.inner().close().await;
    Ok(())
}
