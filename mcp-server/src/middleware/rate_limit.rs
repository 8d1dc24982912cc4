//! A bound on how often handlers run.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    time::Duration,
};

use mcplane_core::{method, types::RpcError};
use mcplane_runtime::task::{after, lock};
use tokio::time::Instant;

use super::{Middleware, Next};
use crate::{Request, Response, Result};

/// How many keys have an allowance of their own. Beyond that, newcomers share one.
const KEYS: usize = 10_000;

/// How many calls that have asked a question are remembered. Beyond that, each round counts.
const CALLS: usize = 100_000;

type KeyOf = Box<dyn Fn(&Request) -> String + Send + Sync>;

/// Refuses calls, reads, prompts, completions and your own methods beyond a rate. Lists are not
/// counted, and a call that asks questions counts once.
///
/// A refusal is the error `RpcError::BUSY`, with `retryAfterMs` in its data.
pub struct RateLimit {
    period: Duration,
    /// The share of the period that one request uses up.
    cost: Duration,
    key_of: Option<KeyOf>,
    /// Keys are kept as hashes, so that a long one costs nothing.
    hasher: RandomState,
    allowances: Mutex<Allowances>,
    continued: Mutex<Continued>,
}

/// The calls that have been let through again, so that a round is free only the first time it is sent.
#[derive(Default)]
struct Continued {
    /// The last round of each call, and when its sealed state expires at the latest.
    rounds: HashMap<u64, (usize, Instant)>,
    swept: Option<Instant>,
}

struct Allowances {
    /// The moment at which each key has its whole allowance again.
    whole_at: HashMap<Option<u64>, Instant>,
    swept: Instant,
}

impl RateLimit {
    /// Lets `requests` through in each `period`, all at once or spread out.
    pub fn new(requests: u32, period: Duration) -> Self {
        Self {
            period,
            cost: period.checked_div(requests).unwrap_or(Duration::MAX),
            key_of: None,
            hasher: RandomState::new(),
            allowances: Mutex::new(Allowances { whole_at: HashMap::new(), swept: Instant::now() }),
            continued: Mutex::default(),
        }
    }

    /// Gives each key an allowance of its own, such as each tool or each user.
    #[must_use]
    pub fn per(mut self, key: impl Fn(&Request) -> String + Send + Sync + 'static) -> Self {
        self.key_of = Some(Box::new(key));
        self
    }

    /// Whether a round goes on with a call that has been counted. `life` is that of sealed state.
    fn is_free(&self, request: &Request, life: Duration) -> bool {
        let Some(resumed) = request.resumed() else { return false };
        if request.call.terms.holds_all_rounds {
            return true;
        }
        // A prompt's round reads each of its resources.
        let call = self.hasher.hash_one((&resumed.call, request.target()));
        let (now, mut continued) = (Instant::now(), lock(&self.continued));
        let Continued { rounds, swept } = &mut *continued;
        if rounds.len() >= CALLS && swept.is_none_or(|swept| now - swept >= Duration::from_secs(1))
        {
            rounds.retain(|_, (_, expiry)| *expiry > now);
            *swept = Some(now);
        }
        let is_new = match rounds.get(&call) {
            Some((last, _)) => *last < resumed.rounds,
            None => rounds.len() < CALLS,
        };
        if is_new {
            rounds.insert(call, (resumed.rounds, after(now, life)));
        }
        is_new
    }

    /// Counts a request, or says how long it must wait.
    fn take(&self, mut key: Option<u64>) -> Result<(), Duration> {
        let (now, mut allowances) = (Instant::now(), lock(&self.allowances));
        let Allowances { whole_at, swept } = &mut *allowances;
        if whole_at.len() >= KEYS && now - *swept >= Duration::from_secs(1) {
            whole_at.retain(|_, whole| *whole > now);
            *swept = now;
        }
        if whole_at.len() >= KEYS && !whole_at.contains_key(&key) {
            key = None;
        }
        let whole = whole_at.entry(key).or_insert(now);
        let later = after((*whole).max(now), self.cost);
        if later - now > self.period {
            return Err(later - now - self.period);
        }
        *whole = later;
        Ok(())
    }
}

impl Middleware for RateLimit {
    async fn call(&self, request: Request, next: Next) -> Result<Response> {
        use method::{CALL_TOOL, COMPLETE, GET_PROMPT, READ_RESOURCE};
        let is_counted =
            matches!(request.method(), CALL_TOOL | READ_RESOURCE | GET_PROMPT | COMPLETE)
                || next
                    .server
                    .method(request.method(), request.is_notification())
                    .is_some_and(|it| !it.is_built_in);
        if is_counted && !self.is_free(&request, next.server.shared().limits.input_time) {
            let key = self.key_of.as_ref().map(|key_of| self.hasher.hash_one(key_of(&request)));
            if let Err(wait) = self.take(key) {
                let wait = wait.as_micros().div_ceil(1000) as u64;
                let message = format!("Rate limit reached; try again in {wait} ms");
                let data = serde_json::json!({ "retryAfterMs": wait });
                return Err(RpcError::new(RpcError::BUSY, message).data(data).into());
            }
        }
        next.run(request).await
    }
}

impl std::fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RateLimit").field("period", &self.period).finish_non_exhaustive()
    }
}
