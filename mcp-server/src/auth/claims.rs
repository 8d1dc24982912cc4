//! Judges the claims of a JWT or of an introspection, which have the same names.

use std::time::{Duration, UNIX_EPOCH};

use mcplane_core::types::JsonObject;
use mcplane_web::{
    Network,
    oauth::{self, Fetcher, Reach},
};
use serde_json::Value;

use super::{VerifyError, verifier::invalid};
use crate::Caller;

/// How far, in seconds, an issuer's clock may be ahead of ours.
const SKEW: f64 = 60.0;

/// The issuer whose word counts, and what it must say.
pub(super) struct Trust {
    pub issuer: String,
    pub audiences: Vec<String>,
    /// The clients whose tokens need no audience.
    pub clients: Vec<String>,
    pub scope_prefix: String,
    network: Network,
    pub fetcher: Fetcher,
}

/// A string or a list of them.
fn texts(claim: Option<&Value>) -> impl Iterator<Item = &str> {
    let all =
        claim.map(|claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice));
    all.into_iter().flatten().filter_map(Value::as_str)
}

/// Refuses a token whose `label` names a kind other than an access token. Issuers spell a kind in
/// many ways, such as `ID`, `id_token` and `application/id-token+jwt`.
pub(super) fn check_kind(label: &str) -> Result<(), VerifyError> {
    let label = label.to_ascii_lowercase();
    let mut words = label.split(|c: char| !c.is_ascii_alphabetic());
    let other = words.find_map(|word| match word.strip_suffix("token").unwrap_or(word) {
        word if word.starts_with("refresh") => Some("it is a refresh token"),
        "offline" | "rt" => Some("it is a refresh token"),
        "jag" | "logout" | "secevent" | "introspection" => Some("it is not an access token"),
        "id" => Some("it is an ID token, and not an access token"),
        _ => None,
    });
    other.map_or(Ok(()), |reason| Err(invalid(reason)))
}

/// Refuses the claims of a token that says that it is not an access token.
fn check_claimed_kind(claims: &JsonObject) -> Result<(), VerifyError> {
    let labels = ["token_use", "token_type", "typ"].map(|name| claims.get(name));
    labels.into_iter().flat_map(texts).try_for_each(check_kind)?;
    // OpenID Connect gives an ID token no label, but these claims are its own. Some issuers copy
    // them into access tokens, which then have scopes or name their client.
    let has_any = |names: [&str; 3]| names.iter().any(|name| claims.contains_key(*name));
    if has_any(["at_hash", "c_hash", "nonce"]) && !has_any(["scope", "scp", "client_id"]) {
        return check_kind("id");
    }
    Ok(())
}

impl Trust {
    pub fn new(issuer: String) -> Self {
        // The server's owner chose the issuer, so it may be anywhere.
        Self {
            issuer,
            audiences: Vec::new(),
            clients: Vec::new(),
            scope_prefix: String::new(),
            network: Network::default(),
            fetcher: Fetcher::new(Network::default(), Reach::Local),
        }
    }

    pub fn add_authority(&mut self, pem: Vec<u8>) {
        self.network.authorities.push(pem);
        self.fetcher = Fetcher::new(self.network.clone(), Reach::Local);
    }

    pub fn check(&self, endpoint: &Option<String>) -> Result<(), String> {
        endpoint.iter().chain([&self.issuer]).try_for_each(|url| self.fetcher.admit(url).map(drop))
    }

    /// The caller of a token with these claims. `issuer` is the name that they must have for it.
    pub fn caller(
        &self,
        claims: JsonObject,
        issuer: &str,
        resource: &str,
    ) -> Result<Caller, VerifyError> {
        if claims.get("iss").is_some_and(|named| named != issuer) {
            return Err(invalid("it is from another issuer"));
        }
        let is_ours = |audience: &str| match &self.audiences[..] {
            [] => audience.trim_end_matches('/') == resource.trim_end_matches('/'),
            named => named.iter().any(|named| named == audience),
        };
        check_claimed_kind(&claims)?;
        if claims.get("aud").is_none_or(Value::is_null) {
            let client = claims.get("client_id").and_then(Value::as_str);
            if !self.clients.iter().any(|ours| Some(ours.as_str()) == client) {
                return Err(invalid("it has no audience, and no client id that this server takes"));
            }
        } else if !texts(claims.get("aud")).any(is_ours) {
            return Err(invalid("its audience is not this server"));
        }
        // Taking it from whoever bears it would undo its protection.
        if claims.get("cnf").is_some_and(|key| !key.is_null()) {
            return Err(invalid("it is bound to a key, and this server takes bearer tokens"));
        }
        let time = |name| {
            claims
                .get(name)
                .map(|time| time.as_f64().ok_or_else(|| invalid("a time in it is not a number")))
                .transpose()
        };
        if time("nbf")?.is_some_and(|start| start > oauth::now() as f64 + SKEW) {
            return Err(invalid("it is not valid yet"));
        }
        let expiry =
            time("exp")?.map(|end| UNIX_EPOCH + Duration::from_secs_f64(end.clamp(0.0, 1e11)));
        let subject = ["sub", "client_id"]
            .into_iter()
            .find_map(|name| claims.get(name)?.as_str().filter(|it| !it.is_empty()));
        let scopes = texts(claims.get("scope"))
            .chain(texts(claims.get("scp")))
            .flat_map(str::split_whitespace)
            .map(|scope| format!("{}{scope}", self.scope_prefix));
        let caller = Caller::new(subject.ok_or_else(|| invalid("it has no subject"))?)
            .with_issuer(&self.issuer)
            .with_scopes(scopes)
            .with_claims(claims);
        Ok(match expiry {
            Some(expiry) => caller.with_expiry(expiry),
            None => caller,
        })
    }
}
