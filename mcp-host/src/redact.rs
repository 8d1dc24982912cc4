//! Takes secrets out of what is logged.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

const MARK: &str = "[redacted]";

/// The shapes of well-known credentials. The first group is kept.
static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        r"((?i:bearer|basic) )[A-Za-z0-9._~+/-]{16,}=*",
        r"(://[^/:@\s]*:)[^/@\s]+(@)",
        r"((?i:password|passwd|secret|token|api[_-]?key)=)[^&\s]+",
        r"\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*",
        r"\b(?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abprs]-|AIza|hf_)[\w-]{16,}",
        r"\bA[KS]IA[A-Z0-9]{16}\b",
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----[A-Za-z0-9+/=\s]*",
    ];
    // Read as ASCII, the classes are small and quick to build.
    Regex::new(
        &shapes
            .join("|")
            .replace(r"\w", "A-Za-z0-9_")
            .replace(r"\b", r"(?-u:\b)")
            .replace(r"\s", r" \t\r\n"),
    )
    .expect("the patterns are valid")
});

/// Whether a member, header or variable of this name is likely to hold a credential.
pub(crate) fn is_secret_name(name: &str) -> bool {
    let name: String =
        name.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    let has =
        ["password", "passwd", "passphrase", "secret", "credential", "authorization", "cookie"];
    let ends = [
        "token",
        "apikey",
        "accesskey",
        "privatekey",
        "sessionkey",
        "auth",
        "pwd",
        "dsn",
        "requeststate",
    ];
    has.iter().any(|word| name.contains(word))
        || (ends.iter().any(|word| name.ends_with(word)) && name != "progresstoken")
}

pub(crate) fn redact_text(text: &mut String, secrets: &[String]) {
    for secret in secrets.iter().filter(|secret| !secret.is_empty()) {
        if text.contains(secret) {
            *text = text.replace(secret, MARK);
        }
    }
    if let Cow::Owned(clean) = SHAPES.replace_all(text, format!("${{1}}${{2}}${{4}}{MARK}${{3}}")) {
        *text = clean;
    }
}

/// Replaces the secrets in `value`: members that are named like one, texts that are shaped like
/// one, and each of `secrets` wherever it stands. It cannot know any other.
pub fn redact(value: &mut Value, secrets: &[String]) {
    match value {
        Value::String(text) => {
            // A structured result comes with its copy as text.
            if text.starts_with(['{', '['])
                && let Ok(held) = serde_json::from_str::<Value>(text)
            {
                let mut clean = held.clone();
                redact(&mut clean, secrets);
                if clean != held {
                    *text = clean.to_string();
                }
            }
            redact_text(text, secrets)
        }
        Value::Array(items) => items.iter_mut().for_each(|item| redact(item, secrets)),
        Value::Object(members) => {
            members.iter_mut().for_each(|(name, member)| match is_secret_name(name) {
                true => *member = MARK.into(),
                false => redact(member, secrets),
            })
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn json_inside_a_text_is_redacted_too() {
        let mut value = serde_json::json!([r#"{"password":"hunter22"}"#, r#"{ "a": 1 }"#]);
        super::redact(&mut value, &[]);
        assert_eq!(value, serde_json::json!([r#"{"password":"[redacted]"}"#, r#"{ "a": 1 }"#]));
    }
}
