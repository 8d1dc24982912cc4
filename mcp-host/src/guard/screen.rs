//! The last steps of the path: what a server has answered is checked, scanned and redacted.

use std::sync::Arc;

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane_client::ClientError;
use mcplane_core::{
    Revision,
    json::{self, RawObject, quote},
    method,
    types::{CallToolResult, CompleteResult, Content, GetPromptResult, Task, Tool},
    wire,
};
use mcplane_runtime::task::lock;
use mcplane_support::secrets::Secrets;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Finding, Guard,
    audit::Record,
    catalog::Definition,
    contents::Expected,
    path::{Passed, Permit, Request, SMALL, TaskOrigin},
    pins::views,
    scan::{scan_json, scan_result},
};
use crate::{
    HostError,
    error::{Result, without_secrets},
    upstream::Consent,
};

/// Looks one result over.
struct Screen {
    tool: Option<Arc<Definition<Tool>>>,
    expected: Option<Box<Expected>>,
    /// Why it is not what was pinned or listed.
    change: Option<String>,
    revision: Revision,
    secrets: Secrets,
    /// The word for the audit log.
    outcome: &'static str,
    findings: Vec<Finding>,
    /// The URIs that the result names.
    links: Vec<String>,
    /// The URIs whose contents it has.
    embedded: Vec<String>,
    /// Why the tool's output schema has turned out not to be enforceable.
    unchecked: Option<String>,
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

impl Screen {
    /// Gives the text that may be passed on, or says why it cannot be read.
    fn result(&mut self, method: &str, text: String) -> Result<String, String> {
        // What the scan does not see must not reach a reader that would.
        json::ambiguity(&text).map_or(Ok(()), Err)?;
        let value: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
        let blocks = [
            &value["content"],
            &value["result"]["content"],
            &value["messages"],
            &value["contents"],
        ];
        let blocks = blocks.into_iter().filter_map(Value::as_array).flatten();
        let uris = blocks
            .filter(|it| it["type"] != "resource_link")
            .flat_map(|it| [&it["uri"], &it["resource"]["uri"], &it["content"]["resource"]["uri"]]);
        self.embedded = uris.filter_map(Value::as_str).map(str::to_owned).collect();
        let place = match method {
            _ if !value.is_object() => return Err("it is not an object".into()),
            method::CALL_TOOL if value["resultType"] == "task" => {
                return self.task(text, &value);
            }
            method::GET_TASK => return self.task(text, &value),
            method::CALL_TOOL => return self.tool_result(text, &value),
            method::READ_RESOURCE | mcplane_skills::method::GET
                if let Some(expected) = &self.expected =>
            {
                let checked = match method {
                    method::READ_RESOURCE => expected.check_read(read(&value)?, &value),
                    _ => expected.check_entry(&value)?,
                };
                match checked {
                    Ok(findings) => self.findings = findings,
                    Err(change) => self.change = Some(change),
                }
                return Ok(text);
            }
            method::COMPLETE => read::<CompleteResult>(&value).map(|_| "completion")?,
            method::GET_PROMPT => {
                let GetPromptResult { messages, .. } = read(&value)?;
                self.links
                    .extend(messages.iter().filter_map(|it| link(&it.content)).map(str::to_owned));
                "prompt"
            }
            _ => "result",
        };
        self.findings = scan_json(place, &value);
        Ok(text)
    }

    fn tool_result(&mut self, text: String, value: &Value) -> Result<String, String> {
        let result: CallToolResult = read(value)?;
        self.findings.extend(scan_result(&result));
        self.links.extend(
            result
                .content
                .iter()
                .filter_map(link)
                .chain(views::named(result.meta.as_ref()))
                .map(str::to_owned),
        );
        if result.failed() {
            self.outcome = "error";
            return Ok(self.secrets.hide_in_json(&text).into_owned());
        }
        match self
            .tool
            .as_ref()
            .filter(|_| wire::has_structured_content(self.revision))
            .map(|it| it.output())
        {
            Some(Ok(Some(schema))) => {
                match result.structured_content.as_ref().map_or(Some(false), |it| schema.fits(it)) {
                    Some(true) => {}
                    Some(false) => self.outcome = "off-schema",
                    None => self.unchecked = Some("a result is too complex to check".into()),
                }
            }
            Some(Err(cause)) => self.unchecked = Some(cause.to_owned()),
            _ => {}
        }
        Ok(text)
    }

    /// A result without secrets, also in the text of a file that it has as Base64.
    fn redacted(&self, result: &str) -> String {
        /// A longer run of Base64 is a file, in which the shape of a credential would be chance.
        const LONGEST_KEY: usize = 512;
        // A view's script is full of words such as `token=`.
        let is_code = self.expected.as_ref().is_some_and(|it| it.is_shown_as_view);
        let redact = |text: &str| {
            if is_code {
                self.secrets.hide(text).into_owned()
            } else {
                self.secrets.redact_text(text)
            }
        };
        let clean = json::map_strings(result, |text| {
            let bytes = STANDARD.decode(text).ok();
            let clean = match bytes.as_deref().map(str::from_utf8) {
                Some(Ok(inner)) if redact(inner) != inner => STANDARD.encode(redact(inner)),
                Some(_) if text.len() > LONGEST_KEY => self.secrets.hide(text).into_owned(),
                _ => redact(text),
            };
            if clean == text { text.into() } else { clean.into() }
        });
        clean.into_owned()
    }

