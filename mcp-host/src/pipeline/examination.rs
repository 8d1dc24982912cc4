//! Reads a result once, and finds out all that the last stage needs to know of it. It may run on a thread.

use std::sync::Arc;

use mcplane_core::{
    Revision,
    json::{self},
    method,
    types::{
        CallToolResult, CompleteResult, Content, GetPromptResult, ReadResourceResult, Task, Tool,
    },
    wire,
};
use mcplane_skills::{Skill, method as skills};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{SMALL, skill, view};
use crate::{
    Finding,
    audit::Outcome,
    catalog::{Definition, Part},
    exit::Exit,
    pins::views,
    scan::{scan_json, scan_result},
    upstream::{Reply, ReplyKind},
};

/// What a result is held to.
pub(super) struct Examination {
    pub method: String,
    pub part: Arc<Part>,
    /// The own name or URI of what the request has acted on.
    pub own: String,
    pub tool: Option<Arc<Definition<Tool>>>,
    pub skill: Option<Arc<Skill>>,
    /// Whether it is a tool's view that is read in order to be shown, and so not for a model.
    pub is_shown_as_view: bool,
    pub revision: Revision,
    pub exit: Exit,
}

/// What has been found in a result.
#[derive(Default)]
pub(super) struct Report {
    /// The result without secrets.
    pub text: String,
    /// It is absent for a plain success.
    pub outcome: Option<Outcome>,
    pub findings: Vec<Finding>,
    /// Why it is not what was pinned or listed.
    pub change: Option<String>,
    /// The URIs that it names.
    pub links: Vec<String>,
    /// The URIs whose contents it has.
    pub embedded: Vec<String>,
    /// Why the tool's output schema has turned out not to be enforceable.
    pub unchecked: Option<String>,
    /// Whether a short check has not shown that it fits that schema.
    is_unsettled: bool,
}

pub(super) enum InPlace {
    Done(Result<Report, String>),
    /// It needs a thread.
    Unsettled(Reply),
}

/// How much work the check against an output schema may be.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effort {
    Short,
    Full,
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| error.to_string())
}

fn link(block: &Content) -> Option<&str> {
    match block {
        Content::ResourceLink(link) => Some(&link.uri),
        Content::Resource(embedded) => Some(&embedded.resource.uri),
        _ => None,
    }
}

/// Whether a JSON text may have a member `uri`, in any spelling.
fn may_name_uri(text: &str) -> bool {
    text.contains("\"uri\"") || text.contains("\\u00")
}

fn embedded_uris(result: &Value) -> Vec<String> {
    let lists = [
        &result["content"],
        &result["result"]["content"],
        &result["messages"],
        &result["contents"],
    ];
    let blocks = lists.into_iter().filter_map(Value::as_array).flatten();
    let uris = blocks
        .filter(|it| it["type"] != "resource_link")
        .flat_map(|it| [&it["uri"], &it["resource"]["uri"], &it["content"]["resource"]["uri"]]);
    uris.filter_map(Value::as_str).map(str::to_owned).collect()
}

impl Examination {
    /// Does what [`of`](Self::of) does, if that holds up no other request.
    pub fn in_place(&self, reply: Reply) -> InPlace {
        if reply.text.len() > SMALL || self.tool.as_ref().is_some_and(|it| !it.has_quick_output()) {
            return InPlace::Unsettled(reply);
        }
        let kind = reply.kind;
        match self.find(reply, Effort::Short) {
            Ok(Report { is_unsettled: true, text, .. }) => {
                InPlace::Unsettled(Reply { text, kind, is_unambiguous: true })
            }
            found => InPlace::Done(found.map(|report| self.without_secrets(report))),
        }
    }

    /// The error says why the result cannot be read.
    pub fn of(&self, reply: Reply) -> Result<Report, String> {
        self.find(reply, Effort::Full).map(|report| self.without_secrets(report))
    }

