//! `list`.

mod detail;

use mcplane::{
    apps,
    protocol::{Prompt, Resource, ResourceTemplate, Tool},
    skills::Skill,
};
use mcplane_schema::Keywords;
use serde_json::json;
use wildmatch::WildMatch;

use crate::{
    args::{List, Options},
    failure::{Failure, Result},
    output::{self, Stream, Tone, count},
    person::Person,
    session::Session,
    size::Size,
    table::{Cell, Table},
};

/// A terminal gets a list of more rows than this summarised, and sees this many of them.
const LONG: usize = 30;
const SHOWN_OF_LONG: usize = 15;

/// What a tool says that it does to the world.
fn effect(tool: &Tool) -> (Tone, &'static str) {
    let hints = json!(tool.annotations);
    match ["readOnlyHint", "destructiveHint"].map(|hint| hints[hint] == true) {
        [true, _] => (Tone::Good, "read-only"),
        [_, true] => (Tone::Bad, "destructive"),
        _ => (Tone::Plain, ""),
    }
}

fn arguments(tool: &Tool) -> String {
    let schema = json!(tool.input_schema);
    let required = std::collections::HashSet::<_>::from_iter(schema.required());
    let argument = |(name, field): (&String, _)| {
        let mark = if required.contains(name.as_str()) { "" } else { "?" };
        format!("{name}{mark}: {}", detail::kind_of(field, &schema))
    };
    Vec::from_iter(schema["properties"].as_object().into_iter().flatten().map(argument)).join(", ")
}

fn name(text: &str) -> Cell {
    Cell::new(Tone::Name, text)
}

fn tool_table(tools: &[Tool]) -> Table {
    let row = |tool: &Tool| {
        let (size, (tone, effect)) = (Size::of(tool), effect(tool));
        let takes = Some(arguments(tool)).filter(|it| !it.is_empty()).map(|it| format!("({it})"));
        [
            name(&tool.name),
            Cell::new(tone, effect),
            size.bytes.to_string().into(),
            size.tokens.to_string().into(),
            Cell::from(tool.description.as_deref().unwrap_or_default())
                .and(&takes.unwrap_or_default()),
        ]
    };
    Table::new(["TOOL", "EFFECT", "BYTES", "TOKENS", "DESCRIPTION"], tools.iter().map(row))
        .droppable(&["BYTES", "TOKENS", "EFFECT"])
}

fn prompt_row(prompt: &Prompt) -> [Cell; 2] {
    let arguments = prompt.arguments.iter().flatten();
    let arguments = Vec::from_iter(
        arguments
            .map(|it| format!("{}{}", it.name, if it.required == Some(true) { "" } else { "?" })),
    );
    let takes =
        if arguments.is_empty() { String::new() } else { format!("({})", arguments.join(", ")) };
    [name(&prompt.name), Cell::from(prompt.description.as_deref().unwrap_or_default()).and(&takes)]
}

fn skill_row(skill: &Skill) -> [Cell; 3] {
    let files = skill.files().map_or("dynamic".into(), |files| files.len().to_string());
    [name(skill.uri()), files.into(), skill.description().into()]
}

fn view_row(tool: &Tool) -> Option<[Cell; 3]> {
    let (view, is_view_only) = (apps::view_of(tool), apps::is_view_only(tool));
    let caller = if is_view_only { "views only" } else { "the model" };
    (view.is_some() || is_view_only)
        .then(|| [name(view.unwrap_or("-")), tool.name.as_str().into(), caller.into()])
}

/// How many tools there are of each effect, and which are the largest.
fn overview(tools: &[Tool]) -> String {
    let having = |word| tools.iter().filter(|it| effect(it).1 == word).count();
    let mut sizes = Vec::from_iter(tools.iter().map(|it| (Size::of(it).tokens, &it.name)));
    sizes.sort_by_key(|it| std::cmp::Reverse(it.0));
    let largest =
        sizes.iter().take(3).map(|(tokens, name)| format!("{} ({tokens})", output::flat(name)));
    format!(
        "Of all {}, {} are read-only and {} are destructive. The most tokens go to {}.",
        tools.len(),
        having("read-only"),
        having("destructive"),
        Vec::from_iter(largest).join(", ")
    )
}

struct Lists {
    tools: Vec<Tool>,
    resources: Vec<Resource>,
    templates: Vec<ResourceTemplate>,
    prompts: Vec<Prompt>,
    skills: Vec<Skill>,
}

impl Lists {
    async fn of(session: &Session<'_>) -> Result<Self> {
        let (resources, templates, prompts) =
            tokio::try_join!(session.resources(), session.templates(), session.prompts())?;
        // A server whose skills fail still shows the rest.
        let skills = session.skills().await.unwrap_or_else(|failure| {
            (Vec::new(), vec![format!("the skills cannot be listed: {}", failure.message)])
        });
        // It comes last, since it also says what is withheld of the others.
        let tools = session.tools().await?;
        for problem in [tools.1, resources.1, templates.1, prompts.1, skills.1].concat() {
            output::note(format!("warning: {problem}"));
        }
        Ok(Self {
            tools: tools.0,
            resources: resources.0,
            templates: templates.0,
            prompts: prompts.0,
            skills: skills.0,
        })
    }

