//! The patterns of `matches`. CEL gives them the syntax of RE2, whose classes such as `\w` are ASCII.

use std::collections::HashMap;

use mcplane_core::json::quote;
use regex::{Regex, RegexBuilder};

const MOST_COMPILED_BYTES: usize = 10 << 20;

/// The patterns that a condition has written out, each compiled once.
#[derive(Clone, Default)]
pub(super) struct Patterns(HashMap<String, Regex>);

impl Patterns {
    pub fn add(&mut self, pattern: String) -> Result<(), String> {
        let compiled = compile(&pattern)?;
        self.0.insert(pattern, compiled);
        Ok(())
    }

    pub fn is_match(&self, pattern: &str, text: &str) -> Result<bool, String> {
        match self.0.get(pattern) {
            Some(known) => Ok(known.is_match(text)),
            None => Ok(compile(pattern)?.is_match(text)),
        }
    }
}

fn compile(pattern: &str) -> Result<Regex, String> {
    let (mut ascii, mut characters) = (String::new(), pattern.chars());
    while let Some(character) = characters.next() {
        if character != '\\' {
            ascii.push(character);
            continue;
        }
        match characters.next() {
            Some('d') => ascii += "[0-9]",
            Some('D') => ascii += "[^0-9]",
            Some('w') => ascii += "[0-9A-Za-z_]",
            Some('W') => ascii += "[^0-9A-Za-z_]",
            Some('s') => ascii += r"[\t\n\f\r ]",
            Some('S') => ascii += r"[^\t\n\f\r ]",
            Some('b') => ascii += r"(?-u:\b)",
            Some('B') => ascii += r"(?-u:\B)",
            // These two are the edges of a word to the library, and plain characters to RE2.
            Some(bracket @ ('<' | '>')) => ascii.push(bracket),
            other => ascii.extend(['\\'].into_iter().chain(other)),
        }
    }
    RegexBuilder::new(&ascii).size_limit(MOST_COMPILED_BYTES).build().map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("the pattern {} cannot be used: {cause}", quote(pattern))
    })
}
