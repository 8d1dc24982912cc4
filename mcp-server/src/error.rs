//! How a handler fails and what its caller is told, and why a server does not build.

mod redaction;

use std::{any::type_name, borrow::Cow, error::Error as StdError, fmt};

use mcplane_core::{
    json,
    types::{CallToolResult, InputRequiredResult, RpcError},
};

pub(crate) use self::redaction::redact;
use crate::random;

/// The result of a handler. The error type defaults to [`Error`], so `Result<T, E>` still means
/// what it does in the standard library.
pub type Result<T, E = Error> = std::result::Result<T, E>;

type Source = Box<dyn StdError + Send + Sync>;

/// The failure of a handler. `?` makes one from any error, `anyhow::Error` included.
///
/// For a tool it becomes a result with `isError`, which the model reads. For a resource or prompt
/// it becomes a protocol error. Over HTTP, an error that `?` has passed on is only logged, unless it
/// is a string. Elsewhere the caller gets its message and those of its sources. What looks like a
/// credential is taken out of both. To decide what callers see of an error type of your own, use
/// [`ServerBuilder::map_error`](crate::ServerBuilder::map_error).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::{Era, prelude::*, serde_json::json, testing};
///
/// /// Check that a port is free to use.
/// #[tool(read_only)]
/// async fn check(port: String) -> Result<u16> {
///     match port.parse()? {
///         ..1024 => Err(Error::tool("That port is reserved. Choose one from 1024 on.")),
///         port => Ok(port),
///     }
/// }
///
/// let server = Server::builder("net", "1.0.0").mount(routes![check]).build()?;
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// let reserved = client.call_tool("check", json!({ "port": "80" })).await?;
/// assert!(reserved.failed() && reserved.text().starts_with("That port is reserved."));
/// let unreadable = client.call_tool("check", json!({ "port": "http" })).await?;
/// assert_eq!(unreadable.text(), "invalid digit found in string");
/// # Ok(()) }
/// ```
pub struct Error(Box<Kind>);

enum Kind {
    Tool(String),
    Arguments(String),
    NotFound(String),
    /// A string that `?` has passed on, which the author has therefore written.
    Written(Source),
    Other(Source),
    Internal(Source),
    Panic(String),
    Store(std::io::Error),
    Protocol(RpcError),
    InputRequired(InputRequiredResult),
}

/// Which of the errors that `?` has passed on are kept from a caller.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mask {
    Nothing,
    AllButStrings,
    All,
}

impl Error {
    /// A failure whose message is written for the caller. It is never masked.
    pub fn tool(message: impl Into<String>) -> Self {
        Self(Box::new(Kind::Tool(message.into())))
    }

    /// Like [`tool`](Self::tool), but a resource or prompt reports it as invalid parameters.
    pub fn invalid_arguments(message: impl Into<String>) -> Self {
        Self(Box::new(Kind::Arguments(message.into())))
    }

