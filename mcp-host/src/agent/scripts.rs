//! Lets an agent's scripts call the host's tools.

use mcplane_code::Tools;
use mcplane_server::source::FailedCall;

use crate::Host;

pub(super) struct ToolsOfHost<'a>(pub &'a Host);

impl Tools for ToolsOfHost<'_> {
    async fn call(&self, name: &str, arguments: &str) -> Result<String, FailedCall> {
        self.0.call_with_json(name, arguments).await.map_err(|error| FailedCall {
            message: error.to_string(),
            was_refused: error.is_unsent(),
        })
    }

    async fn only_reads(&self, name: &str) -> bool {
        self.0.catalog().tool(name).is_some_and(|tool| {
            tool.tool().annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true))
        })
    }

    /// A run is cancelled by dropping it.
    fn is_cancelled(&self) -> bool {
        false
    }
}
