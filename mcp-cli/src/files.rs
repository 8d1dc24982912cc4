//! Reads a user's text files.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use mcplane_support::text_file;

/// The most that is read of one file.
const LARGEST: u64 = 64 << 20;

/// The text of a file, or of standard input for `-`.
pub fn read_text(path: &Path) -> io::Result<String> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    text_file::decode(&text_file::read(input, LARGEST)?)
        .map_err(|error| io::Error::other(format!("line {}: {error}", error.line)))
}
