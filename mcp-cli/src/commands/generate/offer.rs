//! What a client is generated from, and the record of it that ends the module.
//!
//! In format 1 the record is the comment `// mcplane generate, format 1`, then a comment
//! `// KIND JSON` for each definition, and then `// end`. KIND is `tool`, `prompt` or `template`.

use std::collections::{BTreeMap, BTreeSet};

use mcplane::apps;
use mcplane_core::json::{self, quote};
use serde_json::Value;

const HEADING: &str = "// mcplane generate, format ";
const END: &str = "// end";
const KINDS: [&str; 3] = ["tool", "prompt", "template"];
/// The members of a definition that the code depends on.
const MEMBERS: [&str; 7] =
    ["arguments", "description", "inputSchema", "name", "outputSchema", "title", "uriTemplate"];

/// Definitions by their names or URI templates.
pub type List = BTreeMap<String, Value>;

/// The tools, prompts and templates of a server. All is sorted, so the order in which a server or a lock
/// file gives it does not matter.
pub struct Offer(pub [List; 3]);

fn id(definition: &Value) -> String {
    definition.get("uriTemplate").unwrap_or(&definition["name"]).as_str().unwrap_or_default().into()
}

impl Offer {
    pub fn new(lists: [Vec<Value>; 3]) -> Self {
        let is_for_views = |it: &Value| {
            serde_json::from_value(it.clone()).is_ok_and(|tool| apps::is_view_only(&tool))
        };
        let entry = |definition: Value| {
            let kept =
                MEMBERS.into_iter().filter_map(|key| Some((key, definition.get(key)?.clone())));
            (id(&definition), json::settled(kept.collect()))
        };
        Self(lists.map(|list| list.into_iter().filter(|it| !is_for_views(it)).map(entry).collect()))
    }

    /// The same with every member and every tool, to describe any change.
    pub fn whole(lists: [Vec<Value>; 3]) -> Self {
        Self(lists.map(|list| list.into_iter().map(|it| (id(&it), it)).collect()))
    }

    pub fn record(&self) -> String {
        let mut record = format!(
            "\n// `mcplane generate --check` compares the server with the lines below.\n{HEADING}1\n"
        );
        for (kind, list) in KINDS.iter().zip(&self.0) {
            record.extend(
                list.values().map(|it| format!("// {kind} {}\n", json::visible(&it.to_string()))),
            );
        }
        record + END
    }

    pub fn from_record(module: &str) -> Result<Self, String> {
        let module = module.replace("\r\n", "\n").replace('\r', "\n");
        let lines = module.lines().map(str::trim).zip(1..).filter(|(line, _)| !line.is_empty());
        let mut lines = lines.skip_while(|(line, _)| !line.starts_with(HEADING));
        match lines.next().map(|(line, _)| &line[HEADING.len()..]) {
            Some("1") => {}
            Some(other) => {
                return Err(format!("it has the format {}, of a newer mcplane", quote(other)));
            }
            None => {
                return Err(
                    "it lacks the comments with which `mcplane generate` ends a module".into()
                );
            }
        }
        let mut lists: [List; 3] = Default::default();
        for (line, number) in lines {
            if line == END {
                return Ok(Self(lists));
            }
            let entry = line.strip_prefix("// ").and_then(|it| it.split_once(' '));
            let entry = entry.and_then(|(kind, text)| {
                Some((KINDS.iter().position(|it| *it == kind)?, json::parse::<Value>(text).ok()?))
            });
            let (kind, definition) =
                entry.ok_or_else(|| format!("line {number} has been edited"))?;
            lists[kind].insert(id(&definition), json::settled(definition));
        }
        Err("its end is missing".into())
    }

    /// A paragraph for each definition that is not the same in `now`.
    pub fn changes(&self, now: &Self) -> Vec<String> {
        let mut changes = Vec::new();
        for ((kind, before), after) in KINDS.iter().zip(&self.0).zip(&now.0) {
            for name in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let what = match (before.get(name), after.get(name)) {
                    (before, after) if before == after => continue,
                    (None, _) => "is new.".to_owned(),
                    (_, None) => "is gone, which breaks its callers.".to_owned(),
                    (Some(before), after) => {
                        match &mcplane_host::breaking_changes(before, after)[..] {
                            [] => "has changed, and its callers still work.".to_owned(),
                            all => format!(
                                "has changed, which can break its callers:\n  {}",
                                all.join("\n  ")
                            ),
                        }
                    }
                };
                changes.push(format!("The {kind} {} {what}", quote(name)));
            }
        }
        changes
    }
}
