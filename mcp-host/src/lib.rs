//! Puts many MCP servers in front of a language model, with a person in control.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod agent;
mod builder;
mod call;
mod catalog;
mod config;
mod control;
mod error;
mod gateway;
mod host;
mod lint;
pub mod model;
mod party;
mod upstream;

pub use self::{
    agent::{Agent, Event},
    builder::HostBuilder,
    catalog::{Catalog, CatalogTool, ServerState, Status, Withheld},
    config::{Config, ConfigError, ServerConfig},
    control::{
        Decision, Difference, Finding, LockFile, Policy, Review, Sign, redact, scan_result,
        scan_tool,
    },
    error::HostError,
    host::Host,
    lint::lint,
    party::{Approval, User},
};
