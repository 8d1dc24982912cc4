//! The HTTP+SSE of 2024-11-05: one stream for all that the server says, and an address to POST to.

use std::io;

use mcplane_core::sse;
use mcplane_runtime::Link;
use reqwest::{Response, header::HeaderMap};

use super::{
    events,
    remote::{Ended, Remote},
    response,
};
use crate::{ClientError, error::Result};

pub(super) struct Stream {
    response: Response,
    reader: sse::Reader,
    endpoint: String,
}

/// Opens the stream, if the server has one that begins with its endpoint.
pub(super) async fn connect(remote: &Remote, link: &Link) -> Option<Stream> {
    let mut reader = sse::Reader::new(link.max_message_bytes());
    let mut response = events::open(remote, &HeaderMap::new(), &mut reader).await.ok()?;
    loop {
        if let Some(first) =
            events::next(&mut response, &mut reader).await.ok()??.into_iter().next()
        {
            let endpoint =
                String::from_utf8(first.data).ok().filter(|_| first.kind == "endpoint")?;
            return Some(Stream { response, reader, endpoint });
        }
    }
}

impl Stream {
    /// Sends the `initialize` that was refused to the endpoint, and reads until the stream ends.
    pub async fn run(mut self, remote: &Remote, link: &Link, initialize: Vec<u8>) -> Result<Ended> {
        self.greet(remote, initialize).await?;
        let error = match events::deliver(self.response, &mut self.reader, link, None).await {
            Ok(()) => {
                io::Error::new(io::ErrorKind::UnexpectedEof, "the server closed its event stream")
            }
            Err(error) => io::Error::other(error),
        };
        Ok(Ended::Connection(error))
    }

    async fn greet(&self, remote: &Remote, initialize: Vec<u8>) -> Result<()> {
        let endpoint = remote
            .url
            .join(self.endpoint.trim())
            .ok()
            .filter(|url| url.origin() == remote.url.origin());
        let elsewhere =
            || ClientError::Protocol("the server names an endpoint on another origin".into());
        let _ = remote.old_endpoint.set(endpoint.ok_or_else(elsewhere)?);
        let response = remote.send(remote.post(HeaderMap::new(), initialize), true).await?;
        if response.status().is_success() { Ok(()) } else { Err(response::refusal(response).await) }
    }
}
