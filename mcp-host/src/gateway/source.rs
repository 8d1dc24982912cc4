//! Lists the catalog, and takes each request to the guard and its result back.

use std::sync::Arc;

use mcplane_client::ClientError;
use mcplane_core::{
    json::{self, RawObject},
    meta, method,
    types::{CompleteParams, JsonObject, ReadResourceResult, Resource, RpcError},
    uri_template::UriTemplate,
};
use mcplane_server::{
    Context, Error, Item, Response, Result,
    source::{Arguments, Claims, Cursor, Definition, Kind, Page, Source},
};
use mcplane_skills::method as skill_methods;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{Shortener, Tasks, Watches, caller, skills, views};
use crate::{
    HostError,
    config::Facts,
    guard::{Address, Form, Guard, Part, Request, is_page, qualified},
    upstream::Relay,
};

pub(super) struct Gateway {
    pub guard: Arc<Guard>,
    /// Its sender is dropped with the host.
    pub host_is_open: watch::Receiver<()>,
    pub watches: Arc<Watches>,
    pub tasks: Arc<Tasks>,
    pub shortener: Option<Shortener>,
}

/// The host in front will put its own `mcp__` before the name.
pub(super) fn short(name: &str) -> &str {
    name.strip_prefix("mcp__").unwrap_or(name)
}

pub(super) fn principal(ctx: &Context) -> &str {
    ctx.caller().map_or("", |caller| caller.principal())
}

pub(super) fn facts(ctx: &Context) -> Facts {
    Facts::of_caller(ctx.caller())
}

fn shows_views(ctx: &Context) -> bool {
    mcplane_apps::shows_views(ctx.request().client_capabilities())
}

/// The caller's request, as it has made it.
fn request(ctx: &Context) -> Request {
    let own = ctx.request();
    Request {
        caller: ctx.caller().cloned(),
        is_notification: own.is_notification(),
        shows_views: shows_views(ctx),
        ..Request::new(Address::Gateway, own.method(), own.params().to_owned())
    }
}

/// The error for the caller of `method`.
pub(super) fn passed_on(method: &str, error: HostError) -> Error {
    let is_of_skills = [skill_methods::GET, skill_methods::READ_DIRECTORY].contains(&method);
    let is_own = method::known(method).is_some();
    match error {
        // A code that tells a client to send its request again must not come from a call that has run.
        HostError::Client(ClientError::Rpc(mut error))
            if !matches!(
                error.code,
                RpcError::UNSUPPORTED_VERSION | RpcError::INSUFFICIENT_SCOPE
            ) && (!is_own || error.code != RpcError::METHOD_NOT_FOUND) =>
        {
            let names_uri = error.data.as_ref().is_some_and(|data| data.get("uri").is_some());
            if method == method::READ_RESOURCE
                && error.code == RpcError::INVALID_PARAMS
                && names_uri
            {
                // The server gives each era its own code for this.
                error.code = RpcError::RESOURCE_NOT_FOUND;
            }
            Error::protocol(*error)
        }
        // Its last words are for the gateway's log.
        HostError::Client(ClientError::Exited { .. }) => {
            Error::tool("The server's process ended, and the call may have run.")
        }
        HostError::Client(ClientError::Timeout(limit)) if method == method::CALL_TOOL => {
            Error::tool(format!(
                "The server did not answer within {limit:?}. The call may have run, or still be running."
            ))
        }
        // This already says which question got no answer, and why.
        HostError::Client(ClientError::Input(error)) => Error::tool(error.message),
        HostError::Io(error) => Error::internal(error),
        HostError::InvalidArguments(message) => Error::invalid_arguments(message),
        HostError::Unknown(message)
        | HostError::Refused(message)
        | HostError::BadResult(message)
            if is_of_skills =>
        {
            RpcError::invalid_params(message).into()
        }
        HostError::Unknown(message) if !is_own => {
            RpcError::new(RpcError::METHOD_NOT_FOUND, message).into()
        }
        HostError::Unknown(message) => Error::not_found(message),
        // To the caller, a method that it may not use does not exist.
        HostError::Refused(message) if !is_own => {
            let message = format!("{message}. An `allow` rule for the method lets it through");
            RpcError::new(RpcError::METHOD_NOT_FOUND, message).into()
        }
        other => Error::tool(other.to_string()),
    }
}

