//! What a server remembers between requests.

use std::{
    collections::{BTreeSet, HashMap},
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_runtime::task::{BoxFuture, after, lock};
use tokio::time::Instant;

/// Keeps what a server must remember between requests, as values that expire. The replicas of a
/// server share one store.
///
/// Implement it to use a database of your own, and give it to
/// [`ServerBuilder::store`](crate::ServerBuilder::store). `mcplane::testing::check_store` tests that
/// it keeps the rules.
pub trait Store: Send + Sync + 'static {
    /// The value under `key`.
    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<Vec<u8>>>>;

    /// Keeps `value` under `key` for `ttl`.
    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<()>>;

    /// Stores `value` only if `key` now holds `expected`, and returns whether it did. `None`
    /// expects that the key holds nothing. The comparison and the write must be one atomic step.
    fn compare_and_swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a [u8]>,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<bool>>;

    /// Forgets `key`.
    fn delete<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>>;

    /// A name that changes whenever the store may have gone back to older contents, as when it restarts
    /// from a snapshot. Replicas refuse approvals from before a change. By default it never changes.
    fn epoch(&self) -> BoxFuture<'_, io::Result<String>> {
        Box::pin(async { Ok(String::new()) })
    }
}

impl<S: Store + ?Sized> Store for Arc<S> {
    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<Vec<u8>>>> {
        S::get(self, key)
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<()>> {
        S::put(self, key, value, ttl)
    }

    fn compare_and_swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a [u8]>,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<bool>> {
        S::compare_and_swap(self, key, expected, value, ttl)
    }

    fn delete<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        S::delete(self, key)
    }

    fn epoch(&self) -> BoxFuture<'_, io::Result<String>> {
        S::epoch(self)
    }
}

/// The milliseconds since 1970, as records have them.
pub(crate) fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// The default [`Store`], in the memory of this process. Clones share their contents.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use std::time::Duration;
///
/// use mcplane::{MemoryStore, Store};
///
/// let (store, ttl) = (MemoryStore::with_capacity(1 << 20), Duration::from_secs(60));
///
/// // Of two writers that expect a key to be free, only the first succeeds.
/// assert!(store.compare_and_swap("job", None, b"first".to_vec(), ttl).await?);
/// assert!(!store.compare_and_swap("job", None, b"second".to_vec(), ttl).await?);
/// assert_eq!(store.get("job").await?.unwrap(), b"first");
///
/// store.delete("job").await?;
/// assert_eq!(store.get("job").await?, None);
/// # Ok(()) }
/// ```
///
/// When the store is full, it refuses new values. It never drops a value before it expires, because
/// that could let an approval act twice. Approvals, sessions and tasks each have an eighth of the
/// capacity reserved, so that one of those kinds cannot starve another.
#[derive(Clone)]
pub struct MemoryStore(Arc<Mutex<Records>>);

struct Records {
    values: HashMap<Arc<str>, (Box<[u8]>, Instant)>,
    expiries: BTreeSet<(Instant, Arc<str>)>,
    bytes: usize,
    /// The part of `bytes` that each of `KINDS` has.
    bytes_by_kind: [usize; KINDS.len()],
    capacity: usize,
}

/// How the keys of a server's own kinds of record begin.
const KINDS: [&str; 3] = ["claim:", "session:", "task:"];

fn kind(key: &str) -> Option<usize> {
    KINDS.iter().position(|prefix| key.starts_with(prefix))
}

fn weight(key: &str, value: &[u8]) -> usize {
    const BOOKKEEPING: usize = 128;
    key.len() + value.len() + BOOKKEEPING
}

impl MemoryStore {
    /// A store of at most 256 MiB.
    pub fn new() -> Self {
        const CAPACITY: usize = 256 << 20;
        Self::with_capacity(CAPACITY)
    }

    /// A store of at most `capacity` bytes.
    pub fn with_capacity(capacity: usize) -> Self {
        let (values, expiries, bytes_by_kind) = Default::default();
        Self(Arc::new(Mutex::new(Records { values, expiries, bytes: 0, bytes_by_kind, capacity })))
    }

    fn with<'a, T: Send + 'a>(
        &'a self,
        act: impl FnOnce(&mut Records) -> io::Result<T> + Send + 'a,
    ) -> BoxFuture<'a, io::Result<T>> {
        Box::pin(async move {
            let (mut records, now) = (lock(&self.0), Instant::now());
            while let Some((_, key)) = records.expiries.first().filter(|(end, _)| *end <= now) {
                let key = key.clone();
                records.remove(&key);
            }
            act(&mut records)
        })
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl std::fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("MemoryStore").field("bytes", &lock(&self.0).bytes).finish_non_exhaustive()
    }
}

impl Records {
    fn get(&self, key: &str) -> Option<&[u8]> {
        self.values.get(key).map(|(value, _)| &**value)
    }

    fn remove(&mut self, key: &str) {
        if let Some((key, (value, end))) = self.values.remove_entry(key) {
            self.bytes -= weight(&key, &value);
            kind(&key).inspect(|kind| self.bytes_by_kind[*kind] -= weight(&key, &value));
            self.expiries.remove(&(end, key));
        }
    }

    /// The room that is kept for the kinds that `key` is not of, and that they have not used.
    fn kept_for_others(&self, key: &str) -> usize {
        let Some(own) = kind(key) else { return 0 };
        let others = self.bytes_by_kind.iter().enumerate().filter(|(kind, _)| *kind != own);
        others.map(|(_, used)| (self.capacity / 8).saturating_sub(*used)).sum()
    }

    fn put(&mut self, key: &str, value: Vec<u8>, ttl: Duration) -> io::Result<()> {
        let freed = self.get(key).map_or(0, |old| weight(key, old));
        let grows = weight(key, &value) > freed;
        if grows
            && self.bytes - freed + weight(key, &value) > self.capacity - self.kept_for_others(key)
        {
            let message = format!(
                "the memory store is at its limit of {} bytes, less the room that it keeps for other kinds of record",
                self.capacity
            );
            return Err(io::Error::new(io::ErrorKind::StorageFull, message));
        }
        self.remove(key);
        let (key, end) = (Arc::<str>::from(key), after(Instant::now(), ttl));
        self.bytes += weight(&key, &value);
        kind(&key).inspect(|kind| self.bytes_by_kind[*kind] += weight(&key, &value));
        self.expiries.insert((end, key.clone()));
        self.values.insert(key, (value.into(), end));
        Ok(())
    }
}

impl Store for MemoryStore {
    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<Vec<u8>>>> {
        self.with(|records| Ok(records.get(key).map(<[u8]>::to_vec)))
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<()>> {
        self.with(move |records| records.put(key, value, ttl))
    }

    fn compare_and_swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a [u8]>,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<bool>> {
        self.with(move |records| {
            if records.get(key) != expected {
                return Ok(false);
            }
            records.put(key, value, ttl).map(|()| true)
        })
    }

    fn delete<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        self.with(|records| {
            records.remove(key);
            Ok(())
        })
    }
}
