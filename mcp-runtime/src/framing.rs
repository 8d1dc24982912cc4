//! Cuts a byte stream into lines of bounded length.

use mcplane_core::jsonrpc::{Malformed, Message, RpcError};

/// How much of each end of an overlong line is kept, to find its id in.
const SCRAP: usize = 256;

/// One line, without its newline.
#[derive(Debug)]
pub enum Line {
    /// It is within the limit.
    Whole(Vec<u8>),
    /// It is not; this is the refusal.
    TooLong(Message),
}

/// Gathers lines from chunks, and holds at most its limit of an unfinished one.
#[derive(Debug)]
pub struct Framer {
    limit: usize,
    /// The line so far, or only its last bytes once it is too long.
    partial: Vec<u8>,
    /// The first bytes of a line that is too long.
    head: Option<Vec<u8>>,
}

impl Framer {
    /// A framer for lines of at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, partial: Vec::new(), head: None }
    }

    /// The lines that `chunk` completes. Blank ones are skipped.
    pub fn feed<'a>(&'a mut self, mut chunk: &'a [u8]) -> impl Iterator<Item = Line> + 'a {
        std::iter::from_fn(move || {
            while let Some(end) = memchr::memchr(b'\n', chunk) {
                self.extend(&chunk[..end]);
                chunk = &chunk[end + 1..];
                if let Some(line) = self.finish() {
                    return Some(line);
                }
            }
            self.extend(std::mem::take(&mut chunk));
            None
        })
    }

    /// Ends the current line, as a newline or the end of the stream does.
    pub fn finish(&mut self) -> Option<Line> {
        let line = std::mem::take(&mut self.partial);
        match self.head.take() {
            Some(head) => Some(too_long(&head, &line, self.limit)),
            None if line.trim_ascii_start().is_empty() => None,
            None => Some(Line::Whole(line)),
        }
    }

    fn extend(&mut self, bytes: &[u8]) {
        if self.head.is_none() && self.partial.len() + bytes.len() <= self.limit {
            return self.partial.extend_from_slice(bytes);
        }
        self.head
            .get_or_insert_with(|| self.partial.iter().chain(bytes).take(SCRAP).copied().collect());
        self.partial = last(&[last(&self.partial), last(bytes)].concat()).to_vec();
    }
}

/// A message that some other framing has cut out.
pub(crate) fn whole(message: Vec<u8>, limit: usize) -> Line {
    if message.len() <= limit {
        return Line::Whole(message);
    }
    too_long(&message[..SCRAP.min(message.len())], last(&message), limit)
}

fn last(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.len().saturating_sub(SCRAP)..]
}

fn too_long(head: &[u8], tail: &[u8], limit: usize) -> Line {
    let error =
        RpcError::invalid_request(format!("The message exceeds the limit of {limit} bytes"));
    let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
    Line::TooLong(Malformed::salvage(&head, &tail, error))
}
