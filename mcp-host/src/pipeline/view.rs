//! What is particular to a view: its page is held to its pin at each read, since no list shows that it has changed.

use mcplane_core::{
    json::quote,
    types::{ReadResourceResult, ResourceContents},
};

use crate::{
    Kind,
    catalog::{Objection, Part},
    error::Result,
    pins::views,
};

/// Refuses a view that the lists alone show not to be as it was pinned.
pub(super) fn check(part: &Part, uri: &str) -> Result<()> {
    part.withheld_views.get(uri).map_or(Ok(()), |withheld| Err(withheld.refusal()))
}

pub(super) fn is_page(contents: &ResourceContents) -> bool {
    views::is_page(contents.mime_type.as_deref())
}

/// Says why a read of `uri` is not what was pinned, if it is not. `is_shown` says whether it is a tool's view
/// that is read in order to be shown.
pub(super) fn check_read(
    part: &Part,
    uri: &str,
    read: &ReadResourceResult,
    is_shown: bool,
) -> Result<(), String> {
    let Some((pin, pinned)) = part.pin.as_ref().and_then(|pin| Some((pin, pin.views.as_ref()?)))
    else {
        return Ok(());
    };
    let listed = part.uris.get(uri).copied().flatten().and_then(|place| part.resources.get(place));
    let listed_meta = listed.filter(|it| it.item.uri == uri).and_then(|it| it.item.meta.as_ref());
    let now = || part.concealer.pinned(views::pinned(read, listed_meta));
    let objection = match pinned.get(uri) {
        Some(pinned) if pin.restore(Kind::View, uri, now).unwrap_or_else(now) != *pinned => {
            Objection::Changed
        }
        None if is_shown || read.contents.iter().any(is_page) => Objection::New,
        _ => return Ok(()),
    };
    Err(format!("the view {} is withheld: {objection}", quote(uri)))
}
