//! The bound of every queue, buffer and table.

use std::time::Duration;

const MIB: usize = 1 << 20;

macro_rules! limits {
    ($($(#[doc = $doc:literal])* $name:ident: $ty:ty = $default:expr,)*) => {
        /// The bounds that a server or client keeps to. Start from the default and change a few.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct Limits {
            $($(#[doc = $doc])* pub $name: $ty,)*
        }

        impl Default for Limits {
            fn default() -> Self {
                Self { $($name: $default,)* }
            }
        }

        impl Limits {
            $(
                $(#[doc = $doc])*
                #[must_use]
                pub fn $name(mut self, limit: $ty) -> Self {
                    self.$name = limit;
                    self
                }
            )*
        }
    };
}

limits! {
    /// The largest message that a server reads. Default: 16 MiB.
    request_bytes: usize = 16 * MIB,
    /// The largest response that a server sends, and message that a client reads. Default: 64 MiB.
    response_bytes: usize = 64 * MIB,
    /// How deep a message may nest. Default: 128, which is also the most that JSON is decoded to.
    nesting: usize = 128,
    /// How many messages a batch may hold. Default: 256.
    batch_messages: usize = 256,
    /// How many requests of one connection run at once. Default: 256.
    running_requests: usize = 256,
    /// How many more wait for their turn. Default: 1,024.
    queued_requests: usize = 1024,
    /// How many bytes of waiting requests close the queue. Default: 16 MiB.
    queued_bytes: usize = 16 * MIB,
    /// How many unsent bytes make a connection's senders wait. Default: 1 MiB.
    outbox_bytes: usize = MIB,
    /// How many subscriptions one connection may hold. Default: 256.
    subscriptions: usize = 256,
    /// How many resources one subscription or legacy session may watch. Default: 1,024.
    watched_resources: usize = 1024,
    /// The longest URI that may be read or watched. Default: 8 KiB.
    uri_bytes: usize = 8192,
    /// How many times one call may stop to ask its client. Default: 256.
    input_rounds: usize = 256,
    /// How long a client has to answer. Default: 15 minutes.
    input_time: Duration = Duration::from_secs(15 * 60),
    /// How many handlers may be paused at a question. A caller holds no more of them than it leaves
    /// free for others. Default: 50,000.
    paused_calls: usize = 50_000,
    /// How many bytes of requests, questions and answers they may hold, shared in the same way.
    /// Default: 256 MiB.
    paused_bytes: usize = 256 * MIB,
    /// How long accepted requests may go on once a connection is closing. Default: 10 seconds.
    drain_time: Duration = Duration::from_secs(10),
    /// How long an HTTP server that is told to stop still takes requests, while it says that it is
    /// not ready. Default: no time.
    unready_time: Duration = Duration::ZERO,
    /// How long a server that is ending waits for handlers that have had a yes or have committed.
    /// Default: until they end, which `task_time` limits.
    commit_time: Duration = Duration::MAX,
    /// How many entries a server puts on one page of a list. Default: 1,000.
    page_size: usize = 1000,
    /// How many pages of one list a client follows. Default: 1,000.
    list_pages: usize = 1000,
    /// How much a client keeps of results that are still fresh. Default: 16 MiB.
    cache_bytes: usize = 16 * MIB,
    /// How many tasks a server runs at once. Default: 1,024.
    tasks: usize = 1024,
    /// How long after its start a task is stopped and forgotten, and how long a handler that has had a
    /// yes may go on once its caller has gone. Default: one hour.
    task_time: Duration = Duration::from_secs(3600),
    /// How many connections an HTTP server keeps open. Default: 20,000.
    http_connections: usize = 20_000,
    /// How many requests an HTTP server runs at once, over all connections. Default: 1,024.
    http_requests: usize = 1024,
    /// How many streams of changes an HTTP server keeps open. Default: 10,000.
    http_streams: usize = 10_000,
    /// How many bytes of requests an HTTP server holds, over all connections. Default: 256 MiB.
    http_bytes: usize = 256 * MIB,
    /// How long a connection may take to send a request's headers, or stay idle. Default: 30 seconds.
    header_time: Duration = Duration::from_secs(30),
    /// How long it may take to send a body, or leave a response unread. Default: 30 seconds.
    body_time: Duration = Duration::from_secs(30),
    /// How long an event stream may be silent before it gets a comment. Default: 15 seconds.
    keep_alive_time: Duration = Duration::from_secs(15),
    /// How many legacy HTTP sessions a server keeps. Default: 10,000.
    sessions: usize = 10_000,
    /// How long such a session may be idle. Default: 30 minutes.
    session_idle_time: Duration = Duration::from_secs(30 * 60),
    /// How much of one stream, and of a session's ended streams, is kept for resuming. Default: 256 KiB.
    replay_bytes: usize = 256 << 10,
}
