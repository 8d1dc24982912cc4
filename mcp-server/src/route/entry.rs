//! A route that has been checked and made ready to serve.

use mcplane_core::{
    Revision,
    header::Mirror,
    types::{JsonObject, Prompt, PromptArgument, Tool},
    uri_template::UriTemplate,
    wire,
};
use serde_json::{Value, json};

use super::{Item, Offer, Route, invalid_arguments};
use crate::{
    Result,
    schema::{Checker, publish, shape},
    state::State,
};

/// The four lists that a server has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Tool,
    Resource,
    Template,
    Prompt,
}

impl Kind {
    pub fn of(item: Item<'_>) -> Self {
        match item {
            Item::Tool(_) => Self::Tool,
            Item::Resource(_) => Self::Resource,
            Item::Template(_) => Self::Template,
            Item::Prompt(_) => Self::Prompt,
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Tool => "tool",
            Self::Resource => "resource",
            Self::Template => "resource template",
            Self::Prompt => "prompt",
        }
    }
}

pub(crate) struct Entry {
    pub route: Route,
    /// Its place in its list, which outlasts the removal of others.
    pub serial: u64,
    input: Checker,
    pub output: Option<Checker>,
    pub template: Option<UriTemplate>,
    /// The arguments that HTTP requests repeat in headers.
    #[cfg_attr(not(feature = "http"), expect(dead_code))]
    pub mirrors: Vec<Mirror>,
    /// The values of each argument that has only a few.
    pub choices: Vec<(String, Vec<String>)>,
    /// The definition as JSON, and again for legacy peers if that differs.
    listed: wire::Listed,
}

impl Entry {
    /// Checks a route, or says what is wrong with it.
    pub fn new(mut route: Route, state: &State) -> Result<Self, String> {
        if let Some(need) = route.needs.iter().find(|need| !(need.is_met)(state)) {
            return Err(need.advice());
        }
        let (input, published) = match (route.input, &route.offer) {
            (Some(source), _) => {
                let shaped = shape::input(source, route.allows_unknown)?;
                (Checker::derived(&shaped)?, publish::input(shaped))
            }
            (None, Offer::Tool(tool, _)) => (hand_written(tool)?, tool.input_schema.clone()),
            (None, _) => (Checker::new(&json!(true))?, JsonObject::new()),
        };
        let fields = published.get("properties").and_then(Value::as_object);
        let fields = fields.cloned().unwrap_or_default();
        let (mut output, mut template, mirrors) = (None, None, Mirror::all(&published)?);
        match &mut route.offer {
            Offer::Tool(tool, _) => {
                check_tool_name(&tool.name)?;
                tool.input_schema = published;
                output = output_checker(tool, route.output)?;
            }
            Offer::Prompt(prompt, _) => list_arguments(prompt, &published, &fields),
            Offer::Template(definition, _) => {
                let parsed =
                    UriTemplate::parse(&definition.uri_template).map_err(|e| e.to_string())?;
                check_variables(&parsed, &published, &fields)?;
                template = Some(parsed);
            }
            Offer::Resource(resource, _) if resource.uri.contains(['{', '}']) => {
                return Err("its URI is a template; use `Route::template`".into());
            }
            Offer::Resource(..) => {}
        }
        check_options(&route, template.as_ref())?;
        let choices = match route.offer {
            Offer::Tool(..) => Vec::new(),
            _ => fields
                .iter()
                .filter_map(|(name, field)| Some((name.clone(), choices(field)?)))
                .collect(),
        };
        let listed = listed(route.offer.item());
        Ok(Self { route, serial: 0, input, output, template, mirrors, choices, listed })
    }

    pub fn item(&self) -> Item<'_> {
        self.route.offer.item()
    }

    pub fn listed(&self, revision: Revision) -> &[u8] {
        self.listed.json(revision)
    }

    /// Whether legacy peers get its output wrapped in an object.
    pub fn wraps_output(&self) -> bool {
        self.listed.wraps_output()
    }

    pub fn completes(&self) -> bool {
        !self.choices.is_empty() || !self.route.completers.is_empty()
    }

    /// Converts and checks arguments whose JSON text is `size` bytes long.
    pub fn admit(&self, mut arguments: JsonObject, size: usize) -> Result<Value> {
        if !matches!(self.route.offer, Offer::Tool(..)) {
            self.input.unpad(&mut arguments);
        }
        let mut arguments = arguments.into();
        let problems = self.input.admit(&mut arguments, size);
        if problems.is_empty() { Ok(arguments) } else { Err(invalid_arguments(&problems)) }
    }
}

