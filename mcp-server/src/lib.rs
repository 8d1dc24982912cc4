//! The server side of the Model Context Protocol.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

#[cfg(feature = "auth")]
pub mod auth;
mod builder;
#[cfg(feature = "http")]
mod bus;
mod caller;
mod catalog;
mod connection;
mod context;
mod era;
mod error;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(feature = "http")]
mod headers;
#[cfg(feature = "http")]
mod http;
mod hub;
mod methods;
pub mod middleware;
mod random;
mod registry;
mod replay;
#[cfg(feature = "http")]
mod replica;
mod request;
mod response;
mod route;
mod runners;
mod schema;
mod seal;
mod serve;
mod server;
mod shared;
mod state;
mod stdio;
mod store;
mod tasks;

pub use self::{
    builder::ServerBuilder,
    caller::Caller,
    context::{Answer, Asking, Committed, Context, Form, MayAsk, Question},
    error::{BuildError, ContextError, Error, Result},
    request::Request,
    response::Response,
    route::{
        IntoPromptResult, IntoResourceResult, IntoToolResult, Item, Json, Message, Route, Router,
    },
    serve::ServeError,
    server::Server,
    stdio::guard_stdio,
    store::{MemoryStore, Store},
};
#[cfg(feature = "http")]
pub use self::{
    bus::{Bus, MemoryBus},
    http::{HttpBody, HttpService},
};

/// What the macros' expansions use.
#[doc(hidden)]
pub mod expansion {
    pub use crate::{
        context::{Choice, FormField},
        route::expansion::*,
    };
}

/// What the host and the command share with the server. It is no part of the API.
#[doc(hidden)]
pub mod internal {
    pub use crate::{
        request::keep_over_rounds,
        schema::{Checker, nearest, report},
    };
}
