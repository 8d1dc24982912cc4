//! Standard streams where they cannot be diverted.

use std::io;

pub type Input = io::Stdin;
pub type Output = io::Stdout;

pub fn divert() -> io::Result<(Input, Output)> {
    Ok((io::stdin(), io::stdout()))
}

pub fn recover_read(_: &Input, error: io::Error) -> io::Result<()> {
    if error.kind() == io::ErrorKind::Interrupted { Ok(()) } else { Err(error) }
}

pub fn recover_write(_: &Output, error: io::Error) -> io::Result<()> {
    recover_read(&io::stdin(), error)
}

pub fn write_without_blocking(_: &Output, _: &[u8]) -> io::Result<usize> {
    Ok(0)
}
