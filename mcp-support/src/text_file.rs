//! Turns the bytes of a file that people edit into text, and a changed text back into bytes.

use std::io::{self, Read};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};

/// A file is in no encoding that can be read.
#[derive(Debug)]
pub struct NotText {
    /// The first line that is not.
    pub line: usize,
}

impl std::fmt::Display for NotText {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it is not UTF-8, nor UTF-16 with a byte-order mark")
    }
}

impl std::error::Error for NotText {}

/// The bytes of a file, which must have `most` at most.
pub fn read(file: impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(most + 1).read_to_end(&mut bytes)? as u64 > most {
        return Err(io::Error::other(format!("it is larger than {most} bytes")));
    }
    Ok(bytes)
}

/// Reads UTF-8, or UTF-16 with a byte-order mark. The mark is no part of the text.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    let (text, _, is_malformed) = UTF_8.decode(bytes);
    match text.find(|c| c == '\0' || (is_malformed && c == char::REPLACEMENT_CHARACTER)) {
        Some(at) => Err(NotText { line: 1 + text[..at].matches('\n').count() }),
        None => Ok(text.into_owned()),
    }
}

/// `text` in the encoding that the file `old` has, with its byte-order mark.
pub fn encode_like(old: &[u8], text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    match Encoding::for_bom(old).map(|(encoding, _)| encoding) {
        Some(encoding) if encoding == UTF_16LE => {
            marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
        }
        Some(encoding) if encoding == UTF_16BE => {
            marked.encode_utf16().flat_map(u16::to_be_bytes).collect()
        }
        Some(_) => marked.into_bytes(),
        None => text.into(),
    }
}
