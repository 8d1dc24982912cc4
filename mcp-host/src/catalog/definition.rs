//! One definition of a server's, with all that is worked out from it alone.
//!
//! The patterns of a schema are compiled at the tool's first call, so a faulty one shows up as a refusal of
//! that call.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use mcplane_core::{
    json::{self, RawObject},
    types::{Prompt, Resource, ResourceTemplate, Tool},
};
use mcplane_runtime::task::lock;
use mcplane_schema::Schema;
use mcplane_server::source;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    config::Override,
    exit::Exit,
    names,
    pins::{Concealer, views},
    scan::scan_definition,
};

/// A tool, prompt, resource or template.
pub(crate) trait Item: Clone + Serialize + DeserializeOwned {
    const KIND: source::Kind;

    /// Its name, URI or template.
    fn id(&self) -> &str;
}

macro_rules! items {
    ($($item:ty: $kind:ident by $id:ident),*) => {$(
        impl Item for $item {
            const KIND: source::Kind = source::Kind::$kind;

            fn id(&self) -> &str {
                &self.$id
            }
        }
    )*};
}

items!(Tool: Tool by name, Prompt: Prompt by name, Resource: Resource by uri, ResourceTemplate: Template by uri_template);

/// It is kept for as long as its server's text stays the same.
pub(crate) struct Definition<T> {
    /// Like `text`, it has none of the configuration's secrets.
    pub item: T,
    text: Box<str>,
    /// The text and the id that its server wrote, if those had a secret.
    original: Option<(Box<str>, String)>,
    /// A tool or prompt as a pin holds it. As text it takes a tenth of the memory.
    pub(crate) pinned: Box<str>,
    /// What a person has pinned is never scanned, so this is worked out when it is needed.
    is_flagged: OnceLock<bool>,
    /// Why a tool's input schema, or its output schema, cannot be enforced.
    pub(super) flaws: [Option<String>; 2],
    /// Those two, from when each is first needed.
    schemas: [OnceLock<Option<Result<Schema, String>>>; 2],
    /// As the gateway lists it, in each [`Form`].
    relayed: [Mutex<Option<source::Definition>>; 4],
}

/// What a gateway changes in a definition, beside its name.
#[derive(Clone, Copy, Default)]
pub(crate) struct Form {
    /// Whether the URI of its view names its server.
    pub qualifies_view: bool,
    /// Whether its output schema is left out, since a shortened result would not fit that.
    pub hides_output: bool,
}

const SCHEMAS: [&str; 2] = ["inputSchema", "outputSchema"];

/// Makes the definitions of one list, and takes those that its server had before where their texts are the same.
pub(super) struct Definer<'a, T> {
    known: HashMap<&'a str, &'a Arc<Definition<T>>>,
    concealer: &'a Concealer,
    exit: &'a Exit,
}

impl<'a, T: Item> Definer<'a, T> {
    pub fn new(
        known: impl IntoIterator<Item = &'a Arc<Definition<T>>>,
        concealer: &'a Concealer,
        exit: &'a Exit,
    ) -> Self {
        let written = |it: &'a Definition<T>| &**it.original.as_ref().map_or(&it.text, |it| &it.0);
        Self { known: known.into_iter().map(|it| (written(it), it)).collect(), concealer, exit }
    }

    /// `item` without secrets, if it has any. A tool or prompt keeps its name, by which it is called.
    fn hidden(&self, item: &T, text: &str) -> Option<(T, String)> {
        let hidden = self.exit.data(text);
        let mut members = RawObject::parse(Some(&*hidden).filter(|it| *it != text)?).ok()?;
        if matches!(T::KIND, source::Kind::Tool | source::Kind::Prompt) {
            members.set("name", json!(item.id()));
        }
        let hidden = members.to_string();
        Some((json::decode(&hidden).ok()?, hidden))
    }

    pub fn define(&self, item: &T, text: &str) -> Arc<Definition<T>> {
        let hidden = self.hidden(item, text);
        let (shown, shown_text) = hidden.as_ref().map_or((item, text), |(item, text)| (item, text));
        if let Some(&known) = self.known.get(text).filter(|it| *it.text == *shown_text) {
            return known.clone();
        }
        let (value, is_tool) = (json!(item), T::KIND == source::Kind::Tool);
        Arc::new(Definition {
            item: shown.clone(),
            text: shown_text.into(),
            original: hidden.is_some().then(|| (text.into(), item.id().to_owned())),
            is_flagged: OnceLock::new(),
            flaws: SCHEMAS.map(|which| value.get(which).filter(|_| is_tool).and_then(Schema::flaw)),
            pinned: match T::KIND {
                source::Kind::Tool | source::Kind::Prompt => {
                    self.concealer.pinned(value).to_string().into()
                }
                _ => Box::default(),
            },
            schemas: Default::default(),
            relayed: Default::default(),
        })
    }

    pub fn define_value(&self, value: &Value) -> Option<Arc<Definition<T>>> {
        Some(self.define(&T::deserialize(value).ok()?, &value.to_string()))
    }
}

