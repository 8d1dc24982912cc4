//! A router as a source, and a source as a part of a router.
//!
//! `Router::wrap` puts a router in a catalog of its own, which the wrapper sees as one source. When a wrapper
//! passes a request on, or a prompt embeds a resource, the server makes a child request for the new name. The
//! child passes the same checks as a client's request, and shares its parent's answers and commit.

use std::{
    fmt,
    sync::{Arc, Once},
};

use mcplane_core::{
    method,
    types::{CompleteParams, JsonObject},
};
use mcplane_runtime::task::BoxFuture;
use serde_json::json;

use super::{Arguments, Claims, Cursor, Definition, Kind, Page, Source};
use crate::{
    Caller, Context, Request, Response, Result,
    asking::{Apart, Round, apart, nested},
    catalog::Catalog,
    dispatch,
    middleware::{Layers, through},
    response::Outcome,
};

/// The routes and sources of a [`Router`](crate::Router), as one [`Source`] for another to wrap.
/// [`Router::wrap`](crate::Router::wrap) makes it.
///
/// A request that you pass to it is served as if the client had made it. The server's visibility
/// rules, the scopes and the router's own middleware all see the name that you pass. The server's
/// middleware does not: it has run already, on the request as the client sent it.
#[derive(Clone)]
pub struct Mounted {
    pub(crate) catalog: Arc<Catalog>,
    /// The type of the source that wraps it.
    pub(crate) wrapper: &'static str,
    /// Whether one of its routes has a visibility rule of its own.
    pub(crate) has_rules: bool,
}

/// The request by which the tool or prompt `name` serves a part of that of `ctx`.
fn named_part(ctx: &Context, method: &'static str, name: &str, arguments: &Arguments) -> Request {
    ctx.round.part(method, &[("name", &json!(name).to_string()), ("arguments", arguments.raw())])
}

impl Mounted {
    /// Passes a call on to the tool that its arguments have named. The server's middleware has not seen that tool,
    /// and may guard it, so unlike `call_tool` this passes it again.
    #[doc(hidden)]
    pub async fn call_named(
        &self,
        ctx: Context,
        name: &str,
        arguments: Arguments,
    ) -> Result<Response> {
        let call = named_part(&ctx, method::CALL_TOOL, name, &arguments);
        nested(&ctx.round, call, |round| self.call_behind_middleware(round)).await.map(Response)
    }

    async fn call_behind_middleware(&self, round: Arc<Round>) -> Result<Outcome> {
        let catalog = self.catalog.clone();
        let end = |round| async move { dispatch::call_tool(&catalog, &round).await };
        through(round.shared().layers.clone(), &round, end).await
    }

    /// Makes one of a handler's many calls, and gives the JSON text of its result. Unlike `call_tool`, it
    /// passes the server's middleware too.
    #[doc(hidden)]
    pub async fn call_apart(
        &self,
        ctx: &Context,
        name: &str,
        arguments: &str,
    ) -> Result<String, FailedCall> {
        let (mut request, marker) = (ctx.request().call_apart(name, arguments), Apart::default());
        request.insert(marker.clone());
        let serve = |round| self.call_behind_middleware(round);
        let mask = ctx.round.shared().mask(ctx.request().is_http());
        let message = match apart(&ctx.round, request, serve).await {
            Ok(Outcome::Json(json)) => return Ok(json.text),
            Ok(Outcome::Tool { result, .. }) => return Ok(mcplane_core::json::text(&result)),
            Ok(_) => "The tool gave no result.".to_owned(),
            Err(error) => error.for_request(mask).message,
        };
        Err(FailedCall { message, was_refused: !marker.may_have_acted() })
    }
}

/// Why one of a handler's many calls has no result.
#[doc(hidden)]
#[derive(Debug)]
pub struct FailedCall {
    /// What the caller would have been told.
    pub message: String,
    /// Whether it ended before its tool could act.
    pub was_refused: bool,
}

impl Source for Mounted {
    fn claims(&self) -> Claims {
        Claims { name: self.wrapper.into(), ..self.catalog.claims() }
    }

