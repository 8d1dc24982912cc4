//! Lists the catalog, and takes each request to the pipeline and its result back.

use std::sync::Arc;

use mcplane_core::{
    json::{self, RawObject},
    meta, method,
    types::{CompleteParams, JsonObject, ReadResourceResult, Resource, RpcError, Tool},
    uri_template::UriTemplate,
};
use mcplane_server::{
    Caller, Context, Response, Result,
    source::{Arguments, Claims, Cursor, Definition, Kind, Page, Source},
};
use mcplane_skills::method as skill_methods;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::{
    Shortener, Tasks, Watches, connect, errors::passed_on, listing::Listing, skills, status, views,
};
use crate::{
    HostError, Status,
    catalog::{Form, LiveCatalog, Part, Space, Unrouted, template_start},
    pins::views::is_page,
    pipeline::{Address, Pipeline, Request, SERVER_KEY, shown_target, shown_tool},
    policy::Facts,
    upstream::ListKind,
};

pub(super) struct Gateway {
    pub pipeline: Arc<Pipeline>,
    pub watches: Arc<Watches>,
    pub tasks: Arc<Tasks>,
    pub shortener: Option<Shortener>,
    pub has_scripts: bool,
    /// It is told when a task or a result has been kept, which will have to be forgotten.
    pub has_kept: Arc<Notify>,
}

pub(super) fn principal(ctx: &Context) -> &str {
    ctx.caller().map_or("", Caller::principal)
}

fn facts(ctx: &Context) -> Facts {
    Facts::of_caller(ctx.caller())
}

fn shows_views(ctx: &Context) -> bool {
    mcplane_apps::shows_views(ctx.request().client_capabilities())
}

/// The caller's request, as it has made it.
fn request(ctx: &Context) -> Request<'_> {
    let own = ctx.request();
    Request {
        caller: ctx.caller(),
        session: own.session(),
        ctx: Some(ctx),
        shows_views: shows_views(ctx),
        ..Request::new(Address::Gateway, own.method(), own.params())
    }
}

/// A result without what belongs to the connection that it came on.
fn respond(ctx: &Context, text: &str) -> Result<Response> {
    let mut result = RawObject::parse(text).unwrap_or_default();
    if result.text("resultType").is_none_or(|kind| kind != "task") {
        result.remove(&["resultType"]);
    }
    let mut has_named_server = false;
    result.edit("_meta", |meta| {
        has_named_server = meta.iter().any(|(name, _)| name == meta::SERVER_INFO);
        meta.remove(&[meta::SERVER_INFO]);
    });
    if has_named_server && result.get("_meta") == Some("{}") {
        result.remove(&["_meta"]);
    }
    let method = ctx.request().method();
    if method == method::READ_RESOURCE || method == skill_methods::GET {
        // It was read with the gateway's credentials, so no shared cache may keep it.
        result.set("cacheScope", json!("private"));
    }
    if method == skill_methods::GET && result.get("ttlMs").is_none() {
        result.set("ttlMs", 0);
    }
    Ok(Response::from_members(ctx.request(), &result))
}

impl Gateway {
    /// The catalog, once it shows nothing that `caller` could have from another principal's calls.
    fn catalog(&self, caller: Option<&Caller>) -> &LiveCatalog {
        self.pipeline.servers.meet(caller);
        &self.pipeline.servers.catalog
    }

    /// Whether `tool` is of no listed server, where some server may be waiting for someone's account.
    fn may_await_account(&self, tool: &str) -> bool {
        let servers = &self.pipeline.servers;
        servers.shared.accounts.as_ref().is_some_and(|it| it.are_used())
            && shown_tool(&servers.catalog, Address::Gateway, tool, false).is_none()
    }

    /// Whether the result of this call goes to a view, which needs all of it.
    fn is_for_a_view(&self, ctx: &Context) -> bool {
        let name = ctx.request().target().filter(|_| shows_views(ctx));
        let found = name
            .and_then(|name| shown_tool(self.catalog(ctx.caller()), Address::Gateway, name, true));
        found.is_some_and(|(_, tool)| {
            tool.is_view_only || mcplane_apps::view_of(&tool.definition.item).is_some()
        })
    }

