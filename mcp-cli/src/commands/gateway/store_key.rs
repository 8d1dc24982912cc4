//! The file beside a gateway's SQLite store that holds its key.

use std::{io, path::Path};

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane_support::file::{self, Access};

/// The key with which people's tokens are encrypted, which is made if there is none. The file has it in the form
/// that MCPLANE_STATE_KEYS takes.
pub(super) fn key_in(path: &Path) -> io::Result<[u8; 32]> {
    let mut key = [0; 32];
    file::update(path, Access::Secret, |written| {
        let Some(written) = written else {
            getrandom::fill(&mut key).map_err(io::Error::other)?;
            return Ok(format!("{}\n", STANDARD.encode(key)).into_bytes());
        };
        let read = STANDARD.decode(written.trim_ascii()).ok().and_then(|it| it.try_into().ok());
        key = read.ok_or_else(|| io::Error::other("it is not the Base64 of 32 bytes"))?;
        Ok::<_, io::Error>(written.to_vec())
    })??;
    Ok(key)
}

#[test]
fn a_key_of_format_1_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("logins.db.key");
    std::fs::write(&path, "BwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwcHBwc=\n").unwrap();
    assert_eq!(key_in(&path).unwrap(), [7; 32]);
}