    /// A task's result is judged as its call's would have been. All else of it is the server's news.
    fn task(&mut self, text: String, value: &Value) -> Result<String, String> {
        let task = Task::deserialize(value).map_err(|error| error.to_string())?;
        let hidden = self.secrets.hide_in_json(&text).into_owned();
        let mut members = RawObject::parse(&hidden).unwrap_or_default();
        self.findings = scan_json("task", &json!([task.status_message, task.error]));
        self.outcome = if task.status.is_final() { "failed" } else { "task" };
        if let Some(result) = json::member(&text, "result").filter(|_| task.result.is_some()) {
            self.outcome = "ok";
            members.set("result", self.tool_result(result.to_owned(), &value["result"])?);
        }
        Ok(members.to_string())
    }
}

impl Guard {
    /// Lets a result pass if it has no findings, or the user takes it all the same.
    async fn accept(
        &self,
        request: &Request,
        permit: &Permit,
        record: &mut Record<'_>,
        mut findings: Vec<Finding>,
    ) -> Result<()> {
        if findings.is_empty() {
            return Ok(());
        }
        for finding in &mut findings {
            (finding.place, finding.what) = (
                self.secrets().redact_text(&finding.place),
                self.secrets().redact_text(&finding.what),
            );
        }
        record.findings = findings.iter().map(ToString::to_string).collect();
        let outcome = std::mem::replace(&mut record.outcome, "withheld");
        let server = permit.engaged.server.upstream.config.name();
        if self.approve_result(request.relay.as_deref(), server, &permit.name, findings).await
            != Consent::Approved
        {
            return Err(HostError::BadResult(format!(
                "{} has run, and its result is withheld: it shows signs of poisoning",
                quote(&permit.name)
            )));
        }
        record.outcome = outcome;
        Ok(())
    }

    /// A server's error can steer a model as well as its result can.
    pub(super) async fn screen_error(
        &self,
        request: &Request,
        permit: &Permit,
        record: &mut Record<'_>,
        error: ClientError,
    ) -> HostError {
        record.outcome = "failed";
        let (secrets, is_quick) = (self.secrets(), matches!(error, ClientError::Timeout(_)));
        let look = move || {
            let error = without_secrets(error, &secrets);
            let words = match &error {
                HostError::Client(ClientError::Rpc(error)) => json!(error),
                other => json!(other.to_string()),
            };
            (scan_json("error", &words), words.to_string().len(), error)
        };
        let (findings, size, error) = self.check(permit.at, is_quick, look).await;
        request.relay.iter().for_each(|relay| relay.hold(size));
        self.accept(request, permit, record, findings).await.err().unwrap_or(error)
    }

    pub(super) async fn screen(
        &self,
        request: &Request,
        mut permit: Permit,
        record: &mut Record<'_>,
        outcome: Result<String, ClientError>,
    ) -> Result<Passed> {
        let text = match outcome {
            Ok(text) => text,
            Err(error) => return Err(self.screen_error(request, &permit, record, error).await),
        };
        let (tool, revision, secrets) =
            (permit.tool.clone(), permit.client.revision(), self.secrets());
        let is_quick = text.len() <= SMALL && tool.as_ref().is_none_or(|tool| tool.is_plain());
        let mut screen = Screen {
            tool,
            expected: permit.expected.take(),
            change: None,
            revision,
            secrets,
            outcome: "ok",
            findings: Vec::new(),
            links: Vec::new(),
            embedded: Vec::new(),
            unchecked: None,
        };
        let (method, redacts) = (request.method.clone(), self.rules().policy.redacts_results);
        let look = move || {
            let text = screen.result(&method, text);
            (text.map(|text| if redacts { screen.redacted(&text) } else { text }), screen)
        };
        let (text, screen) = self.check(permit.at, is_quick, look).await;
        let text = match text {
            Ok(text) => text,
            Err(cause) => {
                let error = format!(
                    "the server's answer to {} cannot be read: {cause:.300}",
                    request.method
                );
                return Err(self
                    .screen_error(request, &permit, record, ClientError::Protocol(error))
                    .await);
            }
        };
        let server = permit.engaged.server.upstream.config.name();
        if let Some((cause, tool)) = screen.unchecked.zip(permit.tool.as_ref()) {
            permit.engaged.server.upstream.warnings.warn(
                "an output is not checked",
                format_args!("{}: {cause}", quote(&tool.item.name)),
            );
        }
        if let Some(change) = screen.change {
            record.outcome = "changed";
            // The next attempt is to find the present entry, and no copy of this answer.
            permit.client.clear_cache();
            drop(permit.engaged.server.upstream.list_skills_again());
            return Err(HostError::BadResult(self.secrets().redact_text(&change)));
        }
        record.outcome = screen.outcome;
        if screen.outcome == "off-schema" {
            return Err(HostError::BadResult(format!(
                "{} has run, and its result does not fit its output schema",
                quote(&permit.name)
            )));
        }
        if self.rules().is_about_resources() {
            let facts = request.facts();
            if screen.embedded.iter().any(|uri| self.denies_resource(server, uri, &facts)) {
                record.outcome = "withheld";
                let name = quote(&permit.name);
                return Err(HostError::BadResult(format!(
                    "{name} has run, and its result is withheld: it holds a resource that the policy denies"
                )));
            }
        }
        request.relay.iter().for_each(|relay| relay.hold(text.len()));
        self.accept(request, &permit, record, screen.findings).await?;
        if request.relay.is_some() && !screen.links.is_empty() {
            let mut links = lock(&self.links);
            screen.links.into_iter().for_each(|uri| links.add(request.principal(), uri, permit.at));
        }
        let is_task = request.keeps_task
            && json::member(&text, "resultType")
                .and_then(json::string)
                .is_some_and(|it| it == "task");
        let origin = |tool| TaskOrigin {
            server: server.to_owned(),
            tool,
            audit_id: record.id.clone(),
            connection: permit.connection,
            lease: permit.engaged.lease.clone(),
        };
        Ok(Passed { text, task: permit.tool.filter(|_| is_task).map(origin) })
    }
}
