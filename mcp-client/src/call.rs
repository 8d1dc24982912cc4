//! A request that can be adjusted before it is awaited.

use std::{fmt, time::Duration};

use mcplane_core::{jsonrpc::Payload, types::Progress};
use mcplane_runtime::task::BoxFuture;
use serde_json::{Value, json};

use crate::{Client, connection::Options, error::Result, inbox::Tracker};

/// A request that is sent when it is awaited. Dropping its future cancels it.
#[must_use = "a request is sent only when it is awaited"]
pub struct Call<T> {
    client: Client,
    method: std::borrow::Cow<'static, str>,
    params: Result<String>,
    options: Options,
    decode: fn(&str, &Payload) -> Result<T>,
}

impl<T> Call<T> {
    pub(crate) fn new(
        client: &Client,
        method: impl Into<std::borrow::Cow<'static, str>>,
        params: Result<String>,
        decode: fn(&str, &Payload) -> Result<T>,
    ) -> Self {
        Self {
            client: client.clone(),
            method: method.into(),
            params,
            options: Options::default(),
            decode,
        }
    }

    /// Gives up after this long without a sign of life, in place of the client's timeout.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.options.timeout = Some(timeout);
        self
    }

    /// Asks for progress. Each report restarts the timeout. `report` must not block.
    pub fn on_progress(mut self, report: impl FnMut(Progress) + Send + 'static) -> Self {
        self.options.tracker = Some(Tracker::new(Box::new(report)));
        self
    }

    /// Adds a member to the request's `_meta`.
    pub fn meta(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.options.meta.push(format!("{}:{}", json!(key), value.into()));
        self
    }
}

impl<T: 'static> IntoFuture for Call<T> {
    type Output = Result<T>;
    type IntoFuture = BoxFuture<'static, Result<T>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self { client, method, params, options, decode } = self;
        Box::pin(
            async move { decode(&method, &client.0.request(&method, &params?, &options).await?) },
        )
    }
}

impl<T> fmt::Debug for Call<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Call").field("method", &self.method).finish_non_exhaustive()
    }
}
