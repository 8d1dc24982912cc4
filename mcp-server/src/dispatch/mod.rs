//! What each method does, in every era alike, whether a mounted function or a source serves it.

pub(crate) mod list;

use std::sync::Arc;

use mcplane_core::{
    json::RawObject,
    method,
    types::{
        CacheScope, Change, CompleteParams, CompleteResult, Completion, GetPromptResult,
        JsonObject, ListenParams, PromptMessage, ReadResourceResult, Role, RpcError,
    },
};
use mcplane_runtime::task::BoxFuture;
use serde_json::json;

use crate::{
    Context, Error, Item, Message, Response, Result,
    asking::{self, Apart, Begun, Round, nested},
    catalog::{self, Catalog, Found},
    middleware::through,
    response::Outcome,
    route::{Body, Entry, Method},
    schema::Checked,
    source::{Arguments, Definition, Kind},
};

/// The end of the server's middleware.
pub(crate) async fn dispatch(round: Arc<Round>) -> Result<Response> {
    let catalog = &round.shared().catalog;
    // A call of a tool is by far the most common, so the others do not add to its future's size.
    let outcome = match round.request.method() {
        method::CALL_TOOL => call_tool(catalog, &round).await,
        _ => other(catalog, &round).await,
    };
    outcome.map(Response)
}

/// As a `dyn` future it is compiled once, and not again for each transport that awaits it.
fn other<'a>(catalog: &'a Catalog, round: &'a Arc<Round>) -> BoxFuture<'a, Result<Outcome>> {
    Box::pin(by_method(catalog, round))
}

async fn by_method(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let offered = round.server.offered();
    match round.request.method() {
        method::LIST_TOOLS if offered.tools => list::answer(round, Kind::Tool).await,
        method::LIST_PROMPTS if offered.prompts => list::answer(round, Kind::Prompt).await,
        method::LIST_RESOURCES if offered.resources => list::answer(round, Kind::Resource).await,
        method::LIST_TEMPLATES if offered.resources => list::answer(round, Kind::Template).await,
        method::READ_RESOURCE if offered.resources => read_resource(catalog, round).await,
        method::GET_PROMPT if offered.prompts => get_prompt(catalog, round).await,
        method::COMPLETE if offered.completions => complete(catalog, round).await,
        method::SUBSCRIBE if offered.resources => subscribe(catalog, round).await,
        method::LISTEN => listen(catalog, round).await,
        name => match round.server.method(name, round.request.is_notification()) {
            Some(method) => match call_method(method.clone(), round).await {
                // What a built-in method does not find, a source may have.
                Err(error)
                    if method.is_built_in
                        && error.is_not_found()
                        && catalog.method_source(name).is_some() =>
                {
                    source_method(catalog, round).await
                }
                outcome => outcome,
            },
            None => source_method(catalog, round).await,
        },
    }
}

/// Begins what a source does for `method`, as if it were a mounted function's handler.
fn begin_source(
    round: &Arc<Round>,
    method: &'static str,
    start: impl FnOnce(Context) -> Result<BoxFuture<'static, Result<Response>>>,
) -> Result<Begun> {
    Begun::new(round, false, || {
        let work = start(Context::new(round.clone()))?;
        Ok(Box::pin(async move { work.await?.0.typed(method) }))
    })
}

pub(crate) async fn call_tool(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let name = round.request.named_target("name")?;
    match catalog.mounted_tool(round, name)? {
        Some(entry) if entry.handler.layers.is_empty() && entry.runner.is_none() => {
            check_mirrors(&entry.definition, round)?;
            let check = || entry.definition.check_arguments(round.request.arguments());
            let handler = entry.handler.begin(round, check)?;
            run_tool(&entry.definition, round, handler).await
        }
        entry => {
            let calling: BoxFuture<'_, _> = Box::pin(call_indirectly(catalog, round, entry, name));
            calling.await
        }
    }
}

