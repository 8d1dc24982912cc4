//! Compiles and runs every Rust block of the manual.

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/asking.md")]
mod asking {}
#[doc = include_str!("../../docs/authorization.md")]
mod authorization {}

#[doc = include_str!("../../docs/client.md")]
mod client {}

#[doc = include_str!("../../docs/http.md")]
mod http {}

#[doc = include_str!("../../docs/limits.md")]
mod limits {}

#[doc = include_str!("../../docs/resources.md")]
mod resources {}

#[doc = include_str!("../../docs/servers.md")]
mod servers {}

#[doc = include_str!("../../docs/tasks.md")]
mod tasks {}

#[doc = include_str!("../../docs/testing.md")]
mod testing {}

#[doc = include_str!("../../docs/tools.md")]
mod tools {}
#[doc = include_str!("../../docs/control.md")]
mod control {}
#[doc = include_str!("../../docs/host.md")]
mod host {}
#[doc = include_str!("../../docs/models.md")]
mod models {}
