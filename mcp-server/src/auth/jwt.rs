//! Tokens that an issuer has signed.

use std::fmt;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, AlgorithmFamily, Header, Validation};
use mcplane_core::types::JsonObject;
use tokio::time::Instant;

use super::{
    Verifier, VerifyError,
    claims::{Trust, check_kind},
    jwks::{KeySet, Keys},
    verifier::invalid,
};
use crate::Caller;

/// Verifies JWTs against the public keys of one issuer, which it finds through that issuer's metadata.
///
/// It takes RSA, ES256, ES384 and EdDSA signatures and no others, and demands `iss`, `aud` and
/// `exp`. It refuses a token that says that it is not an access token.
///
/// ```
/// use mcplane::{Server, auth::{Auth, Jwt}};
///
/// // This issuer names the API by an id of its own, and not by its URL.
/// let jwt = Jwt::new("https://id.example.com").audience("shop-api");
/// let auth = Auth::new("https://shop.example.com/mcp", jwt);
/// let server = Server::builder("shop", "1.0.0").auth(auth).build()?;
/// # Ok::<_, mcplane::Error>(())
/// ```
#[must_use]
pub struct Jwt {
    trust: Trust,
    keys: Keys,
}

impl Jwt {
    /// Trusts `issuer`, such as `https://id.example.com`.
    pub fn new(issuer: impl Into<String>) -> Self {
        Self { trust: Trust::new(issuer.into()), keys: Keys::default() }
    }

    /// Takes tokens with this audience, in place of the resource's URL. It may be given again.
    pub fn audience(mut self, audience: impl Into<String>) -> Self {
        self.trust.audiences.push(audience.into());
        self
    }

    /// Takes tokens that have no audience if their `client_id` is this one, as Cognito issues them.
    /// A token that has an audience is still judged by it. It may be given again.
    ///
    /// Every such token of that client is then good here, so use the client for this server only.
    pub fn client_id(mut self, id: impl Into<String>) -> Self {
        self.trust.clients.push(id.into());
        self
    }

    /// Puts `prefix` before each scope of a token. Entra has clients ask for `api://ID/read`, and
    /// writes only `read` in the token.
    pub fn scope_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.trust.scope_prefix = prefix.into();
        self
    }

    /// Gets the keys from this address, and reads no metadata.
    pub fn jwks_url(mut self, url: impl Into<String>) -> Self {
        self.keys.url = Some(url.into());
        self
    }

    /// Trusts the certificate authorities in a PEM file's contents, beside those of the system.
    pub fn trust(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.trust.add_authority(pem.into());
        self
    }
}

/// The claims of a token that one of `keys` has signed.
fn open(token: &str, header: &Header, keys: &KeySet) -> Option<JsonObject> {
    let mut signature_only = Validation::new(header.alg);
    signature_only.required_spec_claims.clear();
    (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
    let mut candidates = keys.candidates(header.kid.as_deref(), header.alg);
    candidates.find_map(|key| Some(jsonwebtoken::decode(token, key, &signature_only).ok()?.claims))
}

fn is_asymmetric(algorithm: Algorithm) -> bool {
    !AlgorithmFamily::Hmac.algorithms().contains(&algorithm)
}

/// The header of a token, if its signature is of a kind that can be checked.
fn header(token: &str) -> Result<Header, VerifyError> {
    let not_signed = || invalid("it is not a JWT with a public-key signature");
    let bytes = token.split('.').next().and_then(|header| URL_SAFE_NO_PAD.decode(header).ok());
    let members = bytes.and_then(|bytes| mcplane_core::json::parse::<JsonObject>(bytes).ok());
    let members = members.ok_or_else(not_signed)?;
    if members.contains_key("enc") {
        return Err(invalid("it is encrypted, and this server takes signed JWTs"));
    }
    if members.contains_key("crit") {
        return Err(invalid("its header has `crit`, and this server knows no extensions"));
    }
    // Only a registered name is repeated, since the reason goes into a header.
    let unsupported =
        ["ES512", "ES256K", "Ed25519", "Ed448", "ML-DSA-44", "ML-DSA-65", "ML-DSA-87"];
    if let Some(name) =
        unsupported.iter().find(|name| members.get("alg").is_some_and(|it| it == **name))
    {
        return Err(invalid(&format!(
            "it is signed with {name}, and this server takes RSA, ES256, ES384 and EdDSA"
        )));
    }
    jsonwebtoken::decode_header(token)
        .ok()
        .filter(|it| is_asymmetric(it.alg))
        .ok_or_else(not_signed)
}

impl Verifier for Jwt {
    async fn verify(&self, token: &str, resource: &str) -> Result<Caller, VerifyError> {
        mcplane_web::oauth::prepare_signatures();
        let (header, arrival) = (header(token)?, Instant::now());
        let mut keys = self.keys.get(&self.trust).await.map_err(VerifyError::Unavailable)?;
        if keys.candidates(header.kid.as_deref(), header.alg).next().is_none() {
            keys = self.keys.since(&self.trust, arrival).await.map_err(VerifyError::Unavailable)?;
        }
        let claims =
            open(token, &header, &keys).ok_or_else(|| invalid("the issuer has not signed it"))?;
        header.typ.as_deref().map_or(Ok(()), check_kind)?;
        if !claims.contains_key("iss") || !claims.contains_key("exp") {
            return Err(invalid("it lacks `iss` or `exp`"));
        }
        self.trust.caller(claims, &keys.issuer, resource)
    }

    fn issuers(&self) -> Vec<String> {
        vec![self.trust.issuer.clone()]
    }

    fn check(&self) -> Result<(), String> {
        self.trust.check(&self.keys.url)
    }
}

impl fmt::Debug for Jwt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwt").field("issuer", &self.trust.issuer).finish_non_exhaustive()
    }
}
