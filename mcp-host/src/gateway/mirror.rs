//! Keeps a server's routes the same as a catalog.

use std::{collections::HashMap, sync::Arc};

use mcplane_core::{
    types::{CompleteParams, JsonObject, Prompt, Reference, Resource, ResourceTemplate, Tool},
    uri_template::UriTemplate,
};
use mcplane_server::{Context, Error, Message, Route, Server};
use serde_json::json;

use super::{parking::Parking, resources};
use crate::{
    Catalog,
    control::scan_definition,
    names::{self, PREFIX},
};

/// A definition as the gateway lists it, with what it takes to pass a request on.
#[derive(Clone, PartialEq)]
enum Shown {
    /// With its name in the catalog.
    Tool(Box<Tool>, String),
    /// With its server and its own name.
    Prompt(Box<Prompt>, String, String),
    Resource(Box<Resource>),
    /// With its server.
    Template(Box<ResourceTemplate>, String),
}

pub(super) struct Mirror {
    parking: Arc<Parking>,
    server: Server,
    shown: HashMap<(u8, String), Shown>,
}

/// The host in front will put its own `mcp__` before the name.
fn short(name: &str) -> String {
    name.strip_prefix(PREFIX).unwrap_or(name).to_owned()
}

/// Resources keep their URIs, which results and prompts refer to. The first server with one has it.
fn wanted(catalog: &Catalog) -> Vec<((u8, String), Shown)> {
    let mut all = Vec::new();
    for (mut tool, entry) in catalog.definitions().into_iter().zip(catalog.tools()) {
        tool.name = short(&entry.name);
        // Tasks are followed here, and the caller gets their result.
        tool.extra.shift_remove("execution");
        tool.input_schema.entry("type").or_insert(json!("object"));
        all.push(((0, tool.name.clone()), Shown::Tool(Box::new(tool), entry.name.clone())));
    }
    let prompts: Vec<_> = catalog
        .servers()
        .iter()
        .flat_map(|server| server.prompts.iter().map(move |prompt| (server, prompt)))
        .collect();
    let names = names::assign(
        &prompts.iter().map(|(server, prompt)| (&*server.name, &*prompt.name)).collect::<Vec<_>>(),
    );
    for ((server, prompt), name) in prompts.into_iter().zip(names) {
        let mut shown = Box::new(prompt.clone());
        shown.name = short(&name);
        all.push((
            (1, shown.name.clone()),
            Shown::Prompt(shown, server.name.clone(), prompt.name.clone()),
        ));
    }
    for server in catalog.servers() {
        let resources =
            server.resources().iter().filter(|it| scan_definition("", &json!(it)).is_empty());
        all.extend(
            resources.map(|it| ((2, it.uri.clone()), Shown::Resource(Box::new(it.clone())))),
        );
        let templates =
            server.templates().iter().filter(|it| scan_definition("", &json!(it)).is_empty());
        all.extend(templates.map(|it| {
            (
                (2, it.uri_template.clone()),
                Shown::Template(Box::new(it.clone()), server.name.clone()),
            )
        }));
    }
    all
}

impl Mirror {
    pub fn new(parking: Arc<Parking>, server: Server) -> Self {
        Self { parking, server, shown: HashMap::new() }
    }

    pub fn show(&mut self, catalog: &Catalog) {
        let wanted = wanted(catalog);
        let first: HashMap<_, _> = wanted.iter().rev().map(|(key, shown)| (key, shown)).collect();
        for ((_, id), gone) in self.shown.extract_if(|key, shown| first.get(key) != Some(&&*shown))
        {
            match gone {
                Shown::Tool(..) => self.server.remove_tool(&id),
                Shown::Prompt(..) => self.server.remove_prompt(&id),
                Shown::Resource(_) | Shown::Template(..) => self.server.remove_resource(&id),
            };
        }
        for (key, shown) in wanted {
            if !self.shown.contains_key(&key) {
                if let Err(error) = self.server.add(self.route(shown.clone())) {
                    tracing::warn!(error = ?error.to_string(), "a definition cannot be passed on");
                }
                self.shown.insert(key, shown);
            }
        }
    }

    fn route(&self, shown: Shown) -> Route {
        let parking = self.parking.clone();
        match shown {
            Shown::Tool(tool, name) => {
                Route::tool_with_schema(*tool, move |ctx, arguments: JsonObject| {
                    let name = name.clone();
                    parking.clone().pass(ctx, move |visit| {
                        Box::pin(async move { visit.call(&name, arguments.into()).await })
                    })
                })
            }
            Shown::Prompt(prompt, server, name) => {
                let arguments: Vec<_> =
                    prompt.arguments.iter().flatten().map(|it| it.name.clone()).collect();
                let (owner, reference) = (server.clone(), Reference::prompt(&name));
                let route = Route::prompt(*prompt, move |ctx, arguments: JsonObject| {
                    let (server, name) = (server.clone(), name.clone());
                    let passing = parking.clone().pass(ctx, move |visit| {
                        Box::pin(
                            async move { visit.prompt(&server, &name, arguments.into()).await },
                        )
                    });
                    async {
                        passing.await.map(|result| {
                            result.messages.into_iter().map(Message::from).collect::<Vec<_>>()
                        })
                    }
                });
                self.completing(route, arguments, owner, reference)
            }
            Shown::Resource(resource) => {
                Route::resource(*resource, move |ctx, ()| resources::read(parking.clone(), ctx))
            }
            Shown::Template(template, server) => {
                let variables = UriTemplate::parse(&template.uri_template)
                    .map(|it| it.variables().map(str::to_owned).collect());
                let reference = Reference::template(&template.uri_template);
                let route = Route::template(*template, move |ctx, _: JsonObject| {
                    resources::read(parking.clone(), ctx)
                });
                self.completing(route, variables.unwrap_or_default(), server, reference)
            }
        }
    }

    fn completing(
        &self,
        route: Route,
        arguments: Vec<String>,
        server: String,
        reference: Reference,
    ) -> Route {
        arguments.into_iter().fold(route, |route, argument| {
            let (parking, server, reference) =
                (self.parking.clone(), server.clone(), reference.clone());
            route.complete(argument, move |ctx: Context, _| {
                let (catalog, server, reference) =
                    (parking.host.catalog.borrow().clone(), server.clone(), reference.clone());
                async move {
                    let client = catalog
                        .server(&server)
                        .and_then(|it| it.client())
                        .filter(|it| it.capabilities().completions.is_some());
                    let Some(client) = client else { return Ok(Vec::new()) };
                    let mut params: CompleteParams = serde_json::from_str(ctx.request().params())?;
                    (params.reference, params.meta) = (reference, None);
                    Ok::<_, Error>(client.complete(params).await?.values)
                }
            })
        })
    }
}