impl Definer<'_, Tool> {
    /// `tool` with the description of `change`, and without the arguments that it fixes.
    pub fn overridden(
        &self,
        tool: &Definition<Tool>,
        change: &Override,
    ) -> Option<Arc<Definition<Tool>>> {
        let text = tool.json();
        let mut members = RawObject::parse(&text).ok()?;
        if let Some(description) = &change.description {
            members.set("description", json!(description));
        }
        let fixed = Vec::from_iter(change.arguments.keys().map(String::as_str));
        members.edit("inputSchema", |schema| {
            schema.edit("properties", |properties| properties.remove(&fixed));
            if let Some(Ok(mut required)) = schema.get("required").map(json::decode::<Vec<String>>)
            {
                required.retain(|name| !change.arguments.contains_key(name));
                schema.set("required", json!(required));
            }
        });
        let text = members.to_string();
        Some(self.define(&json::decode(&text).ok()?, &text))
    }
}

impl<T: Item> Definition<T> {
    pub(super) fn is_flagged(&self) -> bool {
        *self.is_flagged.get_or_init(|| !scan_definition("", &json!(self.item)).is_empty())
    }

    /// The name, URI or template by which its server knows it.
    pub fn real_id(&self) -> &str {
        self.original.as_ref().map_or(self.item.id(), |(_, id)| id)
    }

    pub(super) fn has_secret(&self) -> bool {
        self.original.is_some()
    }

    /// Whether it is what a pin holds as `pinned`, which has its members in order.
    pub(super) fn is_pinned_as(&self, pinned: &Value) -> bool {
        *self.pinned == *pinned.to_string()
    }

    /// Its JSON, as its server wrote it. The typed form stands in where that would hide something
    /// from the scan and the pin, or holds nulls that strict clients refuse.
    pub fn json(&self) -> String {
        let is_plain = json::ambiguity(&self.text).is_none()
            && (!self.text.contains("null")
                || serde_json::from_str(&self.text).is_ok_and(|it: Value| it == json!(self.item)));
        if is_plain { self.text.to_string() } else { json!(self.item).to_string() }
    }

    /// As the gateway lists it, where it is called `id`.
    pub fn relayed(&self, id: &str) -> Option<source::Definition> {
        self.relayed_with(id, "", Form::default())
    }

    /// The same in any form, for an item of `server`.
    pub fn relayed_with(&self, id: &str, server: &str, form: Form) -> Option<source::Definition> {
        let mut relayed = lock(
            &self.relayed[usize::from(form.qualifies_view) + 2 * usize::from(form.hides_output)],
        );
        if relayed.as_ref().is_none_or(|it| it.id() != id) {
            let text = self.json();
            let mut members = RawObject::parse(&text).ok()?;
            if id != self.item.id() {
                let member = match T::KIND {
                    source::Kind::Resource => "uri",
                    source::Kind::Template => "uriTemplate",
                    _ => "name",
                };
                members.set(member, json!(id));
            }
            if form.qualifies_view {
                let qualify = |object: &mut RawObject<'_>, key: &str| {
                    let own = object.text(key).filter(|uri| uri.starts_with("ui://"));
                    if let Some(uri) = own.map(|uri| names::qualified(server, &uri)) {
                        object.set(key, json!(uri));
                    }
                };
                members.edit("_meta", |meta| {
                    meta.edit("ui", |ui| qualify(ui, "resourceUri"));
                    for key in views::FLAT_KEYS.iter() {
                        qualify(meta, key);
                    }
                });
            }
            if T::KIND == source::Kind::Tool {
                // It speaks of the tasks of 2025-11-25, which the gateway does not offer.
                members.remove(&["execution"]);
                if form.hides_output {
                    members.remove(&["outputSchema"]);
                }
                members.edit("inputSchema", |schema| {
                    if schema.get("type").is_none() {
                        schema.set("type", json!("object"));
                    }
                });
            }
            *relayed = source::Definition::from_json(T::KIND, &members.to_string()).ok();
        }
        relayed.clone()
    }
}

impl Definition<Tool> {
    fn schema(&self, at: usize) -> Option<&Result<Schema, String>> {
        let schema = || [Some(&self.item.input_schema), self.item.output_schema.as_ref()][at];
        self.schemas[at].get_or_init(|| schema().map(|it| Schema::foreign(&json!(it)))).as_ref()
    }

    pub(crate) fn input(&self) -> Result<&Schema, &str> {
        self.schema(0).map_or(Err("it has none"), |schema| schema.as_ref().map_err(String::as_str))
    }

    /// The output schema, if it has one that can be enforced. The error says why it cannot, the first
    /// time that this turns out.
    pub(crate) fn output(&self) -> Result<Option<&Schema>, &str> {
        let is_news = self.schemas[1].get().is_none() && self.flaws[1].is_none();
        match self.schema(1) {
            Some(Err(cause)) if is_news => Err(cause),
            schema => Ok(schema.and_then(|schema| schema.as_ref().ok())),
        }
    }

    /// Whether [`input`](Self::input) is certain to be quick.
    pub(crate) fn has_quick_input(&self) -> bool {
        self.schemas[0].get().is_some() || self.compiles_quickly()
    }

    /// Whether [`output`](Self::output) is certain to be quick.
    pub(crate) fn has_quick_output(&self) -> bool {
        self.schemas[1].get().is_some() || self.compiles_quickly()
    }

    fn compiles_quickly(&self) -> bool {
        const SMALL: usize = 8 << 10;
        self.text.len() <= SMALL && !["\"pattern", "\\u"].iter().any(|it| self.text.contains(it))
    }
}
