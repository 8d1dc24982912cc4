//! The contracts that every `Store` and `Bus` keep.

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

/// Checks a bus that nobody else uses.
pub async fn check_bus(bus: &dyn mcplane::Bus) {
    let publish = async |topic, message: &[u8]| bus.publish(topic, message.into()).await.unwrap();
    assert!(!publish("a", b"unheard").await);
    let (mut first, mut second, mut other) = (
        bus.subscribe("a").await.unwrap(),
        bus.subscribe("a").await.unwrap(),
        bus.subscribe("b").await.unwrap(),
    );
    assert!(publish("a", b"\0\xff\n").await && publish("a", b"").await && publish("b", b"b").await);
    for reader in [&mut first, &mut second] {
        assert_eq!(
            [reader.recv().await, reader.recv().await],
            [Some(b"\0\xff\n".into()), Some(Vec::new())]
        );
    }
    assert_eq!(other.recv().await.unwrap(), b"b");

    // A reader that falls behind gets an unbroken run, and then the gap.
    const MANY: u16 = 10_000;
    for number in 0..MANY {
        publish("b", &number.to_be_bytes()).await;
    }
    let mut next = 0u16;
    while let Some(message) = other.recv().await {
        assert_eq!(message, next.to_be_bytes());
        next += 1;
    }
    assert!(next > 0 && next < MANY);
}
