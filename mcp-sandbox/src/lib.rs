//! Confines a child process, and all that it starts. All of the host's unsafe code is here.
//!
//! A [`Request`] is checked and becomes [`Grants`], and a [`Confinement`] enforces those.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod grants;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod linux;
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
mod modes;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
mod unsupported;

pub use self::grants::{Grants, Protected, Request};
#[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
pub use self::linux::Confinement;
#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
pub use self::unsupported::Confinement;

/// Keeps the user's other processes from reading the environment and the memory of this one.
pub fn close_this_process() -> std::io::Result<()> {
    #[cfg(target_os = "linux")]
    rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable)?;
    Ok(())
}