/// Calls a tool that a source serves, or that has middleware or a runner of its own.
async fn call_indirectly(
    catalog: &Catalog,
    round: &Arc<Round>,
    entry: Option<Arc<Entry>>,
    name: &str,
) -> Result<Outcome> {
    let found = match entry {
        Some(entry) => Found::Route(entry, JsonObject::new()),
        None => catalog.demand(round, Kind::Tool, name).await?,
    };
    check_mirrors(found.definition(), round)?;
    // An output schema that cannot be enforced must refuse the call before the tool has acted.
    found.definition().output()?;
    let (definition, name) = (found.definition().clone(), name.to_owned());
    let wraps = *round.request.call.wraps_output.get_or_init(|| definition.wraps_output());
    let (layers, runner) = match &found {
        Found::Route(entry, _) => (found.layers(), entry.runner),
        Found::Source(..) => (found.layers(), None),
    };
    let attempt = move |round: Arc<Round>| -> Result<BoxFuture<'static, _>> {
        let definition = definition.clone();
        let handler = match &found {
            Found::Route(entry, _) => entry
                .handler
                .begin(&round, || definition.check_arguments(round.request.arguments()))?,
            Found::Source(source, _) => begin_source(&round, method::CALL_TOOL, |ctx| {
                let arguments = Arguments::new(round.request.arguments(), definition.clone())?;
                Ok(source.source().call_tool(ctx, source.own_id(Kind::Tool, &name), arguments))
            })?,
        };
        Ok(Box::pin(async move { run_tool(&definition, &round, handler).await }))
    };
    let outcome = through(layers, round, move |round| async move {
        // A paused handler has its runner around it already, if it is to have one.
        match runner.filter(|_| !round.resumes()) {
            Some(runner) => (runner.run)(runner, round, Box::new(attempt)).await,
            None => attempt(round)?.await,
        }
    });
    Ok(match outcome.await? {
        // The router's middleware may have made the result anew.
        Outcome::Tool { result, .. } => Outcome::Tool { result, wraps },
        outcome => outcome,
    })
}

#[cfg(not(feature = "http"))]
fn check_mirrors(_: &Definition, _: &Round) -> Result<()> {
    Ok(())
}

/// Checks the headers that repeat a tool's arguments, on which a proxy may have acted.
#[cfg(feature = "http")]
fn check_mirrors(definition: &Definition, round: &Round) -> Result<()> {
    if !round.request.call.protocol.has_mirrors || !round.request.is_http() {
        return Ok(());
    }
    let mirrors = definition.mirrors()?;
    if mirrors.is_empty() {
        return Ok(());
    }
    let Some(parts) = round.request.http() else { return Ok(()) };
    let sent = round.request.arguments();
    let as_sent = mcplane_core::json::decode(sent).unwrap_or_default();
    // Under an alias, or inside a string of JSON, an argument must not get past the proxy either.
    let checked = definition.check_arguments(sent).map(|checked| checked.value);
    let read = crate::schema::publish::into_object(checked.unwrap_or_default());
    Ok(mirrors.iter().try_for_each(|mirror| {
        let argument = mirror.argument(&as_sent).or_else(|| mirror.argument(&read));
        crate::headers::check_mirror(&parts.headers, mirror, argument)
    })?)
}

/// Runs one round of a tool's handler, and holds its result to the definition.
async fn run_tool(definition: &Definition, round: &Arc<Round>, handler: Begun) -> Result<Outcome> {
    if let Some(apart) = round.request.marker::<Apart>().filter(|_| !round.resumes()) {
        apart.note_start();
    }
    match handler.run(round).await? {
        Outcome::Tool { result, .. } => {
            definition.check_output(&result, round.shared().limits.response_bytes)?;
            Ok(Outcome::Tool { result, wraps: definition.wraps_output() })
        }
        Outcome::Json(mut json) => {
            json.wraps = definition.wraps_output();
            Ok(Outcome::Json(json))
        }
        outcome @ (Outcome::Suspended(_) | Outcome::Task(_)) => Ok(outcome),
        _ => Err(wrong_result(round)),
    }
}

fn wrong_result(round: &Round) -> Error {
    Error::internal(format!("{} was answered with another method's result", round.request.method()))
}

pub(crate) async fn read_resource(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let uri = round.request.named_target("uri")?.to_owned();
    let found =
        catalog.find(round, Kind::Resource, &uri).await.map_err(|it| it.of_resource(&uri))?;
    let found = found.ok_or_else(|| RpcError::resource_not_found(&uri))?;
    through(found.layers(), round, move |round| async move {
        let handler = match &found {
            Found::Route(entry, variables) => entry
                .handler
                .begin(&round, || entry.definition.check_variables(variables.clone(), uri.len()))?,
            Found::Source(source, _) => begin_source(&round, method::READ_RESOURCE, |ctx| {
                Ok(source.source().read_resource(ctx, uri.clone()))
            })?,
        };
        match handler.run(&round).await.map_err(|error| error.of_resource(&uri))? {
            Outcome::Resource(result) if result.contents.is_empty() => {
                Err(RpcError::resource_not_found(&uri).into())
            }
            Outcome::Resource(mut result) => {
                fill_in(&mut result, &uri, &found);
                Ok(Outcome::Resource(result))
            }
            Outcome::Json(mut json) => {
                json.is_private |= has_scopes(&found);
                Ok(Outcome::Json(json))
            }
            asking @ Outcome::Suspended(_) => Ok(asking),
            _ => Err(wrong_result(&round)),
        }
    })
    .await
}

