mod chaos;
mod floods;
#[cfg(target_os = "linux")]
mod memory;

use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};

/// Writes `message(n)` for each `n` below `count`, until the peer stops reading. Says how many went.
async fn flood(
    mut writer: impl AsyncWrite + Unpin,
    count: u32,
    patience: Duration,
    message: impl Fn(u32) -> String,
) -> u32 {
    for first in (0..count).step_by(100) {
        let batch: String = (first..count.min(first + 100)).map(&message).collect();
        if !matches!(
            tokio::time::timeout(patience, writer.write_all(batch.as_bytes())).await,
            Ok(Ok(()))
        ) {
            return first;
        }
    }
    count
}

/// Makes messages quickly, by putting their number in a pattern in place of `MARK`.
fn numbered(pattern: String) -> impl Fn(u32) -> String {
    move |number| pattern.replace(&MARK.to_string(), &(MARK + number).to_string())
}

/// All numbers from here on have as many digits, so that a `Content-Length` stays right.
const MARK: u32 = 7_000_000;

fn add_line() -> impl Fn(u32) -> String {
    numbered(format!(
        "{}\n",
        mcplane_tests::wire::call(MARK, "add", serde_json::json!({ "a": MARK, "b": 0 }))
    ))
}
