//! How a client gets its tokens.

use std::{fmt, io, sync::Arc};

use mcplane_runtime::task::BoxFuture;

use super::{Credentials, MemoryTokens, TokenStore};

pub(super) type Supplier = Arc<dyn Fn() -> BoxFuture<'static, io::Result<String>> + Send + Sync>;
pub(super) type Opener = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<()>> + Send + Sync>;

#[derive(Clone)]
pub(super) enum Flow {
    Stored,
    Browser(Opener),
    ClientCredentials,
    JwtBearer(Supplier),
    Enterprise(Box<IdentityProvider>),
}

/// How to log in when a server demands it. Give it to [`Http::oauth`](crate::Http::oauth).
#[derive(Clone)]
#[must_use]
pub struct OAuth {
    pub(super) flow: Flow,
    pub(super) credentials: Option<Credentials>,
    pub(super) metadata_document: Option<String>,
    pub(super) redirect: Option<String>,
    pub(super) scopes: Vec<String>,
    pub(super) store: Arc<dyn TokenStore>,
    pub(super) uses_dpop: bool,
}

fn supplier<F>(supply: impl Fn() -> F + Send + Sync + 'static) -> Supplier
where
    F: Future<Output = io::Result<String>> + Send + 'static,
{
    Arc::new(move || Box::pin(supply()))
}

impl OAuth {
    fn new(flow: Flow) -> Self {
        let (credentials, metadata_document, redirect, scopes) = Default::default();
        Self {
            flow,
            credentials,
            metadata_document,
            redirect,
            scopes,
            store: Arc::new(MemoryTokens::new()),
            uses_dpop: false,
        }
    }

    /// Has the user log in with their browser. The address is printed on standard error too.
    pub fn browser() -> Self {
        Self::browser_with(async |url| {
            let _ = io::Write::write_all(
                &mut io::stderr(),
                format!("To log in, visit:\n{url}\n").as_bytes(),
            );
            // With no browser to start, the user still has the address.
            let _ = open::that_detached(url);
            Ok(())
        })
    }

    /// Like [`browser`](Self::browser), with your own way to bring the user to a URL.
    pub fn browser_with<F>(open: impl Fn(String) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        Self::new(Flow::Browser(Arc::new(move |url| Box::pin(open(url)))))
    }

    /// Uses and refreshes the logins in the [`store`](Self::store), and starts no new one.
    pub fn stored() -> Self {
        Self::new(Flow::Stored)
    }

    /// Logs in as the client itself, with no user.
    pub fn client_credentials(credentials: Credentials) -> Self {
        Self::new(Flow::ClientCredentials).credentials(credentials)
    }

    /// Logs in with a JWT that `assertion` gives afresh each time, such as a workload's (RFC 7523).
    pub fn jwt_bearer<F>(
        credentials: Credentials,
        assertion: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<String>> + Send + 'static,
    {
        Self::new(Flow::JwtBearer(supplier(assertion))).credentials(credentials)
    }

    /// Logs in by the user's single sign-on, as the company's identity provider permits.
    pub fn enterprise(credentials: Credentials, provider: IdentityProvider) -> Self {
        Self::new(Flow::Enterprise(Box::new(provider))).credentials(credentials)
    }

    /// Uses a registration made beforehand. Otherwise the client registers itself.
    pub fn credentials(mut self, credentials: Credentials) -> Self {
        self.credentials = Some(credentials);
        self
    }

    /// Uses the HTTPS URL of your client ID metadata document as the id, at issuers that take one.
    pub fn metadata_document(mut self, url: impl Into<String>) -> Self {
        self.metadata_document = Some(url.into());
        self
    }

    /// Has the browser come back to this loopback URL. The default is `/callback` on a free port of
    /// 127.0.0.1.
    pub fn redirect_url(mut self, url: impl Into<String>) -> Self {
        self.redirect = Some(url.into());
        self
    }

    /// Asks for these scopes, beside those that the server names.
    pub fn scopes(mut self, scopes: impl IntoIterator<Item: Into<String>>) -> Self {
        self.scopes.extend(scopes.into_iter().map(Into::into));
        self
    }

    /// Keeps logins in `store`. By default they are in memory that clones of this value share.
    pub fn store(mut self, store: impl TokenStore) -> Self {
        self.store = Arc::new(store);
        self
    }

    /// Asks for tokens that are bound to a key (DPoP), also where the server does not demand it.
    pub fn dpop(mut self) -> Self {
        self.uses_dpop = true;
        self
    }
}

impl fmt::Debug for OAuth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuth").field("credentials", &self.credentials).finish_non_exhaustive()
    }
}

/// The identity provider at which a company's users sign on.
#[derive(Clone)]
#[must_use]
pub struct IdentityProvider {
    pub(super) issuer: String,
    pub(super) token_endpoint: Option<String>,
    pub(super) credentials: Credentials,
    pub(super) id_token: Supplier,
}

impl IdentityProvider {
    /// The provider `issuer`, this client's credentials there, and a source of the user's ID token.
    pub fn new<F>(
        issuer: impl Into<String>,
        credentials: Credentials,
        id_token: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<String>> + Send + 'static,
    {
        Self {
            issuer: issuer.into(),
            token_endpoint: None,
            credentials,
            id_token: supplier(id_token),
        }
    }

    /// Exchanges the ID token at this address, and reads no metadata.
    pub fn token_endpoint(mut self, url: impl Into<String>) -> Self {
        self.token_endpoint = Some(url.into());
        self
    }
}

impl fmt::Debug for IdentityProvider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("IdentityProvider").field("issuer", &self.issuer).finish_non_exhaustive()
    }
}
