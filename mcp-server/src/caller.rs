//! Who makes a request.

use std::{fmt, sync::Arc, time::SystemTime};

use mcplane_core::types::JsonObject;

/// Who a request comes from, according to credentials that have been checked.
///
/// ```
/// use mcplane::Caller;
///
/// let caller = Caller::new("billing").with_scopes(["orders:read"]);
/// assert_eq!(caller.subject(), "billing");
/// assert!(caller.has_scope("orders:read") && !caller.has_scope("orders:write"));
/// ```
///
/// A token verifier makes the caller, and a handler gets it from
/// [`Context::caller`](crate::Context::caller). A tower layer of your own can also put one in the
/// HTTP request's extensions. A session, a task or the state of an unfinished call belongs to the
/// [subject](Self::subject) that started it.
#[derive(Clone, PartialEq)]
pub struct Caller(Arc<Facts>);

#[derive(Clone, PartialEq)]
struct Facts {
    subject: String,
    scopes: Vec<String>,
    claims: JsonObject,
    expiry: Option<SystemTime>,
}

impl Caller {
    /// Makes a caller with no scopes. `subject` identifies the caller, so different callers must
    /// have different subjects.
    pub fn new(subject: impl Into<String>) -> Self {
        Self(Arc::new(Facts {
            subject: subject.into(),
            scopes: Vec::new(),
            claims: JsonObject::new(),
            expiry: None,
        }))
    }

    /// Adds scopes.
    #[must_use]
    pub fn with_scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        extend(&mut Arc::make_mut(&mut self.0).scopes, scopes);
        self
    }

    /// Sets the claims.
    #[must_use]
    pub fn with_claims(mut self, claims: JsonObject) -> Self {
        Arc::make_mut(&mut self.0).claims = claims;
        self
    }

    /// Says when the credentials expire. The caller's streams end then.
    #[must_use]
    pub fn with_expiry(mut self, expiry: SystemTime) -> Self {
        Arc::make_mut(&mut self.0).expiry = Some(expiry);
        self
    }

    /// The identity of the user, or that of the client if it acts for itself.
    pub fn subject(&self) -> &str {
        &self.0.subject
    }

    /// The scopes that it was granted, and those that they imply.
    pub fn scopes(&self) -> &[String] {
        &self.0.scopes
    }

    /// Whether it has `scope`.
    pub fn has_scope(&self, scope: &str) -> bool {
        self.0.scopes.iter().any(|held| held == scope)
    }

    /// Everything that the token's issuer says about the token.
    pub fn claims(&self) -> &JsonObject {
        &self.0.claims
    }

    /// When the credentials expire, if they do.
    pub fn expiry(&self) -> Option<SystemTime> {
        self.0.expiry
    }
}

/// Leaves out the claims, which may be personal.
impl fmt::Debug for Caller {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Caller")
            .field("subject", &self.0.subject)
            .field("scopes", &self.0.scopes)
            .finish_non_exhaustive()
    }
}

/// Adds the scopes that `list` lacks.
pub(crate) fn extend(list: &mut Vec<String>, scopes: impl IntoIterator<Item: Into<String>>) {
    for scope in scopes.into_iter().map(Into::into) {
        if !list.contains(&scope) {
            list.push(scope);
        }
    }
}

/// Whether RFC 6749 allows `scope`, which can then stand in a header as it is.
pub(crate) fn is_scope(scope: &str) -> bool {
    !scope.is_empty()
        && scope.bytes().all(|byte| byte.is_ascii_graphic() && !b"\"\\".contains(&byte))
}

pub(crate) fn check_scopes(scopes: &[String]) -> Result<(), String> {
    match scopes.iter().find(|scope| !is_scope(scope)) {
        Some(scope) => {
            Err(format!("{scope:?} is not a scope; each is one word of ASCII, with no quotes"))
        }
        None => Ok(()),
    }
}
