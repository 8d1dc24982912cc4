//! Who makes a request.

use std::{fmt, sync::Arc, time::SystemTime};

use mcplane_core::types::JsonObject;

/// Who a request comes from, by credentials that have been checked.
///
/// A verifier makes one. So can a tower layer of your own, which puts it in the HTTP request's
/// extensions. Sessions, tasks and sealed state belong to its subject.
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
    /// A caller with no scopes. No two callers may have one `subject`.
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

    /// The user, or the client if it acts for itself.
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

    /// All that the issuer says of the token.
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
