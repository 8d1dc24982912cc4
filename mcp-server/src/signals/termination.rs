//! Tells an HTTP server that it is to end.
//!
//! Tokio never removes a handler, so after the server had ended, nothing would end the program. Tokio is
//! therefore used only for a signal that has a handler already, which it goes on calling.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    sync::{
        Mutex, OnceLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use libc::{SA_RESTART, SIG_DFL, SIG_IGN, SIGINT, SIGTERM, c_int, sighandler_t};
use mcplane_runtime::task::lock;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::{as_handler, hold, replace};

/// The ends of a socket that becomes readable at a signal. Nobody reads it while a server listens, so it
/// wakes them all.
static BELL: OnceLock<(UnixStream, UnixStream)> = OnceLock::new();
static HAS_RUNG: AtomicBool = AtomicBool::new(false);
static BORROWED: Mutex<Borrowed> = Mutex::new(Borrowed { listeners: 0, signals: Vec::new() });

struct Borrowed {
    listeners: usize,
    /// Each signal with the handler that it gets back.
    signals: Vec<(c_int, sighandler_t)>,
}

extern "C" fn ring(_: c_int) {
    if !HAS_RUNG.swap(true, SeqCst)
        && let Some((_, sender)) = BELL.get()
    {
        let _ = (&*sender).write(&[0]);
    }
}

/// Listens for the signals for as long as it lives.
pub(crate) struct Termination {
    bell: tokio::net::UnixStream,
    /// The signals that the program handles too.
    shared: [Option<Signal>; 2],
}

impl Termination {
    pub fn listen() -> io::Result<Self> {
        let mut borrowed = lock(&BORROWED);
        let new = UnixStream::pair()?;
        let mut bell = BELL.get_or_init(|| new).0.try_clone()?;
        bell.set_nonblocking(true)?;
        if borrowed.listeners == 0 {
            // A signal that has ended an earlier server is not for this one.
            let _ = bell.read(&mut [0; 8]);
            HAS_RUNG.store(false, SeqCst);
        }
        let bell = tokio::net::UnixStream::from_std(bell)?;
        borrowed.listeners += 1;
        let are_borrowed = [SIGTERM, SIGINT].map(|number| (number, borrowed.take(number)));
        drop(borrowed);

        let mut termination = Self { bell, shared: [None, None] };
        for (shared, (number, is_borrowed)) in termination.shared.iter_mut().zip(are_borrowed) {
            if !is_borrowed {
                *shared = Some(signal(SignalKind::from_raw(number))?);
            }
        }
        Ok(termination)
    }

    pub async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.shared;
        tokio::select! {
            _ = self.bell.readable() => {}
            Some(()) = async { terminate.as_mut()?.recv().await } => {}
            Some(()) = async { interrupt.as_mut()?.recv().await } => {}
        }
    }
}

impl Borrowed {
    /// Has `signal` ring the bell, unless the program handles it. Says whether it now does.
    fn take(&mut self, signal: c_int) -> bool {
        let ringing = as_handler(ring);
        let unhandled = [(SIG_DFL, SIG_DFL), (SIG_IGN, SIG_IGN), (as_handler(hold::note), SIG_DFL)];
        for (present, afterwards) in unhandled {
            if replace(signal, present, ringing, SA_RESTART) {
                self.signals.push((signal, afterwards));
            }
        }
        replace(signal, ringing, ringing, SA_RESTART)
    }
}

impl Drop for Termination {
    fn drop(&mut self) {
        let mut borrowed = lock(&BORROWED);
        borrowed.listeners -= 1;
        if borrowed.listeners == 0 {
            for (signal, handler) in borrowed.signals.drain(..) {
                replace(signal, as_handler(ring), handler, 0);
            }
        }
    }
}
