//! The signals that end a command.

use std::io;

/// Resolves at Ctrl-C if `on_interrupt`, at SIGTERM if `on_terminate`, and when the terminal goes.
#[cfg(unix)]
pub fn stop(on_interrupt: bool, on_terminate: bool) -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (mut hangup, mut quit) = (signal(SignalKind::hangup())?, signal(SignalKind::quit())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv(), if on_interrupt => {}
            _ = terminate.recv(), if on_terminate => {}
            _ = hangup.recv() => {}
            _ = quit.recv() => {}
        }
    })
}

#[cfg(not(unix))]
pub fn stop(on_interrupt: bool, _: bool) -> io::Result<impl Future<Output = ()>> {
    Ok(async move { if on_interrupt { interrupt().await } else { std::future::pending().await } })
}

pub async fn interrupt() {
    let _ = tokio::signal::ctrl_c().await;
}
