//! Reads a frame into flat envelopes whose payloads stay raw.

use std::{
    borrow::Cow,
    ops::Range,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use super::{Payload, RequestId, RpcError, payload::Index};
use crate::{
    json::{self, Fault, Scanner},
    method,
};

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

impl Notification {
    /// The request that a `notifications/cancelled` names.
    pub fn cancelled_id(&self) -> Option<RequestId> {
        json::member(self.params.get(), "requestId").and_then(RequestId::from_raw)
    }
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

/// The members of an envelope, still raw.
#[derive(Default)]
struct Envelope<'a> {
    version: Option<&'a str>,
    id: Option<&'a str>,
    method: Option<&'a str>,
    error: Option<&'a str>,
    params: Option<Range<usize>>,
    result: Option<Range<usize>>,
    index: Index,
    repeats: bool,
}

impl<'a> Envelope<'a> {
    /// Takes in the members of `text`, as far as they can be read.
    fn read(&mut self, text: &'a str, depth: usize) -> Result<(), Fault> {
        let mut scanner = Scanner::new(text, depth);
        scanner.object(|scanner, name| {
            let slot = match name {
                "jsonrpc" => &mut self.version,
                "id" => &mut self.id,
                "method" => &mut self.method,
                "error" => &mut self.error,
                "params" | "result" => {
                    let span = Some(scanner.span(|scanner| self.index.read(scanner))?);
                    self.repeats |= self.params.is_some() || self.result.is_some();
                    *if name == "params" { &mut self.params } else { &mut self.result } = span;
                    return Ok(());
                }
                _ => return scanner.skip(),
            };
            self.repeats |= slot.is_some();
            slot.get_or_insert(scanner.raw()?);
            Ok(())
        })?;
        scanner.end()
    }
}

/// Keeps the allocator from giving the memory of each large message back to the system.
///
/// A large message passes through about three buffers of its size. glibc keeps twice the largest block that
/// it has been given back, and without this it would fault every page in again, which was two fifths of the
/// cost of such a call. The block here is never written, so it costs only addresses, and only once.
fn expect_messages_of(size: usize) {
    const LARGE: std::ops::Range<usize> = 64 << 10..2 << 20;
    static EXPECTED: AtomicUsize = AtomicUsize::new(0);
    if LARGE.contains(&size) && EXPECTED.fetch_max(size, Relaxed) < size {
        drop(std::hint::black_box(Vec::<u8>::with_capacity(4 * size)));
    }
}

impl Frame {
    /// Reads a frame that may nest `max_depth` deep and hold `max_batch` messages.
    pub fn parse(bytes: Vec<u8>, max_depth: usize, max_batch: usize) -> Self {
        expect_messages_of(bytes.len());
        let mut text = match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(invalid) => {
                let error = parse_error(format!("not UTF-8: {}", invalid.utf8_error()));
                return Self::Single(Malformed::salvage(
                    &String::from_utf8_lossy(invalid.as_bytes()),
                    "",
                    error,
                ));
            }
        };
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        crate::lenient::mend_surrogates(&mut text);
        let (mut scanner, mut items) = (Scanner::new(&text, max_depth), Vec::new());
        if scanner.peek() != Some(b'[') {
            return Self::Single(Message::parse(text, max_depth));
        }
        let read = scanner.array(|it| {
            it.raw().map(|item| items.extend((items.len() <= max_batch).then_some(item)))
        });
        match read.and_then(|()| scanner.end()) {
            Err(fault) => Self::Single(faulty(&text, fault, max_depth)),
            Ok(()) if (1..=max_batch).contains(&items.len()) => Self::Batch(
                items.into_iter().map(|item| Message::parse_item(item, max_depth)).collect(),
            ),
            Ok(()) => Self::Single(Malformed::request(
                None,
                format!("A batch must have at least one and at most {max_batch} items"),
            )),
        }
    }
}

impl Message {
    fn parse_item(item: &str, depth: usize) -> Self {
        if item.starts_with('{') {
            Self::parse(item.to_owned(), depth)
        } else {
            Malformed::request(None, "Each item of a batch must be an object")
        }
    }

    fn parse(text: String, depth: usize) -> Self {
        let mut envelope = Envelope::default();
        if let Err(fault) = envelope.read(&text, depth) {
            return faulty(&text, fault, depth);
        }
        let refuse = |message| Malformed::salvage(&text, "", RpcError::invalid_request(message));
        if envelope.repeats {
            return refuse("A member of the envelope is repeated");
        }
        if envelope.version.and_then(json::string).as_deref() != Some("2.0") {
            return refuse(r#""jsonrpc" must be "2.0""#);
        }
        let (id, index) = (envelope.id.and_then(RequestId::from_raw), envelope.index);
        let Some(method) = envelope.method else {
            let outcome = match (envelope.error.filter(|raw| *raw != "null"), envelope.result) {
                (Some(error), _) => match json::decode(&json::quote_inexact_numbers(error)) {
                    Ok(error) => Err(error),
                    Err(_) => return refuse(r#""error" must have a code and a message"#),
                },
                (None, Some(span)) => Ok(Payload { span, frame: text, index }),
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
        if envelope.result.is_some() {
            return refuse("A message cannot have both a method and a result");
        }
        let params = Payload { span: envelope.params.unwrap_or_default(), frame: text, index };
        match id {
            Some(id) => Self::Request(Request { id, method, params }),
            None => Self::Notification(Notification { method, params }),
        }
    }
}

/// The refusal of a text that the scanner would not take. `serde_json` has the words for why.
fn faulty(text: &str, fault: Fault, depth: usize) -> Message {
    let error = match (fault, serde_json::from_str::<serde::de::IgnoredAny>(text)) {
        (Fault::TooDeep, _) => RpcError::invalid_request(format!(
            "The message nests deeper than the limit of {depth} levels"
        )),
        (Fault::Reserved, _) => RpcError::invalid_request(format!(
            "The message cannot be read: {}",
            crate::json::RESERVED_NAME
        )),
        (Fault::Syntax, Err(cause)) => parse_error(cause),
        (Fault::Syntax, Ok(_)) => parse_error("it is not an object with readable names"),
    };
    Malformed::salvage(text, text, error)
}

impl Malformed {
    /// A request that is refused as invalid.
    pub fn request(id: Option<RequestId>, message: impl Into<String>) -> Message {
        let error = RpcError::invalid_request(message);
        Message::Malformed(Box::new(Self { id, answerable: true, is_response: false, error }))
    }

    /// Learns what it can from the `head` and `tail` of a message that cannot be read whole.
    pub fn salvage(head: &str, tail: &str, error: RpcError) -> Message {
        let mut envelope = Envelope::default();
        let _ = envelope.read(head, usize::MAX);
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