/// Gives a read what its handler has left to the definition.
fn fill_in(result: &mut ReadResourceResult, uri: &str, found: &Found) {
    let mime_type = match found.definition().item() {
        Item::Resource(resource) => resource.mime_type.as_ref(),
        Item::Template(template) => template.mime_type.as_ref(),
        _ => None,
    };
    for part in result.contents.iter_mut().filter(|part| part.uri.is_empty() || part.uri == uri) {
        uri.clone_into(&mut part.uri);
        part.mime_type = part.mime_type.take().or_else(|| mime_type.cloned());
    }
    if let Found::Route(entry, _) = found {
        result.ttl_ms.get_or_insert(entry.cache.ttl_ms());
        result.cache_scope.get_or_insert(entry.cache.scope.clone());
    }
    if has_scopes(found) {
        result.cache_scope = Some(CacheScope::PRIVATE);
    }
}

fn has_scopes(found: &Found) -> bool {
    !found.definition().required_scopes().is_empty()
        || matches!(found, Found::Source(source, _) if !source.scopes.is_empty())
}

pub(crate) async fn get_prompt(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let name = round.request.named_target("name")?.to_owned();
    let found = catalog.demand(round, Kind::Prompt, &name).await?;
    through(found.layers(), round, move |round| async move {
        let definition = found.definition();
        let handler = match &found {
            Found::Route(entry, _) => entry
                .handler
                .begin(&round, || definition.check_arguments(round.request.arguments()))?,
            Found::Source(source, _) => begin_source(&round, method::GET_PROMPT, |ctx| {
                let arguments = Arguments::new(round.request.arguments(), definition.clone())?;
                Ok(source.source().get_prompt(ctx, source.own_id(Kind::Prompt, &name), arguments))
            })?,
        };
        let mut outcome = handler.run(&round).await?;
        if !matches!(outcome, Outcome::Prompt(_) | Outcome::Json(_) | Outcome::Suspended(_)) {
            return Err(wrong_result(&round));
        }
        if let (Outcome::Prompt(result), Item::Prompt(prompt)) = (&mut outcome, definition.item()) {
            result.description = result.description.take().or_else(|| prompt.description.clone());
        }
        Ok(outcome)
    })
    .await
}

/// Reads a resource within the handler of `outer`, as if the caller had asked for it.
pub(crate) async fn read_within(
    catalog: &Catalog,
    outer: &Arc<Round>,
    uri: &str,
) -> Result<Outcome> {
    let request = outer.part(method::READ_RESOURCE, &[("uri", &json!(uri).to_string())]);
    nested(outer, request, |round| async move { read_resource(catalog, &round).await }).await
}

/// Reads the resources in a prompt's messages. As a `dyn` future it is not compiled for each prompt.
pub(crate) fn embed(
    round: Arc<Round>,
    written: Vec<Message>,
) -> BoxFuture<'static, Result<Outcome>> {
    Box::pin(async move {
        let mut messages = Vec::new();
        for message in written {
            let uri = match message.0 {
                Body::Given(message) => {
                    messages.push(*message);
                    continue;
                }
                Body::Resource(uri) => uri,
            };
            let mut read = read_within(&round.shared().catalog, &round, &uri).await?;
            read.decode(method::READ_RESOURCE);
            match read {
                Outcome::Resource(read) => {
                    let parts = read.contents.into_iter();
                    messages.extend(parts.map(|part| PromptMessage::new(Role::User, part)));
                }
                asking @ Outcome::Suspended(_) => return Ok(asking),
                _ => return Err(wrong_result(&round)),
            }
        }
        Ok(Outcome::Prompt(Box::new(GetPromptResult::new(messages))))
    })
}

pub(crate) async fn complete(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    /// The most values that the protocol allows in one result.
    const MOST: usize = 100;
    let mut params: CompleteParams = round.request.parse()?;
    let reference = &mut params.reference;
    let (kind, id) = match (reference.kind.as_str(), &mut reference.name, &mut reference.uri) {
        ("ref/prompt", Some(name), _) => (Kind::Prompt, name),
        ("ref/resource", _, Some(uri)) if uri.contains('{') => (Kind::Template, uri),
        ("ref/resource", _, Some(uri)) => (Kind::Resource, uri),
        _ => return Err(RpcError::invalid_params("`ref` must name a prompt or a template").into()),
    };
    let found = catalog.demand(round, kind, id).await?;
    if let Found::Source(source, _) = &found {
        *id = source.own_id(kind, id);
    }
    through(found.layers(), round, move |round| async move {
        let mut result = match found {
            Found::Route(entry, _) => {
                let values = values(&entry, &round, params).await?;
                let total = values.len() as i64;
                Box::new(CompleteResult::new(Completion::new(values).total(total).has_more(false)))
            }
            Found::Source(source, _) => {
                let response = asking::quietly(&round, |ctx| source.source().complete(ctx, params));
                match response.await?.0.typed(method::COMPLETE)? {
                    Outcome::Completion(result) => result,
                    json @ Outcome::Json(_) => return Ok(json),
                    _ => return Err(wrong_result(&round)),
                }
            }
        };
        if result.completion.values.len() > MOST {
            result.completion.values.truncate(MOST);
            result.completion.has_more = Some(true);
        }
        Ok(Outcome::Completion(result))
    })
    .await
}

