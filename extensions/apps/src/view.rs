//! A view: its HTML, and what it asks of the host that shows it.

use std::{borrow::Cow, fmt, sync::Arc};

use mcplane_core::types::{JsonObject, Resource, ResourceContents};
use mcplane_server::{Route, Router};
use serde::Serialize;
use serde_json::{Value, json};

use crate::{EXTENSION, MIME_TYPE};

/// The name by which a page asks for [`BRIDGE`].
const BRIDGE_NAME: &str = "mcplane-app.js";
const BRIDGE: &str = include_str!("mcplane-app.js");

/// An HTML page that a host shows in a sandbox. Mount it, and name its URI in a tool's `view` option.
///
/// A page that has `<script src="mcplane-app.js"></script>` gets a small script in that place, which
/// talks to the host. Any other page, such as one that was built with the official package, is served
/// as it is.
///
/// ```
/// use mcplane::Server;
/// use mcplane::apps::{Csp, DisplayMode, Permission, View};
///
/// let map = View::new("ui://fleet/map", "<!doctype html><canvas></canvas>")
///     .csp(Csp::new().connect(["https://api.example.com"]).resources(["https://*.example.com"]))
///     .permissions([Permission::Geolocation])
///     .display_modes([DisplayMode::Fullscreen, DisplayMode::Inline]);
/// let server = Server::builder("fleet", "1.0.0").mount(map).build()?;
/// # Ok::<_, mcplane::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct View {
    resource: Resource,
    html: Cow<'static, str>,
    csp: Csp,
    /// The other members of `_meta.ui`.
    settings: JsonObject,
}

/// The origins that a view may reach: its content security policy. By default there are none.
///
/// An origin is a scheme and a host, with a port if it needs one, such as `https://api.example.com` or
/// `wss://*.example.com:8443`. A path may follow. `build()` refuses anything else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[must_use]
pub struct Csp {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    connect_domains: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    resource_domains: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    frame_domains: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    base_uri_domains: Vec<String>,
}

/// Something of the browser's that a view asks for. The host may refuse it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Permission {
    /// The camera.
    Camera,
    /// The microphone.
    Microphone,
    /// The user's position.
    Geolocation,
    /// Writing to the clipboard.
    ClipboardWrite,
}

/// Where a host puts a view.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DisplayMode {
    /// In the conversation.
    Inline,
    /// Over the whole window.
    Fullscreen,
    /// In a small window that floats above the conversation.
    Pip,
}

impl Csp {
    /// Allows no origin.
    pub fn new() -> Self {
        Self::default()
    }

    /// Allows `fetch` and WebSockets to these origins.
    pub fn connect(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        self.connect_domains.extend(origins.into_iter().map(Into::into));
        self
    }

    /// Allows scripts, styles, images, fonts and media from these origins.
    pub fn resources(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        self.resource_domains.extend(origins.into_iter().map(Into::into));
        self
    }

    /// Allows frames from these origins.
    pub fn frames(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        self.frame_domains.extend(origins.into_iter().map(Into::into));
        self
    }

    /// Allows a `<base>` element to name these origins.
    pub fn base_uris(mut self, origins: impl IntoIterator<Item: Into<String>>) -> Self {
        self.base_uri_domains.extend(origins.into_iter().map(Into::into));
        self
    }

    fn origins(&self) -> impl Iterator<Item = &String> {
        [&self.connect_domains, &self.resource_domains, &self.frame_domains, &self.base_uri_domains]
            .into_iter()
            .flatten()
    }
}

