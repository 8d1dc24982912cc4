//! The tools of one request, within what its provider takes.

use std::collections::HashSet;

use mcplane_core::{
    json::quote,
    types::{JsonObject, Tool},
};
use serde_json::{Value, json};

use super::{
    Api, Dialect,
    dialect::Size,
    names::{self, ArgumentMap},
    rules::Provider,
};

/// A larger definition would fill most of a model's context, so its tool is left out.
const LARGEST_DEFINITION: usize = 512 << 10;

/// How far a tool's definition has had to give way, because a provider refused it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fallback {
    #[default]
    None,
    NotStrict,
    /// Its schema is text in a description, which no provider examines.
    Described,
    LeftOut,
}

/// A tool as a model is shown it.
#[derive(Clone, Debug)]
pub(super) struct ShownTool {
    pub name: String,
    pub declared_name: String,
    /// Identifies its declared name and schema.
    pub digest: u64,
    pub is_strict: bool,
    pub arguments: Option<ArgumentMap>,
}

/// Chooses the form of each schema of a request. Anthropic limits its strict ones together.
pub(super) struct Schemas {
    api: Api,
    dialect: Dialect,
    strict_size: Size,
}

impl Schemas {
    pub fn new(api: Api, dialect: Dialect) -> Self {
        Self { api, dialect, strict_size: Size::default() }
    }

    /// The next tool's schema, and whether the provider is to enforce it.
    pub fn next(&mut self, tool: &Tool, fallback: Fallback) -> (JsonObject, bool) {
        let plain = || Dialect::Plain.schema(&tool.input_schema).unwrap_or_default();
        if fallback >= Fallback::Described {
            let text = format!("Write arguments that fit this JSON Schema: {}", json!(plain()));
            let mut schema = json!({ "type": "object", "description": text, "properties": {} });
            if self.dialect != Dialect::Gemini {
                schema["additionalProperties"] = json!(true);
            }
            return (schema.as_object().cloned().unwrap_or_default(), false);
        }
        let schema = (fallback == Fallback::None).then(|| self.dialect.schema(&tool.input_schema));
        let Some(mut schema) = schema.flatten() else { return (plain(), false) };
        let is_strict = self.dialect == self.api.strict_dialect();
        if is_strict && self.api == Api::Anthropic {
            let size = self.strict_size.with(&mut schema);
            if !size.fits(self.dialect) {
                return (plain(), false);
            }
            self.strict_size = size;
        }
        (schema, is_strict)
    }
}

/// A tool's definition in the form of `api`.
pub(super) fn definition(
    api: Api,
    name: &str,
    tool: &Tool,
    (schema, is_strict): (JsonObject, bool),
) -> Value {
    let mut definition = json!({ "name": name });
    if let Some(description) = tool.description.as_ref().or(tool.title.as_ref()) {
        definition["description"] = json!(description);
    }
    // The Responses API tries strict mode unless it is told not to.
    if is_strict || api == Api::OpenAiResponses {
        definition["strict"] = json!(is_strict);
    }
    definition[if api == Api::Anthropic { "input_schema" } else { "parameters" }] = schema.into();
    match api {
        Api::Anthropic => {}
        Api::OpenAiResponses => definition["type"] = json!("function"),
        Api::OpenAiChat => return json!({ "type": "function", "function": definition }),
    }
    definition
}

/// The first `most` tools that can be shown, and their definitions. `warnings` gets the rest.
pub(super) fn show(
    api: Api,
    dialect: Dialect,
    tools: &[Tool],
    most: usize,
    fallback_of: impl Fn(u64) -> Fallback,
    warnings: &mut Vec<String>,
) -> (Vec<ShownTool>, Vec<Value>) {
    let (provider, mut schemas) = (Provider::of(api, dialect), Schemas::new(api, dialect));
    let (mut shown, mut definitions, mut taken) = (Vec::new(), Vec::new(), HashSet::new());
    for (at, tool) in tools.iter().enumerate() {
        if shown.len() == most {
            warnings.push(format!(
                "the model takes {most} tools, so {} more are left out, from {} on; deny the tools that you do not need, or offer them through a tool that searches, as `--search` does",
                tools.len() - at,
                quote(&tool.name),
            ));
            break;
        }
        let digest = names::digest((&tool.name, &*tool.input_schema));
        let (name, fallback) = (names::fitted(provider.tool_name, &tool.name), fallback_of(digest));
        let (mut schema, is_strict) = schemas.next(tool, fallback);
        let null_is_absent = is_strict && dialect == Dialect::OpenAiStrict;
        let arguments = ArgumentMap::new(
            &tool.input_schema,
            &mut schema,
            provider.property_name,
            null_is_absent,
        );
        let definition = definition(api, &name, tool, (schema, is_strict));
        let cause = if fallback == Fallback::LeftOut {
            "the provider refused its definition".to_owned()
        } else if definition.to_string().len() > LARGEST_DEFINITION {
            format!("its definition has over {LARGEST_DEFINITION} bytes")
        } else if !taken.insert(name.clone()) {
            "an earlier tool has its name".to_owned()
        } else {
            shown.push(ShownTool {
                name,
                declared_name: tool.name.clone(),
                digest,
                is_strict,
                arguments,
            });
            definitions.push(definition);
            continue;
        };
        warnings.push(format!("the tool {} is left out, because {cause}", quote(&tool.name)));
    }
    (shown, definitions)
}
