//! A request as middleware and handlers see it, whatever its revision.

use std::{
    any::Any,
    borrow::Cow,
    fmt,
    sync::{Arc, Mutex, OnceLock},
};

use mcplane_core::{
    Revision, json,
    jsonrpc::{self, Field, Payload},
    types::{ClientCapabilities, Implementation, LogLevel, RequestId, RpcError},
};
use mcplane_runtime::Peer;
use serde_json::Value;

use crate::Caller;

/// A request whose parameters are an object, before its era is known.
pub(crate) struct Incoming {
    pub id: RequestId,
    pub method: Cow<'static, str>,
    pub params: Payload,

    #[cfg(feature = "http")]
    pub http: Option<Arc<http::request::Parts>>,
}

impl Incoming {
    /// Takes a request, or gives its id with the reason why it cannot.
    pub fn read(request: jsonrpc::Request) -> Result<Self, (RequestId, Box<RpcError>)> {
        let jsonrpc::Request { id, method, params } = request;
        match params.flaw() {
            None => Ok(Self {
                id,
                method,
                params,
                #[cfg(feature = "http")]
                http: None,
            }),
            Some(flaw) => Err((id, Box::new(RpcError::invalid_params(flaw)))),
        }
    }

    pub fn target(&self) -> Option<Cow<'_, str>> {
        json::string(self.params.target(&self.method)?)
    }
}

/// What the client has said of itself.
#[derive(Default)]
pub(crate) struct Declared {
    pub capabilities: ClientCapabilities,
    pub info: Option<Implementation>,
}

impl Declared {
    fn decode(capabilities: Option<&str>, info: Option<&str>) -> Self {
        Self {
            capabilities: capabilities.and_then(|raw| json::decode(raw).ok()).unwrap_or_default(),
            info: info.and_then(|raw| json::decode(raw).ok()),
        }
    }
}

/// The terms on which a request is served, as its era's edge settled them.
pub(crate) struct Terms {
    pub revision: Revision,
    pub log_level: Option<LogLevel>,
    /// The parameters of the session's `initialize`. Without them the request speaks for itself.
    pub handshake: Option<Arc<str>>,
}

/// What stays the same over the rounds of one request.
pub(crate) struct Call {
    pub incoming: Incoming,
    pub terms: Terms,
    pub peer: Peer,
    /// The target, if it was written with escapes.
    unescaped: Option<Box<str>>,
    /// Decoded on demand, since most requests never look.
    declared: OnceLock<Box<Declared>>,
    kept: Mutex<Option<Box<dyn Any + Send>>>,
}

/// A request from a client. It is cheap to clone.
#[derive(Clone)]
pub struct Request {
    pub(crate) call: Arc<Call>,
    extensions: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Request {
    pub(crate) fn new(incoming: Incoming, terms: Terms, peer: Peer) -> Self {
        let unescaped = if let Some(Cow::Owned(target)) = incoming.target() {
            Some(target.into())
        } else {
            None
        };
        let call = Call {
            incoming,
            terms,
            peer,
            unescaped,
            declared: OnceLock::new(),
            kept: Mutex::default(),
        };
        Self { call: Arc::new(call), extensions: Vec::new() }
    }

    /// The JSON-RPC id.
    pub fn id(&self) -> &RequestId {
        &self.call.incoming.id
    }

    /// The method, such as `tools/call`.
    pub fn method(&self) -> &str {
        &self.call.incoming.method
    }

    /// The name of the tool or prompt, or the URI of the resource.
    pub fn target(&self) -> Option<&str> {
        let quoted = || {
            self.call.incoming.params.target(self.method())?.strip_prefix('"')?.strip_suffix('"')
        };
        self.call.unescaped.as_deref().or_else(quoted)
    }

    /// The parameters as the JSON text that the client sent.
    pub fn params(&self) -> &str {
        self.call.incoming.params.get()
    }

    /// The arguments of a tool or prompt as JSON text, before they are converted or checked.
    pub fn arguments(&self) -> &str {
        self.field(Field::Arguments).unwrap_or("{}")
    }

    /// One member of the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<Value> {
        serde_json::from_str(json::member(self.field(Field::Meta)?, key)?).ok()
    }

    /// Who the client says that it is. Nothing vouches for it, so base no access on it.
    pub fn client_info(&self) -> Option<&Implementation> {
        self.declared().info.as_ref()
    }

    /// What the client can be asked.
    pub fn client_capabilities(&self) -> &ClientCapabilities {
        &self.declared().capabilities
    }

    /// Attaches a value for later middleware, the visibility rule and the handler.
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.extensions.push(Arc::new(value));
    }

    /// The last value of type `T` that was attached, here or to the HTTP request by a tower layer.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        let own = self.extensions.iter().rev().find_map(|value| value.downcast_ref());
        #[cfg(feature = "http")]
        let own = own.or_else(|| self.http()?.extensions.get());
        own
    }

    /// Who makes the request, if its credentials have been checked.
    pub fn caller(&self) -> Option<&Caller> {
        self.extension()
    }

    /// Whom its sessions, tasks and sealed state belong to; empty if nobody is known.
    pub(crate) fn principal(&self) -> &str {
        self.caller().map_or("", Caller::subject)
    }

    /// The headers, URI and extensions of the HTTP request, if it came over HTTP.
    #[cfg(feature = "http")]
    pub fn http(&self) -> Option<&http::request::Parts> {
        self.call.incoming.http.as_deref()
    }

    pub(crate) fn is_http(&self) -> bool {
        #[cfg(feature = "http")]
        return self.http().is_some();
        #[cfg(not(feature = "http"))]
        false
    }

    pub(crate) fn field(&self, field: Field) -> Option<&str> {
        self.call.incoming.params.field(field)
    }

    pub(crate) fn revision(&self) -> Revision {
        self.call.terms.revision
    }

    /// The target, which the method cannot do without.
    pub(crate) fn named_target(&self, member: &str) -> Result<&str, Box<RpcError>> {
        let missing = || RpcError::invalid_params(format!("`{member}` must be a string")).into();
        self.target().ok_or_else(missing)
    }

    pub(crate) fn parse<T: serde::de::DeserializeOwned>(&self) -> Result<T, Box<RpcError>> {
        let invalid =
            |error| RpcError::invalid_params(format!("Invalid parameters: {error}")).into();
        json::decode(self.params()).map_err(invalid)
    }

    fn declared(&self) -> &Declared {
        self.call.declared.get_or_init(|| {
            Box::new(match &self.call.terms.handshake {
                Some(params) => Declared::decode(
                    json::member(params, "capabilities"),
                    json::member(params, "clientInfo"),
                ),
                None => Declared::decode(
                    self.field(Field::ClientCapabilities),
                    self.field(Field::ClientInfo),
                ),
            })
        })
    }
}

/// Keeps what `make` gives until the request has ended, if one request holds all the rounds of its
/// call. Otherwise nothing tells the server that a caller will not come back.
pub fn keep_over_rounds<T: Send + 'static>(request: &Request, make: impl FnOnce() -> T) {
    if request.call.terms.handshake.is_some() {
        *mcplane_runtime::task::lock(&request.call.kept) = Some(Box::new(make()));
    }
}

/// Leaves out the arguments, which may hold secrets.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut request = f.debug_struct("Request");
        request.field("id", self.id()).field("method", &self.method()).finish_non_exhaustive()
    }
}
