//! The bound of every queue, buffer and table.

use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

macro_rules! limits {
    ($($(#[doc = $doc:literal])* $name:ident: $ty:ty = $default:expr,)*) => {
        /// The bounds that a server or client keeps to. Start from the default and change a few.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $(
                $(#[doc = $doc])*
                #[doc = concat!("\nDefault: `", stringify!($default), "`.")]
                pub $name: $ty,
            )*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Limits {
            $(
                $(#[doc = $doc])*
                #[doc = concat!("\nDefault: `", stringify!($default), "`.")]
                #[must_use]
                pub fn $name(mut self, limit: $ty) -> Self {
                    self.$name = limit;
                    self
                }
            )*
        }
    };
}

// The table in `docs/limits.md` is made from this block.
limits! {
    /// The size of a message to a server.
    ///
    /// When it is exceeded: The server answers -32600, with the request's id if that is near either
    /// end of the message. Over HTTP, it answers 413.
    request_bytes: usize = 16 * MIB,
    /// The size of a message from a server, and of all the pages of a list together.
    ///
    /// When it is exceeded: A server sends -32603 in place of the message. A client fails that
    /// request, or cuts the list short.
    response_bytes: usize = 64 * MIB,
    /// The depth of a message. Arguments and results are never decoded deeper than 128.
    ///
    /// When it is exceeded: The message gets -32600.
    nesting: usize = 128,
    /// The messages in a batch.
    ///
    /// When it is exceeded: The batch gets -32600.
    batch_messages: usize = 256,
    /// The requests of one connection that run at once. A paused handler does not count. On a
    /// legacy stream, handlers that have had their answers have a second limit of this size.
    ///
    /// When it is exceeded: Further requests wait in a queue, also in an HTTP client. In a legacy
    /// HTTP session they get 503.
    running_requests: usize = 256,
    /// The requests that wait in that queue.
    ///
    /// When it is exceeded: The connection is no longer read.
    queued_requests: usize = 1024,
    /// The size of the requests in that queue.
    ///
    /// When it is exceeded: The connection is no longer read.
    queued_bytes: usize = 16 * MIB,
    /// The unsent output of a connection.
    ///
    /// When it is exceeded: No new request starts, and progress and logs wait. A response is never
    /// dropped.
    outbox_bytes: usize = MIB,
    /// The open `subscriptions/listen` requests of a connection.
    ///
    /// When it is exceeded: The request gets -31000.
    subscriptions: usize = 256,
    /// The URIs that one subscription or session watches.
    ///
    /// When it is exceeded: The request gets -32602.
    watched_resources: usize = 1024,
    /// The length of a URI that is read or watched.
    ///
    /// When it is exceeded: The request gets -32602.
    uri_bytes: usize = 8 * KIB,
    /// The rounds of questions in one call.
    ///
    /// When it is exceeded: The call fails, and says why.
    input_rounds: usize = 256,
    /// The wait for an answer, and the life of sealed state.
    ///
    /// When it is exceeded: The handler is dropped, and its call or task fails. A modern request
    /// with older state gets -32602.
    input_time: Duration = Duration::from_secs(15 * 60),
    /// The handlers that are paused at a question. One caller can take at most half of the
    /// places that the others have left.
    ///
    /// When it is exceeded: The call fails, and its question is not asked.
    paused_calls: usize = 50_000,
    /// The requests, questions and answers of paused handlers, shared in the same way.
    ///
    /// When it is exceeded: The call fails, and its question is not asked.
    paused_bytes: usize = 256 * MIB,
    /// How long calls may still run once input has ended or shutdown has begun.
    ///
    /// When it is exceeded: The calls are dropped, and answered with -32603, unless they are acting
    /// after a yes or a commit.
    drain_time: Duration = Duration::from_secs(10),
    /// How long `serve_http` still takes requests after a stop signal, while `/readyz` fails.
    ///
    /// When it is exceeded: The server stops accepting connections.
    unready_time: Duration = Duration::ZERO,
    /// How long a server that is ending waits for handlers that have had a yes or have committed.
    /// `task_time` still limits those.
    ///
    /// When it is exceeded: The server ends.
    commit_time: Duration = Duration::MAX,
    /// The entries on one page of a list.
    ///
    /// When it is exceeded: The page ends with a cursor for the next one.
    page_size: usize = 1000,
    /// The pages that a client follows, or that a server searches in a source's list.
    ///
    /// When it is exceeded: A client cuts the list short, and `Listing::problems` says so. A server
    /// fails the request.
    list_pages: usize = 1000,
    /// The results that a client caches.
    ///
    /// When it is exceeded: The client empties its cache.
    cache_bytes: usize = 16 * MIB,
    /// The tasks that run at once.
    ///
    /// When it is exceeded: The request gets -31000.
    tasks: usize = 1024,
    /// The life of a task, from its start. Also how long after a yes or a commit a handler may run
    /// without its caller.
    ///
    /// When it is exceeded: The handler is dropped, and requests for its task get -32602.
    task_time: Duration = Duration::from_secs(3600),
    /// The open connections of `serve_http`.
    ///
    /// When it is exceeded: New connections wait to be accepted.
    http_connections: usize = 20_000,
    /// The requests that run at once, over all connections. A request that is waiting for its user
    /// does not count.
    ///
    /// When it is exceeded: Up to `queued_requests` more wait. The rest get 503 with `Retry-After`.
    http_requests: usize = 1024,
    /// The open `subscriptions/listen` and GET streams.
    ///
    /// When it is exceeded: The request gets 503.
    http_streams: usize = 10_000,
    /// The bodies of all requests under way.
    ///
    /// When it is exceeded: The request gets 503.
    http_bytes: usize = 256 * MIB,
    /// How long `serve_http` waits for a request's headers, and how long it keeps an idle
    /// connection.
    ///
    /// When it is exceeded: The connection is closed.
    header_time: Duration = Duration::from_secs(30),
    /// The wait for a request's body. In `serve_http`, also how long a write may make no progress.
    ///
    /// When it is exceeded: A slow body gets 408. A stalled write closes the connection.
    body_time: Duration = Duration::from_secs(30),
    /// How long an event stream is silent.
    ///
    /// When it is exceeded: The server sends a comment.
    keep_alive_time: Duration = Duration::from_secs(15),
    /// The legacy HTTP sessions of one process.
    ///
    /// When it is exceeded: A session that never made a request, or has been idle for a minute,
    /// gives up its place. If there is none, the request gets 503.
    sessions: usize = 10_000,
    /// How long a session lasts with no request or open stream.
    ///
    /// When it is exceeded: Its next request gets 404.
    session_idle_time: Duration = Duration::from_secs(30 * 60),
    /// The sent events that are kept for resuming one stream. A session's ended streams, other than
    /// the newest, also share one such limit.
    ///
    /// When it is exceeded: A request to resume from an older event gets 410.
    replay_bytes: usize = 256 * KIB,
}
