//! The raw `params` or `result` of a message, with the places of its best-known members.

use std::ops::Range;

use serde::de::DeserializeOwned;

use crate::{
    json::{self, Fault, Scanner},
    meta,
};

/// A member of a payload, or of its `_meta`, that is found as the message is first read.
#[derive(Clone, Copy, Debug)]
#[expect(missing_docs, reason = "each is named after its member")]
pub enum Field {
    Name,
    Uri,
    TaskId,
    Arguments,
    RequestState,
    InputResponses,
    ResultType,
    Meta,
    ProtocolVersion,
    ClientCapabilities,
    ClientInfo,
    LogLevel,
    ProgressToken,
}

/// Where the fields lie in a frame. Frames are far below 4 GiB, and this is moved about a lot.
#[derive(Debug, Default)]
pub(super) struct Index {
    spans: [[u32; 2]; Field::ProgressToken as usize + 1],
    /// A proxy that read the other one would have judged another request.
    repeats: bool,
    is_unambiguous: bool,
}

impl Index {
    /// Consumes a payload.
    pub fn read(&mut self, scanner: &mut Scanner<'_>) -> Result<(), Fault> {
        self.members(scanner, |name| match name {
            "name" => Some(Field::Name),
            "uri" => Some(Field::Uri),
            "taskId" => Some(Field::TaskId),
            "arguments" => Some(Field::Arguments),
            "requestState" => Some(Field::RequestState),
            "inputResponses" => Some(Field::InputResponses),
            "resultType" => Some(Field::ResultType),
            "_meta" => Some(Field::Meta),
            _ => None,
        })?;
        self.is_unambiguous = !scanner.may_have_repeats();
        Ok(())
    }

    fn read_meta(&mut self, scanner: &mut Scanner<'_>) -> Result<(), Fault> {
        self.members(scanner, |name| match name {
            meta::PROTOCOL_VERSION => Some(Field::ProtocolVersion),
            meta::CLIENT_CAPABILITIES => Some(Field::ClientCapabilities),
            meta::CLIENT_INFO => Some(Field::ClientInfo),
            meta::LOG_LEVEL => Some(Field::LogLevel),
            meta::PROGRESS_TOKEN => Some(Field::ProgressToken),
            _ => None,
        })
    }

    fn members(
        &mut self,
        scanner: &mut Scanner<'_>,
        field: impl Fn(&str) -> Option<Field>,
    ) -> Result<(), Fault> {
        if scanner.peek() != Some(b'{') {
            return scanner.skip();
        }
        scanner.object(|scanner, name| {
            let Some(field) = field(name) else { return scanner.skip() };
            let span = scanner.span(|it| {
                if matches!(field, Field::Meta) { self.read_meta(it) } else { it.skip() }
            })?;
            let end = u32::try_from(span.end).map_err(|_| Fault::Syntax)?;
            self.repeats |=
                std::mem::replace(&mut self.spans[field as usize], [span.start as u32, end])[1]
                    != 0;
            Ok(())
        })
    }
}

/// The raw `params` or `result` of a message, held in the frame that it came in.
#[derive(Debug, Default)]
pub struct Payload {
    pub(super) frame: String,
    pub(super) span: Range<usize>,
    pub(super) index: Index,
}

fn present(raw: &str) -> Option<&str> {
    (!raw.is_empty() && raw != "null").then_some(raw)
}

impl Payload {
    /// The JSON text; `{}` if the member was absent or null.
    pub fn get(&self) -> &str {
        present(&self.frame[self.span.clone()]).unwrap_or("{}")
    }

    /// The raw value of a field, unless it is absent or null.
    pub fn field(&self, field: Field) -> Option<&str> {
        let [start, end] = self.index.spans[field as usize];
        present(&self.frame[start as usize..end as usize])
    }

    /// The raw name, URI or id of what a request for `method` acts on.
    pub fn target(&self, method: &str) -> Option<&str> {
        use crate::method::*;
        self.field(match method {
            CALL_TOOL | GET_PROMPT => Field::Name,
            READ_RESOURCE | SUBSCRIBE | UNSUBSCRIBE => Field::Uri,
            GET_TASK | UPDATE_TASK | CANCEL_TASK => Field::TaskId,
            _ => return None,
        })
    }

    /// What keeps it from being the parameters of a request, if anything does.
    pub fn flaw(&self) -> Option<&'static str> {
        match self.field(Field::Meta) {
            _ if !self.get().starts_with('{') => Some("`params` must be an object"),
            Some(meta) if !meta.starts_with('{') => Some("`_meta` must be an object"),
            _ => self.index.repeats.then_some("A member of `params` is repeated"),
        }
    }

    /// Whether its first reading has shown that [`json::ambiguity`] would find nothing in it.
    pub fn is_unambiguous(&self) -> bool {
        self.index.is_unambiguous
    }

    /// Decodes it, as [`json::decode`] does.
    pub fn parse<T: DeserializeOwned>(&self) -> serde_json::Result<T> {
        json::decode(self.get())
    }

    /// The bytes that it keeps alive.
    pub fn weight(&self) -> usize {
        self.frame.len()
    }
}

impl From<String> for Payload {
    fn from(json: String) -> Self {
        let (mut index, mut scanner) = (Index::default(), Scanner::new(&json, usize::MAX));
        let _ = index.read(&mut scanner);
        index.is_unambiguous &= scanner.end().is_ok();
        Self { span: 0..json.len(), frame: json, index }
    }
}