    /// Like [`tool`](Self::tool), but a resource reports it as not found, and a prompt or method as
    /// invalid parameters.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self(Box::new(Kind::NotFound(message.into())))
    }

    /// A failure whose message the caller must not see. It is logged, and the caller gets only a
    /// reference to the entry in the log.
    pub fn internal(source: impl Into<Box<dyn StdError + Send + Sync>>) -> Self {
        Self(Box::new(Kind::Internal(source.into())))
    }

    /// A failure that is sent as this JSON-RPC error, even from a tool.
    pub fn protocol(error: RpcError) -> Self {
        Self(Box::new(Kind::Protocol(error)))
    }

    /// Tells the client to log in again with `scopes` and to repeat the request. Return it before
    /// the handler acts.
    ///
    /// Use it when the scopes that a call needs depend on its arguments. Otherwise give the route
    /// the option `scopes`.
    pub fn insufficient_scope(scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        let scopes: Vec<String> = scopes.into_iter().map(Into::into).collect();
        let message = format!("This needs the scope {}", json::quote(&scopes.join(" ")));
        let data = serde_json::json!({ "requiredScopes": scopes });
        Self::protocol(RpcError::new(RpcError::INSUFFICIENT_SCOPE, message).data(data))
    }

    /// Ends this round with questions for the client, for a handler that keeps track of its own
    /// rounds. The next round runs the handler from its start, and finds the answers in
    /// [`Context::input_responses`](crate::Context::input_responses).
    ///
    /// Most handlers should ask with the methods of [`Context`](crate::Context) instead.
    pub fn input_required(questions: InputRequiredResult) -> Self {
        Self(Box::new(Kind::InputRequired(questions)))
    }

    /// The error that this was made from, if it is a `T`.
    pub fn downcast_ref<T: StdError + 'static>(&self) -> Option<&T> {
        match &*self.0 {
            Kind::Other(source) | Kind::Internal(source) => source.downcast_ref(),
            Kind::Protocol(error) => (error as &dyn StdError).downcast_ref(),
            _ => None,
        }
    }

    /// What `map` makes of the error that `?` made this from, or of the first of its causes.
    pub(crate) fn mapped(self, map: impl Fn(&(dyn StdError + 'static)) -> Option<Self>) -> Self {
        let Kind::Other(error) = &*self.0 else { return self };
        let first: &(dyn StdError + 'static) = &**error;
        std::iter::successors(Some(first), |error| (*error).source()).find_map(map).unwrap_or(self)
    }

    /// The error as the reader of `uri` gets it.
    pub(crate) fn of_resource(self, uri: &str) -> Self {
        let Kind::NotFound(message) = *self.0 else { return self };
        let mut error = RpcError::resource_not_found(uri);
        error.message = redact(&message);
        Self::protocol(error)
    }

    pub(crate) fn store(error: std::io::Error) -> Self {
        Self(Box::new(Kind::Store(error)))
    }

    /// The failure of the store, if that is what this is.
    pub(crate) fn of_store(&self) -> Option<&std::io::Error> {
        if let Kind::Store(error) = &*self.0 { Some(error) } else { None }
    }

    pub(crate) fn panic(message: String) -> Self {
        Self(Box::new(Kind::Panic(message)))
    }

    /// Keeps a handler from giving the error on which a client sends the same call again.
    pub(crate) fn having_run(mut self) -> Self {
        if let Kind::Protocol(RpcError { code: code @ RpcError::HEADER_MISMATCH, .. }) =
            &mut *self.0
        {
            *code = RpcError::INTERNAL_ERROR;
        }
        self
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(*self.0, Kind::NotFound(_))
    }

    pub(crate) fn is_invalid_arguments(&self) -> bool {
        matches!(*self.0, Kind::Arguments(_))
    }

    pub(crate) fn is_panic(&self) -> bool {
        matches!(*self.0, Kind::Panic(_))
    }

    /// Takes out the questions of [`input_required`](Self::input_required).
    pub(crate) fn into_questions(self) -> Result<InputRequiredResult> {
        match *self.0 {
            Kind::InputRequired(questions) => Ok(questions),
            _ => Err(self),
        }
    }

    /// What the caller of a tool gets.
    pub(crate) fn for_tool(self, mask: Mask) -> Result<CallToolResult, Box<RpcError>> {
        match *self.0 {
            Kind::Protocol(_) => Err(self.for_request(mask)),
            _ => Ok(CallToolResult::error(self.for_request(mask).message)),
        }
    }

    /// What the sender of any other request gets.
    pub(crate) fn for_request(self, mask: Mask) -> Box<RpcError> {
        Box::new(match *self.0 {
            Kind::Protocol(error) => error,
            Kind::Arguments(message) | Kind::NotFound(message) => {
                RpcError::invalid_params(redact(&message))
            }
            Kind::Tool(message) => RpcError::internal(redact(&message)),
            Kind::Store(_) => RpcError::internal(format!(
                "The server's store is unavailable (reference {})",
                self.log()
            )),
            Kind::Written(_) if mask != Mask::All => RpcError::internal(self.shown()),
            Kind::Other(_) if mask == Mask::Nothing => RpcError::internal(self.shown()),
            _ => RpcError::internal(format!("Internal error (reference {})", self.log())),
        })
    }

    fn shown(&self) -> String {
        redact(&self.to_string())
    }

    /// Logs the error, and gives the reference under which it can be found.
    pub(crate) fn log(&self) -> String {
        let reference = format!("{:016x}", u64::from_le_bytes(random::bytes()));
        let error = json::one_line(&self.shown());
        if tracing::enabled!(tracing::Level::ERROR) {
            tracing::error!(%reference, %error, "a handler failed");
        } else {
            // A reference that leads nowhere is of no use.
            print(&format!("error {reference}: {error}"));
        }
        reference
    }
}

/// Warns the server's author, on standard error if no subscriber listens.
pub(crate) fn warn(warning: &str) {
    if tracing::enabled!(tracing::Level::WARN) {
        tracing::warn!("{warning}")
    } else {
        print(&format!("warning: {warning}"))
    }
}

/// Says what must be seen though no subscriber listens. `eprintln!` could panic.
fn print(line: &str) {
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("mcplane: {line}\n").as_bytes());
}

impl<E: Into<Box<dyn StdError + Send + Sync>>> From<E> for Error {
    fn from(source: E) -> Self {
        // `TypeId` cannot tell, since a `&str` need not be `'static`.
        let strings = [type_name::<&str>(), type_name::<String>(), type_name::<Cow<'_, str>>()];
        if strings.contains(&type_name::<E>()) {
            return Self(Box::new(Kind::Written(source.into())));
        }
        Self::classify(source.into())
    }
}

/// An error in the form in which it passes between replicas. Its JSON is a part of the format of the
/// bus's messages.
#[cfg(feature = "http")]
#[derive(serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum PublicError {
    Tool(String),
    Arguments(String),
    NotFound(String),
    Protocol(RpcError),
}

#[cfg(feature = "http")]
impl PublicError {
    /// Keeps of `error` what its caller may see.
    pub fn of(error: Error, mask: Mask) -> Self {
        match *error.0 {
            Kind::Arguments(message) => Self::Arguments(redact(&message)),
            Kind::NotFound(message) => Self::NotFound(redact(&message)),
            Kind::Protocol(error) => Self::Protocol(error),
            _ => Self::Tool(error.for_request(mask).message),
        }
    }

    pub fn into_error(self) -> Error {
        match self {
            Self::Tool(message) => Error::tool(message),
            Self::Arguments(message) => Error::invalid_arguments(message),
            Self::NotFound(message) => Error::not_found(message),
            Self::Protocol(error) => Error::protocol(error),
        }
    }
}

impl Error {
    fn classify(source: Source) -> Self {
        let source = match source
            .downcast::<Box<RpcError>>()
            .map(|boxed| *boxed)
            .or_else(|other| other.downcast())
        {
            Ok(error) => return Self::protocol(*error),
            Err(source) => source,
        };
        match source.downcast::<ContextError>() {
            Ok(error) if error.is_internal => Self::internal(error.message),
            Ok(error) => Self::tool(error.message),
            Err(source) => Self(Box::new(Kind::Other(source))),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            Kind::Tool(message) | Kind::Arguments(message) | Kind::NotFound(message) => {
                f.write_str(message)
            }
            Kind::Panic(message) => write!(f, "panicked: {message}"),
            Kind::Protocol(error) => error.fmt(f),
            Kind::Store(error) => error.fmt(f),
            Kind::InputRequired(_) => f.write_str("this request cannot ask for input"),
            Kind::Written(error) | Kind::Other(error) | Kind::Internal(error) => {
                let mut text = error.to_string();
                for source in std::iter::successors(error.source(), |&error| error.source()) {
                    let cause = source.to_string();
                    if !text.contains(&cause) {
                        text = format!("{text}: {cause}");
                    }
                }
                f.write_str(&text)
            }
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Error").field(&self.to_string()).finish()
    }
}

/// Why a [`Context`](crate::Context) could not do what it was asked. Pass it on with `?`.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct ContextError {
    message: String,
    is_internal: bool,
}

impl ContextError {
    /// The caller's doing, and told to the caller.
    pub(crate) fn refusal(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_internal: false }
    }

    /// The server's doing, and only logged.
    pub(crate) fn internal(message: impl Into<String>) -> Self {
        Self { message: message.into(), is_internal: true }
    }
}

/// Everything that is wrong with a server's routes or settings, one problem to a line.
/// [`ServerBuilder::build`](crate::ServerBuilder::build) has an example.
pub struct BuildError(pub(crate) Vec<String>);

#[cfg(feature = "http")]
impl BuildError {
    pub(crate) fn unless_empty(problems: Vec<String>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

impl fmt::Display for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.join("\n"))
    }
}

/// The same as `Display`, since this is what `main` and `unwrap` print.
impl fmt::Debug for BuildError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for BuildError {}
