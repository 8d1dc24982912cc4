//! Drains a child's standard error, and keeps the end of it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use mcplane_runtime::task::lock;
use tokio::io::{AsyncRead, AsyncReadExt};

const KEPT: usize = 8 << 10;

pub(super) type OnStderr = Arc<dyn Fn(&str) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Tail {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    on_line: Option<OnStderr>,
}

impl Tail {
    pub(super) fn new(on_line: Option<OnStderr>) -> Self {
        Self { bytes: Arc::default(), on_line }
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(lock(&self.bytes).make_contiguous()).into_owned()
    }

    /// Reads to the end. A child whose pipe is full would freeze.
    pub(super) async fn drain(self, mut stderr: impl AsyncRead + Unpin) {
        let (mut chunk, mut line) = (vec![0; KEPT], Vec::new());
        while let Ok(length @ 1..) = stderr.read(&mut chunk).await {
            let mut kept = lock(&self.bytes);
            kept.extend(&chunk[..length]);
            let excess = kept.len().saturating_sub(KEPT);
            kept.drain(..excess);
            drop(kept);
            for piece in chunk[..length].split_inclusive(|byte| *byte == b'\n') {
                line.extend_from_slice(piece);
                if piece.ends_with(b"\n") || line.len() >= KEPT {
                    self.report(&mut line);
                }
            }
        }
        self.report(&mut line);
    }

    fn report(&self, line: &mut Vec<u8>) {
        if let Some(on_line) = self.on_line.as_ref().filter(|_| !line.is_empty()) {
            on_line(&mcplane_core::json::printable(String::from_utf8_lossy(line).trim_end()));
        }
        line.clear();
    }
}
