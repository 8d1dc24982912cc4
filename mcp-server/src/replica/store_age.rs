//! The moment since which the store is known to have forgotten nothing.
//!
//! A store that restarts may lose the claims of approvals that have acted, while their sealed state
//! is still good. So an approval acts only if it was asked for after this moment. The record, under
//! `since` and the store's epoch, is the format (1), a space, and milliseconds since 1970.

use std::{io, time::Duration};

use super::Replica;
use crate::store::now_ms;

const LIFE: Duration = Duration::from_secs(24 * 3600);
pub(super) const RENEW_EVERY: Duration = Duration::from_secs(3600);

async fn key(replica: &Replica) -> io::Result<String> {
    Ok(format!("since{}", replica.store.epoch().await?))
}

/// Renews the record. It starts anew if it is gone, or `after_gap`.
pub(super) async fn mark(replica: &Replica, after_gap: bool) -> io::Result<()> {
    let (store, key) = (&replica.store, key(replica).await?);
    let stored = store.get(&key).await?;
    let record =
        stored.clone().filter(|_| !after_gap).unwrap_or_else(|| format!("1 {}", now_ms()).into());
    store.compare_and_swap(&key, stored.as_deref(), record, LIFE).await.map(drop)
}

/// Whether the store would still have the claim of a call that first asked at `asked_ms`.
pub(crate) async fn covers(replica: &Replica, asked_ms: Option<u64>) -> io::Result<bool> {
    replica.joined().await?;
    let Some(stored) = replica.store.get(&key(replica).await?).await? else {
        return mark(replica, true).await.map(|()| false);
    };
    let since =
        str::from_utf8(&stored).ok().and_then(|text| text.strip_prefix("1 ")?.parse::<u64>().ok());
    Ok(since.zip(asked_ms).is_some_and(|(since, asked)| asked >= since))
}