/// What a mounted function offers for an argument.
async fn values(entry: &Entry, round: &Round, params: CompleteParams) -> Result<Vec<String>> {
    let argument = params.argument;
    if let Some((_, completer)) = entry.completers.iter().find(|(name, _)| *name == argument.name) {
        return asking::quietly(round, |ctx| completer(ctx, argument.value)).await;
    }
    let typed = argument.value.to_lowercase();
    let choices = entry.choices.iter().filter(|(name, _)| *name == argument.name);
    let choices = choices.flat_map(|(_, values)| values);
    Ok(choices.filter(|value| value.to_lowercase().starts_with(&typed)).cloned().collect())
}

pub(crate) async fn may_watch(catalog: &Catalog, round: &Arc<Round>, uri: &str) -> Result<bool> {
    let Some(found) = catalog.find(round, Kind::Resource, uri).await? else {
        // It may exist later, unless the server hides things from callers.
        let is_unclaimed = catalog.registry().owner(Kind::Resource, uri).is_none();
        return Ok(is_unclaimed && !round.server.hides_items());
    };
    let (layers, watched) = (found.layers(), uri.to_owned());
    if layers.is_empty() && matches!(found, Found::Route(..)) {
        return Ok(true);
    }
    let round = round.redirect(method::SUBSCRIBE, &[("uri", &json!(uri).to_string())]);
    let outcome = through(layers, &round, move |round| async move {
        let mut is_granted = true;
        if let Found::Source(source, _) = found {
            is_granted =
                asking::quietly(&round, |ctx| source.source().watch(ctx, watched.clone())).await?;
        }
        Ok(Outcome::Watch(Vec::from_iter(is_granted.then_some(Change::Resource(watched)))))
    });
    Ok(matches!(outcome.await?, Outcome::Watch(granted) if !granted.is_empty()))
}

async fn subscribe(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let uri = round.request.named_target("uri")?;
    if !may_watch(catalog, round, uri).await? {
        return Err(RpcError::resource_not_found(uri).into());
    }
    Ok(Outcome::Watch(vec![Change::Resource(uri.to_owned())]))
}

async fn listen(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let ListenParams { notifications: wanted, .. } = round.request.parse()?;
    for extension in &catalog.registry().extensions {
        if extension.filter.is_some_and(|member| wanted.extra.contains_key(member)) {
            round.request.require_extension(&extension.id)?;
        }
    }
    let limit = round.shared().limits.watched_resources;
    if wanted.resource_subscriptions.as_ref().is_some_and(|uris| uris.len() > limit) {
        let message = format!("A subscription may watch {limit} resources at most");
        return Err(RpcError::invalid_params(message).into());
    }
    let (offered, mut granted) = (round.server.offered(), Vec::new());
    for change in wanted.changes().filter(|change| offered.covers(change)) {
        if !matches!(&change, Change::Resource(uri) if !may_watch(catalog, round, uri).await?) {
            granted.push(change);
        }
    }
    Ok(Outcome::Watch(granted))
}

/// Answers a method, or takes a notification, that an author or an extension has added.
async fn call_method(method: Arc<Method>, round: &Arc<Round>) -> Result<Outcome> {
    catalog::demand_scopes(&round.request, &method.scopes)?;
    through(method.handler.layers.clone(), round, move |round| async move {
        let check = || {
            let mut params = RawObject::parse(round.request.params()).unwrap_or_default();
            params.remove(&["_meta"]);
            let text = params.to_string();
            Ok(Checked::new(
                &method.params,
                "Invalid parameters",
                method.params.decode(&text),
                text.len(),
            ))
        };
        match method.handler.begin(&round, check)?.run(&round).await? {
            result @ Outcome::Json(_) => Ok(result),
            _ => Err(asking::cannot_ask(&round)),
        }
    })
    .await
}

/// Passes a method or notification to the source that has claimed it.
pub(crate) async fn source_method(catalog: &Catalog, round: &Arc<Round>) -> Result<Outcome> {
    let name = round.request.method();
    let source = catalog.method_source(name).ok_or_else(|| RpcError::method_not_found(name))?;
    catalog::demand_scopes(&round.request, &source.scopes)?;
    through(source.layers.clone(), round, move |round| async move {
        let response = asking::quietly(&round, |ctx| source.source().call_method(ctx)).await?;
        response.0.typed(round.request.method())
    })
    .await
}