    /// The server and the own URI of a resource. A request may name the server itself.
    fn route(&self, ctx: &Context, uri: &str) -> Result<(Arc<Part>, String), Unrouted> {
        let (catalog, mut uris) = (self.catalog(ctx.caller()), self.pipeline.uris(ctx.caller()));
        let chosen = ctx.request().meta(SERVER_KEY).filter(|_| uris.unqualified(uri).is_none());
        match chosen.as_ref().and_then(Value::as_str) {
            Some(server) => {
                Ok((catalog.server(server).map_err(|_| Unrouted::Nobody)?, uri.to_owned()))
            }
            None => uris.route(uri),
        }
    }

    /// Waits for the servers that are starting, unless it is known whose `uri` is.
    async fn await_owner(&self, ctx: &Context, uri: &str) {
        let is_known = |(part, own): (Arc<Part>, String)| {
            own != uri
                || part.uris.contains_key(uri)
                || part.views.contains(uri)
                || part.template_starts.iter().any(|start| uri.starts_with(start))
        };
        if self.pipeline.servers.catalog.is_starting() && !self.route(ctx, uri).is_ok_and(is_known)
        {
            Box::pin(self.pipeline.servers.pinned_started()).await;
        }
    }

    /// Has the pipeline log a request that goes no further, because the server will find no `id`.
    async fn turn_away(&self, ctx: &Context, id: &str) -> Result<Option<Definition>> {
        let (own, params) = (ctx.request(), json!({ "uri": id }).to_string());
        let request = match own.method() {
            method::LISTEN => {
                Request { method: method::SUBSCRIBE, params: &params, ..request(ctx) }
            }
            name if name == method::COMPLETE || own.target() == Some(id) => request(ctx),
            _ => return Ok(None),
        };
        match Box::pin(self.pipeline.turn_away(&request)).await {
            // A server that is starting may have it later, and the rest of the subscription stands.
            _ if own.method() == method::LISTEN => Ok(None),
            HostError::InvalidArguments(message) => Err(RpcError::invalid_params(message).into()),
            error @ (HostError::Unavailable(_) | HostError::Io(_)) => {
                Err(passed_on(own.method(), error))
            }
            _ => Ok(None),
        }
    }

    /// Takes a request to the pipeline, and gives its result as JSON text.
    async fn send(&self, ctx: &Context) -> Result<String> {
        let (can, method) = (ctx.request().client_capabilities(), ctx.request().method());
        if method.starts_with("tasks/") {
            return Box::pin(self.tasks.relay(&self.pipeline, request(ctx))).await;
        }
        // A task's questions get to the browser only if the gateway follows the task itself.
        let needs_pages = || !can.has_forms() && ctx.asks_in_browser();
        let may_be_task = method == method::CALL_TOOL && can.has_tasks() && !needs_pages();
        let place = if may_be_task { self.tasks.reserve(principal(ctx)) } else { None };
        let request = Request { keeps_task: place.is_some(), ..request(ctx) };
        let passed = self.pipeline.request(&request).await.map_err(|error| {
            if error.is_unsent() {
                ctx.request().note_refusal();
            }
            passed_on(method, error)
        })?;
        match place.zip(passed.task) {
            Some((place, origin)) => {
                self.has_kept.notify_one();
                place.fill(origin, &passed.text)
            }
            None => Ok(passed.text),
        }
    }

    /// Serves the request that `ctx` has.
    async fn relay(&self, ctx: &Context) -> Result<Response> {
        let mut text = Box::pin(self.send(ctx)).await?;
        if let Some(shortener) = self.shortener.as_ref().filter(|it| text.len() > it.most)
            && !ctx.request().is_apart()
            && !self.is_for_a_view(ctx)
        {
            text = Box::pin(shortener.apply(ctx.request(), text)).await?;
        }
        respond(ctx, &self.qualify(ctx, &text).unwrap_or(text))
    }

