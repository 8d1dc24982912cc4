//! A handler that stopped to ask.

use std::{collections::BTreeMap, time::SystemTime};

use mcplane_core::{
    types::{ClientCapabilities, InputRequest, RpcError},
    wire,
};

use super::Journal;
use crate::{Error, Request, Result};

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
