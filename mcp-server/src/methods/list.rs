//! The four list methods, which join definitions that are JSON already.

use std::{fmt, sync::Arc};

use mcplane_core::{
    jsonrpc::encode,
    types::{CacheScope, ListParams, Resource, RpcError},
    wire,
};
use serde_json::json;

use super::run;
use crate::{
    Result,
    catalog::Catalog,
    replay::Round,
    response::Outcome,
    route::{Entry, Item, Kind},
};

/// Where a page starts. It names a place and not an index, so it survives changes to the list.
#[derive(Clone, Copy, Default)]
struct Cursor {
    serial: u64,
    /// Set in the instances of templates, which follow the fixed resources.
    instance: Option<usize>,
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let (serial, instance) = match text.strip_prefix('p')?.split_once('.') {
            Some((serial, instance)) => (serial, Some(instance.parse().ok()?)),
            None => (&text[1..], None),
        };
        Some(Self { serial: serial.parse().ok()?, instance })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "p{}", self.serial)?;
        self.instance.map_or(Ok(()), |instance| write!(f, ".{instance}"))
    }
}

/// A page that is being filled.
struct Page {
    json: Vec<u8>,
    room: usize,
    next: Option<Cursor>,
}

impl Page {
    /// Adds the entry that stands at `place`, and says whether the page took it.
    fn add(&mut self, place: Cursor, write: impl FnOnce(&mut Vec<u8>)) -> bool {
        if self.room == 0 {
            self.next = Some(place);
            return false;
        }
        if self.json.last() != Some(&b'[') {
            self.json.push(b',');
        }
        write(&mut self.json);
        self.room -= 1;
        true
    }
}

/// The visible entries from `serial` on. The registry is never locked while the rule runs.
fn visible<'a>(
    catalog: &'a Catalog,
    round: &'a Round,
    kind: Kind,
    mut serial: u64,
) -> impl Iterator<Item = Arc<Entry>> {
    let next = move || {
        let entry = catalog.registry().from(kind, serial).next().cloned()?;
        serial = entry.serial + 1;
        Some(entry)
    };
    std::iter::from_fn(next).filter(|entry| catalog.is_listed(&round.request, entry))
}

pub(super) async fn page(catalog: &Catalog, round: &Round, kind: Kind) -> Result<Outcome> {
    let (shared, revision) = (&round.shared, round.request.revision());
    let start = match round.request.parse::<ListParams>()?.cursor {
        None => Cursor::default(),
        Some(cursor) => Cursor::parse(&cursor)
            .filter(|cursor| cursor.instance.is_none() || kind == Kind::Resource)
            .ok_or_else(|| {
                RpcError::invalid_params("The cursor is not one that this server gave")
            })?,
    };
    let member = match kind {
        Kind::Tool => "tools",
        Kind::Resource => "resources",
        Kind::Template => "resourceTemplates",
        Kind::Prompt => "prompts",
    };
    let json = format!(r#"{{"{member}":["#).into_bytes();
    let mut page = Page { json, room: shared.limits.page_size.max(1), next: None };
    if start.instance.is_none() {
        visible(catalog, round, kind, start.serial).all(|entry| {
            let place = Cursor { serial: entry.serial, instance: None };
            page.add(place, |json| json.extend_from_slice(entry.listed(revision)))
        });
    }
    if kind == Kind::Resource && page.next.is_none() {
        instances(catalog, round, &mut page, start).await?;
    }
    let Page { mut json, next, .. } = page;
    json.extend_from_slice(b"]}");
    if let Some(next) = next {
        encode::extend_object(&mut json, &format!(r#""nextCursor":"{next}""#));
    }
    if wire::has_cache_hints(revision) {
        let hint = &shared.list_cache;
        let scope = if catalog.varies() { &CacheScope::PRIVATE } else { &hint.scope };
        let hints = format!(r#""ttlMs":{},"cacheScope":{}"#, hint.ttl_ms(), json!(scope));
        encode::extend_object(&mut json, &hints);
    }
    Ok(Outcome::Page(json))
}

async fn instances(catalog: &Catalog, round: &Round, page: &mut Page, start: Cursor) -> Result<()> {
    let first = start.instance.map_or(0, |_| start.serial);
    let listers = visible(catalog, round, Kind::Template, first)
        .filter(|entry| entry.route.instances.is_some());
    for entry in listers.collect::<Vec<_>>() {
        let (Some(lister), Item::Template(template)) = (&entry.route.instances, entry.item())
        else {
            continue;
        };
        let resources: Vec<Resource> = run::quietly(round, |ctx| lister(ctx, ())).await?;
        let skipped = start.instance.filter(|_| entry.serial == first).unwrap_or(0);
        for (index, mut resource) in resources.into_iter().enumerate().skip(skipped) {
            resource.mime_type = resource.mime_type.or_else(|| template.mime_type.clone());
            resource.description = resource.description.or_else(|| template.description.clone());
            let place = Cursor { serial: entry.serial, instance: Some(index) };
            if !page.add(place, |json| encode::append(json, &resource)) {
                return Ok(());
            }
        }
    }
    Ok(())
}
