//! Asking the client by running a handler again with the answers.
//!
//! A question whose answer is not in the [`Journal`] is recorded and stays pending. The driver sees
//! that and drops the handler. The era's edge gets the answers, and starts a new [`Round`].

mod claim;
mod driver;
mod journal;
mod round;
mod suspension;

pub(crate) use self::{
    claim::ensure_unclaimed,
    driver::drive,
    journal::{Journal, Turn, digest},
    round::Round,
    suspension::Suspension,
};
