//! The contract that every `Store` keeps.

use std::time::Duration;

use mcplane::Store;

/// Checks an empty store. It waits 100 ms for a value to expire.
pub async fn check(store: &dyn Store) {
    let (long, short) = (Duration::from_secs(60), Duration::from_millis(50));
    let get = async |key| store.get(key).await.unwrap();
    let swap = async |expected, value: &[u8], ttl| {
        store.compare_and_swap("k", expected, value.into(), ttl).await.unwrap()
    };

    assert!(!swap(Some(&b""[..]), b"1", long).await, "nothing is not the empty value");
    assert!(swap(None, b"\0\xff", long).await && !swap(None, b"2", long).await);
    assert!(!swap(Some(b"1"), b"2", long).await && swap(Some(b"\0\xff"), b"", long).await);
    assert_eq!(get("k").await, Some(Vec::new()));
    store.delete("k").await.unwrap();
    store.delete("k").await.unwrap();
    assert_eq!(get("k").await, None);

    store.put("renewed", b"old".into(), short).await.unwrap();
    store.put("renewed", b"new".into(), long).await.unwrap();
    assert!(swap(None, b"brief", short).await);
    tokio::time::sleep(short * 2).await;
    assert_eq!((get("k").await, get("renewed").await), (None, Some(b"new".into())));
    assert!(swap(None, b"again", long).await);
}
