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
    network: Network,
    pub fetcher: Fetcher,
}

/// A string or a list of them.
fn texts(claim: Option<&Value>) -> impl Iterator<Item = &str> {
    let all =
        claim.map(|claim| claim.as_array().map_or(std::slice::from_ref(claim), Vec::as_slice));
    all.into_iter().flatten().filter_map(Value::as_str)
}

impl Trust {
    pub fn new(issuer: String) -> Self {
        // The server's owner chose the issuer, so it may be anywhere.
        Self {
            issuer,
            audiences: Vec::new(),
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
        if !texts(claims.get("aud")).any(is_ours) {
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
            .flat_map(str::split_whitespace);
        let caller = Caller::new(subject.ok_or_else(|| invalid("it has no subject"))?)
            .with_scopes(scopes)
            .with_claims(claims);
        Ok(expiry.into_iter().fold(caller, Caller::with_expiry))
    }
}
