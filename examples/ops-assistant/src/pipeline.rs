//! Preprocess, classify, discover, select, validate, invoke, integrate.

use anyhow::{Result, ensure};
use mcplane::{
    client::ClientError,
    host::{Approval, Decision, Host, HostError, Policy, Status, User},
    protocol::{Content, JsonObject, RpcError},
    serde_json::{Value, json},
};

use crate::{
    arguments,
    select::{self, Candidate, GOOD_ENOUGH},
    state::{Kind, Request, State},
    words::{Wording, terms},
};

const LARGEST_RESULT: usize = 32 << 10;
const SMALL_TALK: &str =
    "hello hi hey thank thanks good morning bye help mcp explain mean does model context protocol";
const ABOUT: &str = "I answer requests with the tools, resources and prompts of Model Context Protocol (MCP) servers. Ask me to list a folder, read a file, search tickets or send a message.";

/// The pipeline has validated each call that it makes. Nothing else is approved.
pub struct Checked;

impl User for Checked {
    async fn approve(&self, what: Approval) -> bool {
        matches!(what, Approval::Call { .. })
    }
}

/// Preprocesses and classifies. It is `None` if the request is answered with no server.
pub fn understand(request: &Request, state: &mut State) -> Result<Option<Wording>> {
    ensure!(!request.input.trim().is_empty(), "the input is empty");
    let wording = Wording::new(&request.input);
    let names_a_file = wording.tokens.iter().any(|token| token.is_path());
    state.intent = match () {
        () if names_a_file
            && (wording.mentions("read open content") || wording.terms.is_empty()) =>
        {
            Kind::Resource
        }
        () if wording.terms.is_subset(&terms(SMALL_TALK)) => Kind::None,
        () if wording.mentions("prompt template summary") => Kind::Prompt,
        () => Kind::Tool,
    };
    state.response = ABOUT.into();
    Ok((state.intent != Kind::None).then_some(wording))
}

/// Why an attempt gave nothing to use.
enum Failure {
    /// Another candidate might do.
    Recoverable(String),
    Final(String),
}

fn is_about_credentials(text: &str) -> bool {
    let text = text.to_lowercase();
    [
        "unauthori",
        "forbidden",
        "authenticat",
        "permission denied",
        "access denied",
        "status 401",
        "status 403",
        "cannot log in",
    ]
    .iter()
    .any(|it| text.contains(it))
}

impl From<HostError> for Failure {
    fn from(error: HostError) -> Self {
        match &error {
            HostError::Client(cause)
                if cause.code() == Some(RpcError::INSUFFICIENT_SCOPE)
                    || is_about_credentials(&cause.to_string()) =>
            {
                Self::Final(format!("authorization failed: {error}"))
            }
            HostError::Client(ClientError::Protocol(_)) => {
                Self::Final(format!("the result is malformed: {error}"))
            }
            HostError::Client(_) | HostError::Unavailable(_) => {
                Self::Recoverable(error.to_string())
            }
            _ => Self::Final(error.to_string()),
        }
    }
}

pub struct Assistant<'a> {
    pub host: &'a Host,
    pub policy: &'a Policy,
    pub request: &'a Request,
    pub wording: &'a Wording,
}

