//! The keys that replicas share, from the environment.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};

const VARIABLE: &str = "MCPLANE_STATE_KEYS";

pub(crate) fn from_environment() -> Result<Vec<[u8; 32]>, String> {
    let advice = "Make a key with `openssl rand -base64 32`, and give every replica the same. With several, a comma apart, the first seals and all open";
    let text = std::env::var(VARIABLE).unwrap_or_default();
    let read = |(at, key): (usize, &str)| {
        let bytes = STANDARD_NO_PAD
            .decode(key.trim_end_matches('=').replace('-', "+").replace('_', "/"))
            .ok();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .ok_or(format!("key {} of {VARIABLE} is not the Base64 of 32 bytes. {advice}", at + 1))
    };
    let keys: Vec<_> = text
        .split(',')
        .map(str::trim)
        .filter(|key| !key.is_empty())
        .enumerate()
        .map(read)
        .collect::<Result<_, _>>()?;
    if keys.is_empty() {
        Err(format!("replicas need shared keys in {VARIABLE}. {advice}"))
    } else {
        Ok(keys)
    }
}
