//! The third stage: asks a gateway's caller, or else the host's user, about a request that the policy does not
//! simply allow.

use mcplane_core::{
    json::{self, quote, visible},
    method,
    types::JsonObject,
};
use serde_json::json;

use super::{
    authorize::Authorized,
    call::{Call, Subject},
};
use crate::{Approval, Decision, Flow, audit::Basis, error::Result, user::NoConsent};

/// Indenting can make a large text many times larger.
const INDENTED: usize = 16 << 10;

/// A request that may be sent.
pub(super) struct Approved<'a> {
    authorized: Authorized<'a>,
    basis: Basis,
}

impl<'a> Approved<'a> {
    pub fn into_parts(self) -> (Authorized<'a>, Basis) {
        (self.authorized, self.basis)
    }
}

impl<'a> Authorized<'a> {
    pub async fn approve(mut self, call: &Call<'_>) -> Result<Approved<'a>> {
        let mut flow = None;
        if self.resolved.part.rules.has_marks {
            flow = Box::pin(self.resolved.flow(call)).await?;
        }
        if flow.is_some() {
            self.decided.decision = Decision::Ask;
            // A completion has no arguments, and still sends what has been typed.
            self.args.get_or_insert_with(|| self.params.to_string());
        }
        if let Some(basis) = self.basis() {
            return Ok(Approved { authorized: self, basis });
        }
        match Box::pin(self.ask(call, flow.as_ref())).await.map_err(NoConsent::explain) {
            Ok(()) => Ok(Approved { authorized: self, basis: Basis::Approved }),
            Err((reason, why)) if flow.is_some() => Err(call.refusal(
                reason,
                format_args!(
                    "it could send private data out after untrusted text was read, and {why}"
                ),
            )),
            Err((reason, why)) => Err(call.refusal(reason, why)),
        }
    }

    async fn ask(&self, call: &Call<'_>, flow: Option<&Flow>) -> Result<(), NoConsent> {
        match call.request.ctx {
            Some(ctx) => {
                let warning = flow.map(|flow| format!("{flow}\n")).unwrap_or_default();
                call.confirm(ctx, warning + &self.question(call.subject), 0).await
            }
            None => {
                let what = self.approval(call.subject, flow).ok_or(NoConsent::NobodyToAsk(None))?;
                call.shared().user.approve(what).await
            }
        }
    }

    /// What a gateway's caller is asked.
    fn question(&self, subject: Subject) -> String {
        let (name, server) = (quote(&self.resolved.own), quote(self.resolved.part.name()));
        if let Some(skill) = &self.skill.loads {
            return format!("Load the skill {} of the server {server}?", quote(skill.name()));
        }
        // The person reads each text as it is, however the caller has escaped it.
        let plain =
            json::map_strings(self.args.as_deref().unwrap_or("{}"), |text| text.to_owned().into());
        let shown =
            visible(&if plain.len() <= INDENTED { json::pretty(&plain).into() } else { plain });
        let action = match subject {
            Subject::Resource => "Read the resource",
            Subject::Prompt => "Get the prompt",
            _ => "Run the tool",
        };
        [format!("{action} {name} of the server {server} with these arguments?\n"), shown].concat()
    }

    /// What the host's user is asked.
    fn approval(&self, subject: Subject, flow: Option<&Flow>) -> Option<Approval> {
        let (server, own) = (self.resolved.part.name().to_owned(), &*self.resolved.own);
        if let Some(skill) = &self.skill.loads {
            return Some(Approval::Skill { server, skill: Box::new((**skill).clone()) });
        }
        let args = json::quote_inexact_numbers(self.args.as_deref().unwrap_or("{}"));
        let args: JsonObject = serde_json::from_str(&args).ok()?;
        let (tool, arguments) = match subject {
            Subject::Resource => (method::READ_RESOURCE, args),
            Subject::Prompt => {
                let members = [("name".into(), json!(own)), ("arguments".into(), args.into())];
                (method::GET_PROMPT, JsonObject::from_iter(members))
            }
            _ => (own, args),
        };
        Some(Approval::Call { server, tool: tool.to_owned(), arguments, flow: flow.cloned() })
    }
}
