//! Any text passes through a header unchanged, and any schema's mirrors have valid names.
#![no_main]

use mcplane_core::header::{self, Mirror};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let _ = header::decode(data);
    let Ok(text) = str::from_utf8(data) else { return };
    let value = header::encode(text);
    assert!(value.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
    assert_eq!(header::decode(value.as_bytes()).as_deref(), Some(text));
    let Ok(schema) = serde_json::from_str(text) else { return };
    for mirror in Mirror::all(&schema).unwrap_or_default() {
        assert!(mirror.header.bytes().all(|byte| byte.is_ascii_graphic() && byte != b':'));
    }
});