    async fn list(&self, ctx: &Context, kind: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        dispatch::list::page(&self.catalog, &ctx.round, kind, &cursor).await
    }

    async fn find(&self, ctx: &Context, kind: Kind, id: &str) -> Result<Option<Definition>> {
        Ok(self.catalog.find(&ctx.round, kind, id).await?.map(|found| found.definition().clone()))
    }

    /// There is none where a visibility rule applies, since that may look at any part of a request.
    fn tools_tag(&self, ctx: &Context) -> Option<String> {
        if self.has_rules || ctx.round.shared().visibility.is_some() {
            return None;
        }
        let sources = self.catalog.sources().filter(|it| it.claims.has(Kind::Tool));
        let tags: Vec<_> = sources.map(|it| it.source.tools_tag(ctx)).collect::<Option<_>>()?;
        Some(json!([tags, ctx.caller().map(|it| it.scopes()), ctx.request().is_http()]).to_string())
    }

    async fn find_resource(&self, ctx: &Context, uri: &str) -> Result<Option<Definition>> {
        Source::find(self, ctx, Kind::Resource, uri).await
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        let serve = |round| async move { dispatch::call_tool(&self.catalog, &round).await };
        nested(&ctx.round, named_part(&ctx, method::CALL_TOOL, name, &arguments), serve)
            .await
            .map(Response)
    }

    async fn get_prompt(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        let serve = |round| async move { dispatch::get_prompt(&self.catalog, &round).await };
        nested(&ctx.round, named_part(&ctx, method::GET_PROMPT, name, &arguments), serve)
            .await
            .map(Response)
    }

    async fn read_resource(&self, ctx: Context, uri: &str) -> Result<Response> {
        dispatch::read_within(&self.catalog, &ctx.round, uri).await.map(Response)
    }

    async fn complete(&self, ctx: Context, params: CompleteParams) -> Result<Response> {
        let [reference, argument, context] =
            [json!(params.reference), json!(params.argument), json!(params.context)]
                .map(|it| it.to_string());
        let members = [("ref", &*reference), ("argument", &argument), ("context", &context)];
        dispatch::complete(&self.catalog, &ctx.round.redirect(method::COMPLETE, &members))
            .await
            .map(Response)
    }

    async fn watch(&self, ctx: &Context, uri: &str) -> Result<bool> {
        dispatch::may_watch(&self.catalog, &ctx.round, uri).await
    }

    async fn call_method(&self, ctx: Context) -> Result<Response> {
        dispatch::source_method(&self.catalog, &ctx.round).await.map(Response)
    }

    fn instructions(&self, caller: Option<&Caller>) -> Option<String> {
        self.catalog.instructions(None, caller)
    }

    fn extensions(&self) -> JsonObject {
        self.catalog.extensions()
    }

    fn is_ready(&self) -> bool {
        self.catalog.is_ready()
    }
}

impl fmt::Debug for Mounted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mounted").finish_non_exhaustive()
    }
}

type Work<T> = BoxFuture<'static, Result<T>>;

/// [`Source`] in the form that a catalog can hold. The futures own all that they use, since one that
/// pauses outlives its request.
pub(crate) trait DynSource: Send + Sync {
    fn claims(&self) -> Claims;
    fn list(self: Arc<Self>, ctx: Context, kind: Kind, cursor: Cursor) -> Work<Page<Definition>>;
    fn find(self: Arc<Self>, ctx: Context, kind: Kind, id: String) -> Work<Option<Definition>>;
    fn call_tool(
        self: Arc<Self>,
        ctx: Context,
        name: String,
        arguments: Arguments,
    ) -> Work<Response>;
    fn get_prompt(
        self: Arc<Self>,
        ctx: Context,
        name: String,
        arguments: Arguments,
    ) -> Work<Response>;
    fn read_resource(self: Arc<Self>, ctx: Context, uri: String) -> Work<Response>;
    fn complete(self: Arc<Self>, ctx: Context, params: CompleteParams) -> Work<Response>;
    fn watch(self: Arc<Self>, ctx: Context, uri: String) -> Work<bool>;
    fn call_method(self: Arc<Self>, ctx: Context) -> Work<Response>;
    fn tools_tag(&self, ctx: &Context) -> Option<String>;
    fn instructions(&self, caller: Option<&Caller>) -> Option<String>;
    fn extensions(&self) -> JsonObject;
    fn is_ready(&self) -> bool;
}

