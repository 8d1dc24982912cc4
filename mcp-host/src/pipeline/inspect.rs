//! The fifth stage: lets a server's answer pass if it is what it should be, and the caller may still have it.

use std::sync::{Arc, Weak};

use mcplane_client::ClientError;
use mcplane_core::{
    json::{self, RawObject, quote},
    types::Tool,
};
use serde_json::json;

use super::{
    call::Call,
    examination::{Examination, InPlace, Report},
    send::{Answered, Sending},
};
use crate::{
    Approval, Finding, HostError,
    audit::{Outcome, Record},
    catalog::{Part, Target},
    error::Result,
    names,
    policy::Topic,
    scan::scan_json,
    upstream::{Connection, Lease, ReplyKind},
};

/// A call that was let through and has become a task.
#[derive(Clone)]
pub(crate) struct TaskOrigin {
    pub server: String,
    pub(super) tool: Arc<Target<Tool>>,
    /// The id of its lines in the audit log.
    pub(super) audit_id: u64,
    pub(super) connection: Weak<Connection>,
    /// Keeps its server running until the task is over.
    pub lease: Option<Lease>,
}

/// A result that has passed.
pub(crate) struct Passed {
    /// As the server wrote it, but for secrets and for the URIs that must name their server.
    pub text: String,
    /// Present if it is a task.
    pub task: Option<TaskOrigin>,
}

fn withheld(call: &Call<'_>, why: &str) -> HostError {
    HostError::BadResult(format!(
        "{} has run, and its result is withheld: {why}",
        quote(&call.name)
    ))
}

impl Answered<'_> {
    pub async fn inspect(self, call: &Call<'_>, record: &mut Record<'_>) -> Result<Passed> {
        let Self { sent, outcome } = self;
        let reply = match outcome {
            Ok(reply) => reply,
            Err(error) => return Err(Box::pin(sent.inspect_error(call, record, error)).await),
        };
        let (resolved, is_task) = (&sent.authorized.resolved, reply.kind == ReplyKind::Task);
        let tool = resolved.tool().or(call.request.task.map(|task| &task.tool));
        let examination = Examination {
            method: call.request.method.to_owned(),
            part: resolved.part.clone(),
            own: resolved.own.clone(),
            tool: tool.map(|tool| tool.definition.clone()),
            skill: sent.authorized.skill.entry.clone(),
            is_shown_as_view: call.request.shows_views
                && resolved.part.views.contains(&resolved.own),
            revision: sent.lease.connection.client.revision(),
            exit: call.shared().exit.clone(),
        };
        let server = call.pipeline.servers.get(resolved.part.id);
        let examined = match examination.in_place(reply) {
            InPlace::Done(examined) => examined,
            InPlace::Unsettled(reply) => server.check(false, move || examination.of(reply)).await,
        };
        let mut report = match examined {
            Ok(report) => report,
            Err(cause) => {
                let fault = format!(
                    "the server's answer to {} cannot be read: {cause:.300}",
                    call.request.method
                );
                return Err(Box::pin(sent.inspect_error(
                    call,
                    record,
                    ClientError::Protocol(fault).into(),
                ))
                .await);
            }
        };

        if let Some(cause) = &report.unchecked {
            let detail = format_args!("{}: {cause}", quote(&resolved.own));
            server.upstream.warnings.warn("an output is not checked", detail);
        }
        if let Some(change) = report.change {
            record.outcome = Outcome::Changed;
            // The next attempt is to find the present entry, and no copy of this answer.
            sent.lease.connection.client.clear_cache();
            drop(server.upstream.list_skills_again());
            return Err(HostError::BadResult(call.shared().exit.redact(&change)));
        }
        if report.outcome == Some(Outcome::OffSchema) {
            record.outcome = Outcome::OffSchema;
            let name = quote(&call.name);
            return Err(HostError::BadResult(format!(
                "{name} has run, and its result does not fit its output schema"
            )));
        }
        record.outcome = Outcome::Withheld;
        if embeds_denied_resource(call, &resolved.part, &report) {
            return Err(withheld(call, "it holds a resource that the policy denies"));
        }
        sent.deliver(call, record, std::mem::take(&mut report.findings), report.text.len()).await?;
        record.outcome = report.outcome.unwrap_or(Outcome::Ok);

        let task = tool.filter(|_| is_task && call.request.keeps_task).map(|tool| TaskOrigin {
            server: resolved.part.name().to_owned(),
            tool: tool.clone(),
            audit_id: record.id,
            connection: Arc::downgrade(&sent.lease.connection),
            lease: Some(sent.lease.clone()),
        });
        Ok(Passed { text: with_qualified_links(call, &resolved.part, report), task })
    }
}

