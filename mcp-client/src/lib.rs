//! The client side of the Model Context Protocol.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod builder;
mod call;
mod child;
mod client;
mod connection;
mod decode;
mod era;
mod error;
mod handler;
mod inbox;
mod listing;
mod subscription;

pub use self::{
    builder::ClientBuilder, call::Call, child::Command, client::Client, error::ClientError,
    handler::Handler, listing::Listing, subscription::Subscription,
};
