//! The fuzz targets' way in to parsers that are private.

use std::time::{Duration, UNIX_EPOCH};

use mcplane_schema::{Checker, Origin};
use serde_json::Value;

use crate::{
    asking::{Handle, Journal},
    seal::{Binding, KeyRing, Sealed},
};

/// Converts and checks `value`. What that admits must pass the check as it then is.
pub fn admit(schema: &Value, mut value: Value, size: usize) {
    let Ok(checker) = Checker::new(schema, Origin::Foreign) else { return };
    let problems = checker.admit(&mut value, size);
    assert_eq!(problems.is_empty(), checker.check(&value, size).is_empty());
    assert!(mcplane_schema::report("", &problems).len() < 16 << 10);
}

/// Seals `text`, then tries `text` as a state and as a change to the real one.
pub fn seal_and_forge(text: &str) {
    let (ring, binding) = (KeyRing::new(vec![[7; 32]]), Binding::new(["s", "", "m", "t"], text));
    let journal = Sealed::Journal(Journal { raw: Some(text.into()), ..Journal::default() });
    let state = ring.seal(&journal, &binding, UNIX_EPOCH + Duration::from_secs(1));
    let open = |state: &str| ring.open::<Journal, Handle>(state, &binding, UNIX_EPOCH);
    assert_eq!(open(&state), Ok(journal));
    let at = text.bytes().next().map_or(0, usize::from) % state.len();
    let spliced = format!("{}{text}{}", &state[..at], state.get(at + text.len()..).unwrap_or(""));
    assert!(open(text).is_err() && open(&spliced).is_ok() == (spliced == state));
}
