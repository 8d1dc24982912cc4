//! Lists, followed to their last page.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
};

use mcplane_core::{
    header::Mirror,
    json, method,
    types::{JsonObject, Tool},
};
use mcplane_runtime::task::lock;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::{ClientError, connection::Options, decode, era::OpenConnection, error::Result};

/// All of a server's tools, resources, templates or prompts. It dereferences to a slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing<T> {
    items: Vec<T>,
    problems: Vec<String>,
}

impl<T> Listing<T> {
    /// Why entries are missing, if any are: one could not be read, or the pages did not end.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    fn note(&mut self, problem: String) {
        let problem = json::printable(&problem);
        tracing::warn!(?problem, "a list is incomplete");
        self.problems.push(problem);
    }
}

/// Lists the tools. Over HTTP this also notes their mirrored arguments.
pub(crate) async fn tools(session: &OpenConnection) -> Result<Listing<Tool>> {
    let is_offered = session.greeting.capabilities.tools.is_some();
    let list = List { method: method::LIST_TOOLS, member: "tools", id: "name", is_offered };
    let mut listing: Listing<Tool> = fetch(session, list).await?;
    let Some(routing) = session.mirrors() else { return Ok(listing) };
    let mut table = HashMap::new();
    for tool in std::mem::take(&mut listing.items) {
        match Mirror::all(&tool.input_schema) {
            Ok(mirrors) => {
                table.extend((!mirrors.is_empty()).then(|| (tool.name.clone(), mirrors)));
                listing.items.push(tool);
            }
            Err(rule) => listing.note(format!("{} is set aside: {rule}", json::quote(&tool.name))),
        }
    }
    *lock(&routing.mirrors) = Some(table);
    Ok(listing)
}

/// One of the four lists.
pub(crate) struct List {
    pub method: &'static str,
    /// The member of the result that holds the entries.
    pub member: &'static str,
    /// The member of an entry that identifies it.
    pub id: &'static str,
    pub is_offered: bool,
}

pub(crate) async fn fetch<T: DeserializeOwned>(
    session: &OpenConnection,
    list: List,
) -> Result<Listing<T>> {
    let mut listing = Listing { items: Vec::new(), problems: Vec::new() };
    if !list.is_offered {
        return Ok(listing);
    }
    let limits = &session.connection.settings.limits;
    let (mut ids, mut cursors, mut params, mut bytes) =
        (HashSet::new(), HashSet::new(), json!({}), 0);
    loop {
        let page = session.result(list.method, &params.to_string(), &Options::default()).await?;
        bytes += page.weight();
        let page: JsonObject = decode::result(list.method, &page)?;
        let Some(entries) = page.get(list.member).and_then(Value::as_array) else {
            return Err(ClientError::unreadable(
                list.method,
                format!("it has no list `{}`", list.member),
            ));
        };
        for entry in entries {
            let id = entry[list.id].as_str().unwrap_or_default();
            match decode::value(entry) {
                _ if entry[list.id].is_string() && !ids.insert(id.to_owned()) => {}
                Ok(item) => listing.items.push(item),
                Err(error) => listing.note(format!("{} is set aside: {error}", json::quote(id))),
            }
        }
        let Some(cursor) = page.get("nextCursor").filter(|cursor| !cursor.is_null()) else {
            return Ok(listing);
        };
        let stop = if !cursors.insert(cursor.to_string()) {
            "the server repeated a cursor".to_owned()
        } else if cursors.len() >= limits.list_pages {
            format!("it has more than {} pages", limits.list_pages)
        } else if bytes > limits.response_bytes {
            format!("its pages come to more than {} bytes", limits.response_bytes)
        } else {
            params = json!({ "cursor": cursor });
            continue;
        };
        listing.note(format!("the list was cut short: {stop}"));
        return Ok(listing);
    }
}

impl<T> Deref for Listing<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.items
    }
}

impl<T> IntoIterator for Listing<T> {
    type Item = T;
    type IntoIter = std::vec::IntoIter<T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.into_iter()
    }
}

impl<'a, T> IntoIterator for &'a Listing<T> {
    type Item = &'a T;
    type IntoIter = std::slice::Iter<'a, T>;

    fn into_iter(self) -> Self::IntoIter {
        self.items.iter()
    }
}
