use mcplane::prelude::*;

async fn days(_year: u16) -> Result<Vec<mcplane::protocol::Resource>> {
    Ok(Vec::new())
}

#[resource("day://{day}", list = days)]
async fn day(day: u16) -> String {
    day.to_string()
}

fn main() {}
