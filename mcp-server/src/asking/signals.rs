//! Holds SIGTERM and SIGINT back while a stdio server is acting.
//!
//! A host closes its server's input and sends SIGTERM a moment later, which would end the process in
//! the middle of what the user has approved. So for as long as an act lasts, each of those signals is
//! only noted, and is raised again afterwards. A signal that the program handles itself is left alone.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

use libc::{SIG_DFL, SIGINT, SIGTERM, c_int, sighandler_t};

/// The signal that has been held back, or 0.
static HELD_BACK: AtomicI32 = AtomicI32::new(0);

extern "C" fn note(signal: c_int) {
    HELD_BACK.store(signal, SeqCst);
}

fn noting() -> sighandler_t {
    note as extern "C" fn(c_int) as sighandler_t
}

/// Gives `signal` the handler `new` if it has the handler `expected`, and says whether it had.
fn replace(signal: c_int, expected: sighandler_t, new: sighandler_t, flags: c_int) -> bool {
    // SAFETY: all zeros is a valid `sigaction`, and `note` does nothing but store to an atomic.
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

pub(super) fn hold_back() {
    replace(SIGTERM, SIG_DFL, noting(), libc::SA_RESTART);
    // A second Ctrl-C ends the process at once.
    replace(SIGINT, SIG_DFL, noting(), libc::SA_RESTART | libc::SA_RESETHAND);
}

pub(super) fn release() {
    for signal in [SIGTERM, SIGINT] {
        replace(signal, noting(), SIG_DFL, 0);
    }
    let signal = HELD_BACK.swap(0, SeqCst);
    // If the program has come to handle the signal meanwhile, it has had it already.
    if signal != 0 && replace(signal, SIG_DFL, SIG_DFL, 0) {
        // SAFETY: this has no preconditions.
        unsafe { libc::raise(signal) };
    }
}