impl<S: Source> DynSource for S {
    fn claims(&self) -> Claims {
        Source::claims(self)
    }

    fn list(self: Arc<Self>, ctx: Context, kind: Kind, cursor: Cursor) -> Work<Page<Definition>> {
        Box::pin(async move { Source::list(&*self, &ctx, kind, cursor).await })
    }

    fn find(self: Arc<Self>, ctx: Context, kind: Kind, id: String) -> Work<Option<Definition>> {
        Box::pin(async move {
            match kind {
                Kind::Resource => Source::find_resource(&*self, &ctx, &id).await,
                _ => Ok(Source::find(&*self, &ctx, kind, &id)
                    .await?
                    .filter(|it| it.item().kind() == kind)),
            }
        })
    }

    fn call_tool(
        self: Arc<Self>,
        ctx: Context,
        name: String,
        arguments: Arguments,
    ) -> Work<Response> {
        Box::pin(async move { Source::call_tool(&*self, ctx, &name, arguments).await })
    }

    fn get_prompt(
        self: Arc<Self>,
        ctx: Context,
        name: String,
        arguments: Arguments,
    ) -> Work<Response> {
        Box::pin(async move { Source::get_prompt(&*self, ctx, &name, arguments).await })
    }

    fn read_resource(self: Arc<Self>, ctx: Context, uri: String) -> Work<Response> {
        Box::pin(async move { Source::read_resource(&*self, ctx, &uri).await })
    }

    fn complete(self: Arc<Self>, ctx: Context, params: CompleteParams) -> Work<Response> {
        Box::pin(async move { Source::complete(&*self, ctx, params).await })
    }

    fn watch(self: Arc<Self>, ctx: Context, uri: String) -> Work<bool> {
        Box::pin(async move { Source::watch(&*self, &ctx, &uri).await })
    }

    fn call_method(self: Arc<Self>, ctx: Context) -> Work<Response> {
        Box::pin(async move { Source::call_method(&*self, ctx).await })
    }

    fn tools_tag(&self, ctx: &Context) -> Option<String> {
        Source::tools_tag(self, ctx)
    }

    fn instructions(&self, caller: Option<&Caller>) -> Option<String> {
        Source::instructions(self, caller)
    }

    fn extensions(&self) -> JsonObject {
        Source::extensions(self)
    }

    fn is_ready(&self) -> bool {
        Source::is_ready(self)
    }
}

/// A source that has been mounted, with what the routers around it have added.
pub(crate) struct SourceEntry {
    source: Arc<dyn DynSource>,
    /// Its claims, as clients know the names.
    pub claims: Claims,
    /// What `nest` has put before the names of its tools and prompts.
    pub prefix: String,
    pub layers: Layers,
    pub scopes: Vec<String>,
    /// Its place in the lists, among the templates and the other sources.
    pub serial: u64,
    /// Keeps a source that lists what it has not claimed from filling the log.
    pub warning: Once,
}

impl SourceEntry {
    pub fn new(
        source: Arc<dyn DynSource>,
        prefix: String,
        layers: Layers,
        scopes: Vec<String>,
    ) -> Self {
        let claims = source.claims().prefixed(&prefix);
        Self { source, claims, prefix, layers, scopes, serial: 0, warning: Once::new() }
    }

    pub fn source(&self) -> Arc<dyn DynSource> {
        self.source.clone()
    }

    /// What the source itself calls the item that clients call `id`.
    pub fn own_id(&self, kind: Kind, id: &str) -> String {
        id.strip_prefix(&self.prefix).filter(|_| kind.has_name()).unwrap_or(id).to_owned()
    }
}
