//! Serves one client over stdio or another transport.

use std::{fmt, io, sync::Arc};

use mcplane_runtime::{Side, Transport};

use crate::{BuildError, Server, connection::Connection, stdio::Stdio};

/// Why a server could not start, or stopped.
#[derive(thiserror::Error)]
#[non_exhaustive]
pub enum ServeError {
    /// The server is not well-formed.
    #[error(transparent)]
    Build(#[from] BuildError),
    /// The transport failed.
    #[error("cannot serve: {0}")]
    Io(#[from] io::Error),
}

/// The same as `Display`, since this is what `main` prints.
impl fmt::Debug for ServeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Server {
    /// Serves the process that started this one, until it closes standard input.
    ///
    /// From then on `println!` goes to standard error; see [`guard_stdio`](crate::guard_stdio).
    pub fn serve_stdio(&self) -> impl Future<Output = Result<(), ServeError>> + Send + use<> {
        let server = self.clone();
        async move { server.serve(Stdio::take()?).await }
    }

    /// Serves one client over `transport`, until that client goes.
    pub fn serve<T: Transport>(
        &self,
        transport: T,
    ) -> impl Future<Output = Result<(), ServeError>> + Send + use<T> {
        let (connection, limits) =
            (Arc::new(Connection::new(self.clone())), self.shared().limits.clone());
        async move {
            use io::ErrorKind::{BrokenPipe, ConnectionReset};
            match mcplane_runtime::start(transport, connection, Side::Server, limits).1.await {
                Err(error) if !matches!(error.kind(), BrokenPipe | ConnectionReset) => {
                    Err(io::Error::new(error.kind(), error).into())
                }
                _ => Ok(()),
            }
        }
    }
}
