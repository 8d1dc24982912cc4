//! A store in one SQLite file.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod file;
mod records;
mod worker;

use std::{fmt, io, path::Path, sync::Arc, time::Duration};

use mcplane_runtime::task::BoxFuture;
use mcplane_server::Store;

use self::{
    records::{Condition, Reader, Write, Writer},
    worker::Worker,
};

/// A SQLite file, as a [`Store`]. Several processes of one machine can use it at once.
///
/// A write is on the disk when it returns. Clones share two threads, one that reads and one that
/// writes, so no operation blocks the async runtime.
#[derive(Clone)]
#[must_use]
pub struct Sqlite {
    path: Arc<Path>,
    reader: Arc<Worker<Reader>>,
    writer: Arc<Worker<Writer>>,
    capacity: u64,
}

impl Sqlite {
    /// Opens the store at `path`, or makes it, so that only its owner can read it. The file must be
    /// on a local disk. A file with other contents is refused, and is left as it is.
    pub fn open(path: impl AsRef<Path>) -> io::Result<Self> {
        let path = path.as_ref();
        Self::start(path).map_err(|error| {
            let message = format!("the store {} cannot be opened: {error}", path.display());
            io::Error::new(error.kind(), message)
        })
    }

    fn start(path: &Path) -> io::Result<Self> {
        const CAPACITY: u64 = 512 << 20;
        let (writing, reading) = file::open(path)?;
        Ok(Self {
            path: path.into(),
            reader: Arc::new(Worker::start("sqlite-reader", Reader(reading))?),
            writer: Arc::new(Worker::start("sqlite-writer", Writer(writing))?),
            capacity: CAPACITY,
        })
    }

    /// Sets how many bytes each kind of record may take, in place of 512 MiB. A key's kind is what
    /// comes before its first colon, so sessions cannot crowd out tasks.
    pub fn capacity(self, bytes: u64) -> Self {
        Self { capacity: bytes, ..self }
    }

    async fn write(
        &self,
        key: &str,
        condition: Condition,
        value: Vec<u8>,
        ttl: Duration,
    ) -> io::Result<bool> {
        let write = Write::Put { key: key.into(), condition, value, ttl, capacity: self.capacity };
        self.writer.run(write).await
    }
}

impl Store for Sqlite {
    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<Vec<u8>>>> {
        Box::pin(self.reader.run(key.into()))
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.write(key, Condition::Always, value, ttl).await.map(drop) })
    }

    fn compare_and_swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a [u8]>,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<bool>> {
        Box::pin(self.write(key, Condition::Holds(expected.map(<[u8]>::to_vec)), value, ttl))
    }

    fn delete<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.writer.run(Write::Delete { key: key.into() }).await.map(drop) })
    }
}

impl fmt::Debug for Sqlite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite").field("path", &self.path).finish_non_exhaustive()
    }
}
