//! Files that another process may have open.

use std::{io, thread, time::Duration};

/// Does `act` on a file that is shared. Windows denies access to one for the moment in which another
/// process reads or replaces it, so there a denial is tried again for about two seconds.
pub fn retry_while_locked<T>(mut act: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    const SHARING_VIOLATION: i32 = 32;
    let retries = if cfg!(windows) { 200 } else { 0 };
    for _ in 0..retries {
        match act() {
            Err(error)
                if error.kind() == io::ErrorKind::PermissionDenied
                    || error.raw_os_error() == Some(SHARING_VIOLATION) =>
            {
                thread::sleep(Duration::from_millis(10))
            }
            outcome => return outcome,
        }
    }
    act()
}
