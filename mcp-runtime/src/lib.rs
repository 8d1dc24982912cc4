//! The session runtime that servers, clients and every transport share.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod admission;
pub mod allowance;
mod changes;
pub mod framing;
mod latch;
mod limits;
pub mod lines;
#[cfg(feature = "otel")]
mod otel;
mod outbox;
mod peer;
mod scheduler;
mod session;
pub mod task;
pub mod telemetry;
mod transport;
mod warnings;

pub use self::{
    admission::{Batch, Inbound, Running, Ticket},
    changes::ChangeQueue,
    latch::{Latch, SetOnDrop},
    limits::Limits,
    outbox::{Outbox, Outgoing},
    peer::{Exchange, ExchangeError, Peer, Pending},
    session::{Direction, Handler, Handling, Side},
    transport::{Link, Transport, start},
    warnings::{OnWarning, Warnings},
};
