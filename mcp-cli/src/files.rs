//! Reads a user's text files.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use mcplane_support::text_file;

/// The most that is read of one file.
const LARGEST: u64 = 64 << 20;

/// The bytes of a file, or of standard input for `-`.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    text_file::read(input, LARGEST)
}

/// The text that those bytes stand for.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    text_file::decode(bytes)
        .map_err(|error| io::Error::other(format!("line {}: {error}", error.line)))
}
