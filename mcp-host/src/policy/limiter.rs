//! Counts requests against a policy's rate limits.

use std::{
    hash::{BuildHasher, RandomState},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use mcplane_runtime::allowance::Allowance;
use mcplane_server::Caller;
use sha2::{Digest, Sha256};
use wildmatch::WildMatch;

use crate::Rate;

/// A rate limit, with what has been used of it.
struct Limiter {
    rate: Rate,
    callers: WildMatch,
    servers: WildMatch,
    allowance: Arc<Allowance>,
    hasher: RandomState,
}

impl Limiter {
    fn new(rate: &Rate) -> Self {
        Self {
            rate: rate.clone(),
            callers: WildMatch::new(&rate.caller),
            servers: WildMatch::new(&rate.server),
            allowance: Arc::new(Allowance::new(rate.requests, rate.period)),
            hasher: RandomState::new(),
        }
    }

    /// The principal and the server that a request is counted under, if this limit applies to it.
    fn scope<'a>(
        &self,
        caller: Option<&'a Caller>,
        server: &'a str,
    ) -> Option<(Option<&'a str>, Option<&'a str>)> {
        if !self.callers.matches(caller.map_or("", Caller::subject))
            || !self.servers.matches(server)
        {
            return None;
        }
        let principal = caller.map(Caller::principal).filter(|_| self.rate.is_per_caller);
        Some((principal, self.rate.is_per_server.then_some(server)))
    }

    fn key(&self, caller: Option<&Caller>, server: &str) -> Option<u64> {
        Some(self.hasher.hash_one(self.scope(caller, server)?))
    }

    fn count(&self, caller: Option<&Caller>, server: &str) -> Option<Count> {
        let (rate, scope) = (&self.rate, self.scope(caller, server)?);
        let name = serde_json::json!([rate.requests, rate.period, rate.caller, rate.server, scope]);
        let key =
            format!("rate:{}", URL_SAFE_NO_PAD.encode(&Sha256::digest(name.to_string())[..16]));
        Some(Count { key, allowance: self.allowance.clone() })
    }
}

/// A count that replicas share.
pub(crate) struct Count {
    /// It is the same in each replica that has the same limit.
    pub key: String,
    pub allowance: Arc<Allowance>,
}

/// All the rate limits of a policy.
#[derive(Default)]
pub(crate) struct Limiters(Vec<Limiter>);

impl Limiters {
    /// Takes the limits of a new policy. One that is the same keeps its counts.
    pub fn configure(&mut self, rates: &[Rate]) {
        let mut known = std::mem::take(&mut self.0);
        let limiter = |rate: &Rate| match known.iter().position(|it| it.rate == *rate) {
            Some(at) => known.swap_remove(at),
            None => Limiter::new(rate),
        };
        self.0 = rates.iter().map(limiter).collect();
    }

    /// The counts that a request adds to.
    pub fn counts(&self, caller: Option<&Caller>, server: &str) -> Vec<Count> {
        let mut counts = Vec::from_iter(self.0.iter().filter_map(|it| it.count(caller, server)));
        counts.sort_by(|a, b| a.key.cmp(&b.key));
        counts.dedup_by(|a, b| a.key == b.key);
        counts
    }

    /// Counts a request against every limit, or against none and says how long it must wait.
    pub fn take(&self, caller: Option<&Caller>, server: &str) -> Result<(), Duration> {
        let applying =
            || self.0.iter().filter_map(|it| Some((&it.allowance, it.key(caller, server)?)));
        for (count, (allowance, key)) in applying().enumerate() {
            if let Err(milliseconds) = allowance.take(Some(key)) {
                for (it, key) in applying().take(count) {
                    it.give_back(Some(key));
                }
                return Err(Duration::from_millis(milliseconds));
            }
        }
        Ok(())
    }
}
