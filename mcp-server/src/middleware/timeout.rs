//! A bound on the time that a request may take.

use std::time::Duration;

use super::{Middleware, Next};
use crate::{Error, Request, Response, Result};

/// Drops a handler that runs too long, and answers with an error.
///
/// One that has committed runs on, though its caller gets the error.
#[derive(Clone, Copy, Debug)]
pub struct Timeout(Duration);

impl Timeout {
    /// Gives each round of a request `limit`.
    pub fn new(limit: Duration) -> Self {
        Self(limit)
    }
}

impl Middleware for Timeout {
    async fn call(&self, request: Request, next: Next) -> Result<Response> {
        tokio::time::timeout(self.0, next.run(request)).await.unwrap_or_else(|_| {
            Err(Error::tool(format!(
                "Timed out after {:?}. If the call changes something, check whether it did before \
                 trying again.",
                self.0
            )))
        })
    }
}