/// A result without what belongs to the connection that it came on.
fn respond(ctx: &Context, text: &str) -> Result<Response> {
    let mut result = RawObject::parse(text).unwrap_or_default();
    if result.text("resultType").is_none_or(|kind| kind != "task") {
        result.remove(&["resultType"]);
    }
    if result.get("_meta").is_some_and(|it| json::member(it, meta::SERVER_INFO).is_some()) {
        result.edit("_meta", |meta| meta.remove(&[meta::SERVER_INFO]));
        result.remove(if result.get("_meta") == Some("{}") { &["_meta"] } else { &[] });
    }
    if ctx.request().method() == method::READ_RESOURCE {
        // It was read with the gateway's credentials, so no shared cache may keep it.
        result.set("cacheScope", json!("private"));
    } else if ctx.request().method() == skill_methods::GET {
        result.set("cacheScope", json!("private"));
        result.get("ttlMs").is_none().then(|| result.set("ttlMs", 0));
    }
    Response::from_json(ctx.request(), result.to_string())
}

impl Gateway {
    fn form(&self, qualifies_view: bool) -> Form {
        Form { qualifies_view, hides_output: self.shortener.is_some() }
    }

    /// Whether the result of this call goes to a view, which needs all of it.
    fn is_for_a_view(&self, ctx: &Context) -> bool {
        let name = ctx.request().target().filter(|_| shows_views(ctx));
        name.and_then(|name| self.guard.relayed_tool_definition(name, true, self.form(false), &mut facts(ctx))).is_some_and(|it| {
            matches!(it.item(), Item::Tool(tool) if mcplane_apps::view_of(tool).is_some() || mcplane_apps::is_view_only(tool))
        })
    }

    /// Resources keep their URIs, which results and prompts refer to. The first server with one has it.
    /// But the URI of a view names its server, for a caller who shows views or if two servers have it.
    fn definitions(
        &self,
        at: usize,
        kind: Kind,
        shows_views: bool,
        facts: &mut Facts,
    ) -> Vec<Definition> {
        let Part { state, tools, prompts, resources, templates, views, .. } = &*self.guard.part(at);
        let is_first = |it: &Definition| {
            self.guard.lister_of(it.id()) == Some(at) && self.guard.unqualified(it.id()).is_none()
        };
        let is_qualified = |uri: &str| {
            uri.starts_with("ui://")
                && views.contains(uri)
                && (shows_views || self.guard.is_shared(at, uri))
        };
        match kind {
            Kind::Tool => tools
                .iter()
                .filter(|it| (shows_views || !it.is_view_only) && !it.ruling.denies(facts))
                .filter_map(|it| {
                    it.relayed(short(&it.name), self.form(it.views().any(is_qualified)))
                })
                .collect(),
            Kind::Prompt => prompts
                .iter()
                .filter(|it| !it.ruling.denies(facts))
                .filter_map(|it| it.definition.relayed(short(&it.name)))
                .collect(),
            Kind::Resource => resources
                .iter()
                .filter(|it| !self.guard.denies_resource(&state.name, &it.item.uri, facts))
                .filter_map(|it| match is_qualified(&it.item.uri) {
                    true => it.relayed_with(
                        &qualified(&state.name, &it.item.uri),
                        &state.name,
                        self.form(true),
                    ),
                    false => it.relayed(&it.item.uri).filter(is_first),
                })
                .collect(),
            _ => templates
                .iter()
                .filter(|it| !self.guard.denies_template(&state.name, &it.item.uri_template, facts))
                .filter_map(|it| it.relayed(&it.item.uri_template))
                .filter(is_first)
                .collect(),
        }
    }

