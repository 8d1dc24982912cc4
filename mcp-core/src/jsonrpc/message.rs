//! Reads a frame into flat envelopes whose payloads stay raw.

use std::{borrow::Cow, ops::Range};

use serde::de::DeserializeOwned;

use super::{RequestId, RpcError};
use crate::{json, method};

/// What one frame from a peer holds.
#[derive(Debug)]
pub enum Frame {
    /// One message.
    Single(Message),
    /// An array of messages.
    Batch(Vec<Message>),
}

/// One message from a peer.
#[derive(Debug)]
pub enum Message {
    /// It wants a response.
    Request(Request),
    /// It wants none.
    Notification(Notification),
    /// It answers one of ours.
    Response(Response),
    /// It breaks the rules.
    Malformed(Box<Malformed>),
}

/// A request.
#[derive(Debug)]
pub struct Request {
    /// The id that the response must carry.
    pub id: RequestId,
    /// The method.
    pub method: Cow<'static, str>,
    /// The parameters.
    pub params: Payload,
}

/// A notification.
#[derive(Debug)]
pub struct Notification {
    /// The method.
    pub method: Cow<'static, str>,
    /// The parameters.
    pub params: Payload,
}

/// A response.
#[derive(Debug)]
pub struct Response {
    /// The request that it answers, unless the peer could not read that.
    pub id: Option<RequestId>,
    /// The result or error.
    pub outcome: Result<Payload, Box<RpcError>>,
}

/// A message that could not be read.
#[derive(Debug)]
pub struct Malformed {
    /// Its id, if that much could be read.
    pub id: Option<RequestId>,
    /// Whether it looks like an attempt at a request. Answering anything else could start an
    /// endless exchange.
    pub answerable: bool,
    /// Whether it looks like a response.
    pub is_response: bool,
    /// What is wrong with it.
    pub error: RpcError,
}

/// The raw `params` or `result` of a message, held in the frame that it came in.
#[derive(Debug, Default)]
pub struct Payload {
    frame: String,
    span: Range<usize>,
}

impl Payload {
    /// The JSON text; `{}` if the member was absent or null.
    pub fn get(&self) -> &str {
        if self.span.is_empty() { "{}" } else { &self.frame[self.span.clone()] }
    }

    /// Decodes it.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        serde_json::from_str(self.get())
    }

    /// The bytes that it keeps alive.
    pub fn weight(&self) -> usize {
        self.frame.len()
    }
}

impl From<String> for Payload {
    fn from(json: String) -> Self {
        Self { span: 0..json.len(), frame: json }
    }
}

/// The members of an envelope, still raw.
#[derive(Default)]
struct Envelope<'a> {
    version: Option<&'a str>,
    id: Option<&'a str>,
    method: Option<&'a str>,
    params: Option<&'a str>,
    result: Option<&'a str>,
    error: Option<&'a str>,
    repeats: bool,
}

impl<'a> Envelope<'a> {
    fn read(text: &'a str) -> (Self, serde_json::Result<()>) {
        let mut envelope = Self::default();
        let outcome = json::members(text, &mut |name, value| {
            let slot = match name {
                "jsonrpc" => &mut envelope.version,
                "id" => &mut envelope.id,
                "method" => &mut envelope.method,
                "params" => &mut envelope.params,
                "result" => &mut envelope.result,
                "error" => &mut envelope.error,
                _ => return,
            };
            envelope.repeats |= slot.is_some();
            slot.get_or_insert(value);
        });
        (envelope, outcome)
    }
}

