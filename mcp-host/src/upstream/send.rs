//! Sends one request as JSON text, and brings what it causes to whoever made it.

use std::{
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock, atomic::Ordering::Relaxed},
    time::Duration,
};

use mcplane_client::{Call, Client, ClientError};
use mcplane_core::{
    answers::has_yes,
    json::{self, RawObject},
    meta, method,
    types::{InputRequiredResult, LogLevel},
    wire,
};
use mcplane_runtime::task::lock;
use serde::de::IgnoredAny;
use serde_json::{json, value::RawValue};

use super::{Listening, Party, Relay, Upstream, name_the_asker};

/// How many rounds of a modern server's questions are relayed.
const MOST_ROUNDS: usize = 256;

/// A request that may be made.
pub(crate) struct Outgoing<'a> {
    pub method: &'a str,
    pub params: String,
    /// The tool's own name, if it is a call.
    pub tool: Option<&'a str>,
    /// The gateway's caller, unless the request is the host's own.
    pub relay: Option<&'a Arc<Relay>>,
    /// Whether a task that it becomes is its maker's to follow.
    pub keeps_task: bool,
    /// Whether a user has said yes to it, or to one of its questions.
    pub is_approved: bool,
}

/// Has the server probed if a request is dropped before its end.
struct Unanswered<'a>(Option<&'a Upstream>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.inspect(|upstream| upstream.abandoned.notify_one());
    }
}

/// A name by which `server` can tell principals apart, and that says nothing else about them.
fn stand_in(server: &str, principal: &str) -> String {
    static KEY: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    format!("{:016x}", KEY.hash_one((server, principal)))
}

fn raw(params: String) -> Result<Box<RawValue>, ClientError> {
    RawValue::from_string(params).map_err(|error| ClientError::Conversion(error.to_string()))
}

/// A legacy result is always complete, so it must not pass for a task or a question in the other era.
fn without_result_type(result: String) -> String {
    let Some(Ok(mut members)) =
        json::member(&result, "resultType").map(|_| RawObject::parse(&result))
    else {
        return result;
    };
    members.remove(&["resultType"]);
    members.to_string()
}

impl Upstream {
    /// Gives the result as the server wrote it.
    pub async fn send(
        &self,
        client: &Client,
        request: Outgoing<'_>,
    ) -> Result<String, ClientError> {
        let party = request.relay.map_or(self.home.clone(), |relay| relay.clone());
        let is_legacy = !wire::ties_questions_to_calls(client.revision());
        if let Some(level) = request.relay.and_then(|it| it.log_level).filter(|_| is_legacy) {
            self.ask_for_logs(client, level).await;
        }
        let mut unanswered = Unanswered(Some(self));
        let tool = is_legacy.then_some(request.tool.unwrap_or(request.method));
        let exchange = self.exchange(client, request, &party);
        let outcome = match &self.switchboard {
            Some(switchboard) => switchboard.connect(party.clone(), tool, exchange).await,
            None => exchange.await,
        };
        unanswered.0 = None;
        match outcome {
            Err(ClientError::Timeout(_)) => self.timed_out.notify_one(),
            _ => drop(self.heard.fetch_add(1, Relaxed)),
        }
        outcome
    }

    pub async fn notify(&self, client: &Client, request: Outgoing<'_>) -> Result<(), ClientError> {
        client.notify(request.method, raw(request.params)?).await
    }

    /// A legacy connection has one level of logs, so it gets the lowest that any caller has wanted.
    async fn ask_for_logs(&self, client: &Client, level: LogLevel) {
        const PATIENCE: Duration = Duration::from_secs(1);
        {
            let mut lowest = lock(&self.log_level);
            if client.capabilities().logging.is_none() || lowest.is_some_and(|it| it <= level) {
                return;
            }
            *lowest = Some(level);
        }
        let setting = client.request::<IgnoredAny>(method::SET_LEVEL, json!({ "level": level }));
        if let Ok(Err(error)) = tokio::time::timeout(PATIENCE, setting).await {
            self.warnings.warn("the server did not take the log level", error);
        }
    }

    fn call(
        &self,
        client: &Client,
        request: &Outgoing<'_>,
        params: &RawValue,
        party: &Arc<dyn Party>,
    ) -> Call<Box<RawValue>> {
        let (mut call, server) = (client.request(request.method, params), self.config.name());
        if let Some(report) = party.clone().progress(server) {
            let (secrets, heard) = (self.secrets.clone(), self.heard.clone());
            call = call.on_progress(move |mut progress| {
                heard.fetch_add(1, Relaxed);
                progress.message = progress.message.map(|text| secrets.hide(&text).into_owned());
                report(progress);
            });
        }
        if request.is_approved {
            call = call.approved();
        }
        if self.switchboard.is_none() || !wire::ties_questions_to_calls(client.revision()) {
            return call;
        }
        call = call.handler(Listening::new(server, party.clone(), &self.secrets));
        let Some(relay) = request.relay else { return call };
        call = relay
            .log_level
            .into_iter()
            .fold(call, |call, it| call.meta(meta::LOG_LEVEL, json!(it)));
        if relay.is_remote && !relay.shows_forms() {
            // A page would open for whoever sits at the gateway's machine.
            call = call.meta(meta::ASK_IN_BROWSER, false);
        }
        if relay.can_be_asked && !relay.principal.is_empty() {
            call = call.meta(meta::ON_BEHALF_OF, stand_in(server, &relay.principal));
        }
        call = if request.keeps_task { call.keep_task() } else { call };
        if relay.can_be_asked { call.keep_questions() } else { call }
    }

    /// A modern server's questions go to a gateway's caller as they are, a whole round at a time.
    async fn exchange(
        &self,
        client: &Client,
        mut request: Outgoing<'_>,
        party: &Arc<dyn Party>,
    ) -> Result<String, ClientError> {
        let mut params = raw(std::mem::take(&mut request.params))?;
        for _ in 0..=MOST_ROUNDS {
            let result =
                String::from(Box::<str>::from(self.call(client, &request, &params, party).await?));
            if !wire::ties_questions_to_calls(client.revision()) {
                return Ok(without_result_type(result));
            }
            let asks = || {
                json::member(&result, "resultType")
                    .and_then(json::string)
                    .is_some_and(|it| it == "input_required")
            };
            let Some(relay) = request.relay.filter(|relay| relay.can_be_asked && asks()) else {
                return Ok(result);
            };
            relay.hold(result.len());
            let mut asking: InputRequiredResult = json::decode(&self.secrets.hide_in_json(&result))
                .map_err(|error| {
                    ClientError::Protocol(format!("the server's questions cannot be read: {error}"))
                })?;
            let questions = asking.input_requests.iter_mut().flat_map(|all| all.values_mut());
            questions.for_each(|question| name_the_asker(self.config.name(), question));
            let answers =
                relay.ask(asking).await.map_err(|error| ClientError::Input(Box::new(error)))?;
            request.is_approved |= has_yes(&answers);
            let mut next = RawObject::parse(params.get()).unwrap_or_default();
            next.remove(&["inputResponses", "requestState"]);
            (answers != "{}").then(|| next.set("inputResponses", answers));
            json::member(&result, "requestState").inspect(|state| next.set("requestState", state));
            params = raw(next.to_string())?;
        }
        Err(ClientError::Protocol(format!(
            "the server still wanted input after {MOST_ROUNDS} rounds"
        )))
    }
}
