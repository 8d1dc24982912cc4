//! What is kept of a login, and where.

use std::{
    fmt, io,
    sync::{Arc, Mutex},
};

use mcplane_runtime::task::{BoxFuture, lock};
use serde::{Deserialize, Deserializer, Serialize, de::Error};

const FORMAT: u32 = 1;
const MOST_LOGINS: usize = 1000;

/// A registration and its tokens, for one resource at one issuer.
///
/// Its serialised form has a version, and holds secrets.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Login {
    #[serde(deserialize_with = "known_format")]
    format: u32,
    issuer: String,
    resource: String,
    pub(super) client: Option<Registration>,
    pub(super) tokens: Option<Tokens>,
}

/// The client to which the tokens were issued. A secret is here only if the issuer chose it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Registration {
    pub id: String,
    pub secret: Option<String>,
    pub secret_in_form: Option<bool>,
    /// Present if the client registered itself.
    pub redirect: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Tokens {
    pub access: String,
    pub refresh: Option<String>,
    /// When to get a new one, in seconds since 1970.
    pub stale_at: Option<u64>,
    /// All that has been asked for or granted.
    pub scopes: Vec<String>,
    /// The DPoP key: PKCS #8 in Base64.
    pub key: Option<String>,
    /// Whether the access token is bound to that key.
    pub is_bound: bool,
}

fn known_format<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        FORMAT => Ok(FORMAT),
        other => Err(D::Error::custom(format!("a login has the unknown format {other}"))),
    }
}

impl Tokens {
    pub fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|moment| mcplane_web::oauth::now() >= moment)
    }
}

impl Login {
    pub(super) fn new(issuer: &str, resource: &str) -> Self {
        Self {
            format: FORMAT,
            issuer: issuer.into(),
            resource: resource.into(),
            client: None,
            tokens: None,
        }
    }

    /// The authorization server. With the resource, it is the login's key.
    pub fn issuer(&self) -> &str {
        &self.issuer
    }

    /// The server that it is for.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    pub(super) fn has_key_of(&self, other: &Self) -> bool {
        self.issuer == other.issuer && self.resource == other.resource
    }

    /// Takes the place in `logins` of the one with its key.
    pub(super) fn enter(self, logins: &mut Vec<Self>) -> io::Result<()> {
        logins.retain(|other| !self.has_key_of(other));
        if logins.len() >= MOST_LOGINS {
            return Err(io::Error::new(
                io::ErrorKind::StorageFull,
                format!("it holds {MOST_LOGINS} logins; log out of some"),
            ));
        }
        logins.push(self);
        Ok(())
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login")
            .field("issuer", &self.issuer)
            .field("resource", &self.resource)
            .finish_non_exhaustive()
    }
}

/// Keeps one user's logins.
pub trait TokenStore: Send + Sync + 'static {
    /// Every login.
    fn all(&self) -> BoxFuture<'_, io::Result<Vec<Login>>>;

    /// Keeps `login` in place of the one with its issuer and resource.
    fn put(&self, login: Login) -> BoxFuture<'_, io::Result<()>>;

    /// Forgets the login with the issuer and resource of this one.
    fn remove(&self, login: Login) -> BoxFuture<'_, io::Result<()>>;

    /// Waits until nobody else who shares the store is refreshing, and keeps them from it until the
    /// result is dropped. The other methods are called meanwhile.
    fn lock(&self) -> BoxFuture<'_, io::Result<Box<dyn Send>>>;
}

/// Logins in the memory of this process. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct MemoryTokens {
    logins: Arc<Mutex<Vec<Login>>>,
    refreshing: Arc<tokio::sync::Mutex<()>>,
}

impl TokenStore for MemoryTokens {
    fn all(&self) -> BoxFuture<'_, io::Result<Vec<Login>>> {
        Box::pin(async { Ok(lock(&self.logins).clone()) })
    }

    fn put(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async { login.enter(&mut lock(&self.logins)) })
    }

    fn remove(&self, login: Login) -> BoxFuture<'_, io::Result<()>> {
        Box::pin(async move {
            lock(&self.logins).retain(|other| !login.has_key_of(other));
            Ok(())
        })
    }

    fn lock(&self) -> BoxFuture<'_, io::Result<Box<dyn Send>>> {
        Box::pin(async { Ok(Box::new(self.refreshing.clone().lock_owned().await) as _) })
    }
}
