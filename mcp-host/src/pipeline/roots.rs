//! Gives a caller's roots to a legacy server, which keeps those that it is given, and keeps the sessions of a daemon
//! apart where such a server could mix them up.

use std::sync::Arc;

use mcplane_core::types::{InputRequest, JsonObject, ListRootsResult, Root};
use mcplane_runtime::Latch;
use mcplane_server::Context;
use tokio::sync::OnceCell;

use super::{call::Call, resolve::Resolved, send::lease};
use crate::{
    Share,
    error::Result,
    upstream::{Lease, Sharing},
};

/// Attached to the request of a script, it has the caller asked for their roots once and not at each call.
#[derive(Default)]
pub(crate) struct RootsOfScript(OnceCell<Option<Vec<Root>>>);

impl Call<'_> {
    /// They are absent if the caller cannot be asked for any.
    pub async fn roots(&self, ctx: &Context) -> Option<Vec<Root>> {
        let ask = async || {
            let answer = self.ask_one(ctx, InputRequest::Roots(JsonObject::new()), 0).await;
            serde_json::from_value(answer.ok()?).ok().map(|list: ListRootsResult| list.roots)
        };
        match ctx.request().extension() {
            Some(RootsOfScript(known)) => known.get_or_init(ask).await.clone(),
            None => ask().await,
        }
    }
}

/// What sets a request's connection apart from the one that a daemon's sessions share.
#[derive(Default)]
pub(super) struct Separation {
    /// The JSON of its roots.
    pub roots: Option<Arc<str>>,
    pub session: Option<Latch>,
}

impl Resolved {
    pub fn is_shared_by_sessions(&self, call: &Call<'_>) -> bool {
        call.shared().is_pooled && self.part.config.share != Share::Session
    }

    /// The connection that has the caller's roots, if the server of `usual` keeps any, and that is shared no more
    /// widely than `sharing` says.
    pub async fn narrower_lease(
        &self,
        call: &Call<'_>,
        usual: Lease,
        sharing: Sharing,
    ) -> Result<Lease> {
        let Some(ctx) = call.request.ctx.filter(|_| call.request.task.is_none()) else {
            return Ok(usual);
        };
        let session = call.request.session.filter(|_| sharing == Sharing::Alone).cloned();
        let mut separation = Separation { roots: None, session };
        if usual.connection.keeps_roots() {
            let roots = call.roots(ctx).await.unwrap_or_default();
            if sharing == Sharing::Alone || !usual.connection.has_roots(&roots) {
                separation.roots = Some(mcplane_core::json::text(&roots).into());
            }
        }
        // The connection may have ended while the caller was asked.
        lease(call, self, separation).await
    }
}