    /// The result with the caller's URIs, if the caller has used one that names its server.
    fn qualify(&self, ctx: &Context, text: &str) -> Option<String> {
        let method = ctx.request().method();
        if ![method::READ_RESOURCE, skill_methods::GET, skill_methods::READ_DIRECTORY]
            .contains(&method)
        {
            return None;
        }
        let uri = json::string(json::member(ctx.request().params(), "uri")?)?;
        let (part, own) = self.pipeline.uris(ctx.caller()).unqualified(&uri)?;
        let mut result: Value = json::decode(&json::quote_inexact_numbers(text)).ok()?;
        match method {
            skill_methods::GET => skills::qualify(part.name(), result.get_mut("skill")?),
            skill_methods::READ_DIRECTORY => skills::qualify(part.name(), &mut result),
            _ => {
                let mut read: ReadResourceResult = serde_json::from_value(result).ok()?;
                for contents in &mut read.contents {
                    if part.views.contains(&own) && is_page(contents.mime_type.as_deref()) {
                        views::add_names(contents, &part);
                    }
                    if contents.uri == own {
                        contents.uri = uri.to_string();
                    }
                }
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

    /// A page has whole servers, and its position is the id of the first.
    async fn list(&self, ctx: &Context, kind: Kind, cursor: Cursor) -> Result<Page<Definition>> {
        let (catalog, first) = (self.catalog(ctx.caller()), cursor.parse()?.unwrap_or(0));
        if first == 0 {
            let list = match kind {
                Kind::Tool => ListKind::Tools,
                Kind::Prompt => ListKind::Prompts,
                _ => ListKind::Resources,
            };
            if kind == Kind::Tool {
                Box::pin(connect::list_with_accounts(&self.pipeline.servers, ctx)).await;
            }
            self.pipeline.servers.settled(list).await;
        }
        let mut listing = Listing {
            uris: self.pipeline.uris(ctx.caller()),
            shows_views: shows_views(ctx),
            // A search lists them within a call, and a script gets whole results.
            hides_output: self.shortener.is_some()
                && !(self.has_scripts && ctx.request().method() == method::CALL_TOOL),
        };
        let is_remote_stranger =
            ctx.request().is_http() && self.pipeline.servers.shared.accounts.is_none();
        let mut page = Page::default();
        for part in catalog.snapshot().parts().iter().skip(first) {
            if page.items.len() >= cursor.limit() {
                return Ok(page.next(part.id.0));
            }
            // Where nobody can connect an account, it has been listed with the login of the gateway's own user.
            if !(part.config.has_account && is_remote_stranger) {
                page.items.extend(listing.definitions(part, kind));
            }
        }
        if kind == Kind::Tool {
            page.items.extend(connect::definition(&self.pipeline.servers));
        }
        Ok(page)
    }

    fn tools_tag(&self, ctx: &Context) -> Option<String> {
        let catalog = self.catalog(ctx.caller());
        let caller = ctx.caller().filter(|_| catalog.rules().has_conditions());
        let rights = caller.map(|it| (it.subject(), it.scopes(), it.claims()));
        Some(json!([shows_views(ctx), catalog.versions(), rights]).to_string())
    }

    async fn find(&self, ctx: &Context, kind: Kind, id: &str) -> Result<Option<Definition>> {
        let (catalog, mut facts) = (self.catalog(ctx.caller()), facts(ctx));
        if kind == Kind::Tool && self.may_await_account(id) {
            if id == connect::NAME {
                return Ok(Some(
                    connect::definition(&self.pipeline.servers)
                        .unwrap_or_else(|| Tool::named(id).into()),
                ));
            }
            Box::pin(connect::list_with_accounts(&self.pipeline.servers, ctx)).await;
        }
        let found = match kind {
            Kind::Tool => shown_tool(catalog, Address::Gateway, id, shows_views(ctx)).and_then(
                |(part, tool)| {
                    let form =
                        Form { qualifies_view: false, hides_output: self.shortener.is_some() };
                    let is_listed =
                        (shows_views(ctx) || !tool.is_view_only) && tool.is_listed(&mut facts);
                    is_listed.then(|| tool.listed.relayed_with(id, part.name(), form))?
                },
            ),
            Kind::Prompt => {
                shown_target(catalog, Address::Gateway, Space::Prompt, id, |part| &part.prompts)
                    .filter(|(_, prompt)| prompt.is_listed(&mut facts))
                    .and_then(|(_, prompt)| prompt.definition.relayed(id))
            }
            _ => (self.route(ctx, id).ok())
                .filter(|(part, own)| !part.denies_template(own, &mut facts))
                .and_then(|(part, own)| part.listed(&own)),
        };
        match found.filter(|_| ctx.request().arguments().starts_with('{')) {
            None => self.turn_away(ctx, id).await,
            found => Ok(found),
        }
    }

    async fn find_resource(&self, ctx: &Context, uri: &str) -> Result<Option<Definition>> {
        self.await_owner(ctx, uri).await;
        let is_open =
            |(part, own): &(Arc<Part>, String)| !part.denies_resource(own, &mut facts(ctx));
        let Some((part, own)) = self.route(ctx, uri).ok().filter(is_open) else {
            return self.turn_away(ctx, uri).await;
        };
        let fits = |template: &&str| {
            own.starts_with(template_start(template))
                && UriTemplate::parse(template).is_ok_and(|it| it.matches(&own).is_some())
        };
        let template =
            || part.listed(part.templates.iter().map(|it| &*it.item.uri_template).find(fits)?);
        Ok(part.listed(&own).or_else(template).or_else(|| Some(Resource::new(uri, uri).into())))
    }

    async fn call_tool(&self, ctx: Context, name: &str, arguments: Arguments) -> Result<Response> {
        if name == connect::NAME && self.may_await_account(name) {
            return Box::pin(connect::call(&self.pipeline.servers, &ctx, arguments)).await;
        }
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
            status::METHOD => status::answer(&self.pipeline.servers, &ctx).await,
            skill_methods::LIST => skills::list(&self.pipeline, &ctx).await,
            // The pipeline logs one that no server has.
            skill_methods::GET | skill_methods::READ_DIRECTORY
                if self.route(&ctx, &uri).is_ok() && !ctx.can_see_resource(&uri).await =>
            {
                Err(RpcError::invalid_params(format!("there is no resource {}", json::quote(&uri)))
                    .into())
            }
            _ => self.relay(&ctx).await,
        }
    }

    async fn watch(&self, ctx: &Context, uri: &str) -> Result<bool> {
        let Ok((part, own)) = self.route(ctx, uri) else { return Ok(false) };
        self.watches.watch(ctx, uri, &part, own).await
    }

    fn instructions(&self, caller: Option<&Caller>) -> Option<String> {
        let text = self.catalog(caller).snapshot().instructions_for(&mut Facts::of_caller(caller));
        Some(text).filter(|text| !text.is_empty())
    }

    fn extensions(&self) -> JsonObject {
        let catalog = self.pipeline.servers.catalog.snapshot();
        let of_skills =
            skills::settings(&catalog).map(|it| (mcplane_skills::EXTENSION.to_owned(), it));
        let mut all = JsonObject::from_iter(of_skills);
        for (id, settings) in catalog.parts().iter().flat_map(|part| &part.extensions) {
            all.entry(id).or_insert_with(|| settings.clone());
        }
        all
    }

    fn is_ready(&self) -> bool {
        let catalog = &self.pipeline.servers.catalog;
        let snapshot = catalog.snapshot();
        let mut statuses = snapshot.servers().iter().map(|server| &server.status).peekable();
        let is_all_down =
            statuses.peek().is_some() && statuses.all(|status| matches!(status, Status::Failed(_)));
        !catalog.is_starting() && !is_all_down
    }
}
