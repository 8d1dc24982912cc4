//! Borrows SIGTERM and SIGINT from the program, and gives them back as they were.
//!
//! A signal that the program handles itself is never taken from it.
#![allow(unsafe_code)]

pub(crate) mod hold;
#[cfg(feature = "http")]
pub(crate) mod termination;

use libc::{c_int, sighandler_t};

fn as_handler(function: extern "C" fn(c_int)) -> sighandler_t {
    function as sighandler_t
}

/// Gives `signal` the handler `new` if it has the handler `expected`, and says whether it had.
fn replace(signal: c_int, expected: sighandler_t, new: sighandler_t, flags: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and the handlers of this module use only atomics and `write`.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action);
        if action.sa_sigaction != expected {
            return false;
        }
        action.sa_sigaction = new;
        action.sa_flags = flags;
        libc::sigaction(signal, &raw const action, std::ptr::null_mut()) == 0
    }
}
