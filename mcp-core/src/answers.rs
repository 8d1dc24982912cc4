//! Tells a user's yes from every other answer to a question.

use serde_json::Value;

use crate::{json, types::JsonObject};

/// Whether an answer is a user's yes.
pub fn is_yes(answer: &Value) -> bool {
    answer["action"] == "accept"
}

/// Whether any of `answers`, which are the JSON text of an object, is a user's yes.
pub fn has_yes(answers: &str) -> bool {
    json::decode::<JsonObject>(answers).is_ok_and(|all| all.values().any(is_yes))
}
