//! The store in memory.

use std::time::Duration;

use mcplane::{MemoryStore, Store};

#[tokio::test(start_paused = true)]
async fn it_keeps_the_contract() {
    mcplane_tests::store::check(&MemoryStore::new()).await;
}

#[tokio::test(start_paused = true)]
async fn a_full_store_refuses_and_drops_nothing_before_its_time() {
    let (store, ttl) = (MemoryStore::with_capacity(1000), Duration::from_secs(1));
    store.put("a", vec![1; 600], ttl).await.unwrap();
    store.put("a", vec![2; 600], ttl).await.unwrap();
    crate::assert_says(
        store.put("b", vec![3; 600], ttl).await.unwrap_err(),
        &["limit of 1000 bytes"],
    );
    assert_eq!(store.get("a").await.unwrap(), Some(vec![2; 600]));
    tokio::time::advance(ttl).await;
    store.put("b", vec![3; 600], ttl).await.unwrap();
}