impl Assistant<'_> {
    pub async fn act(&self, state: &mut State) {
        let candidates = self.select(state);
        let mut good = candidates.iter().filter(|it| it.score >= GOOD_ENOUGH);
        let Some(best) = good.next() else {
            return match (state.errors.first(), state.manifest.is_empty()) {
                (Some(error), _) => state.stop_for_review(format!(
                    "nothing matches, and discovery was not whole: {error}"
                )),
                (None, true) => state.answer_without_mcp("no server offers anything"),
                (None, false) => state
                    .answer_without_mcp("nothing that they offer matches the request well enough"),
            };
        };
        let mut outcome = self.attempt(best, state).await;
        // An action that failed may still have happened, so nothing is tried in its place.
        if matches!(outcome, Err(Failure::Recoverable(_)))
            && !best.is_high_impact
            && let Some(other) = good.find(|it| {
                !it.is_high_impact && it.score >= 0.8 * best.score && self.validate(it).1.is_none()
            })
        {
            outcome = self.attempt(other, state).await;
        }
        if let Err(Failure::Recoverable(reason) | Failure::Final(reason)) = outcome {
            state.stop_for_review(reason);
        }
    }

    fn select(&self, state: &mut State) -> Vec<Candidate> {
        let catalog = self.host.catalog();
        for server in catalog.servers() {
            if let Status::Failed(cause) = &server.status {
                state.errors.push(format!("the server {} is unavailable: {cause}", server.name));
            }
            state.errors.extend(
                server.problems().iter().map(|problem| {
                    format!("the manifest of {} is corrupt: {problem}", server.name)
                }),
            );
        }
        state.errors.extend(catalog.withheld().iter().map(ToString::to_string));
        let all = select::discover(&catalog);
        state.manifest = all.iter().map(|it| it.capability.clone()).collect();
        let candidates =
            select::rank(all, self.wording, state.intent, &self.request.server_priority);
        state.candidates = candidates.iter().take(5).map(|it| json!({ "capability": it.capability, "score": (it.score * 100.0).round() / 100.0 })).collect();
        candidates
    }

    /// Its arguments, and what stands against using it.
    fn validate(&self, candidate: &Candidate) -> (JsonObject, Option<String>) {
        let (arguments, missing) =
            arguments::build(&candidate.schema, self.wording, &self.request.arguments);
        let needs_approval =
            match self.policy.decide(&candidate.capability.server, &candidate.capability.name) {
                Some(decision) if candidate.capability.kind == Kind::Tool => {
                    decision != Decision::Allow
                }
                _ => candidate.is_high_impact,
            };
        let objections = [
            (!missing.is_empty())
                .then(|| format!("the request does not give {}", missing.join(" or "))),
            (needs_approval && !self.request.approved).then(|| {
                format!("{} is a high-impact action, and needs approval", candidate.capability.name)
            }),
        ];
        (
            arguments,
            objections.into_iter().flatten().reduce(|first, second| format!("{first}; {second}")),
        )
    }

    async fn attempt(&self, candidate: &Candidate, state: &mut State) -> Result<(), Failure> {
        let (arguments, objection) = self.validate(candidate);
        state.selected_capability = Some(candidate.capability.clone());
        state.validation = Some(
            json!({ "passed": objection.is_none(), "high_impact": candidate.is_high_impact, "arguments": arguments, "objection": objection }),
        );
        objection.map_or(Ok(()), |objection| Err(Failure::Final(objection)))?;
        let outcome = self.invoke(candidate, arguments).await.and_then(integrate);
        state.mcp_result_summary = Some(
            json!({ "success": outcome.is_ok(), "item_count": outcome.as_ref().map_or(0, |(_, count)| *count) }),
        );
        if let Err(Failure::Recoverable(error) | Failure::Final(error)) = &outcome {
            state.errors.push(format!(
                "{} of {}: {error}",
                candidate.capability.name, candidate.capability.server
            ));
        }
        outcome.map(|(text, _)| state.response = text)
    }

    async fn invoke(
        &self,
        Candidate { capability, handle, .. }: &Candidate,
        arguments: JsonObject,
    ) -> Result<(Vec<Content>, Option<Value>), Failure> {
        let (host, server) = (self.host, &capability.server);
        Ok(match capability.kind {
            Kind::Resource => (
                host.read_resource(server, handle)
                    .await?
                    .contents
                    .into_iter()
                    .map(Content::from)
                    .collect(),
                None,
            ),
            Kind::Prompt => (
                host.get_prompt(server, handle, arguments)
                    .await?
                    .messages
                    .into_iter()
                    .map(|it| it.content)
                    .collect(),
                None,
            ),
            _ => match host.call_tool(handle, arguments).await? {
                result if !result.failed() => (result.content, result.structured_content),
                result if is_about_credentials(&result.text()) => {
                    return Err(Failure::Final(format!(
                        "authorization failed: {:.200}",
                        result.text()
                    )));
                }
                result => {
                    return Err(Failure::Recoverable(format!(
                        "the tool failed: {:.200}",
                        result.text()
                    )));
                }
            },
        })
    }
}

/// The text to answer with, and how many items it has.
fn integrate(
    (content, structured): (Vec<Content>, Option<Value>),
) -> Result<(String, usize), Failure> {
    let texts: Option<Vec<_>> = content
        .iter()
        .map(|block| {
            block.as_text().filter(|text| !text.starts_with("%PDF-") && !text.contains('\0'))
        })
        .collect();
    let texts = texts.ok_or_else(|| {
        Failure::Final(
            "the result is opaque, such as a PDF or an image, and is not used as context".into(),
        )
    })?;
    let text = structured
        .as_ref()
        .filter(|_| texts.is_empty())
        .map_or_else(|| texts.join("\n"), Value::to_string);
    if text.len() > LARGEST_RESULT {
        return Err(Failure::Final(format!(
            "the result is oversized: {} bytes, and the limit is {LARGEST_RESULT}",
            text.len()
        )));
    }
    let list = structured.as_ref().and_then(|value| {
        value.as_array().or_else(|| value.as_object()?.values().find_map(Value::as_array))
    });
    Ok((text, list.map_or(texts.len(), Vec::len)))
}
