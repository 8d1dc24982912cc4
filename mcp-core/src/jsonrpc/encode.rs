//! Writes messages as compact JSON, which never holds a newline.

use serde::Serialize;

use super::{RequestId, RpcError};

/// Appends `value` to `out`.
///
/// # Panics
///
/// If `value` has no JSON form. Protocol types and `serde_json::Value` always have one.
pub fn append(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("protocol types serialise as JSON");
}

/// Appends `text` as a JSON string. What needs no escape is copied a block at a time.
pub fn append_str(out: &mut Vec<u8>, text: &str) {
    let plain = crate::json::plain_run(text.as_bytes());
    // The rest of the message should fit too, since growing a large buffer may copy it.
    out.reserve(text.len() + (text.len() - plain) / 8 + 160);
    if plain < text.len() {
        return append(out, text);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

fn open(id: Option<&RequestId>) -> Vec<u8> {
    let mut out = Vec::with_capacity(320);
    out.extend_from_slice(br#"{"jsonrpc":"2.0","#);
    if let Some(id) = id {
        out.extend_from_slice(br#""id":"#);
        append(&mut out, id);
        out.push(b',');
    }
    out
}

/// A request, or a notification if it has no `id`. `params` writes a JSON object.
pub fn call(id: Option<&RequestId>, method: &str, params: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = open(id);
    out.extend_from_slice(br#""method":"#);
    append(&mut out, method);
    out.extend_from_slice(br#","params":"#);
    params(&mut out);
    out.push(b'}');
    out
}

/// A notification.
pub fn notification(method: &str, params: &impl Serialize) -> Vec<u8> {
    call(None, method, |out| append(out, params))
}

/// A successful response. `result` writes a JSON object.
pub fn result(id: &RequestId, result: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = open(Some(id));
    out.extend_from_slice(br#""result":"#);
    result(&mut out);
    out.push(b'}');
    out
}

/// An error response, with no `id` if the request's could not be read.
pub fn error(id: Option<&RequestId>, error: &RpcError) -> Vec<u8> {
    let mut out = open(id);
    out.extend_from_slice(br#""error":"#);
    append(&mut out, error);
    out.push(b'}');
    out
}

/// Adds `members`, JSON text with no braces, to the object that `out` ends with.
pub fn extend_object(out: &mut Vec<u8>, members: &str) {
    out.pop();
    if out.last() != Some(&b'{') {
        out.push(b',');
    }
    out.extend_from_slice(members.as_bytes());
    out.push(b'}');
}
