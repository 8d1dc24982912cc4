//! What a client's builder has been told.

use std::{sync::Arc, time::Duration};

use mcplane_core::types::{Implementation, LogLevel};
use mcplane_runtime::{Direction, Limits};

use crate::handler::Answerer;

pub(crate) type OnWire = Arc<dyn Fn(Direction, &str) + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Settings {
    pub info: Implementation,
    pub handler: Arc<dyn Answerer>,
    pub revision: Option<mcplane_core::Revision>,
    pub log_level: Option<LogLevel>,
    pub limits: Limits,
    pub timeout: Duration,
    pub max_time: Duration,
    pub connect_timeout: Duration,
    pub probe_timeout: Duration,
    pub follows_tasks: bool,
    pub on_wire: Option<OnWire>,
}
