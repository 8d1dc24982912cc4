//! What in a server's definitions would trouble a model API or a host.

mod problem;

use std::collections::{BTreeSet, HashMap, HashSet};

use mcplane_client::Client;
use mcplane_core::{
    json::{one_line, quote},
    types::{JsonObject, Tool},
};
use mcplane_model::Violation;
use mcplane_schema::{Document, Schema, children, pointer::step};
use mcplane_skills::ClientExt;
use serde_json::{Value, json};

pub use self::problem::{Code, Problem, Severity};
use crate::{
    error::Result,
    names,
    pins::views::is_page,
    scan::{Finding, scan_definition, scan_json},
};

/// How many views, and how many files of skills, are read.
const MOST_READS: usize = 10_000;

/// Where in a tool a schema is.
struct Place<'a> {
    item: &'a str,
    /// The names that lead to it, as a finding gives them.
    dotted: String,
    pointer: String,
}

/// The JSON Pointer of what the scan calls `.a.b[0]`.
fn pointer_in(value: &Value, dotted: &str) -> Option<String> {
    let inner =
        |name: String, rest: Option<&str>, child| Some(step(&name) + &pointer_in(child, rest?)?);
    match value {
        _ if dotted.is_empty() => Some(String::new()),
        Value::Object(members) => members.iter().find_map(|(name, child)| {
            inner(name.clone(), dotted.strip_prefix(&format!(".{name:.60}")), child)
        }),
        Value::Array(items) => {
            let (at, rest) = dotted.strip_prefix('[')?.split_once(']')?;
            inner(at.into(), Some(rest), items.get(at.parse::<usize>().ok()?)?)
        }
        _ => None,
    }
}

/// Calls `visit` with the name, the relative JSON Pointer and the value of each schema directly inside `schema`.
/// The boolean form of `additionalProperties` and its kin is not one.
fn located_subschemas(schema: &mut JsonObject, visit: &mut dyn FnMut(&str, &str, &mut Value)) {
    let lists = schema.iter().filter(|(_, value)| value.is_array());
    let mut positions: HashMap<_, _> = lists.map(|(keyword, _)| (keyword.clone(), 0..)).collect();
    children(schema, &mut |keyword, name, inner| {
        let position =
            positions.get_mut(keyword).and_then(Iterator::next).map(|at: usize| at.to_string());
        let last = name.or(position.as_deref()).map(step);
        if last.is_some() || keyword == "items" || inner.is_object() {
            visit(name.unwrap_or(keyword), &(step(keyword) + &last.unwrap_or_default()), inner);
        }
    });
}

#[derive(Default)]
struct Lint(Vec<Problem>);

impl Lint {
    fn add(&mut self, code: Code, item: &str, what: impl Into<String>, fix: &str) -> &mut Problem {
        self.0.push_mut(Problem::new(code, item, what, fix))
    }

    fn add_at(&mut self, code: Code, place: &Place<'_>, what: &str, fix: &str) -> &mut Problem {
        let problem = self.add(code, place.item, what, fix);
        (problem.finding.place, problem.pointer) = (place.dotted.clone(), place.pointer.clone());
        problem
    }

    fn report(&mut self, place: &Place<'_>, violations: impl IntoIterator<Item = Violation>) {
        for it in violations {
            let problem = self.add_at(it.rule.into(), place, &it.what, it.fix);
            problem.providers = it.providers;
            problem.pointer.extend(it.path.iter().map(|name| step(name)));
        }
    }

    fn scan(&mut self, item: &str, value: &Value, scan: fn(&str, &Value) -> Vec<Finding>) {
        self.0.extend(scan(item, value).into_iter().map(|finding| Problem {
            pointer: pointer_in(value, &finding.place[item.len()..]).unwrap_or_default(),
            code: finding.sign.into(),
            providers: Vec::new(),
            item: item.into(),
            finding,
        }));
    }

    fn definition(&mut self, item: &str, definition: &Value) {
        if definition["description"].as_str().is_none_or(|text| text.trim().is_empty()) {
            let fix = "Add a description that says what it does and when to use it.";
            self.add(Code::NoDescription, item, "it has no description", fix);
        }
        self.scan(item, definition, scan_definition);
    }

    fn tool(&mut self, tool: &Tool) {
        let item = &format!("tool {:.200}", tool.name);
        let whole = Place { item, dotted: item.clone(), pointer: String::new() };
        let member =
            |name: &str| Place { item, dotted: format!("{item}.{name}"), pointer: step(name) };
        self.definition(item, &json!(tool));
        match Violation::of_tool_name(&tool.name) {
            None if !names::is_portable(&tool.name) => {
                self.add(
                    Code::LongToolName,
                    item,
                    "hosts shorten its name",
                    "Use at most 63 characters.",
                );
            }
            violation => self.report(&whole, violation),
        }
        let input = member("inputSchema");
        self.report(&input, Violation::of_root(&tool.input_schema));
        for (name, schema) in [
            ("inputSchema", Some(&tool.input_schema)),
            ("outputSchema", tool.output_schema.as_ref()),
        ] {
            if let Some(Err(cause)) = schema.map(|schema| Schema::foreign(&json!(schema))) {
                let fix = "Make it valid JSON Schema, with no reference to another document.";
                self.add_at(Code::InvalidSchema, &member(name), &quote(&cause), fix);
            }
        }
        let schema = json!(tool.input_schema);
        self.schema(&input, schema.clone(), &Document::new(&schema).endless_references());
    }

