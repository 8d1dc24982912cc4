//! Collections of routes.

use super::{Offer, Route};

/// Routes, in the order in which they are listed. `routes![…]` makes one.
#[derive(Debug, Default)]
#[must_use]
pub struct Router(pub(crate) Vec<Route>);

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a route, or all those of another router.
    pub fn merge(mut self, routes: impl Into<Self>) -> Self {
        self.0.extend(routes.into().0);
        self
    }

    /// Adds routes whose tools and prompts are named `{prefix}_{name}`.
    ///
    /// Resources keep their URIs, which their handlers and other tools refer to.
    pub fn nest(self, prefix: &str, routes: impl Into<Self>) -> Self {
        let mut routes = routes.into();
        for route in &mut routes.0 {
            let name = match &mut route.offer {
                Offer::Tool(tool, _) => &mut tool.name,
                Offer::Prompt(prompt, _) => &mut prompt.name,
                Offer::Resource(..) | Offer::Template(..) => continue,
            };
            *name = format!("{prefix}_{name}");
        }
        self.merge(routes)
    }
}

impl From<Route> for Router {
    fn from(route: Route) -> Self {
        Self(vec![route])
    }
}

impl FromIterator<Route> for Router {
    fn from_iter<I: IntoIterator<Item = Route>>(routes: I) -> Self {
        Self(routes.into_iter().collect())
    }
}
