//! The transport for byte streams: one message a line.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};

use crate::{Link, Transport, framing::Framer};

/// How much is read at a time: what a pipe holds on Linux.
pub const CHUNK: usize = 1 << 16;

/// Messages as lines on a pair of byte streams, such as the halves of a socket.
#[derive(Debug)]
pub struct Lines<R, W> {
    reader: R,
    writer: W,
}

impl<R, W> Lines<R, W> {
    /// Reads the peer's messages from `reader`, and writes ours to `writer`.
    pub fn new(reader: R, writer: W) -> Self {
        Self { reader, writer }
    }
}

impl<R, W> Transport for Lines<R, W>
where
    R: AsyncRead + Unpin + Send + 'static,
    W: AsyncWrite + Unpin + Send + 'static,
{
    async fn run(self, link: Link) -> io::Result<()> {
        let reading = async {
            read(self.reader, &link).await?;
            link.end_input();
            std::future::pending().await
        };
        tokio::select! {
                    outcome = reading => outcome,
                    outcome = write(self.writer, &link) => outcome,
        () = link.overdue() => Err(io::Error::new(io::ErrorKind::TimedOut, "the peer does not read")),
                }
    }
}

/// One end of a connection within the process.
#[derive(Debug)]
pub struct Memory(Lines<DuplexStream, DuplexStream>);

impl Memory {
    /// Two ends that are joined to each other: one for a server, one for a client.
    pub fn pair() -> (Self, Self) {
        let ((left_in, right_out), (right_in, left_out)) =
            (tokio::io::duplex(CHUNK), tokio::io::duplex(CHUNK));
        (Self(Lines::new(left_in, left_out)), Self(Lines::new(right_in, right_out)))
    }
}

impl Transport for Memory {
    fn run(self, link: Link) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.0.run(link)
    }
}

/// Turns chunks of input into messages for a session.
#[derive(Debug)]
pub struct Intake<'a> {
    link: &'a Link,
    framer: Framer,
}

impl<'a> Intake<'a> {
    /// An intake for `link`.
    pub fn new(link: &'a Link) -> Self {
        Self { link, framer: Framer::new(link.max_message_bytes()) }
    }

    /// Takes what one read gave, and says whether to read on. An empty chunk ends the stream.
    pub async fn take(&mut self, chunk: &[u8]) -> bool {
        if chunk.is_empty() {
            self.link.deliver_lines(self.framer.finish()).await;
        } else {
            self.link.deliver_lines(self.framer.feed(chunk)).await;
        }
        !chunk.is_empty()
    }
}

/// Delivers the lines of `reader` until it ends.
pub async fn read(mut reader: impl AsyncRead + Unpin, link: &Link) -> io::Result<()> {
    let (mut intake, mut chunk) = (Intake::new(link), vec![0; CHUNK]);
    loop {
        let length = reader.read(&mut chunk).await?;
        if !intake.take(&chunk[..length]).await {
            return Ok(());
        }
    }
}

/// Writes outgoing messages until there are no more, then closes `writer`.
pub async fn write(mut writer: impl AsyncWrite + Unpin, link: &Link) -> io::Result<()> {
    while let Some(outgoing) = link.outgoing().await {
        writer.write_all(&outgoing.into_lines()).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}
