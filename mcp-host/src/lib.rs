//! Puts many MCP servers in front of a language model, with a person in control.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod agent;
mod builder;
mod config;
mod error;
mod gateway;
mod guard;
mod host;
mod reload;
mod results;
mod upstream;

pub use mcplane_model::Violation;
pub use mcplane_support::{ConfigError, secrets::redact};

pub use self::{
    agent::{Agent, Event},
    builder::HostBuilder,
    config::{Config, Decision, Policy, Rate, Rule, Sandbox, ServerConfig},
    error::HostError,
    guard::{
        Approval, Catalog, CatalogTool, Code, Difference, Explanation, Finding, Kind, LockFile,
        Problem, Review, ServerState, Severity, Sign, User, Watch, Withheld, breaking_changes,
        decisions_once_pinned, lint, pinned_lists, problems, scan_result, scan_tool,
    },
    host::{Host, LoadedSkill},
    upstream::Status,
};
