//! A bound on how often handlers run.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Mutex,
    time::Duration,
};

use mcplane_core::{method, types::RpcError};
use mcplane_runtime::{
    allowance::Allowance,
    task::{after, lock},
};
use tokio::time::Instant;

use super::{Middleware, Next};
use crate::{Request, Response, Result, request::Counted};

/// How a refusal begins, by which the test kit knows that no handler has run.
pub const RATE_LIMIT_REACHED: &str = "Rate limit reached";

/// How many calls that have asked a question are remembered. Beyond that, each round counts.
const CALLS: usize = 100_000;

type KeyOf = Box<dyn Fn(&Request) -> String + Send + Sync>;

/// Refuses calls, reads, prompts, completions and your own methods beyond a rate. Lists are not
/// counted, and a call that asks questions counts once.
///
/// A refused call gets a tool error that says how long to wait. Any other request gets the error
/// `RpcError::BUSY`, with `retryAfterMs` in its data.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use std::time::Duration;
///
/// use mcplane::{Era, middleware::RateLimit, prelude::*, testing};
///
/// /// Send the newsletter.
/// #[tool]
/// async fn send() {}
///
/// // Each tool may be called once an hour.
/// let limit = RateLimit::new(1, Duration::from_secs(3600))
///     .per(|request| request.target().unwrap_or_default().to_owned());
/// let server = Server::builder("mail", "1.0.0").mount(routes![send]).middleware(limit).build()?;
///
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// client.call_tool("send", ()).await?;
/// assert!(client.call_tool("send", ()).await?.text().starts_with("Rate limit reached"));
/// # Ok(()) }
/// ```
pub struct RateLimit {
    period: Duration,
    key_of: Option<KeyOf>,
    /// Keys are kept as hashes, so that a long one costs nothing.
    hasher: RandomState,
    allowance: Allowance,
    continued: Mutex<Continued>,
}

/// The calls that have been let through again, so that a round is free only the first time it is sent.
#[derive(Default)]
struct Continued {
    /// The last round of each call, and when its sealed state expires at the latest.
    rounds: HashMap<u64, (usize, Instant)>,
    swept: Option<Instant>,
}

impl RateLimit {
    /// Lets `requests` through in each `period`, all at once or spread out.
    pub fn new(requests: u32, period: Duration) -> Self {
        Self {
            period,
            key_of: None,
            hasher: RandomState::new(),
            allowance: Allowance::new(requests, period),
            continued: Mutex::default(),
        }
    }

    /// Counts requests separately for each value that `key` returns, such as for each tool or each
    /// user.
    #[must_use]
    pub fn per(mut self, key: impl Fn(&Request) -> String + Send + Sync + 'static) -> Self {
        self.key_of = Some(Box::new(key));
        self
    }

    /// Whether a round goes on with a call that has been counted. `life` is that of sealed state.
    fn is_free(&self, request: &Request, life: Duration) -> bool {
        let Some(resumed) = request.resumed() else { return false };
        if request.call.protocol.holds_all_rounds {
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
}

impl Middleware for RateLimit {
    async fn call(&self, mut request: Request, next: Next) -> Result<Response> {
        use method::{CALL_TOOL, COMPLETE, GET_PROMPT, READ_RESOURCE};
        let is_counted =
            matches!(request.method(), CALL_TOOL | READ_RESOURCE | GET_PROMPT | COMPLETE)
                || next
                    .server
                    .method(request.method(), request.is_notification())
                    .is_some_and(|it| !it.is_built_in);
        if !is_counted {
            return next.run(request).await;
        }
        let key = self.key_of.as_ref().map(|key_of| self.hasher.hash_one(key_of(&request)));
        let counted = Counted { limiter: std::ptr::from_ref(self).addr(), key };
        if !request.markers().any(|earlier: &Counted| *earlier == counted)
            && !self.is_free(&request, next.server.shared().limits.input_time)
            && let Err(wait) = self.allowance.take(key)
        {
            let message = format!("{RATE_LIMIT_REACHED}; try again in {wait} ms");
            if request.method() == CALL_TOOL {
                // Most hosts show their model no protocol error.
                return Err(crate::Error::tool(message));
            }
            let data = serde_json::json!({ "retryAfterMs": wait });
            return Err(RpcError::new(RpcError::BUSY, message).data(data).into());
        }
        if request.method() == CALL_TOOL {
            request.insert(counted);
        }
        next.run(request).await
    }
}

impl std::fmt::Debug for RateLimit {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RateLimit").field("period", &self.period).finish_non_exhaustive()
    }
}