    /// Keeps what `pattern` names.
    fn select(&mut self, pattern: &str) -> Result {
        let names =
            self.tools.iter().map(|it| &*it.name).chain(self.prompts.iter().map(|it| &*it.name));
        let (unknown, glob) =
            (Failure::unknown("tool or prompt", pattern, names), WildMatch::new(pattern));
        self.tools.retain(|it| glob.matches(&it.name));
        self.resources.retain(|it| glob.matches(&it.uri));
        self.templates.retain(|it| glob.matches(&it.uri_template));
        self.prompts.retain(|it| glob.matches(&it.name));
        self.skills.retain(|it| glob.matches(it.uri()));
        let others = self.resources.len() + self.templates.len() + self.skills.len();
        if self.tools.len() + self.prompts.len() + others == 0 { Err(unknown) } else { Ok(()) }
    }

    fn print_json(&self) -> Result {
        let Self { tools, resources, templates, prompts, skills } = self;
        let mut all = json!({ "tools": tools, "resources": resources, "resourceTemplates": templates, "prompts": prompts });
        if !skills.is_empty() {
            all["skills"] = json!(skills);
        }
        all["size"] = tools.iter().map(Size::of).sum::<Size>().json();
        all["size"]["tools"] = tools.iter().map(|it| (&it.name, Size::of(it).json())).collect();
        Ok(output::json(&all)?)
    }

    fn print(&self, summarises: bool) -> Result {
        // Says whether it has left rows out.
        let section = |mut table: Table, noun: &str| -> Result<bool> {
            let is_long = summarises && table.len() > LONG;
            let rest = if is_long { table.truncate(SHOWN_OF_LONG) } else { 0 };
            if table.len() > 0 {
                output::line("")?;
                if is_long { table.lines(1) } else { table }.print()?;
            }
            if is_long {
                output::prose(0, format!("… and {}.", count(rest, &format!("more {noun}"))))?;
            }
            Ok(is_long)
        };
        let mut is_summarised = section(tool_table(&self.tools), "tool")?;
        if is_summarised {
            output::prose(0, overview(&self.tools))?;
        }
        if !self.tools.is_empty() {
            output::prose(0, self.tools.iter().map(Size::of).sum::<Size>().total())?;
        }
        let row = |id: &str, kind: &Option<String>, about: &Option<String>, own: &str| {
            [
                name(id),
                kind.as_deref().unwrap_or_default().into(),
                about.as_deref().unwrap_or(own).into(),
            ]
        };
        let resources =
            self.resources.iter().map(|it| row(&it.uri, &it.mime_type, &it.description, &it.name));
        let templates = self
            .templates
            .iter()
            .map(|it| row(&it.uri_template, &it.mime_type, &it.description, &it.name));
        for (table, noun) in [
            (Table::new(["RESOURCE", "TYPE", "DESCRIPTION"], resources), "resource"),
            (Table::new(["TEMPLATE", "TYPE", "DESCRIPTION"], templates), "template"),
            (Table::new(["PROMPT", "DESCRIPTION"], self.prompts.iter().map(prompt_row)), "prompt"),
            (
                Table::new(["SKILL", "FILES", "DESCRIPTION"], self.skills.iter().map(skill_row)),
                "skill",
            ),
            (
                Table::new(["VIEW", "TOOL", "CALLED BY"], self.tools.iter().filter_map(view_row)),
                "view",
            ),
        ] {
            is_summarised |= section(table.droppable(&["TYPE", "FILES"]), noun)?;
        }
        if is_summarised {
            output::note(
                "--all shows every row, `list 'PATTERN*'` some, and `list NAME` one in full.",
            );
        }
        Ok(())
    }
}

pub async fn run(options: &Options, List { name, all, inspect }: List) -> Result {
    let listing = async |session: &Session<'_>| {
        if session.is_held_back {
            return Ok(());
        }
        let mut lists = Lists::of(session).await?;
        name.iter().try_for_each(|pattern| lists.select(pattern))?;
        if inspect.json {
            return lists.print_json();
        }
        if name.as_ref().is_some_and(|it| !it.contains(['*', '?']))
            && lists.tools.len() + lists.prompts.len() > 0
        {
            lists.tools.iter().try_for_each(detail::print_tool)?;
            return lists.prompts.iter().try_for_each(detail::print_prompt);
        }
        let (server, revision) = session.identity();
        let server = server.map_or("A server".into(), |it| format!("{} {}", it.name, it.version));
        let speaking = revision.map(|it| format!(", speaking {it}")).unwrap_or_default();
        output::labelled(0, (Tone::Heading, &server), speaking)?;
        lists.print(!all && Stream::Out.is_terminal())
    };
    options.session(&inspect.target, Person::default(), listing).await
}
