//! The session runtime that servers, clients and every transport share.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod batch;
mod changes;
mod connection;
pub mod file;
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

pub use self::{
    batch::Batch,
    changes::ChangeQueue,
    connection::start,
    limits::Limits,
    outbox::{Outbox, Outgoing},
    peer::{Exchange, ExchangeError, Peer, Pending},
    running::{Running, Ticket},
    session::{Direction, Handler, Reply, Side},
    transport::{Link, Transport},
};
