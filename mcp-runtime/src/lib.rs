//! The session runtime that servers, clients and every transport share.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod batch;
mod changes;
pub mod framing;
mod limits;
pub mod lines;
#[cfg(feature = "otel")]
mod otel;
mod outbox;
mod peer;
mod running;
mod scheduler;
mod session;
pub mod task;
pub mod telemetry;
mod transport;

pub use batch::Batch;
pub use changes::ChangeQueue;
pub use limits::Limits;
pub use outbox::{Outbox, Outgoing};
pub use peer::{Exchange, ExchangeError, Peer, Pending};
pub use running::{Running, Ticket};
pub use session::{Handler, Reply, Side, start};
pub use transport::{Direction, Link, Transport};