impl Frame {
    /// Reads a frame that may nest `max_depth` deep and hold `max_batch` messages.
    pub fn parse(bytes: Vec<u8>, max_depth: usize, max_batch: usize) -> Self {
        let malformed = |text: &str, error| Self::Single(Malformed::salvage(text, "", error));
        let mut text = match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(invalid) => {
                let error = parse_error(format!("not UTF-8: {}", invalid.utf8_error()));
                return malformed(&String::from_utf8_lossy(invalid.as_bytes()), error);
            }
        };
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        if json::nests_deeper(text.as_bytes(), max_depth) {
            let message = format!("The message nests deeper than the limit of {max_depth} levels");
            return malformed(&text, RpcError::invalid_request(message));
        }
        if !text.trim_start().starts_with('[') {
            return Self::Single(Message::parse(text));
        }
        match json::items(&text, max_batch) {
            Ok(items) if items.is_empty() => {
                Self::Single(Malformed::request(None, "A batch must not be empty"))
            }
            Ok(items) => Self::Batch(items.into_iter().map(Message::parse_item).collect()),
            Err(error) => malformed(&text, parse_error(error)),
        }
    }
}

impl Message {
    fn parse_item(item: &str) -> Self {
        if item.starts_with('{') {
            Self::parse(item.to_owned())
        } else {
            Malformed::request(None, "Each item of a batch must be an object")
        }
    }

    fn parse(text: String) -> Self {
        let (envelope, syntax) = Envelope::read(&text);
        if let Err(error) = syntax {
            return Malformed::salvage(&text, "", parse_error(error));
        }
        let refuse = |message| Malformed::salvage(&text, "", RpcError::invalid_request(message));
        if envelope.repeats {
            return refuse("A member of the envelope is repeated");
        }
        if envelope.version.and_then(json::string).as_deref() != Some("2.0") {
            return refuse(r#""jsonrpc" must be "2.0""#);
        }
        let id = envelope.id.and_then(RequestId::from_raw);
        let present = |raw: Option<&str>| {
            raw.filter(|raw| *raw != "null").map_or(0..0, |raw| json::span(&text, raw))
        };
        let Some(method) = envelope.method else {
            let outcome = match (envelope.error.filter(|raw| *raw != "null"), envelope.result) {
                (Some(error), _) => match serde_json::from_str(error) {
                    Ok(error) => Err(error),
                    Err(_) => return refuse(r#""error" must have a code and a message"#),
                },
                (None, Some(_)) => Ok(Payload { span: present(envelope.result), frame: text }),
                (None, None) => return refuse("A message needs a method, a result or an error"),
            };
            return Self::Response(Response { id, outcome });
        };
        let Some(method) = json::string(method).map(method::intern) else {
            return refuse(r#""method" must be a string"#);
        };
        if id.is_none() && envelope.id.is_some() {
            return refuse(r#""id" must be a string or an integer"#);
        }
        let params = Payload { span: present(envelope.params), frame: text };
        match id {
            Some(id) => Self::Request(Request { id, method, params }),
            None => Self::Notification(Notification { method, params }),
        }
    }
}

impl Malformed {
    /// A request that is refused as invalid.
    pub fn request(id: Option<RequestId>, message: impl Into<String>) -> Message {
        let error = RpcError::invalid_request(message);
        Message::Malformed(Box::new(Self { id, answerable: true, is_response: false, error }))
    }

    /// Learns what it can from the `head` and `tail` of a message that cannot be read whole.
    pub fn salvage(head: &str, tail: &str, error: RpcError) -> Message {
        let (envelope, _) = Envelope::read(head);
        let id = envelope.id.or_else(|| last_id(tail)).and_then(RequestId::from_raw);
        let names = |name| head.contains(name);
        let is_response = envelope.method.is_none()
            && (names(r#""result""#) || names(r#""error""#))
            && (envelope.result.is_some() || envelope.error.is_some() || !names(r#""method""#));
        let is_json = head.trim_start().trim_start_matches('[').trim_start().starts_with('{');
        let answerable = is_json && !is_response;
        Message::Malformed(Box::new(Self { id, answerable, is_response, error }))
    }
}

/// The raw id of a message that ends with it, as those of the TypeScript SDK do.
fn last_id(tail: &str) -> Option<&str> {
    let (_, id) = tail.trim_end().strip_suffix('}')?.rsplit_once(r#""id":"#)?;
    Some(id.trim())
}

fn parse_error(cause: impl std::fmt::Display) -> RpcError {
    RpcError::new(RpcError::PARSE_ERROR, format!("The message cannot be read: {cause}"))
}
