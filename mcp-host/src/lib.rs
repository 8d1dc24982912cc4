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
mod names;
mod party;
mod policy;
mod redact;
mod relay;
mod upstream;

pub use self::{
    agent::{Agent, Event},
    builder::HostBuilder,
    catalog::{Catalog, CatalogTool, ServerState, Status, Withheld},
    config::{Config, ServerConfig},
    control::{Difference, Finding, Kind, LockFile, Review, Sign, scan_result, scan_tool},
    error::{ConfigError, HostError},
    host::Host,
    lint::lint,
    party::{Approval, User},
    policy::{Decision, Policy},
    redact::redact,
};
