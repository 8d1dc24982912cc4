//! Lists every server's skills as the gateway's own.
//!
//! A skill keeps its URIs, to which instructions refer, unless another server has one of them too. Then
//! the URIs of both name their servers, so that neither hides the other.

use mcplane_core::{json, types::RpcError};
use mcplane_server::{Context, Response, Result};
use mcplane_skills::EXTENSION;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{Catalog, Status, names::qualified, pipeline::Pipeline};

/// A page ends once it has this many bytes.
const PAGE_BYTES: usize = 1 << 20;

/// The extension's settings, if any server has it or is still starting, since a client asks only once.
/// Directories can be read if they can be at each.
pub(super) fn settings(catalog: &Catalog) -> Option<Value> {
    let all = catalog.parts().iter().filter_map(|part| match part.extensions.get(EXTENSION) {
        Some(settings) => Some(settings["directoryRead"] == true),
        None => (part.state.skills().len() > 0 || part.state.status == Status::Starting)
            .then_some(false),
    });
    all.reduce(|all, next| all && next).map(|all| json!({ "directoryRead": all }))
}

/// Puts the name of `server` into the `uri` of an entry or a folder's listing, and of each of its files.
pub(super) fn qualify(server: &str, value: &mut Value) {
    let qualify = |it: &mut Value| {
        if let Some(Value::String(uri)) = it.get_mut("uri") {
            *uri = qualified(server, uri);
        }
    };
    qualify(value);
    value
        .get_mut("resources")
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
        .for_each(qualify);
}

/// Answers `skills/list`. A cursor is the place of a server, and the URI of the last skill that was sent.
pub(super) async fn list(pipeline: &Pipeline, ctx: &Context) -> Result<Response> {
    #[derive(Deserialize)]
    struct Params {
        cursor: Option<String>,
    }

    let refusal = || RpcError::invalid_params("The cursor is not one that this server gave");
    let Params { cursor } = json::decode(ctx.request().params()).map_err(|_| refusal())?;
    let (first, mut after) = match &cursor {
        Some(cursor) => cursor
            .split_once(' ')
            .and_then(|(at, uri)| Some((at.parse().ok()?, uri)))
            .ok_or_else(refusal)?,
        None => (0, ""),
    };
    pipeline.servers.meet(ctx.caller());
    if cursor.is_none() {
        // No server announces that its skills have changed.
        pipeline.servers.refresh_skills().await;
    }
    let mut result = json!({ "ttlMs": 0, "cacheScope": "private" });
    let (mut page, mut bytes) = (Vec::new(), 0);
    let (catalog, mut uris) = (pipeline.servers.catalog.snapshot(), pipeline.uris(ctx.caller()));
    'servers: for part in catalog.parts().iter().skip(first) {
        let skills = part.state.skills().filter(|it| it.uri() > after);
        let mut skills =
            Vec::from_iter(skills.filter(|it| !part.denies_skill(it.name(), &mut uris.facts)));
        skills.sort_by_key(|skill| skill.uri());
        for skill in skills {
            let mut entry = json!(skill);
            if uris.is_skill_shared(part, skill) {
                qualify(part.name(), &mut entry);
            }
            if ctx.can_see_resource(entry["uri"].as_str().unwrap_or_default()).await {
                bytes += entry.to_string().len();
                page.push(entry);
            }
            if bytes >= PAGE_BYTES {
                result["nextCursor"] = json!(format!("{} {}", part.id.0, skill.uri()));
                break 'servers;
            }
        }
        after = "";
    }
    result["skills"] = page.into();
    Response::from_json(
        ctx.request(),
        pipeline.servers.shared.exit.data(&result.to_string()).into_owned(),
    )
}
