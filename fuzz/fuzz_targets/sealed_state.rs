//! State opens as it was sealed, and in no other form.
#![no_main]

libfuzzer_sys::fuzz_target!(|data: &str| mcplane_server::fuzzing::seal_and_forge(data));
