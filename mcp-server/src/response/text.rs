//! A result that is JSON text.
//!
//! It is a page of a list, a result that an author has made, or one that is relayed. An author's is read as its
//! method's own type before it is sent, and so is checked like any other. A relayed one is sent as it is written,
//! unless middleware asks for it as a type.

use mcplane_core::{
    json::{self, RawObject},
    method,
    types::{CacheScope, JsonObject},
    wire,
};

use super::Outcome;
use crate::{Request, Result, Server, era::list_hint};

type Read = fn(JsonObject, &str) -> Result<Outcome>;

/// Its two functions are pointers, so that their code stays out of a program that makes no such result.
pub(crate) struct Json {
    pub text: String,
    /// The method that it answers, if it is relayed.
    relayed_for: Option<String>,
    /// Whether legacy peers get a tool's output in an object.
    pub wraps: bool,
    /// Whether a read must stay out of shared caches, or out of all.
    pub is_private: bool,
    pub is_fresh_only: bool,
    encode: fn(Self, &Server, &Request) -> Vec<u8>,
    /// It is absent if there is no type to read it as.
    read: Option<Read>,
}

impl Json {
    fn new(text: String, encode: fn(Self, &Server, &Request) -> Vec<u8>) -> Self {
        let (wraps, is_private, is_fresh_only) = (false, false, false);
        Self { text, relayed_for: None, wraps, is_private, is_fresh_only, encode, read: None }
    }

    /// A page that has been written for the request's revision.
    pub fn page(text: String) -> Self {
        Self::new(text, Self::encode_page)
    }

    /// The result of a method that has no type of its own.
    pub fn untyped(result: &JsonObject) -> Self {
        Self::new(json::text(result), Self::encode_any)
    }

    /// The result of a method that is not known yet.
    pub fn made(result: &JsonObject) -> Self {
        Self { read: Some(Outcome::read), ..Self::untyped(result) }
    }

    pub fn relayed(text: String, method: &str) -> Self {
        let relayed_for = Some(method.to_owned());
        Self { relayed_for, read: Some(Outcome::read), ..Self::new(text, Self::encode_any) }
    }

    pub fn relayed_for(&self) -> Option<&str> {
        self.relayed_for.as_deref()
    }

    /// Whether it must still be read as its method's type.
    pub fn is_unchecked(&self) -> bool {
        self.read.is_some() && self.relayed_for.is_none()
    }

    /// It as the type of `method`. There is none if a number in it would be rounded.
    pub fn read_as(&self, method: &str) -> Option<Result<Outcome>> {
        let outcome = self.read?(json::exact(&self.text).ok()?, method);
        Some(outcome.map(|outcome| match outcome {
            Outcome::Tool { result, .. } => Outcome::Tool { result, wraps: self.wraps },
            Outcome::Resource(result) if self.is_private => {
                Outcome::Resource(Box::new(result.cache_scope(CacheScope::PRIVATE)))
            }
            outcome => outcome,
        }))
    }

    /// The whole response, in the form of the request's revision.
    pub fn encode(self, server: &Server, request: &Request) -> Vec<u8> {
        (self.encode)(self, server, request)
    }

    fn encode_page(self, server: &Server, request: &Request) -> Vec<u8> {
        let mut page = self.text.into_bytes();
        wire::list_hints(&mut page, &list_hint(server), request.revision());
        server.shared().stamp.raw_result(request.id(), request.revision(), &page)
    }

    fn encode_any(mut self, server: &Server, request: &Request) -> Vec<u8> {
        use method::{LIST_PROMPTS, LIST_RESOURCES, LIST_TEMPLATES, LIST_TOOLS};

        let (method, revision) = (request.method(), request.revision());
        if matches!(method, LIST_TOOLS | LIST_RESOURCES | LIST_TEMPLATES | LIST_PROMPTS)
            && let Ok(mut list) = json::decode::<JsonObject>(&self.text)
        {
            wire::list_result(&mut list, &list_hint(server), revision);
            self.text = json::text(&list);
        }
        let mut result = RawObject::parse(&self.text).unwrap_or_default();
        if method == method::READ_RESOURCE && self.is_fresh_only {
            result.remove(&["cacheScope", "ttlMs"]);
        } else if method == method::READ_RESOURCE && self.is_private {
            result.remove(&["cacheScope"]);
        }
        wire::raw_result(&mut result, method, revision, self.wraps);
        if method == method::CALL_TOOL
            && request.call.protocol.needs_structured_content
            && result.get("structuredContent").is_none()
            && result.get("isError") != Some("true")
        {
            result.set("structuredContent", "{}");
        }
        server.shared().stamp.raw_object(request.id(), revision, result)
    }
}

impl From<Json> for Outcome {
    fn from(json: Json) -> Self {
        Self::Json(Box::new(json))
    }
}
