//! The systems on which nothing can be confined.

use std::{convert::Infallible, io, path::Path, process::Command};

use crate::Grants;

/// None can be made on this system.
pub struct Confinement(Infallible);

impl Confinement {
    /// Says that this system has no sandbox.
    pub fn new(_: Grants) -> Result<Self, String> {
        Err("a sandbox needs Linux on x86-64 or AArch64".into())
    }

    /// The child's own temporary folder.
    pub fn temporary_folder(&self) -> &Path {
        match self.0 {}
    }

    /// Has `command` confine itself as it starts.
    pub fn apply(&self, _: &mut Command) -> io::Result<()> {
        match self.0 {}
    }
}
