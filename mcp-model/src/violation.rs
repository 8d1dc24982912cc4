//! Finds where a server's definitions break the providers' [rules](super::rules).

use mcplane_core::{json::quote, types::JsonObject};
use serde_json::Value;

use super::rules::{
    NOT_AT_THE_ROOT, PROVIDERS, Provider, is_anchored, is_portable_pattern, is_well_formed,
    lacks_items, requires_undeclared,
};

/// Which rule is broken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the message of each violation says what it is")]
pub enum Broken {
    ToolCount,
    ToolName,
    RootNotObject,
    RootWithoutProperties,
    MalformedKeyword,
    PropertyName,
    PatternSyntax,
    UnanchoredPattern,
    TypeList,
    ArrayWithoutItems,
    UndeclaredRequired,
}

/// A rule that a server's definitions break.
#[derive(Debug)]
pub struct Violation {
    /// The rule.
    pub rule: Broken,
    /// Which of [`Violation::PROVIDERS`] refuse it.
    pub providers: Vec<&'static str>,
    /// The members that lead to it from the schema in which it was found.
    pub path: Vec<String>,
    /// Who refuses what. A server's text in it is quoted.
    pub what: String,
    /// How the server's author can mend it.
    pub fix: &'static str,
}

/// The first provider of which `refuses` holds, and the names of all of them.
fn refusing(refuses: impl Fn(&Provider) -> bool) -> Option<(&'static Provider, Vec<&'static str>)> {
    let mut names = Vec::from_iter(PROVIDERS.into_iter().filter(|it| refuses(it)).map(|it| it.id));
    names.dedup();
    Some((PROVIDERS.into_iter().find(|it| refuses(it))?, names))
}

impl Violation {
    /// The providers whose rules are known.
    pub const PROVIDERS: [&str; 4] = ["anthropic", "openai", "gemini", "llama.cpp"];

    fn new(
        rule: Broken,
        providers: &[&'static str],
        what: impl Into<String>,
        fix: &'static str,
    ) -> Self {
        Self { rule, providers: providers.into(), path: Vec::new(), what: what.into(), fix }
    }

    fn at(self, path: &[&str]) -> Self {
        Self { path: path.iter().map(ToString::to_string).collect(), ..self }
    }

    /// What is wrong with offering this many tools.
    pub fn of_tool_count(count: usize) -> Option<Self> {
        let (first, all) = refusing(|it| count > it.most_tools)?;
        Some(Self::new(
            Broken::ToolCount,
            &all,
            format!("there are {count}, and {} takes {}", first.name, first.most_tools),
            "Offer fewer, or put them behind one tool that searches and one that calls.",
        ))
    }

    /// What is wrong with a tool's name.
    pub fn of_tool_name(name: &str) -> Option<Self> {
        let fix = "Use at most 63 letters, digits, `_` and `-`, and start with a letter.";
        let (_, all) = refusing(|it| !it.tool_name.accepts(name))?;
        Some(Self::new(Broken::ToolName, &all, "model APIs refuse its name", fix))
    }

    /// What is wrong with `schema` as the root of a tool's input.
    pub fn of_root(schema: &JsonObject) -> Option<Self> {
        if schema.get("type").is_none_or(|it| it != "object")
            || NOT_AT_THE_ROOT.iter().any(|it| schema.contains_key(*it))
        {
            let fix = "Give it `\"type\": \"object\"` and `properties`, and move any union or reference into a property.";
            let what = "its root is not a plain object";
            return Some(Self::new(
                Broken::RootNotObject,
                &["anthropic", "openai", "gemini"],
                what,
                fix,
            ));
        }
        let (what, fix) =
            ("OpenAI refuses a root with no `properties`", "Add `\"properties\": {}`.");
        (!schema.contains_key("properties"))
            .then(|| Self::new(Broken::RootWithoutProperties, &["openai"], what, fix))
    }

    /// What is wrong with `schema` itself, apart from the schemas inside it.
    pub fn of_schema(schema: &JsonObject) -> Vec<Self> {
        let mut found = Vec::new();
        let names = |keyword| {
            schema.get(keyword).and_then(Value::as_object).into_iter().flat_map(JsonObject::keys)
        };
        for (keyword, value) in schema {
            if is_well_formed(keyword, value) == Some(false) {
                let what = format!("Anthropic and OpenAI refuse this form of `{keyword}`");
                let fix = "Write it as JSON Schema 2020-12 does.";
                found.push(
                    Self::new(Broken::MalformedKeyword, &["anthropic", "openai"], what, fix)
                        .at(&[keyword]),
                );
            }
        }
        for name in names("properties") {
            if let Some((first, mut all)) = refusing(|it| !it.property_name.accepts(name)) {
                // OpenAI's rule is there only for routers that serve Anthropic's models.
                all.retain(|it| *it != "openai");
                let what = format!("{} refuses the property name {}", first.name, quote(name));
                let fix = "Use at most 64 letters, digits and `_`, and start with a letter.";
                found.push(
                    Self::new(Broken::PropertyName, &all, what, fix).at(&["properties", name]),
                );
            }
        }
        let pattern = schema.get("pattern").and_then(Value::as_str);
        let patterns = names("patternProperties").map(|it| ("patternProperties", &**it));
        for (keyword, pattern) in pattern.map(|it| ("pattern", it)).into_iter().chain(patterns) {
            if !is_portable_pattern(pattern) {
                let what = format!("OpenAI or Gemini refuses the pattern {}", quote(pattern));
                let fix = "Write it without lookaround, backreferences, `\\p`, flags or named groups, or check it in the tool.";
                found.push(
                    Self::new(Broken::PatternSyntax, &["openai", "gemini"], what, fix)
                        .at(&[keyword]),
                );
            }
        }
        if pattern.is_some_and(|it| is_portable_pattern(it) && !is_anchored(it)) {
            let what = "llama.cpp refuses a pattern that is not anchored";
            let fix = "Begin it with `^` and end it with `$`.";
            found.push(
                Self::new(Broken::UnanchoredPattern, &["llama.cpp"], what, fix).at(&["pattern"]),
            );
        }
        if schema.get("type").is_some_and(Value::is_array) {
            let what = "Gemini refuses a list of types";
            let fix = "Give one type, and leave an optional field out of `required`.";
            found.push(Self::new(Broken::TypeList, &["gemini"], what, fix).at(&["type"]));
        } else if lacks_items(schema) {
            let what = "OpenAI and Gemini refuse an array with no `items`";
            found.push(Self::new(
                Broken::ArrayWithoutItems,
                &["openai", "gemini"],
                what,
                "Add `items`.",
            ));
        }
        // With no `properties`, it is usually a branch of a union whose parent declares them.
        if schema.contains_key("properties") && requires_undeclared(schema) {
            let what = "`required` names a property that is not there";
            let fix = "Add the property, or take it out of `required`.";
            let providers = ["anthropic", "openai", "gemini"];
            found.push(
                Self::new(Broken::UndeclaredRequired, &providers, what, fix).at(&["required"]),
            );
        }
        found
    }
}
