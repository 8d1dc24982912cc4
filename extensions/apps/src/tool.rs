//! How a tool names its view, and says who may call it.

use mcplane_core::types::{JsonObject, Tool};
use mcplane_server::Route;
use serde_json::{Value, json};

use crate::shows_views;

/// The older spelling of `ui.resourceUri`, which some hosts still read.
const FLAT_KEY: &str = "ui/resourceUri";

/// Joins a tool to a view. `#[tool(view = "…", view_only)]` expands to these methods.
pub trait RouteExt: sealed::Sealed {
    /// Has hosts show the tool's results in the view `uri`. `build()` fails unless that is mounted.
    fn view(self, uri: impl Into<String>) -> Route;

    /// Lets only views call the tool. A host keeps it from the model, and to a client that shows no
    /// views it does not exist.
    ///
    /// Any client can say that it shows views, so this is no access control. Use scopes for that.
    fn view_only(self) -> Route;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for mcplane_server::Route {}
}

fn set(meta: &mut JsonObject, member: &str, value: Value) {
    match meta.get_mut("ui").and_then(Value::as_object_mut) {
        Some(ui) => ui.insert(member.to_owned(), value),
        None => meta.insert("ui".into(), json!({ member: value })),
    };
}

impl RouteExt for Route {
    fn view(self, uri: impl Into<String>) -> Route {
        let uri = uri.into();
        self.needs_resource(&uri).edit_meta(|meta| {
            set(meta, "resourceUri", json!(uri));
            meta.insert(FLAT_KEY.into(), json!(uri));
        })
    }

    fn view_only(self) -> Route {
        self.edit_meta(|meta| set(meta, "visibility", json!(["app"])))
            .visible_if(|request| shows_views(request.client_capabilities()))
    }
}

/// The URI of the view that shows a tool's results, if it has one.
pub fn view_of(tool: &Tool) -> Option<&str> {
    let meta = tool.meta.as_ref()?;
    meta.get("ui").and_then(|ui| ui.get("resourceUri")).or_else(|| meta.get(FLAT_KEY))?.as_str()
}

/// Whether a tool must be kept from the model, since it lists who may call it and leaves the model out.
pub fn is_view_only(tool: &Tool) -> bool {
    let Some(meta) = &tool.meta else { return false };
    match meta.get("ui").and_then(|ui| ui.get("visibility")) {
        // This is how ChatGPT's own apps say it.
        None | Some(Value::Null) => meta.get("openai/visibility").is_some_and(|it| it == "private"),
        Some(Value::Array(callers)) => callers.iter().all(|caller| caller != "model"),
        Some(other) => other != "model",
    }
}
