//! Makes a catalog: decides of each definition whether a model may see it.

use std::sync::Arc;

use mcplane_core::json::quote;
use serde_json::json;

use super::{Catalog, CatalogTool, DENIED, Offer, ServerState, Status, Withheld, guards::Subjects};
use crate::{
    Decision, Kind, Policy, ServerConfig,
    control::{Pin, Pins, scan_definition},
    names::{self, BUILTIN},
};

/// Why a definition is withheld, if it is. `matches` says whether a pin holds it as it is, and is
/// `None` if the pin lacks it. A person who pinned a definition has seen its findings.
fn objection(
    pin: Option<&Pin>,
    offer: &Offer,
    matches: impl Fn(&Pin) -> Option<bool>,
    is_flagged: impl Fn() -> bool,
) -> Option<&'static str> {
    let Some(pin) = pin else {
        return is_flagged()
            .then_some("it shows signs of poisoning, and awaits the user's approval");
    };
    match matches(pin) {
        _ if pin.source != offer.pin.source => Some(
            "its server's command or URL has changed since it was pinned, and awaits the user's approval",
        ),
        None => Some("it is new since its server was pinned, and awaits the user's approval"),
        Some(false) => Some("it has changed since it was pinned, and awaits the user's approval"),
        Some(true) => None,
    }
}

impl Catalog {
    pub(crate) fn judge<'a>(
        servers: impl Iterator<Item = (&'a ServerConfig, Status, Option<Arc<Offer>>)>,
        disabled: &[String],
        policy: &Policy,
        pins: &Pins,
    ) -> Self {
        let (mut catalog, mut tools) = (Self::default(), Vec::new());
        let mut known: Vec<_> = disabled.iter().map(|name| (&**name, false)).collect();
        for (config, status, offer) in servers {
            let name = config.name();
            known.push((name, offer.as_ref().is_some_and(|offer| offer.problems.is_empty())));
            // Built-in tools are the program's own.
            let pin = offer
                .as_ref()
                .map(|offer| &offer.pin)
                .filter(|_| name == BUILTIN)
                .or(pins.get(name));
            let mut state = ServerState {
                name: name.to_owned(),
                status,
                is_pinned: pin.is_some(),
                is_replaced: pin.is_some_and(|pin| pin.source != config.source()),
                instructions: None,
                prompts: Vec::new(),
                offer: offer.clone(),
            };
            if let Some(offer) = &offer {
                catalog.judge_texts(&mut state, pin, offer);
                let start = tools.len();
                for definition in &offer.tools {
                    let own = &definition.tool.name;
                    let matches = |pin: &Pin| {
                        pin.tools.get(own).map(|pinned| Some(pinned) == offer.pin.tools.get(own))
                    };
                    tools.push((
                        config,
                        definition.clone(),
                        pin.is_some(),
                        objection(pin, offer, matches, || !definition.findings.is_empty()),
                    ));
                }
                tools[start..].sort_by(|a, b| a.1.tool.name.cmp(&b.1.tool.name));
            }
            catalog.servers.push(state);
        }

        let names = names::assign(
            &tools
                .iter()
                .map(|(config, it, ..)| (config.name(), &*it.tool.name))
                .collect::<Vec<_>>(),
        );
        let shown = tools.iter().zip(&names);
        let shown = shown.map(|((config, it, ..), name)| (config.name(), &*it.tool.name, &**name));
        catalog.idle_guards =
            Subjects { servers: known, tools: shown.collect() }.idle_guards(policy);
        for (name, (config, definition, is_pinned, objection)) in names.into_iter().zip(tools) {
            let (server, tool) = (config.name(), &definition.tool);
            let only_reads =
                tool.annotations.as_ref().is_some_and(|hints| hints.read_only_hint == Some(true));
            let (decision, ground) = match policy.decide_shown(server, &tool.name, &name) {
                _ if config.disables(&tool.name) => (Decision::Deny, "policy"),
                Some(decision) => (decision, "policy"),
                None if server == BUILTIN && only_reads => (Decision::Allow, "builtin"),
                None if is_pinned && only_reads => (Decision::Allow, "pinned"),
                None => (Decision::Ask, "default"),
            };
            let reason = match (objection, &definition.input) {
                _ if decision == Decision::Deny => DENIED.to_owned(),
                (Some(objection), _) => objection.to_owned(),
                (_, Err(cause)) => format!("its arguments could not be checked: {}", quote(cause)),
                _ if catalog.by_name.contains_key(&name) => "another tool has its name".to_owned(),
                _ => {
                    catalog.by_name.insert(name.clone(), catalog.tools.len());
                    catalog.tools.push(CatalogTool {
                        name,
                        server: server.to_owned(),
                        decision,
                        ground,
                        definition,
                    });
                    continue;
                }
            };
            catalog.withhold(server, Kind::Tool, Some(&tool.name), &reason);
        }
        catalog
    }

    fn withhold(&mut self, server: &str, kind: Kind, name: Option<&str>, reason: &str) {
        self.withheld.push(Withheld {
            server: server.to_owned(),
            kind,
            name: name.map(str::to_owned),
            reason: reason.to_owned(),
        });
    }

    /// Gives `state` the instructions and prompts that pass.
    fn judge_texts(&mut self, state: &mut ServerState, pin: Option<&Pin>, offer: &Offer) {
        if let Some(text) = offer.pin.instructions.as_ref().filter(|text| !text.is_empty()) {
            let matches = |pin: &Pin| pin.instructions.as_ref().map(|pinned| pinned == text);
            match objection(pin, offer, matches, || !scan_definition("", &json!(text)).is_empty()) {
                Some(reason) => self.withhold(&state.name, Kind::Instructions, None, reason),
                None => state.instructions = Some(text.clone()),
            }
        }
        for prompt in &offer.prompts {
            let now = &offer.pin.prompts[&prompt.name];
            match objection(
                pin,
                offer,
                |pin| pin.prompts.get(&prompt.name).map(|pinned| pinned == now),
                || !scan_definition("", now).is_empty(),
            ) {
                Some(reason) => {
                    self.withhold(&state.name, Kind::Prompt, Some(&prompt.name), reason)
                }
                None => state.prompts.push(prompt.clone()),
            }
        }
    }
}
