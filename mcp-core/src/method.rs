//! The names of methods.

use std::borrow::Cow;

macro_rules! methods {
    ($($name:ident = $text:literal,)*) => {
        $(#[doc = concat!("`", $text, "`")] pub const $name: &str = $text;)*

        /// The constant for `name`, if it is one of the protocol's methods.
        pub fn known(name: &str) -> Option<&'static str> {
            match name {
                $($text => Some($text),)*
                _ => None,
            }
        }
    };
}

/// Keeps a method name without allocating, if it is one of the protocol's.
pub(crate) fn intern(name: Cow<'_, str>) -> Cow<'static, str> {
    known(&name).map_or_else(|| Cow::Owned(name.into_owned()), Cow::Borrowed)
}

methods! {
    CALL_TOOL = "tools/call",
    LIST_TOOLS = "tools/list",
    READ_RESOURCE = "resources/read",
    LIST_RESOURCES = "resources/list",
    LIST_TEMPLATES = "resources/templates/list",
    SUBSCRIBE = "resources/subscribe",
    UNSUBSCRIBE = "resources/unsubscribe",
    GET_PROMPT = "prompts/get",
    LIST_PROMPTS = "prompts/list",
    COMPLETE = "completion/complete",
    LISTEN = "subscriptions/listen",
    GET_TASK = "tasks/get",
    UPDATE_TASK = "tasks/update",
    CANCEL_TASK = "tasks/cancel",
    DISCOVER = "server/discover",
    INITIALIZE = "initialize",
    PING = "ping",
    SET_LEVEL = "logging/setLevel",
    ELICIT = "elicitation/create",
    CREATE_MESSAGE = "sampling/createMessage",
    LIST_ROOTS = "roots/list",
    INITIALIZED = "notifications/initialized",
    CANCELLED = "notifications/cancelled",
    PROGRESS = "notifications/progress",
    LOG = "notifications/message",
    ACKNOWLEDGED = "notifications/subscriptions/acknowledged",
    RESOURCE_UPDATED = "notifications/resources/updated",
    TOOLS_CHANGED = "notifications/tools/list_changed",
    RESOURCES_CHANGED = "notifications/resources/list_changed",
    PROMPTS_CHANGED = "notifications/prompts/list_changed",
}

/// Who reserves `name`, if anyone does, so that no method or notification of an author's may have it.
pub fn reserved_by(name: &str) -> Option<&'static str> {
    match name {
        _ if name.starts_with("rpc.") => Some("JSON-RPC"),
        _ if name.starts_with("tasks/") || name.starts_with("notifications/tasks") => {
            Some("the tasks extension")
        }
        _ => known(name).map(|_| "the protocol"),
    }
}
