//! Change notifications, which name their subscription in the modern era.

use crate::{
    json,
    jsonrpc::{Notification, RequestId, encode},
    meta, method,
    types::{Change, JsonObject},
};

/// The `_meta` of a message that belongs to the listen request `id`.
pub fn subscription_meta(id: &RequestId) -> JsonObject {
    JsonObject::from_iter([(meta::SUBSCRIPTION_ID.to_owned(), serde_json::json!(id))])
}

/// The listen request that a notification belongs to.
pub fn subscription_id(notification: &Notification) -> Option<RequestId> {
    let meta = json::member(notification.params.get(), "_meta")?;
    RequestId::from_raw(json::member(meta, meta::SUBSCRIPTION_ID)?)
}

/// The notification of `change`, for the listen request `subscription` or a legacy session.
pub fn encode_change(change: Change, subscription: Option<&RequestId>) -> Vec<u8> {
    let mut params = JsonObject::new();
    if let Some(id) = subscription {
        params.insert("_meta".into(), subscription_meta(id).into());
    }
    let method = match change {
        Change::Tools => method::TOOLS_CHANGED,
        Change::Prompts => method::PROMPTS_CHANGED,
        Change::Resources => method::RESOURCES_CHANGED,
        Change::Resource(uri) => {
            params.insert("uri".into(), uri.into());
            method::RESOURCE_UPDATED
        }
    };
    encode::notification(method, &params)
}

/// The change that a notification announces, if it announces one.
pub fn decode_change(notification: &Notification) -> Option<Change> {
    match &*notification.method {
        method::TOOLS_CHANGED => Some(Change::Tools),
        method::PROMPTS_CHANGED => Some(Change::Prompts),
        method::RESOURCES_CHANGED => Some(Change::Resources),
        method::RESOURCE_UPDATED => {
            let uri = json::string(json::member(notification.params.get(), "uri")?)?;
            Some(Change::Resource(uri.into_owned()))
        }
        _ => None,
    }
}
