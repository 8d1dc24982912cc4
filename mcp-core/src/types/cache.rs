//! Cache hints and paging.

use std::time::Duration;

use super::JsonObject;

vocabulary! {
    /// Who may share a cached result.
    pub struct CacheScope {
        /// Only callers with the same credentials.
        PRIVATE = "private",
        /// Anyone, even behind authentication.
        PUBLIC = "public",
    }
}

/// How long a result stays fresh, and for whom. The default is "not at all".
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct CacheHint {
    /// How long the result may be reused.
    pub ttl: Duration,
    /// Who may reuse it.
    pub scope: CacheScope,
}

impl CacheHint {
    /// The caller may reuse the result for `ttl`.
    pub const fn private(ttl: Duration) -> Self {
        Self { ttl, scope: CacheScope::PRIVATE }
    }

    /// Anyone may reuse the result for `ttl`.
    pub const fn public(ttl: Duration) -> Self {
        Self { ttl, scope: CacheScope::PUBLIC }
    }

    /// The time to live as it is sent: milliseconds, no more than JavaScript can hold.
    pub fn ttl_ms(&self) -> i64 {
        self.ttl.as_millis().min((1 << 53) - 1) as i64
    }
}

impl Default for CacheHint {
    fn default() -> Self {
        Self::private(Duration::ZERO)
    }
}

object! {
    /// The parameters of a list request.
    #[derive(Default)]
    pub struct ListParams {
        optional {
            /// Where the last page ended.
            cursor: String,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }
}
