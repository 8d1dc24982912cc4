//! Admits only the right callers: an OAuth 2.1 resource server, which issues no tokens.

mod api_keys;
mod claims;
mod gate;
mod introspection;
mod jwks;
mod jwt;
mod verifier;

use std::fmt;

use url::Url;

use self::verifier::Erased;
pub use self::{
    api_keys::ApiKeys,
    introspection::Introspection,
    jwt::Jwt,
    verifier::{Verifier, VerifyError},
};
use crate::caller;

/// What a server demands of HTTP requests. Give it to
/// [`ServerBuilder::auth`](crate::ServerBuilder::auth).
#[must_use]
pub struct Auth {
    /// As it was written, and as it is read.
    resource: Option<(String, Option<Url>)>,
    verifier: Box<dyn Erased>,
    required: Vec<String>,
    initial: Vec<String>,
    implications: Vec<(String, Vec<String>)>,
}

impl Auth {
    /// Admits the bearers of tokens that `verifier` accepts for `resource`.
    ///
    /// `resource` is the endpoint's URL as clients see it, such as `https://tools.example.com/mcp`.
    /// It is the audience that tokens must have, and its host is
    /// [allowed](crate::ServerBuilder::allow_hosts).
    pub fn new(resource: impl Into<String>, verifier: impl Verifier) -> Self {
        let resource = resource.into();
        let url = Url::parse(&resource).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                && url.fragment().is_none()
                && url.query().is_none()
        });
        Self { resource: Some((resource, url)), ..Self::unpublished(verifier) }
    }

    fn unpublished(verifier: impl Verifier) -> Self {
        let (required, initial, implications) = Default::default();
        Self { resource: None, verifier: Box::new(verifier), required, initial, implications }
    }

    /// Demands these scopes of every request.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        caller::extend(&mut self.required, scopes);
        self
    }

    /// Has clients ask for these scopes too when they first log in. A caller sees only what its
    /// scopes allow, so name here what every user should find listed.
    pub fn initial_scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        caller::extend(&mut self.initial, scopes);
        self
    }

    /// Gives whoever has `scope` the `lesser` ones too.
    pub fn implies(
        mut self,
        scope: impl Into<String>,
        lesser: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        self.implications.push((scope.into(), lesser.into_iter().map(Into::into).collect()));
        self
    }

    fn url(&self) -> Option<&Url> {
        self.resource.as_ref()?.1.as_ref()
    }

    /// The host that clients call, if that is not this machine.
    pub(crate) fn host(&self) -> Option<String> {
        self.url().filter(|url| !mcplane_web::is_loopback(url))?.host_str().map(str::to_owned)
    }

    pub(crate) fn problems(&self) -> Vec<String> {
        let resource = self.resource.as_ref().filter(|(_, url)| url.is_none());
        let resource = resource.map(|(text, _)| {
            format!(
                "write the resource {text:?} as \"https://host/mcp\", with no query or fragment"
            )
        });
        let scopes =
            [&self.required, &self.initial].map(|scopes| caller::check_scopes(scopes).err());
        let problems = resource
            .into_iter()
            .chain(scopes.into_iter().flatten())
            .chain(self.verifier.check().err());
        problems.map(|problem| format!("`auth`: {problem}")).collect()
    }
}

/// Keys need no resource, as there is no issuer to tell clients of.
impl From<ApiKeys> for Auth {
    fn from(keys: ApiKeys) -> Self {
        Self::unpublished(keys)
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Auth")
            .field("resource", &self.url().map(Url::as_str))
            .finish_non_exhaustive()
    }
}