    async fn views(&mut self, client: &Client, tools: &[Tool]) {
        let uris: BTreeSet<_> = tools.iter().filter_map(mcplane_apps::view_of).collect();
        for uri in Vec::from_iter(uris.into_iter().take(MOST_READS)) {
            let place = format!("view {uri:.200}");
            match client.read_resource(uri).await {
                _ if !uri.starts_with("ui://") => {
                    _ = self.add(
                        Code::BadView,
                        &place,
                        "hosts show no view with this scheme",
                        "Begin its URI with `ui://`.",
                    )
                }
                Err(error) => {
                    _ = self.add(
                        Code::BadView,
                        &place,
                        format!("it cannot be read: {}", one_line(&error.to_string())),
                        "Serve it as a resource, or take it out of the tool's `_meta`.",
                    )
                }
                Ok(read)
                    if !read
                        .contents
                        .first()
                        .is_some_and(|it| is_page(it.mime_type.as_deref())) =>
                {
                    self.add(
                        Code::BadView,
                        &place,
                        "hosts show no view with its media type",
                        "Give it the type `text/html;profile=mcp-app`.",
                    );
                }
                Ok(_) => {}
            }
        }
    }

    async fn skills(&mut self, client: &Client) {
        const FIX: &str =
            "Make each entry match the Skills extension and the files that are served.";
        let skills = match client.list_skills().await {
            Ok(skills) => skills,
            Err(error) => {
                let what = format!("they cannot be listed: {}", one_line(&error.to_string()));
                self.add(Code::BadSkill, "skills", what, FIX);
                return;
            }
        };
        for problem in skills.problems().iter() {
            let _ = self.add(Code::BadSkill, "skills", problem, FIX);
        }
        let mut reads_left = MOST_READS;
        for skill in &skills {
            let place = format!("skill {:.200}", skill.uri());
            self.scan(&place, &json!(skill), scan_definition);
            let paths = if skill.files().is_some() {
                skill.paths().collect()
            } else {
                vec!["SKILL.md".to_owned()]
            };
            for path in paths.iter().take(reads_left) {
                match client.read_skill_file(skill, path).await {
                    Ok(file) => {
                        self.scan(&format!("{place}, in {path:.200}"), &json!(file.text), scan_json)
                    }
                    Err(error) => {
                        _ = self.add(Code::BadSkill, &place, one_line(&error.to_string()), FIX)
                    }
                }
            }
            if paths.len() > reads_left {
                self.add(
                    Code::BadSkill,
                    &place,
                    format!("its files were not all read, since the server has over {MOST_READS}"),
                    "Check fewer skills at a time.",
                );
                break;
            }
            reads_left -= paths.len();
        }
    }

    fn schema(&mut self, place: &Place<'_>, schema: Value, endless: &HashSet<&str>) {
        let Value::Object(mut schema) = schema else {
            let what = "some hosts drop every tool when a schema is `true` or `false`";
            self.add_at(Code::BooleanSchema, place, what, "Write an object with a `type`.");
            return;
        };
        self.report(place, Violation::of_schema(&schema));
        let text = |keyword| schema.get(keyword).and_then(Value::as_str).unwrap_or_default();
        if endless.contains(text("$ref")) {
            let what = "a recursive type needs `$ref`, which a few hosts do not follow";
            let fix = "Nothing, unless such a host matters to you. Then take a flat list.";
            self.add_at(Code::RecursiveReference, place, what, fix);
        } else if schema.contains_key("$ref") && place.pointer != "/inputSchema" {
            let what = "some hosts drop a tool whose schema has `$ref`";
            self.add_at(
                Code::Reference,
                place,
                what,
                "Inline the definition, unless it is recursive.",
            );
        }
        if text("format").starts_with("uint") || ["int", "int8", "int16"].contains(&text("format"))
        {
            let (what, fix) =
                ("hosts warn of this number format", "Drop `format`, and keep the bounds.");
            self.add_at(Code::NumberFormat, place, what, fix).pointer += "/format";
        }
        located_subschemas(&mut schema, &mut |name, path, inner| {
            let dotted = format!("{}.{name:.60}", place.dotted);
            let place =
                Place { item: place.item, dotted, pointer: format!("{}{path}", place.pointer) };
            self.schema(&place, inner.take(), endless);
        });
    }
}

/// Lists all that a server offers, and finds names and schemas that a model API or host would
/// refuse, missing descriptions and signs of poisoning. It reads views and the files of skills, and calls nothing.
pub async fn problems(client: &Client) -> Result<Vec<Problem>> {
    let (tools, prompts, resources, templates) = tokio::try_join!(
        client.list_tools(),
        client.list_prompts(),
        client.list_resources(),
        client.list_resource_templates()
    )?;
    let mut lint = Lint::default();
    lint.scan("instructions", &json!(client.instructions()), scan_definition);
    for problem in
        [tools.problems(), prompts.problems(), resources.problems(), templates.problems()].concat()
    {
        let fix = "List each entry once, make it match the protocol's schema, and end the pages.";
        lint.add(Code::BadList, "a list", problem.replace('\n', " "), fix);
    }
    let all = Place { item: "the tools", dotted: "the tools".into(), pointer: String::new() };
    lint.report(&all, Violation::of_tool_count(tools.len()));
    for tool in tools.iter() {
        lint.tool(tool);
    }
    for prompt in prompts.iter() {
        lint.definition(&format!("prompt {}", prompt.name), &json!(prompt));
    }
    let resources = resources
        .iter()
        .map(|it| (&it.uri, json!(it)))
        .chain(templates.iter().map(|it| (&it.uri_template, json!(it))));
    for (uri, definition) in resources {
        lint.scan(&format!("resource {uri:.100}"), &definition, scan_definition);
    }
    lint.views(client, &tools).await;
    lint.skills(client).await;
    Ok(lint.0)
}