    fn find(&self, reply: Reply, effort: Effort) -> Result<Report, String> {
        let Reply { text, kind, is_unambiguous } = reply;
        // What the scan does not see must not reach a reader that would.
        if !is_unambiguous && let Some(cause) = json::ambiguity(&text) {
            return Err(cause);
        }
        if !text.trim_start().starts_with('{') {
            return Err("it is not an object".into());
        }
        let mut report = Report { text, ..Report::default() };
        // Most results are a tool's and name no URI, and those need no tree.
        if self.method == method::CALL_TOOL
            && kind != ReplyKind::Task
            && !may_name_uri(&report.text)
        {
            let result = serde_json::from_str(&report.text).map_err(|error| error.to_string())?;
            self.tool_result(&result, effort, &mut report);
            return Ok(report);
        }
        let value: Value = serde_json::from_str(&report.text).map_err(|error| error.to_string())?;
        report.embedded = embedded_uris(&value);
        match &*self.method {
            method::CALL_TOOL if kind == ReplyKind::Task => {
                self.task(&value, effort, &mut report)?
            }
            method::GET_TASK => self.task(&value, effort, &mut report)?,
            method::CALL_TOOL => self.tool_result(&read(&value)?, effort, &mut report),
            method::READ_RESOURCE => report.take_check(self.check_read(read(&value)?, &value)),
            skills::GET => report
                .take_check(skill::check_entry(&self.part, &skill::read_entry(&self.own, &value)?)),
            method::COMPLETE => {
                read::<CompleteResult>(&value)?;
                report.findings = scan_json("completion", &value);
            }
            method::GET_PROMPT => {
                let GetPromptResult { messages, .. } = read(&value)?;
                report
                    .links
                    .extend(messages.iter().filter_map(|it| link(&it.content)).map(str::to_owned));
                report.findings = scan_json("prompt", &value);
            }
            _ => report.findings = scan_json("result", &value),
        }
        Ok(report)
    }

    fn without_secrets(&self, mut report: Report) -> Report {
        // A view's script is full of words such as `token=`.
        let hidden = if self.part.rules.policy.redacts_results && !self.is_shown_as_view {
            self.exit.redacted_data(&report.text)
        } else if report.outcome.is_some() {
            // A message of failure or of progress may have a secret that has been cut short.
            let secrets = self.exit.messages();
            self.exit.data(&secrets.hide_in_json(&report.text)).into_owned().into()
        } else {
            self.exit.data(&report.text)
        };
        if let std::borrow::Cow::Owned(hidden) = hidden {
            report.text = hidden;
        }
        report
    }

    fn tool_result(&self, result: &CallToolResult, effort: Effort, report: &mut Report) {
        report.findings.extend(scan_result(result));
        let links =
            result.content.iter().filter_map(link).chain(views::named(result.meta.as_ref()));
        report.links.extend(links.map(str::to_owned));
        if result.failed() {
            report.outcome = Some(Outcome::Error);
            return;
        }
        match self
            .tool
            .as_ref()
            .filter(|_| wire::has_structured_content(self.revision))
            .map(|it| it.output())
        {
            Some(Ok(Some(schema))) if effort == Effort::Short => {
                let content = result.structured_content.as_ref();
                report.is_unsettled = !content.is_some_and(|it| schema.plainly_fits(it));
            }
            Some(Ok(Some(schema))) => {
                match result.structured_content.as_ref().map_or(Some(false), |it| schema.fits(it)) {
                    Some(true) => {}
                    Some(false) => report.outcome = Some(Outcome::OffSchema),
                    None => report.unchecked = Some("a result is too complex to check".into()),
                }
            }
            Some(Err(cause)) => report.unchecked = Some(cause.to_owned()),
            _ => {}
        }
    }

    /// A task's result is judged as its call's would have been. All else of it is the server's news.
    fn task(&self, value: &Value, effort: Effort, report: &mut Report) -> Result<(), String> {
        let task: Task = read(value)?;
        report.findings = scan_json("task", &json!([task.status_message, task.error]));
        if task.result.is_none() {
            report.outcome =
                Some(if task.status.is_final() { Outcome::Failed } else { Outcome::Task });
            return Ok(());
        }
        self.tool_result(&read(&value["result"])?, effort, report);
        Ok(())
    }

    /// Gives the signs of poisoning in a read, or says why it is not what was pinned or listed.
    fn check_read(
        &self,
        read: ReadResourceResult,
        written: &Value,
    ) -> Result<Vec<Finding>, String> {
        view::check_read(&self.part, &self.own, &read, self.is_shown_as_view)?;
        // The scan is for words, and a bundle of scripts has many that only look like orders.
        let is_code = self.is_shown_as_view && read.contents.iter().all(view::is_page);
        if let Some(skill) = &self.skill {
            skill.verify(&self.own, read).map_err(|error| error.to_string())?;
        }
        Ok(if is_code { Vec::new() } else { scan_json("read", written) })
    }
}

impl Report {
    fn take_check(&mut self, outcome: Result<Vec<Finding>, String>) {
        match outcome {
            Ok(findings) => self.findings = findings,
            Err(change) => self.change = Some(change),
        }
    }
}