    /// Has the guard log a request that goes no further, because the server will find no `id`.
    fn turn_away(&self, ctx: &Context, id: &str) -> Result<Option<Definition>> {
        let own = ctx.request();
        let request = match own.method() {
            method::LISTEN => Request {
                caller: ctx.caller().cloned(),
                ..Request::new(
                    Address::Gateway,
                    method::SUBSCRIBE,
                    json!({ "uri": id }).to_string(),
                )
            },
            name if name == method::COMPLETE || own.target() == Some(id) => request(ctx),
            _ => return Ok(None),
        };
        match self.guard.turn_away(&request) {
            // A server that is starting may have it later, and the rest of the subscription stands.
            _ if own.method() == method::LISTEN => Ok(None),
            HostError::InvalidArguments(message) => Err(RpcError::invalid_params(message).into()),
            error @ (HostError::Unavailable(_) | HostError::Io(_)) => {
                Err(passed_on(own.method(), error))
            }
            _ => Ok(None),
        }
    }

    /// Takes a request to the guard, and gives its result as JSON text.
    async fn send(&self, ctx: &Context, relay: Arc<Relay>) -> Result<String> {
        let can = || ctx.request().client_capabilities();
        // A task's questions get to the browser only if the gateway follows the task itself.
        let needs_pages = || !can().has_forms() && ctx.asks_in_browser();
        let may_be_task =
            ctx.request().method() == method::CALL_TOOL && can().has_tasks() && !needs_pages();
        let place = if may_be_task { self.tasks.reserve(principal(ctx)) } else { None };
        let request = Request { relay: Some(relay), keeps_task: place.is_some(), ..request(ctx) };
        if request.method.starts_with("tasks/") {
            return self.tasks.relay(&self.guard, request).await;
        }
        let passed = self.guard.request(&request).await;
        let passed = passed.map_err(|error| passed_on(&request.method, error))?;
        match place.zip(passed.task) {
            Some((place, origin)) => place.fill(origin, &passed.text),
            None => Ok(passed.text),
        }
    }

    /// Serves the request that `ctx` has.
    async fn relay(&self, ctx: &Context) -> Result<Response> {
        let (relay, inbox) = Relay::new(ctx);
        let sending = Box::pin(self.send(ctx, relay));
        let mut text = caller::attend(ctx, sending, inbox, &self.host_is_open).await?;
        if let Some(shortener) =
            self.shortener.as_ref().filter(|it| text.len() > it.most && !self.is_for_a_view(ctx))
        {
            text = shortener.apply(ctx, text).await?;
        }
        respond(ctx, &self.qualify(ctx, &text).unwrap_or(text))
    }

    /// The result with the caller's URIs, if the caller has used one that names its server.
    fn qualify(&self, ctx: &Context, text: &str) -> Option<String> {
        let method = ctx.request().method();
        [method::READ_RESOURCE, skill_methods::GET, skill_methods::READ_DIRECTORY]
            .contains(&method)
            .then_some(())?;
        let uri = json::string(json::member(ctx.request().params(), "uri")?)?;
        let (at, own) = self.guard.unqualified(&uri)?;
        let (part, mut result) = (self.guard.part(at), serde_json::from_str::<Value>(text).ok()?);
        match method {
            skill_methods::GET => skills::qualify(&part.state.name, result.get_mut("skill")?),
            skill_methods::READ_DIRECTORY => skills::qualify(&part.state.name, &mut result),
            _ => {
                let mut read: ReadResourceResult = serde_json::from_value(result).ok()?;
                for contents in read.contents.iter_mut().filter(|it| it.uri == own) {
                    contents.uri = uri.to_string();
                }
                let pages = read
                    .contents
                    .iter_mut()
                    .filter(|it| part.views.contains(&own) && is_page(it.mime_type.as_deref()));
                pages.for_each(|page| views::add_names(page, &part));
                result = json!(read);
            }
        }
        Some(result.to_string())
    }
}

impl Source for Gateway {
    fn claims(&self) -> Claims {
        Claims::new("gateway")
            .tools(["*"])
            .prompts(["*"])
            .resources(["*"])
            .methods(["*"])
            .completions()
    }

    /// A page has whole servers, and its position is the place of the first.
    async fn list(&self, ctx: &Context, kind: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        let (mut page, mut facts) = (Page::default(), facts(ctx));
        for at in cursor.parse()?.unwrap_or(0)..self.guard.server_count() {
            if page.items.len() >= cursor.limit() {
                return Ok(page.next(at));
            }
            page.items.extend(self.definitions(at, kind, shows_views(ctx), &mut facts));
        }
        Ok(page)
    }

