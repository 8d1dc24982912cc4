//! Keeps the variables of a template from leading out of the folder that they are joined to.

use mcplane_core::{json, types::JsonObject};

use crate::{Error, Result};

/// Whether `Path::join` could leave its folder with `text`, on any system.
fn leaves_folder(text: &str) -> bool {
    const SEPARATORS: [char; 2] = ['/', '\\'];
    let has_drive = match text.as_bytes() {
        [letter, b':', b'/' | b'\\', ..] => letter.is_ascii_alphabetic(),
        // Elsewhere `C:notes` is an ordinary name.
        [letter, b':', ..] => cfg!(windows) && letter.is_ascii_alphabetic(),
        _ => false,
    };
    // Windows drops the spaces at the end of a name.
    let goes_up = text.split(SEPARATORS).any(|step| step.trim_end_matches(' ') == "..");
    has_drive || goes_up || text.starts_with(SEPARATORS)
}

/// Refuses a variable that holds such a path, unless it is one of `allowed`.
pub(crate) fn check(variables: &JsonObject, allowed: &[String]) -> Result<()> {
    for (name, value) in variables {
        if value.as_str().is_some_and(leaves_folder) && !allowed.contains(name) {
            return Err(Error::invalid_arguments(format!(
                "The variable {} of this URI cannot hold an absolute path or a `..` step",
                json::quote(name)
            )));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::path::{Component, Path};

    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_text_that_passes_only_leads_downward(text in r"[./\\a: ]{0,7}") {
            let leads_down = |step| matches!(step, Component::Normal(_) | Component::CurDir);
            prop_assert!(leaves_folder(&text) || Path::new(&text).components().all(leads_down));
        }
    }
}