impl Sending<'_> {
    /// A server's error can steer a model as well as its result can.
    pub async fn inspect_error(
        &self,
        call: &Call<'_>,
        record: &mut Record<'_>,
        error: HostError,
    ) -> HostError {
        record.outcome = Outcome::Failed;
        let HostError::Client(error) = error else { return error };
        let (exit, is_quick) =
            (call.shared().exit.clone(), matches!(error, ClientError::Timeout(_)));
        let examine = move || {
            let error = exit.error(error);
            let words = match &error {
                HostError::Client(ClientError::Rpc(error)) => json!(error),
                other => json!(other.to_string()),
            };
            (scan_json("error", &words), words.to_string().len(), error)
        };
        let server = call.pipeline.servers.get(self.authorized.resolved.part.id);
        let (findings, size, error) = server.check(is_quick, examine).await;
        record.outcome = Outcome::Withheld;
        if let Err(withheld) = self.deliver(call, record, findings, size).await {
            return withheld;
        }
        record.outcome = Outcome::Failed;
        error
    }

    /// Lets an answer of `size` bytes go to the caller, if they still may have it. One that has `findings` goes
    /// only if the user takes it all the same.
    async fn deliver(
        &self,
        call: &Call<'_>,
        record: &mut Record<'_>,
        findings: Vec<Finding>,
        size: usize,
    ) -> Result<()> {
        let lost_right = || withheld(call, "the caller no longer has the right to it");
        if !self.authorized.still_holds(call).await {
            return Err(lost_right());
        }
        if findings.is_empty() {
            return Ok(());
        }
        if !Box::pin(self.is_taken(call, record, findings, size)).await {
            return Err(withheld(call, "it shows signs of poisoning"));
        }
        if self.authorized.still_holds(call).await { Ok(()) } else { Err(lost_right()) }
    }

    async fn is_taken(
        &self,
        call: &Call<'_>,
        record: &mut Record<'_>,
        mut findings: Vec<Finding>,
        size: usize,
    ) -> bool {
        let shared = call.shared();
        for finding in &mut findings {
            finding.place = shared.exit.redact(&finding.place);
            finding.what = shared.exit.redact(&finding.what);
        }
        record.findings = findings.iter().map(ToString::to_string).collect();
        let (server, source) = (self.authorized.resolved.part.name().to_owned(), call.name.clone());
        let consent = match call.request.ctx {
            Some(ctx) => {
                let (source, server, findings) =
                    (quote(&source), quote(&server), record.findings.join("\n"));
                let question = format!(
                    "The result of {source} from the server {server} shows signs of poisoning. Pass it on all the same?\n{findings}"
                );
                call.confirm(ctx, question, size).await
            }
            None => shared.user.approve(Approval::Result { server, source, findings }).await,
        };
        consent.is_ok()
    }
}

/// What a tool that the caller may use has embedded is that tool's result, so a default alone does not deny it.
fn embeds_denied_resource(call: &Call<'_>, part: &Part, report: &Report) -> bool {
    if report.embedded.is_empty() {
        return false;
    }
    let (part, mut facts) = (call.catalog().latest(part), call.facts());
    let has_default = part.rules.lists_allowed(Topic::Resource);
    part.rules.guards_resources()
        && report.embedded.iter().any(|uri| {
            let matched = part.rules_of_resource(uri, &mut facts);
            let matched = if has_default { matched } else { matched.without_default() };
            matched.denies(&mut facts.with_uri(uri))
        })
}

/// The result with its server's name in each link that a gateway's caller could not otherwise follow to it.
fn with_qualified_links(
    call: &Call<'_>,
    part: &Part,
    Report { text, mut links, .. }: Report,
) -> String {
    if links.is_empty() || call.request.ctx.is_none() {
        return text;
    }
    let mut uris = call.pipeline.uris(call.request.caller);
    links.retain(|uri| uris.note_link(part, uri));
    if links.is_empty() {
        return text;
    }
    let links: std::collections::HashSet<_> = links.into_iter().collect();
    let mut result = RawObject::parse(&text).unwrap_or_default();
    let qualify = |object: &mut RawObject<'_>| {
        for member in ["content", "messages", "_meta"] {
            let Some(written) = object.get(member).map(str::to_owned) else { continue };
            let qualified = json::map_strings(&written, |it| {
                if links.contains(it) {
                    names::qualified(part.name(), it).into()
                } else {
                    it.into()
                }
            });
            object.set(member, qualified);
        }
    };
    qualify(&mut result);
    // A task has its result inside.
    result.edit("result", qualify);
    result.to_string()
}