    fn tools_tag(&self, ctx: &Context) -> Option<String> {
        Some(format!("{} {}", shows_views(ctx), self.guard.tools_tag(ctx.caller())))
    }

    async fn find(&self, ctx: &Context, kind: Kind, id: &str) -> Result<Option<Definition>> {
        let found = match kind {
            Kind::Tool => self.guard.relayed_tool_definition(
                id,
                shows_views(ctx),
                self.form(false),
                &mut facts(ctx),
            ),
            Kind::Prompt => self.guard.relayed_prompt_definition(id, &mut facts(ctx)),
            _ => self
                .guard
                .lister_of(id)
                .map(|at| self.guard.part(at))
                .filter(|part| !self.guard.denies_template(&part.state.name, id, &mut facts(ctx)))
                .and_then(|part| part.listed(id)),
        };
        match found.filter(|_| ctx.request().arguments().starts_with('{')) {
            None => self.turn_away(ctx, id),
            found => Ok(found),
        }
    }

    async fn find_resource(&self, ctx: &Context, uri: &str) -> Result<Option<Definition>> {
        let Some(at) = self.guard.server_of(principal(ctx), uri) else {
            return self.turn_away(ctx, uri);
        };
        let (part, own) = (self.guard.part(at), self.guard.unqualified(uri).map(|(_, own)| own));
        if self.guard.denies_resource(&part.state.name, own.as_deref().unwrap_or(uri), &facts(ctx))
        {
            return self.turn_away(ctx, uri);
        }
        let fits = |template: &&str| {
            uri.starts_with(template.split('{').next().unwrap_or_default())
                && UriTemplate::parse(template).is_ok_and(|it| it.matches(uri).is_some())
        };
        let template =
            || part.listed(part.templates.iter().map(|it| &*it.item.uri_template).find(fits)?);
        Ok(part.listed(uri).or_else(template).or_else(|| Some(Resource::new(uri, uri).into())))
    }

    async fn call_tool(&self, ctx: Context, _: &str, _: Arguments) -> Result<Response> {
        self.relay(&ctx).await
    }

    async fn get_prompt(&self, ctx: Context, _: &str, _: Arguments) -> Result<Response> {
        self.relay(&ctx).await
    }

    async fn read_resource(&self, ctx: Context, _: &str) -> Result<Response> {
        self.relay(&ctx).await
    }

    async fn complete(&self, ctx: Context, _: CompleteParams) -> Result<Response> {
        self.relay(&ctx).await
    }

    async fn call_method(&self, ctx: Context) -> Result<Response> {
        let uri =
            json::member(ctx.request().params(), "uri").and_then(json::string).unwrap_or_default();
        match ctx.request().method() {
            skill_methods::LIST => skills::list(&self.guard, &ctx).await,
            // The guard logs one that no server has.
            skill_methods::GET | skill_methods::READ_DIRECTORY
                if self.guard.server_of(principal(&ctx), &uri).is_some()
                    && !ctx.can_see_resource(&uri).await =>
            {
                Err(RpcError::invalid_params(format!("there is no resource {}", json::quote(&uri)))
                    .into())
            }
            _ => self.relay(&ctx).await,
        }
    }

    async fn watch(&self, ctx: &Context, uri: &str) -> Result<bool> {
        self.watches.watch(ctx, uri).await
    }

    fn instructions(&self, _: Option<&mcplane_server::Caller>) -> Option<String> {
        Some(self.guard.catalog().instructions()).filter(|text| !text.is_empty())
    }

    fn extensions(&self) -> JsonObject {
        let mut all = JsonObject::from_iter(
            skills::settings(&self.guard).map(|it| (mcplane_skills::EXTENSION.to_owned(), it)),
        );
        for (id, settings) in self.guard.catalog().parts().iter().flat_map(|part| &part.extensions)
        {
            all.entry(id).or_insert_with(|| settings.clone());
        }
        all
    }

    fn is_ready(&self) -> bool {
        !self.guard.is_starting()
    }
}
