//! What a call remembers from one round to the next.

use std::{collections::BTreeMap, time::SystemTime};

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use mcplane_core::{
    types::{ClientCapabilities, InputRequest, JsonObject, RpcError},
    wire,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::{Error, Request, Result};

/// The record of a call's earlier rounds. Its JSON is a part of the format of sealed state.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Journal {
    /// Names the call over all its rounds.
    pub call: String,
    /// How many times the call has stopped to ask.
    pub rounds: usize,
    /// The digest of each question of the last round, by key.
    pub asked: BTreeMap<String, String>,
    /// Each answer, after the digest of the question that it was given to.
    pub answers: BTreeMap<String, (String, Value)>,
    /// The results of `once`.
    pub steps: BTreeMap<String, Value>,
    /// The state of a handler that asks by hand.
    pub raw: Option<String>,
    /// When the call first asked, in milliseconds since 1970.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_ms: Option<u64>,
}

impl Journal {
    /// Whether a later round would find nothing in it.
    pub fn is_blank(&self) -> bool {
        self.asked.is_empty()
            && self.answers.is_empty()
            && self.steps.is_empty()
            && self.raw.is_none()
    }
}

/// What a round after the first starts with.
#[derive(Debug, Default)]
pub(crate) struct Turn {
    pub journal: Journal,
    /// The client's answers as they came.
    pub responses: JsonObject,
    /// If the journal came sealed: the last moment at which this round may act on it.
    pub deadline: Option<SystemTime>,
}

impl Turn {
    /// Enters the answers to the questions that `journal` records, and no others.
    pub fn new(
        mut journal: Journal,
        responses: JsonObject,
        deadline: Option<SystemTime>,
    ) -> Box<Self> {
        for (key, question) in &journal.asked {
            if let Some(answer) = responses.get(key) {
                journal.answers.insert(key.clone(), (question.clone(), answer.clone()));
            }
        }
        Box::new(Self { journal, responses, deadline })
    }
}

/// 128 bits that stand for a question, so that an answer covers that question only.
pub(crate) fn digest(question: &InputRequest) -> String {
    let text = crate::schema::canonical(&serde_json::json!(question));
    URL_SAFE_NO_PAD.encode(&Sha256::digest(text)[..16])
}

#[derive(Debug)]
pub(crate) struct Suspension {
    pub questions: BTreeMap<String, InputRequest>,
    pub journal: Journal,
    /// The deadline of the turn that led here, if that came sealed.
    pub deadline: Option<SystemTime>,
}

impl Suspension {
    pub fn check_rounds(&self, limit: usize) -> Result<()> {
        if self.journal.rounds <= limit {
            return Ok(());
        }
        Err(Error::tool(format!(
            "The call was stopped after {limit} rounds of questions. Either the answers do not fit, \
             or a question's text differs in each round."
        )))
    }

    /// Fits each question to the client, or says what the client lacks.
    pub fn fit(&mut self, request: &Request) -> Result<(), Box<RpcError>> {
        let (mut lacks, mut required) = (Vec::new(), ClientCapabilities::new());
        for (key, question) in &mut self.questions {
            let (id, client) =
                (format!("{}/{key}", self.journal.call), request.client_capabilities());
            if let Err(unaskable) = wire::input_request(question, &id, request.revision(), client)
                && !lacks.contains(&unaskable.lacks)
            {
                lacks.push(unaskable.lacks);
                required = (unaskable.add)(required);
            }
        }
        if lacks.is_empty() {
            return Ok(());
        }
        let message = format!(
            "This request needs {}, which the client does not support. It was not carried out.",
            lacks.join(" and ")
        );
        Err(Box::new(RpcError::missing_capability(message, &required)))
    }
}
