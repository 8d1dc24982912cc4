//! What is particular to the method of an extension: no list says which server has it.

use std::sync::Arc;

use mcplane_core::types::Task;

use super::call::Call;
use crate::{catalog::Part, error::Result};

/// Whether an extension such as `com.example/counter` is the likely owner of `counter/version`.
fn is_named_for(extension: &str, method: &str) -> bool {
    let method = method.strip_prefix("notifications/").unwrap_or(method);
    let (prefix, name) = extension.split_once('/').unwrap_or_default();
    method.split_once('/').is_some_and(|(first, _)| first == name || first == prefix)
}

/// The one server that the method can be meant for. It is never tried on several.
pub(super) fn server_of(call: &Call<'_>) -> Result<Option<Arc<Part>>> {
    const KNOWN: [&str; 3] = [Task::EXTENSION, mcplane_apps::EXTENSION, mcplane_skills::EXTENSION];
    let catalog = call.catalog().snapshot();
    let all = || catalog.parts().iter().filter(|part| !part.is_gone);
    let having = |is_it: &dyn Fn(&str) -> bool| {
        Vec::from_iter(all().filter(|part| part.extensions.keys().any(|id| is_it(id))))
    };
    let mut servers = having(&|id| is_named_for(id, &call.name));
    if servers.is_empty() {
        servers = having(&|id| !KNOWN.contains(&id));
    }
    match servers[..] {
        [only] => Ok(Some(only.clone())),
        [] => Ok(all().next().filter(|_| all().count() == 1).cloned()),
        _ => {
            let uri = call.params.as_ref().and_then(|params| params.text("uri"));
            let by_uri =
                uri.and_then(|uri| call.pipeline.uris(call.request.caller).route(&uri).ok());
            let part = by_uri
                .map(|(part, _)| part)
                .filter(|part| servers.iter().any(|it| it.id == part.id));
            let advice =
                "; several servers could have it, so name one in `_meta[\"mcplane/server\"]`";
            part.map(Some).ok_or_else(|| call.unknown(advice))
        }
    }
}
