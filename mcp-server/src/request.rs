//! A request as middleware and handlers see it, whatever its revision.

#[cfg(feature = "http")]
mod head;

use std::{
    any::Any,
    borrow::Cow,
    fmt,
    sync::{
        Arc, Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use mcplane_core::{
    Revision,
    json::{self, RawObject},
    jsonrpc::{self, Field, Payload},
    method,
    types::{ClientCapabilities, Implementation, LogLevel, RequestId, RpcError},
    wire,
};
use mcplane_runtime::{Latch, Peer, task::lock};
use serde_json::Value;

#[cfg(feature = "http")]
pub(crate) use self::head::Head;
use crate::{Caller, Error, Server, asking::Apart, seal::Binding};

/// A request whose parameters are an object, before its era is known.
pub(crate) struct Incoming {
    pub id: RequestId,
    pub method: Cow<'static, str>,
    pub params: Payload,

    #[cfg(feature = "http")]
    pub http: Option<Arc<Head>>,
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

    /// Takes a notification as a request with an empty id, unless its parameters cannot be read.
    pub fn of_notification(notification: jsonrpc::Notification) -> Option<Self> {
        let jsonrpc::Notification { method, params } = notification;
        let read = Self::read(jsonrpc::Request { id: "".into(), method, params });
        read.inspect_err(|(_, error)| tracing::warn!(%error, "skipping a malformed notification"))
            .ok()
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
    fn decode(capabilities: Option<&str>, info: Option<&str>, revision: Revision) -> Self {
        let mut capabilities: ClientCapabilities =
            capabilities.and_then(|raw| json::decode(raw).ok()).unwrap_or_default();
        wire::extensions(&mut capabilities.extensions, revision);
        Self { capabilities, info: info.and_then(|raw| json::decode(raw).ok()) }
    }
}

/// The parameters of an `initialize`, which are decoded once for all the requests of its session.
pub(crate) struct InitializeText {
    pub text: Box<str>,
    declared: OnceLock<Box<Declared>>,
}

impl InitializeText {
    pub fn new(text: impl Into<Box<str>>) -> Arc<Self> {
        Arc::new(Self { text: text.into(), declared: OnceLock::new() })
    }
}

/// The revision that a request speaks, and what its era and its transport allow it.
#[derive(Clone)]
pub(crate) struct Protocol {
    pub revision: Revision,
    pub log_level: Option<LogLevel>,
    /// The parameters of the session's `initialize`. Without them the request speaks for itself.
    pub handshake: Option<Arc<InitializeText>>,
    /// Whether every result of a tool must have structured content.
    pub needs_structured_content: bool,
    /// Whether one request holds all the rounds of its call.
    pub holds_all_rounds: bool,
    /// The long-lived connection that it came on. A request over HTTP has none.
    pub connection: Option<ConnectionId>,
    /// It is set when the request's session ends. Standard streams have none, since they last as long as the
    /// process.
    pub session: Option<Latch>,
    /// Whether HTTP headers must repeat the arguments that a tool marks.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    pub has_mirrors: bool,
    /// Whether the client comes back for the rest of a stream that the server closes.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    pub can_hang_up: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum ConnectionId {
    /// This process's standard streams, whose user is at this machine.
    Stdio,
    /// Another connection whose user is at this machine.
    Local(u32),
    Other(u32),
}

/// What stays the same over the rounds of one request.
pub(crate) struct Call {
    pub incoming: Incoming,
    pub protocol: Protocol,
    pub peer: Peer,
    /// Whether legacy peers get the output in an object, once a source has said which tool this is.
    pub wraps_output: OnceLock<bool>,
    /// Set once a source has found the tool or prompt.
    pub is_found: OnceLock<()>,
    /// Set once it waits for a handler that has had a yes or has committed.
    awaits_act: AtomicBool,
    /// The target, if it was written with escapes.
    unescaped: Option<Box<str>>,
    /// Decoded on demand, since most requests never look.
    declared: OnceLock<Box<Declared>>,
    /// The furthest progress that has been reported for it.
    progress: Mutex<Option<f64>>,
}

impl Call {
    pub fn note_act(&self) {
        self.awaits_act.store(true, Relaxed);
    }

    /// Resolves with `closing`, unless the request by then waits for an act, whose result it must get.
    #[cfg(feature = "http")]
    pub async fn is_cut_off(&self, closing: impl Future) {
        closing.await;
        if self.awaits_act.load(Relaxed) {
            std::future::pending().await
        }
    }

    /// Notes how far the call has come, and says whether that is further than before.
    pub fn advance(&self, done: f64) -> bool {
        let mut progress = lock(&self.progress);
        let is_further = progress.is_none_or(|last| done > last);
        if is_further {
            *progress = Some(done);
        }
        is_further
    }

    /// Progress must rise. This is the least rise, which leaves a handler's own reports their room.
    #[cfg(feature = "browser")]
    pub fn advance_slightly(&self) -> f64 {
        let mut progress = lock(&self.progress);
        let next = progress.map_or(0.0, |last| last.next_up().max(last + 1e-6));
        *progress.insert(next)
    }

    /// The token under which the client wants progress, if it does.
    pub fn progress_token(&self) -> Option<RequestId> {
        RequestId::from_raw(self.incoming.params.field(Field::ProgressToken)?)
    }

    /// Another server's notification as this call's client gets it, unless the client does not want it.
    pub fn passed_on(&self, method: &str, params: &str) -> Option<Vec<u8>> {
        let params = json::without_line_ends(params.to_owned());
        let mut params = RawObject::parse(&params).ok()?;
        let is_wanted = match method {
            method::PROGRESS => {
                params.set("progressToken", self.incoming.params.field(Field::ProgressToken)?);
                self.advance(params.get("progress")?.parse().ok()?)
            }
            method::LOG => {
                let level: LogLevel = serde_json::from_str(params.get("level")?).ok()?;
                level >= self.protocol.log_level?
            }
            other => method::reserved_by(other).is_none(),
        };
        let write = |out: &mut Vec<u8>| out.extend(params.to_string().bytes());
        is_wanted.then(|| jsonrpc::encode::call(None, method, write))
    }
}

/// About how much memory a JSON text takes once it is decoded. A short number takes a whole `Value`.
pub(crate) fn decoded_bytes(text: &str) -> usize {
    let values = text.bytes().filter(|byte| b",:[{".contains(byte)).count();
    text.len() + values * size_of::<Value>()
}

/// Stands in for a request's own target, while a visibility rule judges another item.
struct Target(Option<String>);

/// Marks a call that a rate limiter has counted under a key, since a search has the same call pass it again.
#[derive(PartialEq)]
pub(crate) struct Counted {
    pub limiter: usize,
    pub key: Option<u64>,
}

/// Marks a notification, which passes through middleware as a request does.
pub(crate) struct Notified;

/// Marks a round that follows a question of this server's.
#[derive(Clone)]
pub(crate) struct Resumed {
    pub call: String,
    /// How many rounds came before it.
    pub rounds: usize,
}

/// A request from a client. It is cheap to clone.
///
/// Middleware gets the request as a parameter, and a handler gets it from
/// [`Context::request`](crate::Context::request).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, Request, Response, middleware::Next, prelude::*, testing};
///
/// struct Language(String);
///
/// async fn choose_language(mut request: Request, next: Next) -> Result<Response> {
///     if let Some(tag) = request.meta("com.example/language") {
///         request.insert(Language(tag.as_str().unwrap_or("en").to_owned()));
///     }
///     next.run(request).await
/// }
///
/// /// Say hello.
/// #[tool]
/// async fn hello(ctx: Context) -> &'static str {
///     match ctx.request().extension::<Language>() {
///         Some(Language(tag)) if tag == "fr" => "Bonjour",
///         _ => "Hello",
///     }
/// }
///
/// let server = Server::builder("hello", "1.0.0").mount(routes![hello]);
/// let server = server.middleware(choose_language).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let call = client.call::<String>("hello", ()).meta("com.example/language", "fr");
/// assert_eq!(call.await?, "Bonjour");
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct Request {
    pub(crate) call: Arc<Call>,
    extensions: Vec<Arc<dyn Any + Send + Sync>>,
}

impl Request {
    pub(crate) fn new(incoming: Incoming, protocol: Protocol, peer: Peer) -> Self {
        let unescaped = if let Some(Cow::Owned(target)) = incoming.target() {
            Some(target.into())
        } else {
            None
        };
        let call = Call {
            incoming,
            protocol,
            peer,
            wraps_output: OnceLock::new(),
            is_found: OnceLock::new(),
            awaits_act: AtomicBool::new(false),
            unescaped,
            declared: OnceLock::new(),
            progress: Mutex::default(),
        };
        Self { call: Arc::new(call), extensions: Vec::new() }
    }

    /// The same request, for a visibility rule to judge `target` by.
    pub(crate) fn about(&self, target: Option<&str>) -> Self {
        let mut request = self.clone();
        request.insert(Target(target.map(str::to_owned)));
        request
    }

    /// The request as it would be for `method`, with `members` (as JSON text) in its parameters.
    /// The others stay if the method does, and otherwise only `_meta`.
    pub(crate) fn redirect(&self, method: &'static str, members: &[(&str, &str)]) -> Self {
        let (Call { incoming, protocol, peer, .. }, mut params) = (&*self.call, b"{}".to_vec());
        let mut add = |name: &str, value: &str| {
            jsonrpc::encode::extend_object(&mut params, &format!("{}:{value}", Value::from(name)));
        };
        for (name, value) in members.iter() {
            add(name, value);
        }
        let _ = json::members(self.params(), &mut |name, value| {
            if (method == self.method() || name == "_meta") && members.iter().all(|it| it.0 != name)
            {
                add(name, value);
            }
        });
        let incoming = Incoming {
            id: incoming.id.clone(),
            method: method.into(),
            params: String::from_utf8_lossy(&params).into_owned().into(),
            #[cfg(feature = "http")]
            http: incoming.http.clone(),
        };
        // The headers repeat what the client sent, and have been checked against that.
        let protocol = Protocol { has_mirrors: false, ..protocol.clone() };
        let part = Self::new(incoming, protocol, peer.clone());
        Self { extensions: self.extensions.clone(), ..part }
    }

    /// A call of its own by the same caller, who in it knows neither tasks nor views.
    pub(crate) fn call_apart(&self, name: &str, arguments: &str) -> Self {
        let Call { incoming, protocol, peer, .. } = &*self.call;
        let mut params = RawObject::default();
        params.set("name", Value::from(name));
        params.set("arguments", arguments);
        if let Some(meta) = self.field(Field::Meta) {
            params.set("_meta", meta);
            params.edit("_meta", |meta| meta.remove(&[mcplane_core::meta::PROGRESS_TOKEN]));
        }
        let incoming = Incoming {
            id: incoming.id.clone(),
            method: method::CALL_TOOL.into(),
            params: params.to_string().into(),
            #[cfg(feature = "http")]
            http: incoming.http.clone(),
        };
        let protocol = Protocol { has_mirrors: false, log_level: None, ..protocol.clone() };
        let mut call = Self::new(incoming, protocol, peer.clone());
        let mut capabilities = self.client_capabilities().clone();
        capabilities.extensions = None;
        let info = self.client_info().cloned();
        call.call.declared.get_or_init(|| Box::new(Declared { capabilities, info }));
        call.extensions.clone_from(&self.extensions);
        call.extensions.retain(|value| !value.is::<Counted>());
        call.forget_earlier_rounds();
        call
    }

    /// Whether a script has made it, and not the client.
    #[doc(hidden)]
    pub fn is_apart(&self) -> bool {
        self.marker::<Apart>().is_some()
    }

    /// Says that its handler has refused it before doing anything, so that a script's writer can be told.
    #[doc(hidden)]
    pub fn note_refusal(&self) {
        if let Some(apart) = self.marker::<Apart>() {
            apart.note_refusal();
        }
    }

    /// The same request, with the caller and the attached values of `later`.
    pub(crate) fn as_sent_by(&self, later: &Self) -> Self {
        let mut request = Self { call: self.call.clone(), extensions: later.extensions.clone() };
        if let Some(caller) = later.caller() {
            request.insert(caller.clone());
        }
        request
    }

    pub(crate) fn marker<T: 'static>(&self) -> Option<&T> {
        self.markers().next()
    }

    /// The values of one type that have been attached to it, the newest first.
    pub(crate) fn markers<T: 'static>(&self) -> impl Iterator<Item = &T> {
        self.extensions.iter().rev().filter_map(|value| value.downcast_ref())
    }

    /// Whether it is a [notification](crate::Route::notification), whose response goes nowhere.
    pub fn is_notification(&self) -> bool {
        self.marker::<Notified>().is_some()
    }

    /// Whether this is a later round of a call, which brings the answers to this server's
    /// questions. A client cannot forge such a round, though it can send a real one again.
    pub fn is_resumed(&self) -> bool {
        self.resumed().is_some()
    }

    pub(crate) fn forget_earlier_rounds(&mut self) {
        self.extensions.retain(|value| !value.is::<Resumed>());
    }

    pub(crate) fn resumed(&self) -> Option<&Resumed> {
        self.marker()
    }

    /// The JSON-RPC id. For a notification it is the empty string.
    pub fn id(&self) -> &RequestId {
        &self.call.incoming.id
    }

    /// The method, such as `tools/call`.
    pub fn method(&self) -> &str {
        &self.call.incoming.method
    }

    /// The name of the tool or prompt, or the URI of the resource. In a
    /// [visibility rule](crate::ServerBuilder::visibility) it is that of the item being judged.
    pub fn target(&self) -> Option<&str> {
        if let Some(Target(target)) = self.marker() {
            return target.as_deref();
        }
        let quoted = || {
            self.call.incoming.params.target(self.method())?.strip_prefix('"')?.strip_suffix('"')
        };
        self.call.unescaped.as_deref().or_else(quoted)
    }

    /// The parameters as the JSON text that the client sent.
    pub fn params(&self) -> &str {
        self.call.incoming.params.get()
    }

    /// Whether `text` is its own parameters, and those are known to have no member twice.
    #[doc(hidden)]
    pub fn has_unambiguous_params(&self, text: &str) -> bool {
        std::ptr::eq(text, self.params()) && self.call.incoming.params.is_unambiguous()
    }

    /// The arguments of a tool or prompt as JSON text, before they are converted or checked.
    pub fn arguments(&self) -> &str {
        self.field(Field::Arguments).unwrap_or("{}")
    }

    /// One member of the request's `_meta`.
    pub fn meta(&self, key: &str) -> Option<Value> {
        json::exact(json::member(self.field(Field::Meta)?, key)?).ok()
    }

    /// The name and version that the client gives for itself. Nothing verifies them, so do not use
    /// them to control access.
    pub fn client_info(&self) -> Option<&Implementation> {
        self.declared().info.as_ref()
    }

    /// What the client can be asked.
    pub fn client_capabilities(&self) -> &ClientCapabilities {
        &self.declared().capabilities
    }

    /// The settings with which the client has declared the extension `id`, if it has.
    pub fn client_extension(&self, id: &str) -> Option<&Value> {
        self.client_capabilities().extension(id)
    }

    /// Like [`client_extension`](Self::client_extension), but a client that has not declared it gets
    /// the protocol's error for that, -32021.
    pub fn require_extension(&self, id: &str) -> Result<&Value, Error> {
        self.client_extension(id).ok_or_else(|| {
            let message =
                format!("This request needs the extension {id}, which the client has not declared");
            let required = ClientCapabilities::new().with_extension(id, serde_json::json!({}));
            RpcError::missing_capability(message, &required).into()
        })
    }

    /// The lowest level of log that the client wants, if it wants any.
    pub fn log_level(&self) -> Option<LogLevel> {
        self.call.protocol.log_level
    }

    /// Attaches a value for later middleware, the visibility rule and the handler.
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.extensions.push(Arc::new(value));
    }

    /// The last value of type `T` that was attached, here or to the HTTP request by a tower layer.
    pub fn extension<T: Send + Sync + 'static>(&self) -> Option<&T> {
        let own = self.marker();
        #[cfg(feature = "http")]
        let own = own.or_else(|| self.call.incoming.http.as_ref()?.extensions().get());
        own
    }

    /// Who makes the request, if its credentials have been checked.
    pub fn caller(&self) -> Option<&Caller> {
        self.extension()
    }

    /// What is set when its session ends, if it has one among others. Each session has its own.
    #[doc(hidden)]
    pub fn session(&self) -> Option<&Latch> {
        self.call.protocol.session.as_ref()
    }

    /// Whom its sessions, tasks and sealed state belong to; empty if nobody is known.
    pub(crate) fn principal(&self) -> &str {
        self.caller().map_or("", Caller::principal)
    }

    /// What makes two requests the same call.
    pub(crate) fn binding(&self, server: &Server) -> Binding {
        self.binding_for(server, self.principal())
    }

    /// The binding of sealed state, whose format has only the subject. The state names its principal.
    pub(crate) fn binding_of_state(&self, server: &Server) -> Binding {
        self.binding_for(server, self.caller().map_or("", Caller::subject))
    }

    fn binding_for(&self, server: &Server, caller: &str) -> Binding {
        let (name, target) = (&server.shared().info.name, self.target().unwrap_or_default());
        Binding::new([name, caller, self.method(), target], self.arguments())
    }

    /// The headers, URI and extensions of the HTTP request, if it came over HTTP.
    #[cfg(feature = "http")]
    pub fn http(&self) -> Option<&http::request::Parts> {
        self.call.incoming.http.as_deref().map(Head::parts)
    }

    /// Whether it came over HTTP.
    pub fn is_http(&self) -> bool {
        #[cfg(feature = "http")]
        return self.call.incoming.http.is_some();
        #[cfg(not(feature = "http"))]
        false
    }

    /// The host that an HTTP request was sent to.
    pub(crate) fn http_host(&self) -> Option<String> {
        #[cfg(feature = "http")]
        if let Some(head) = &self.call.incoming.http {
            return Some(head.header(&http::header::HOST)?.to_str().ok()?.to_owned());
        }
        None
    }

    /// Frees what it can before the request is kept for a long time, and says how many bytes are left.
    pub(crate) fn shrink(&self) -> usize {
        // The parameters are held as text, and again as the handler's arguments.
        let bytes = self.call.incoming.params.weight() + decoded_bytes(self.params());
        #[cfg(feature = "http")]
        if let Some(head) = &self.call.incoming.http {
            return bytes + head.pack();
        }
        bytes
    }

    pub(crate) fn field(&self, field: Field) -> Option<&str> {
        self.call.incoming.params.field(field)
    }

    pub(crate) fn revision(&self) -> Revision {
        self.call.protocol.revision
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

    /// Like `client_capabilities`, but the request does not keep them. A paused handler keeps its
    /// request, and many thousands may be paused.
    pub(crate) fn capabilities_in_passing(&self) -> Cow<'_, ClientCapabilities> {
        match self.call.declared.get() {
            Some(declared) => Cow::Borrowed(&declared.capabilities),
            None => Cow::Owned(self.decode_declared().capabilities),
        }
    }

    fn declared(&self) -> &Declared {
        let declared =
            self.call.protocol.handshake.as_ref().map_or(&self.call.declared, |it| &it.declared);
        declared.get_or_init(|| Box::new(self.decode_declared()))
    }

    fn decode_declared(&self) -> Declared {
        match &self.call.protocol.handshake {
            Some(params) => Declared::decode(
                json::member(&params.text, "capabilities"),
                json::member(&params.text, "clientInfo"),
                self.revision(),
            ),
            None => Declared::decode(
                self.field(Field::ClientCapabilities),
                self.field(Field::ClientInfo),
                self.revision(),
            ),
        }
    }
}

/// Leaves out the arguments, which may hold secrets.
impl fmt::Debug for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut request = f.debug_struct("Request");
        request.field("id", self.id()).field("method", &self.method()).finish_non_exhaustive()
    }
}
