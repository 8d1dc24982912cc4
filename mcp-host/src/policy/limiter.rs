//! Counts requests against a policy's rate limits.

use std::{
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use mcplane_runtime::allowance::Allowance;
use mcplane_server::Caller;
use wildmatch::WildMatch;

use crate::Rate;

/// A rate limit, with what has been used of it.
struct Limiter {
    rate: Rate,
    callers: WildMatch,
    servers: WildMatch,
    allowance: Allowance,
    hasher: RandomState,
}

impl Limiter {
    fn new(rate: &Rate) -> Self {
        Self {
            rate: rate.clone(),
            callers: WildMatch::new(&rate.caller),
            servers: WildMatch::new(&rate.server),
            allowance: Allowance::new(rate.requests, rate.period),
            hasher: RandomState::new(),
        }
    }

    /// What a request is counted under, if this limit applies to it.
    fn key(&self, caller: Option<&Caller>, server: &str) -> Option<u64> {
        if !self.callers.matches(caller.map_or("", Caller::subject))
            || !self.servers.matches(server)
        {
            return None;
        }
        let principal = caller.map(Caller::principal).filter(|_| self.rate.is_per_caller);
        Some(self.hasher.hash_one((principal, self.rate.is_per_server.then_some(server))))
    }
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

    /// Counts a request against every limit, or against none and says how long it must wait.
    pub fn take(&self, caller: Option<&Caller>, server: &str) -> Result<(), Duration> {
        let applying =
            || self.0.iter().filter_map(|it| Some((&it.allowance, it.key(caller, server)?)));
        for (count, (allowance, key)) in applying().enumerate() {
            if let Err(milliseconds) = allowance.take(Some(key)) {
                applying().take(count).for_each(|(it, key)| it.give_back(Some(key)));
                return Err(Duration::from_millis(milliseconds));
            }
        }
        Ok(())
    }
}
