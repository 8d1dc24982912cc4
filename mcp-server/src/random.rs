//! Unguessable bytes and ids.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};

/// # Panics
///
/// If the operating system has no source of randomness, as `HashMap::new` does.
pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the operating system provides random bytes");
    bytes
}

/// 128 random bits as 22 characters that are safe in URLs and headers.
pub(crate) fn id() -> String {
    URL_SAFE_NO_PAD.encode(bytes::<16>())
}

/// A number that leaves JavaScript room to count on from it exactly.
#[cfg(feature = "http")]
pub(crate) fn number() -> u64 {
    u64::from_le_bytes(bytes()) >> 12
}
