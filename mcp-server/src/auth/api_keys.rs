//! Tokens that the server's owner hands out.

use std::fmt;

use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use super::{Verifier, VerifyError, verifier::invalid};
use crate::Caller;

const SHORTEST: usize = 16;

/// Verifies static keys, which clients send as bearer tokens. It keeps only their digests, and
/// compares all of them in constant time.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::client::{Client, Http};
/// use mcplane::{Caller, auth::ApiKeys, prelude::*};
///
/// /// Say who is calling.
/// #[tool(read_only)]
/// async fn whoami(ctx: Context) -> String {
///     ctx.caller().map_or("nobody", Caller::subject).to_owned()
/// }
///
/// let key = "read-this-from-the-environment";
/// let keys = ApiKeys::new().key(key, Caller::new("billing"));
/// let server = Server::builder("shop", "1.0.0").mount(routes![whoami]).auth(keys).build()?;
/// let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
/// let url = format!("http://{}/mcp", listener.local_addr()?);
/// tokio::spawn(server.serve_listener(listener, std::future::pending()));
///
/// let endpoint = Http::new(url).header("Authorization", format!("Bearer {key}"));
/// let client = Client::builder("app", "1.0.0").connect_http(endpoint).await?;
/// assert_eq!(client.call::<String>("whoami", ()).await?, "billing");
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct ApiKeys {
    keys: Vec<([u8; 32], Caller)>,
    problem: Option<String>,
}

impl ApiKeys {
    /// No keys.
    pub fn new() -> Self {
        Self::default()
    }

    /// Treats a client that sends `key` as `caller`. The key must be at least 16 characters of
    /// visible ASCII.
    pub fn key(mut self, key: &str, caller: Caller) -> Self {
        let (digest, whose) = (Sha256::digest(key).into(), caller.subject());
        if key.len() < SHORTEST || !key.bytes().all(|byte| byte.is_ascii_graphic()) {
            self.problem = Some(format!(
                "the key of {whose:?} must be at least {SHORTEST} characters of ASCII, with no space or line break"
            ));
        } else if self.keys.iter().any(|(known, _)| *known == digest) {
            self.problem = Some(format!("the key of {whose:?} is another caller's too"));
        }
        self.keys.push((digest, caller));
        self
    }
}

impl Verifier for ApiKeys {
    async fn verify(&self, token: &str, _: &str) -> Result<Caller, VerifyError> {
        let digest = Sha256::digest(token);
        let found = self.keys.iter().fold(None, |found, (key, caller)| {
            if key.ct_eq(&digest).into() { Some(caller) } else { found }
        });
        found.cloned().ok_or_else(|| invalid("it is not a known key"))
    }

    fn check(&self) -> Result<(), String> {
        self.problem.clone().map_or(Ok(()), Err)
    }
}

impl fmt::Debug for ApiKeys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiKeys").field("count", &self.keys.len()).finish_non_exhaustive()
    }
}
