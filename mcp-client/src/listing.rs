//! Lists, followed to their last page.

use std::{
    collections::{HashMap, HashSet},
    ops::Deref,
};

use mcplane_core::{header::Mirror, json, method, types::Tool};
use mcplane_runtime::task::lock;
use serde::de::DeserializeOwned;

use crate::{ClientError, connection::Options, decode, era::OpenConnection, error::Result};

/// All of a server's tools, resources, templates or prompts. It dereferences to a slice.
#[derive(Clone, Debug, PartialEq)]
pub struct Listing<T> {
    items: Vec<T>,
    texts: Vec<Box<str>>,
    problems: Vec<String>,
}

impl<T> Listing<T> {
    /// Why entries are missing, if any are: one could not be read or was listed twice, or the pages
    /// did not end. It gives the first 100 reasons.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }

    /// Each entry as the JSON text that the server wrote, in the same order.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(|text| &**text)
    }

    fn note(&mut self, session: &OpenConnection, problem: String) {
        /// Limits the problems that a `Listing` holds. Past the limit, the rest are only logged as warnings.
        const MOST: usize = 100;
        session.connection.warn("a list is incomplete", &problem);
        if self.problems.len() < MOST {
            self.problems.push(json::one_line(&problem));
        }
    }
}

/// Lists the tools. Over HTTP this also notes their mirrored arguments.
pub(crate) async fn tools(session: &OpenConnection) -> Result<Listing<Tool>> {
    let is_offered = session.greeting.capabilities.tools.is_some();
    let list = List { method: method::LIST_TOOLS, member: "tools", id: "name", is_offered };
    let mut listing: Listing<Tool> = fetch(session, list).await?;
    session.note_task_tools(&listing);
    let Some(routing) = session.mirrors() else { return Ok(listing) };
    let mut table = HashMap::new();
    for (tool, text) in
        std::mem::take(&mut listing.items).into_iter().zip(std::mem::take(&mut listing.texts))
    {
        match Mirror::all(&tool.input_schema) {
            Ok(mirrors) => {
                if !mirrors.is_empty() {
                    table.insert(tool.name.clone(), mirrors);
                }
                listing.items.push(tool);
                listing.texts.push(text);
            }
            Err(rule) => {
                listing.note(session, format!("{} is set aside: {rule}", json::quote(&tool.name)))
            }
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
    fetch_with(session, list, "{}").await
}

/// `own_params` is a JSON object, which goes with each page's cursor.
pub(crate) async fn fetch_with<T: DeserializeOwned>(
    session: &OpenConnection,
    list: List,
    own_params: &str,
) -> Result<Listing<T>> {
    let mut listing = Listing::default();
    if !list.is_offered {
        return Ok(listing);
    }
    let limits = &session.connection.settings.limits;
    let (mut ids, mut cursors, mut params, mut bytes) =
        (HashMap::<String, (usize, usize)>::new(), HashSet::new(), own_params.to_owned(), 0);
    loop {
        let page = session.result(list.method, &params, &Options::default()).await?;
        bytes += page.weight();
        let entries =
            json::member(page.get(), list.member).map(|it| if it == "null" { "[]" } else { it });
        let Some(Ok(entries)) = entries.map(json::items) else {
            return Err(ClientError::unreadable(
                list.method,
                format!("it has no list `{}`", list.member),
            ));
        };
        // Each is decoded alone, so that one which nests too deeply costs only itself.
        for text in entries {
            let id = json::member(text, list.id).and_then(json::string).unwrap_or_default();
            if let Some(&(page, at)) = ids.get(&*id) {
                // A list that changes between its pages may well repeat an entry.
                if page == cursors.len() || listing.texts.get(at).map(AsRef::as_ref) != Some(text) {
                    listing.note(
                        session,
                        format!("{} is listed twice, and only the first counts", json::quote(&id)),
                    );
                }
                continue;
            }
            if !id.is_empty() {
                ids.insert(id.to_string(), (cursors.len(), listing.texts.len()));
            }
            match decode::with_path(json::Reader::rounding(text)) {
                Ok(item) => {
                    listing.items.push(item);
                    listing.texts.push(text.into());
                }
                Err(error) => {
                    listing.note(session, format!("{} is set aside: {error}", json::quote(&id)))
                }
            }
        }
        let Some(cursor) =
            json::member(page.get(), "nextCursor").filter(|cursor| *cursor != "null")
        else {
            return Ok(listing);
        };
        let stop = if !cursors.insert(cursor.to_string()) {
            "the server repeated a cursor".to_owned()
        } else if cursors.len() >= limits.list_pages {
            format!("it has more than {} pages", limits.list_pages)
        } else if bytes > limits.response_bytes {
            format!("its pages come to more than {} bytes", limits.response_bytes)
        } else {
            let mut next = json::RawObject::parse(own_params).unwrap_or_default();
            next.set("cursor", json::without_line_ends(cursor.to_string()));
            params = next.to_string();
            continue;
        };
        listing.note(session, format!("the list was cut short: {stop}"));
        return Ok(listing);
    }
}

impl<T> Default for Listing<T> {
    fn default() -> Self {
        Self { items: Vec::new(), texts: Vec::new(), problems: Vec::new() }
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
