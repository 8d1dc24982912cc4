//! The reserved keys of `_meta`.

/// The revision of a modern request.
pub const PROTOCOL_VERSION: &str = "io.modelcontextprotocol/protocolVersion";
/// What the sender of a modern request can do.
pub const CLIENT_CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
/// Who sent a modern request, by its own account.
pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
/// The lowest level of log that a modern request wants.
pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
/// Who sent a modern result, by its own account.
pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
/// The listen request that a message belongs to.
pub const SUBSCRIPTION_ID: &str = "io.modelcontextprotocol/subscriptionId";
/// The token that asks for progress.
pub const PROGRESS_TOKEN: &str = "progressToken";
/// mcplane's own key. It is `false` in a request whose user is not at the server's machine.
pub const ASK_IN_BROWSER: &str = "mcplane/askInBrowser";
/// mcplane's own key. A gateway gives it a value that stands for one of its callers, and tells nothing else.
pub const ON_BEHALF_OF: &str = "mcplane/onBehalfOf";
