//! Checking and converting end on any schema and value. The input is `[schema, value]`.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    if let Ok((schema, value)) = serde_json::from_slice(data) {
        mcplane_server::fuzzing::admit(&schema, value, data.len());
    }
});