/// A host writes an origin into a header, where a space or `;` would start another source or directive.
fn is_origin(text: &str) -> bool {
    let Some(("http" | "https" | "ws" | "wss", rest)) = text.split_once("://") else {
        return false;
    };
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._~:/*%@+".contains(c);
    rest.chars().all(is_plain) && rest.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '*')
}

impl View {
    /// The view `uri`, which begins with `ui://`. `html` is a whole page, usually from `include_str!`.
    pub fn new(uri: impl Into<String>, html: impl Into<Cow<'static, str>>) -> Self {
        let uri = uri.into();
        let name = uri.trim_start_matches("ui://").to_owned();
        let (resource, html) = (Resource::new(uri, name).mime_type(MIME_TYPE), html.into());
        Self { resource, html, csp: Csp::new(), settings: JsonObject::new() }
    }

    /// Says what the view shows.
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { resource: self.resource.description(description), ..self }
    }

    /// Sets the origins that the view may reach.
    pub fn csp(self, csp: Csp) -> Self {
        Self { csp, ..self }
    }

    /// Asks for these permissions.
    pub fn permissions(self, permissions: impl IntoIterator<Item = Permission>) -> Self {
        let name = |permission| json!(permission).as_str().unwrap_or_default().to_owned();
        self.set("permissions", permissions.into_iter().map(|it| (name(it), json!({}))).collect())
    }

    /// Says in which modes the view can be shown. The host is asked to start with the first.
    pub fn display_modes(self, modes: impl IntoIterator<Item = DisplayMode>) -> Self {
        let modes = json!(Vec::from_iter(modes));
        self.set("preferredDisplayMode", modes[0].clone()).set("availableDisplayModes", modes)
    }

    /// Says whether the host should draw a border and a background. By default the host decides.
    pub fn border(self, is_wanted: bool) -> Self {
        self.set("prefersBorder", json!(is_wanted))
    }

    /// Asks for an origin of the view's own. Each host documents the form that this takes.
    pub fn domain(self, domain: impl Into<String>) -> Self {
        self.set("domain", json!(domain.into()))
    }

    fn set(mut self, member: &str, value: Value) -> Self {
        self.settings.insert(member.to_owned(), value);
        self
    }

    /// The page as it is served, or what is wrong with the view.
    fn page(&self) -> Result<String, String> {
        let html = self.html.trim_start_matches('\u{feff}');
        if self.resource.uri.strip_prefix("ui://").is_none_or(str::is_empty) {
            return Err("its URI must begin with `ui://`, as in \"ui://shop/pool\"".into());
        } else if let Some(origin) = self.csp.origins().find(|it| !is_origin(it)) {
            return Err(format!(
                "{origin:?} is not an origin, such as \"https://api.example.com\""
            ));
        } else if self.settings.get("preferredDisplayMode").is_some_and(Value::is_null) {
            return Err("`display_modes` needs at least one mode".into());
        } else if !html.contains('<') {
            return Err("it takes HTML and not a path; write `include_str!(\"view.html\")`".into());
        }
        let Some(element) = bridge_element(html) else { return Ok(html.to_owned()) };
        let about = json!({ "name": self.resource.name, "modes": self.settings.get("availableDisplayModes") });
        let about = about.to_string().replace('<', "\\u003c");
        let (before, after) = (&html[..element.start], &html[element.end..]);
        Ok(format!("{before}<script>\n{{\nconst about = {about};\n{BRIDGE}}}\n</script>{after}"))
    }
}

/// Where the page has the `script` element whose source is the bridge.
fn bridge_element(html: &str) -> Option<std::ops::Range<usize>> {
    let html = html.to_ascii_lowercase();
    let is_commented = |at: usize| html[..at].rfind("<!--") > html[..at].rfind("-->");
    html.match_indices(BRIDGE_NAME).find_map(|(at, _)| {
        let start = html[..at].rfind('<').filter(|start| html[*start..].starts_with("<script"))?;
        let end = at + html[at..].find("</script")?;
        (!html[start..at].contains('>') && !is_commented(start))
            .then_some(start..end + html[end..].find('>')? + 1)
    })
}

impl From<View> for Router {
    fn from(mut view: View) -> Self {
        let mut router = Self::new().extension(EXTENSION, json!({}));
        let page: Arc<str> = match view.page() {
            Ok(page) => page.into(),
            Err(problem) => {
                router = router.refuse(format!("view `{}`: {problem}", view.resource.uri));
                Arc::default()
            }
        };
        if view.csp != Csp::new() {
            view.settings.insert("csp".into(), json!(view.csp));
        }
        // A host may look for the settings in the list or in the contents.
        let meta = (!view.settings.is_empty())
            .then(|| JsonObject::from_iter([("ui".to_owned(), view.settings.into())]));
        view.resource.meta.clone_from(&meta);
        router.merge(Route::resource(view.resource, move |_, ()| {
            let mut contents = ResourceContents::new("").text(&*page);
            contents.meta.clone_from(&meta);
            std::future::ready(contents)
        }))
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("View").field("uri", &self.resource.uri).finish_non_exhaustive()
    }
}