fn listed(item: Item<'_>) -> wire::Listed {
    match item {
        Item::Tool(tool) => wire::Listed::tool(tool),
        Item::Resource(resource) => wire::Listed::new(resource),
        Item::Template(template) => wire::Listed::new(template),
        Item::Prompt(prompt) => wire::Listed::new(prompt),
    }
}

fn hand_written(tool: &Tool) -> Result<Checker, String> {
    if tool.input_schema.get("type") != Some(&json!("object")) {
        return Err(r#"its input schema must have `"type": "object"`"#.into());
    }
    Checker::new(&tool.input_schema.clone().into())
}

fn check_tool_name(name: &str) -> Result<(), String> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_.-".contains(&byte);
    if (1..=128).contains(&name.len()) && name.bytes().all(allowed) {
        return Ok(());
    }
    Err("a tool's name must be 1 to 128 ASCII letters, digits, `_`, `.` or `-`".into())
}

fn output_checker(
    tool: &mut Tool,
    source: Option<shape::Source>,
) -> Result<Option<Checker>, String> {
    if let Some(schema) = &tool.output_schema {
        return Checker::new(&schema.clone().into()).map(Some);
    }
    let Some(shaped) = source.map(shape::output) else { return Ok(None) };
    let checker = Checker::derived(&shaped)?;
    tool.output_schema = Some(publish::output(shaped));
    Ok(Some(checker))
}

fn is_required(schema: &JsonObject, name: &str) -> bool {
    schema
        .get("required")
        .and_then(Value::as_array)
        .is_some_and(|names| names.contains(&json!(name)))
}

fn list_arguments(prompt: &mut Prompt, schema: &JsonObject, fields: &JsonObject) {
    let argument = |(name, field): (&String, &Value)| {
        let text = |keyword| field.get(keyword).and_then(Value::as_str).map(str::to_owned);
        let mut argument = PromptArgument::new(name).required(is_required(schema, name));
        (argument.title, argument.description) = (text("title"), text("description"));
        argument
    };
    if prompt.arguments.is_none() && !fields.is_empty() {
        prompt.arguments = Some(fields.iter().map(argument).collect());
    }
}

fn check_variables(
    template: &UriTemplate,
    schema: &JsonObject,
    fields: &JsonObject,
) -> Result<(), String> {
    let is_closed = schema.get("additionalProperties") == Some(&Value::Bool(false));
    if let Some(name) = template.variables().find(|name| is_closed && !fields.contains_key(*name)) {
        return Err(format!("its handler has no argument for the variable `{name}`"));
    }
    let is_variable = |name: &str| template.variables().any(|variable| variable == name);
    match fields.keys().find(|name| is_required(schema, name) && !is_variable(name)) {
        Some(name) => Err(format!("its template has no variable for the argument `{name}`")),
        None => Ok(()),
    }
}

fn check_options(route: &Route, template: Option<&UriTemplate>) -> Result<(), String> {
    let completable: Vec<&str> = match &route.offer {
        Offer::Prompt(prompt, _) => prompt.arguments.iter().flatten().map(|a| &*a.name).collect(),
        _ => template.into_iter().flat_map(UriTemplate::variables).collect(),
    };
    if let Some((name, _)) =
        route.completers.iter().find(|(name, _)| !completable.contains(&&**name))
    {
        return Err(format!("`{name}` is not an argument that clients can complete"));
    }
    if route.task.engine.is_some() && !matches!(route.offer, Offer::Tool(..)) {
        return Err("only a tool can run as a task".into());
    }
    if route.instances.is_some() && !matches!(route.offer, Offer::Template(..)) {
        return Err("only a resource template has instances to list".into());
    }
    crate::caller::check_scopes(&route.scopes)
}

fn choices(field: &Value) -> Option<Vec<String>> {
    if field["type"] == "boolean" {
        return Some(vec!["true".into(), "false".into()]);
    }
    field.get("enum")?.as_array()?.iter().map(|value| value.as_str().map(str::to_owned)).collect()
}
