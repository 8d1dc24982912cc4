//! Reads server-sent events, with a bound on their size.

use std::time::Duration;

/// One event that has data.
#[derive(Debug, PartialEq, Eq)]
pub struct Event {
    /// Its type, which is `message` unless it names another.
    pub kind: String,
    /// Its data lines, a newline apart.
    pub data: Vec<u8>,
}

/// An event that is larger than the reader's limit.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event exceeds the limit of {0} bytes")]
pub struct TooLarge(usize);

/// Turns the chunks of a stream into events.
#[derive(Debug, Default)]
pub struct Reader {
    limit: usize,
    line: Vec<u8>,
    after_carriage_return: bool,
    past_first_line: bool,
    kind: Option<String>,
    id: Option<String>,
    data: Vec<u8>,
    /// The id of the last whole event, with or without data.
    pub last_id: Option<String>,
    /// How long the server wants a client to wait before it reconnects.
    pub retry: Option<Duration>,
}

impl Reader {
    /// A reader of events whose data has at most `limit` bytes.
    pub fn new(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Drops a half-read event, for a new connection to the same stream.
    pub fn restart(&mut self) {
        *self = Self { last_id: self.last_id.take(), retry: self.retry, ..Self::new(self.limit) };
    }

    /// The events that `chunk` completes. Comments and events without data are skipped.
    pub fn feed(&mut self, mut chunk: &[u8]) -> Result<Vec<Event>, TooLarge> {
        let mut events = Vec::new();
        while let Some(first) = chunk.first() {
            if std::mem::take(&mut self.after_carriage_return) && *first == b'\n' {
                chunk = &chunk[1..];
                continue;
            }
            let end = memchr::memchr2(b'\n', b'\r', chunk);
            let (part, rest) = chunk.split_at(end.unwrap_or(chunk.len()));
            if self.data.len() + self.line.len() + part.len()
                > self.limit.saturating_add("data: ".len())
            {
                return Err(TooLarge(self.limit));
            }
            self.line.extend_from_slice(part);
            let Some((ending, rest)) = rest.split_first() else { break };
            (self.after_carriage_return, chunk) = (*ending == b'\r', rest);
            events.extend(self.end_line());
            if self.data.len() > self.limit.saturating_add(1) {
                return Err(TooLarge(self.limit));
            }
        }
        Ok(events)
    }

    fn end_line(&mut self) -> Option<Event> {
        let line = std::mem::take(&mut self.line);
        let is_first = !std::mem::replace(&mut self.past_first_line, true);
        let line = line.strip_prefix("\u{feff}".as_bytes()).filter(|_| is_first).unwrap_or(&line);
        if line.is_empty() {
            self.last_id = self.id.take().or(self.last_id.take()).filter(|id| !id.is_empty());
            let (kind, mut data) = (self.kind.take(), std::mem::take(&mut self.data));
            data.pop();
            let kind = kind.filter(|kind| !kind.is_empty()).unwrap_or_else(|| "message".into());
            return (!data.trim_ascii().is_empty()).then_some(Event { kind, data });
        }
        let (field, value) = line.split_at(memchr::memchr(b':', line).unwrap_or(line.len()));
        let value = value.strip_prefix(b": ").or(value.strip_prefix(b":")).unwrap_or(value);
        let text = || String::from_utf8_lossy(value).into_owned();
        match field {
            b"data" => {
                self.data.extend_from_slice(value);
                self.data.push(b'\n');
            }
            b"event" => self.kind = Some(text()),
            b"id" if !value.contains(&0) => self.id = Some(text()),
            b"retry" => self.retry = text().parse().ok().map(Duration::from_millis).or(self.retry),
            _ => {}
        }
        None
    }
}

#[test]
fn the_limit_is_on_the_data_however_its_lines_are_written() {
    for (stream, fits) in
        [("data: 1234\n\n", true), ("data:12345\n\n", false), ("data:1\ndata:234\n\n", false)]
    {
        assert_eq!(Reader::new(4).feed(stream.as_bytes()).is_ok(), fits, "{stream:?}");
    }
}
