//! Authorization.

mod client;
mod issuer;
mod real;
mod server;
mod tokens;
