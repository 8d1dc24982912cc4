//! The session runtime that servers, clients and every transport share.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod admission;
pub mod allowance;
mod changes;
#[cfg(feature = "settings")]
mod config_error;
pub mod credentials;
pub mod file;
pub mod framing;
mod limits;
pub mod lines;
#[cfg(feature = "otel")]
mod otel;
mod outbox;
mod peer;
mod scheduler;
#[cfg(feature = "settings")]
pub mod secrets;
mod session;
pub mod task;
pub mod telemetry;
#[cfg(feature = "settings")]
pub mod text_file;
mod transport;
mod warnings;

#[cfg(feature = "settings")]
pub use self::config_error::ConfigError;
pub use self::{
    admission::{Batch, Inbound, Running, Ticket},
    changes::ChangeQueue,
    limits::Limits,
    outbox::{Outbox, Outgoing},
    peer::{Exchange, ExchangeError, Peer, Pending},
    session::{Direction, Handler, Handling, Side},
    transport::{Link, Transport, start},
    warnings::{OnWarning, Warnings},
};
