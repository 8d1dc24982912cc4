//! Keeps one host's session alive over many runs of a server. It does no I/O.
//!
//! Messages pass as they were written, so that an author sees their own server. The relay remembers what
//! the host has set up, and repeats it to each new server before any call gets through.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use mcplane::{Era, Revision, protocol::Change};
use mcplane_core::{
    json::{self, RawObject},
    jsonrpc::{Frame, Message, Request, RequestId, Response, RpcError, encode},
    meta, method,
    types::{ListenParams, SubscriptionFilter},
    wire,
};
use mcplane_runtime::framing::Line;
use serde_json::{Value, json};

use super::{
    MESSAGE_BYTES,
    lists::{LISTS, Lists},
};
use crate::project::VERSION;

/// How many requests may be running or waiting, and how many subscriptions may be open.
const MOST_REQUESTS: usize = 1024;
const NESTING: usize = 512;
/// What begins the ids of the relay's own requests, and those that it gives to a server's.
const OWN_ID: &str = "mcplane-dev-";
/// How long a server that has answered gets to list what it offers, before calls are let through anyway.
const LISTING_TIME: Duration = Duration::from_secs(10);

pub enum Action {
    ToHost(String),
    ToServer(String),
    Note(String),
    /// Stop the server if it runs, start it, and call [`Relay::server_started`].
    Start,
    /// Call [`Relay::time_is_up`] after this time, in place of any time that was set before.
    SetTimer(Duration),
}

#[derive(Default, PartialEq)]
enum State {
    /// A restart is coming, and new requests wait for it.
    #[default]
    Holding,
    /// The command runs, and has not answered yet. It may be building.
    Starting,
    /// It has answered, and is being asked what it offers.
    Listing,
    Serving,
    /// It has ended, for this reason. The next call starts it again.
    Down(String),
}

/// How the host has opened its session.
enum Opening {
    /// The parameters of `initialize`.
    Legacy(String),
    /// The `_meta` that every request must have.
    Modern(Value),
}

/// What the relay itself has asked a server.
enum Own {
    Greeting,
    Page(usize),
    Subscription(String),
    LogLevel,
}

struct Listener {
    request: String,
    wanted: Vec<Change>,
    is_acknowledged: bool,
}

/// A request of the host's, with the text that it came as.
type Asked = (Request, String);

#[derive(Default)]
pub struct Relay {
    state: State,
    actions: VecDeque<Action>,
    opening: Option<Opening>,
    has_no_host: bool,
    /// Whether the command that is starting has been sent `initialize`, which is allowed once.
    is_initializing: bool,
    /// Whether the server is legacy and the host is not. A host learns which the server is from its
    /// greeting, unless the relay has had to greet in its place.
    is_bridging: bool,
    log_level: Option<String>,
    subscribed: BTreeSet<String>,
    listeners: HashMap<RequestId, Listener>,
    held: VecDeque<Asked>,
    /// The requests that the server has, in the order in which they came.
    running: Vec<Asked>,
    own: HashMap<RequestId, Own>,
    /// A server's own id for each question that the host has yet to answer.
    questions: HashMap<RequestId, RequestId>,
    last_id: u64,
    listing: Lists,
    /// What the last server that started has listed.
    lists: Option<Lists>,
    /// Whether the host may have been given lists that are not the next server's.
    was_stood_in_for: bool,
}

fn text(bytes: Vec<u8>) -> String {
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

fn parse(line: Line) -> (Frame, String) {
    match line {
        Line::TooLong(refusal) => (Frame::Single(refusal), "(a line that is too long)".into()),
        Line::Whole(bytes) => {
            let text = String::from_utf8_lossy(&bytes);
            let text = text.trim_start_matches('\u{feff}').trim().to_owned();
            (Frame::parse(bytes, NESTING, 1), text)
        }
    }
}

/// `message` with some of its members changed.
fn edited(message: &str, change: impl FnOnce(&mut RawObject<'_>)) -> String {
    let mut members = RawObject::parse(message).unwrap_or_default();
    change(&mut members);
    members.to_string()
}

fn is_greeting(request: &Request) -> bool {
    matches!(&*request.method, method::INITIALIZE | method::DISCOVER)
}

fn list_of(request: &Request) -> Option<usize> {
    LISTS.iter().position(|(method, _)| request.method == *method)
}

/// Any list can change at a restart, also one that the server does not have yet.
fn with_changing_lists(capabilities: Option<&str>) -> Value {
    let mut all = capabilities.and_then(|it| json::parse(it).ok()).filter(Value::is_object);
    let all = all.get_or_insert(json!({}));
    for list in ["tools", "prompts", "resources"] {
        if !all[list].is_object() {
            all[list] = if list == "resources" { json!({ "subscribe": true }) } else { json!({}) };
        }
        all[list]["listChanged"] = true.into();
    }
    all.take()
}

fn own_handshake() -> String {
    let (version, identity) =
        (Era::Legacy.newest().as_str(), json!({ "name": "mcplane", "version": VERSION }));
    json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": identity }).to_string()
}

/// Adds what every result needs for a modern host, if `request` is of one.
fn modernize(result: &mut RawObject<'_>, request: &Request) {
    if modern_opening(request).is_some() {
        result.set("resultType", json!("complete"));
        if is_greeting(request)
            || list_of(request).is_some()
            || request.method == method::READ_RESOURCE
        {
            result.set("ttlMs", 0);
            result.set("cacheScope", json!("private"));
        }
    }
}

impl Relay {
    /// One that opens a session of its own.
    pub fn without_host() -> Self {
        Self {
            opening: Some(Opening::Legacy(own_handshake())),
            has_no_host: true,
            ..Self::default()
        }
    }

    pub fn next_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Whether the server is working on a request that a restart would cut short.
    pub fn is_calling(&self) -> bool {
        self.running.iter().any(|(request, _)| !is_greeting(request))
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty() && self.held.is_empty()
    }

    /// Has new requests wait, since a restart is coming.
    pub fn hold(&mut self) {
        self.state = State::Holding;
    }

    pub fn request_start(&mut self) {
        self.abandon(
            "The server was restarted before it answered. The request may have taken effect.",
        );
        self.state = State::Starting;
        self.actions.push_back(Action::Start);
    }

    pub fn server_started(&mut self) {
        (self.is_initializing, self.is_bridging, self.listing) = Default::default();
        self.greet();
        self.release();
    }

    pub fn server_ended(&mut self, cause: &str, last_output: &str) {
        let had_served = self.state == State::Serving;
        let what = if had_served { "The server stopped" } else { "The server did not start" };
        let detail = match last_output {
            "" => format!("{what}: {cause}."),
            _ => format!("{what}: {cause}. Its last output was:\n{last_output}"),
        };
        if had_served {
            // What has crashed it once would crash it again.
            for (request, _) in std::mem::take(&mut self.running) {
                self.fail(&request, &detail);
            }
        }
        self.abandon(&detail);
        if self.state != State::Holding {
            self.note(format!(
                "error: {what}: {cause}. It starts again at the next call or change."
            ));
            self.stand_in_for_waiting(&detail);
            self.state = State::Down(detail);
        }
    }

    /// Answers the waiting requests, since no server is going to.
    pub fn stand_in_for_waiting(&mut self, cause: &str) {
        std::mem::take(&mut self.held)
            .iter()
            .for_each(|(request, _)| self.stand_in(request, cause));
    }

    pub fn time_is_up(&mut self) {
        if self.state == State::Listing {
            self.note("warning: the server leaves a request for a list unanswered".into());
            self.own.clear();
            self.begin_serving();
        }
    }

    /// Settles all that a server which is going had open. Only what cannot have acted is sent again.
    fn abandon(&mut self, cause: &str) {
        for asked in std::mem::take(&mut self.running).into_iter().rev() {
            if is_greeting(&asked.0) || list_of(&asked.0).is_some() {
                self.held.push_front(asked);
            } else {
                self.fail(&asked.0, cause);
            }
        }
        for id in std::mem::take(&mut self.questions).into_keys() {
            let params = json!({ "requestId": id, "reason": "The server is restarting." });
            self.tell_host(encode::notification(method::CANCELLED, &params));
        }
        self.own.clear();
    }

    fn note(&mut self, text: String) {
        self.actions.push_back(Action::Note(text));
    }

    fn tell_host(&mut self, message: Vec<u8>) {
        self.actions.push_back(Action::ToHost(text(message)));
    }

    fn new_id(&mut self) -> RequestId {
        self.last_id += 1;
        RequestId::String(format!("{OWN_ID}{}", self.last_id))
    }

    fn ask(&mut self, purpose: Own, method: &str, params: &str) {
        let params = match &self.opening {
            Some(Opening::Modern(meta)) if !self.is_bridging => {
                edited(params, |it| it.set("_meta", meta))
            }
            _ => params.to_owned(),
        };
        let id = self.new_id();
        let request = encode::call(Some(&id), method, |out| out.extend(params.as_bytes()));
        self.actions.push_back(Action::ToServer(text(request)));
        self.own.insert(id, purpose);
    }

    /// Opens the host's session again, if the host has one.
    fn greet(&mut self) {
        match &self.opening {
            Some(Opening::Legacy(params)) => {
                self.is_initializing = true;
                self.ask(Own::Greeting, method::INITIALIZE, &params.clone());
            }
            Some(Opening::Modern(_)) => self.ask(Own::Greeting, method::DISCOVER, "{}"),
            None => {}
        }
    }

    /// Repeats what the host has set up, and lists what the server offers.
    fn resume(&mut self) {
        self.state = State::Listing;
        self.actions.push_back(Action::SetTimer(LISTING_TIME));
        if self.is_bridging || matches!(self.opening, Some(Opening::Legacy(_))) {
            let initialized = encode::notification(method::INITIALIZED, &json!({}));
            self.actions.push_back(Action::ToServer(text(initialized)));
        }
        if let Some(params) = self.log_level.clone() {
            self.ask(Own::LogLevel, method::SET_LEVEL, &params);
        }
        for uri in self.subscribed.clone() {
            let params = json!({ "uri": uri }).to_string();
            self.ask(Own::Subscription(uri), method::SUBSCRIBE, &params);
        }
        Vec::from_iter(self.listeners.keys().cloned())
            .iter()
            .for_each(|id| self.subscribe_server(id));
        for (list, (method, _)) in LISTS.iter().enumerate() {
            self.ask(Own::Page(list), method, "{}");
        }
    }

    /// Has the server announce what one of the host's subscriptions wants.
    fn subscribe_server(&mut self, id: &RequestId) {
        let Listener { request, wanted, .. } = &self.listeners[id];
        if !self.is_bridging {
            return self.actions.push_back(Action::ToServer(request.clone()));
        }
        for change in wanted.clone() {
            if let Change::Resource(uri) = change {
                let params = json!({ "uri": uri }).to_string();
                self.ask(Own::Subscription(uri), method::SUBSCRIBE, &params);
            }
        }
        self.acknowledge(id, |_| true);
    }

    fn begin_serving(&mut self) {
        let (now, old) = (std::mem::take(&mut self.listing), self.lists.take());
        self.note(format!("The server is ready, with {}.", now.summary()));
        for change in old.iter().flat_map(|old| now.describe_since(old)) {
            self.note(change);
        }
        if old.is_some() || self.was_stood_in_for {
            let mut changes = now.changed_since(&old.unwrap_or_default());
            // New code may give a resource new contents.
            changes.extend(self.subscribed.iter().cloned().map(Change::Resource));
            let watched = self.listeners.values().flat_map(|it| &it.wanted);
            changes.extend(watched.filter(|it| matches!(it, Change::Resource(_))).cloned());
            self.announce(changes);
        }
        (self.lists, self.state) = (Some(now), State::Serving);
        self.release();
    }

    fn announce(&mut self, changes: Vec<Change>) {
        let (mut messages, changes) = (Vec::new(), HashSet::<_>::from_iter(changes));
        for (id, listener) in &self.listeners {
            let due = listener.wanted.iter().filter(|it| changes.contains(*it));
            messages.extend(due.map(|it| wire::encode_change(it.clone(), Some(id))));
        }
        if matches!(self.opening, Some(Opening::Legacy(_))) {
            messages.extend(changes.into_iter().map(|it| wire::encode_change(it, None)));
        }
        messages.into_iter().for_each(|message| self.tell_host(message));
    }

    /// Offers each waiting request to the state that there is now.
    fn release(&mut self) {
        for asked in std::mem::take(&mut self.held) {
            self.route(asked);
        }
    }

    pub fn take_from_host(&mut self, line: Line) {
        let is_up = !matches!(self.state, State::Starting | State::Down(_));
        let (frame, line) = parse(line);
        let Frame::Single(message) = frame else {
            let error = RpcError::invalid_request("`mcplane dev` passes on no batches");
            return self.tell_host(encode::error(None, &error));
        };
        match message {
            Message::Request(request) => {
                let waiting = self.held.iter().chain(&self.running);
                let (count, bytes) =
                    waiting.fold((0, 0), |sum, it| (sum.0 + 1, sum.1 + it.1.len()));
                let subscriptions = self.listeners.len() + self.subscribed.len();
                let adds_one = matches!(&*request.method, method::LISTEN | method::SUBSCRIBE);
                if count >= MOST_REQUESTS
                    || bytes >= MESSAGE_BYTES
                    || (adds_one && subscriptions >= MOST_REQUESTS)
                {
                    let error = RpcError::new(
                        RpcError::BUSY,
                        "Too many requests are waiting; try again later",
                    );
                    return self.tell_host(encode::error(Some(&request.id), &error));
                }
                self.route((request, line));
            }
            // The relay sends this one itself, to each server.
            Message::Notification(it) if it.method == method::INITIALIZED => {}
            Message::Notification(it) => {
                if let Some(id) = it.cancelled_id().filter(|_| it.method == method::CANCELLED) {
                    self.held.retain(|(request, _)| request.id != id);
                    self.running.retain(|(request, _)| request.id != id);
                    self.listeners.remove(&id);
                }
                self.actions.extend(is_up.then_some(Action::ToServer(line)));
            }
            Message::Response(Response { id, .. }) => {
                if let Some(id) = id.and_then(|id| self.questions.remove(&id)) {
                    let answer = edited(&line, |it| it.set("id", json!(id)));
                    self.actions.push_back(Action::ToServer(answer));
                }
            }
            Message::Malformed(it) if it.answerable => {
                self.tell_host(encode::error(it.id.as_ref(), &it.error));
            }
            Message::Malformed(_) => {}
        }
    }

    fn route(&mut self, (request, line): Asked) {
        if self.opening.is_none() && !is_greeting(&request) {
            // A modern host need not greet, and each of its requests says who it is.
            self.opening = modern_opening(&request);
            if self.state == State::Starting {
                self.greet();
            }
        }
        match &self.state {
            State::Serving => self.forward(request, line),
            _ if request.method == method::PING => self.answer(&request, json!({})),
            State::Starting if request.method == method::INITIALIZE && self.is_initializing => {
                self.held.push_back((request, line));
            }
            // With no session, the server itself says what is wrong with the request.
            State::Starting if is_greeting(&request) || self.opening.is_none() => {
                self.is_initializing |= request.method == method::INITIALIZE;
                self.forward(request, line);
            }
            // What was missing may have been installed since, where no change is watched for.
            State::Down(_)
                if [method::CALL_TOOL, method::READ_RESOURCE, method::GET_PROMPT]
                    .contains(&&*request.method) =>
            {
                self.held.push_back((request, line));
                self.request_start();
            }
            State::Down(cause) => self.stand_in(&request, &cause.clone()),
            _ => self.held.push_back((request, line)),
        }
    }

    fn forward(&mut self, request: Request, line: String) {
        if request.method == method::LISTEN {
            self.add_listener(&request, line);
            self.subscribe_server(&request.id);
        } else if request.method == method::DISCOVER && self.is_bridging {
            self.stand_in(&request, "");
        } else {
            self.actions.push_back(Action::ToServer(line.clone()));
            self.running.push((request, line));
        }
    }

    fn add_listener(&mut self, request: &Request, line: String) {
        let wanted = request.params.parse::<ListenParams>().map(|it| it.notifications);
        let wanted = wanted.unwrap_or_default().changes().collect();
        self.listeners
            .insert(request.id.clone(), Listener { request: line, wanted, is_acknowledged: false });
    }

    /// Tells the host, once, that a subscription is open. It has every list that it asked for, since those
    /// changes are the relay's to announce, and the resources that are `granted`.
    fn acknowledge(&mut self, id: &RequestId, granted: impl Fn(&Change) -> bool) {
        let Some(listener) = self.listeners.get_mut(id).filter(|it| !it.is_acknowledged) else {
            return;
        };
        listener.is_acknowledged = true;
        listener.wanted.retain(|it| !matches!(it, Change::Resource(_)) || granted(it));
        let params = ListenParams::new(SubscriptionFilter::from_iter(listener.wanted.clone()));
        self.tell_host(encode::notification(
            method::ACKNOWLEDGED,
            &params.meta(wire::subscription_meta(id)),
        ));
    }

    /// Notes what a request that has succeeded sets up.
    fn remember(&mut self, request: &Request) {
        let uri =
            || json::member(request.params.get(), "uri").and_then(json::string).unwrap_or_default();
        match &*request.method {
            method::INITIALIZE => self.opening = Some(Opening::Legacy(request.params.get().into())),
            method::DISCOVER if self.opening.is_none() => self.opening = modern_opening(request),
            method::SET_LEVEL => self.log_level = Some(request.params.get().into()),
            method::SUBSCRIBE => drop(self.subscribed.insert(uri().into_owned())),
            method::UNSUBSCRIBE => drop(self.subscribed.remove(&*uri())),
            _ => {}
        }
    }

    fn answer(&mut self, request: &Request, result: Value) {
        let result = edited(&result.to_string(), |result| modernize(result, request));
        self.tell_host(encode::result(&request.id, |out| out.extend(result.as_bytes())));
    }

    /// A call fails in its result, which a host shows to the model and to its user.
    fn fail(&mut self, request: &Request, cause: &str) {
        if request.method == method::CALL_TOOL {
            self.answer(
                request,
                json!({ "content": [{ "type": "text", "text": cause }], "isError": true }),
            );
        } else {
            self.tell_host(encode::error(Some(&request.id), &RpcError::internal(cause)));
        }
    }

    /// Answers in the place of a server that is down. The lists stay as they were, so that the host still
    /// has a tool to call and hears what has failed.
    fn stand_in(&mut self, request: &Request, cause: &str) {
        let identity = json!({ "name": "mcplane-dev", "version": VERSION });
        let capabilities = with_changing_lists(Some(r#"{"logging":{},"completions":{}}"#));
        self.was_stood_in_for = true;
        let result = match &*request.method {
            method::INITIALIZE => {
                let asked =
                    json::member(request.params.get(), "protocolVersion").and_then(json::string);
                let revision =
                    asked.and_then(|it| Revision::parse(&it)).filter(|it| wire::has_handshake(*it));
                let version = revision.unwrap_or(Era::Legacy.newest()).as_str();
                json!({ "protocolVersion": version, "capabilities": capabilities, "serverInfo": identity })
            }
            method::DISCOVER => {
                let versions = [Era::Modern.newest().as_str()];
                json!({ "supportedVersions": versions, "capabilities": capabilities, "_meta": { meta::SERVER_INFO: identity } })
            }
            method::SET_LEVEL | method::SUBSCRIBE | method::UNSUBSCRIBE => json!({}),
            method::LISTEN => {
                let line = encode::call(Some(&request.id), method::LISTEN, |out| {
                    out.extend(request.params.get().as_bytes());
                });
                self.add_listener(request, text(line));
                return self.acknowledge(&request.id, |_| true);
            }
            _ if let Some(list) = list_of(request) => {
                json!({ LISTS[list].1: self.lists.as_ref().map_or(&[][..], |it| &it.entries[list]) })
            }
            _ => return self.fail(request, cause),
        };
        self.remember(request);
        self.answer(request, result);
    }

    /// The error is a line that is no message.
    pub fn take_from_server(&mut self, line: Line) -> Result<(), String> {
        let (frame, line) = parse(line);
        let Frame::Single(message) = frame else { return Err(line) };
        match message {
            Message::Response(Response { id: Some(id), outcome }) => {
                self.take_response(
                    id,
                    outcome.as_ref().map(|it| it.get()).map_err(|it| &**it),
                    line,
                );
            }
            Message::Response(_) => return Err(line),
            Message::Malformed(it) => match it.id.filter(|_| it.is_response) {
                Some(id) => {
                    let line =
                        text(encode::error(Some(&id), &RpcError::internal(&it.error.message)));
                    self.take_response(id, Err(&it.error), line);
                }
                None => return Err(line),
            },
            Message::Request(it)
                if self.has_no_host
                    || self.is_bridging
                    || self.questions.len() >= MOST_REQUESTS =>
            {
                let error = RpcError::internal("There is no host that could answer");
                self.actions.push_back(Action::ToServer(text(encode::error(Some(&it.id), &error))));
            }
            // Each server counts its ids from the start, and a late answer must not reach the next one.
            Message::Request(it) => {
                let id = self.new_id();
                self.actions.push_back(Action::ToHost(edited(&line, |it| it.set("id", json!(id)))));
                self.questions.insert(id, it.id);
            }
            Message::Notification(it) if it.method == method::ACKNOWLEDGED => {
                let granted = it.params.parse::<ListenParams>().map(|it| it.notifications);
                let granted = Vec::from_iter(granted.unwrap_or_default().changes());
                if let Some(id) = wire::subscription_id(&it) {
                    self.acknowledge(&id, |change| granted.contains(change));
                }
            }
            Message::Notification(it) if it.method == method::CANCELLED => {
                // A subscription that one server ends stays open for the next.
                let id = it.cancelled_id();
                let asked = self.questions.extract_if(|_, own| Some(&*own) == id.as_ref()).next();
                self.actions.extend(asked.map(|(id, _)| {
                    let rename = |params: &mut RawObject<'_>| params.set("requestId", json!(id));
                    Action::ToHost(edited(&line, |it| it.edit("params", rename)))
                }));
            }
            Message::Notification(it)
                if self.is_bridging
                    && let Some(change) = wire::decode_change(&it) =>
            {
                self.announce(vec![change]);
            }
            Message::Notification(_) => self.actions.push_back(Action::ToHost(line)),
        }
        Ok(())
    }

    fn take_response(&mut self, id: RequestId, outcome: Result<&str, &RpcError>, mut line: String) {
        if let Some(purpose) = self.own.remove(&id) {
            return self.take_own_response(purpose, outcome);
        }
        self.acknowledge(&id, |_| false);
        let Some(at) = self.running.iter().position(|(request, _)| request.id == id) else {
            return;
        };
        let (request, _) = self.running.remove(at);
        match (outcome, list_of(&request)) {
            (Err(error), Some(list)) if error.code == RpcError::METHOD_NOT_FOUND => {
                return self.answer(&request, json!({ LISTS[list].1: [] }));
            }
            (Err(_), _) => self.is_initializing &= request.method != method::INITIALIZE,
            (Ok(result), _) => {
                if is_greeting(&request) {
                    let capabilities = with_changing_lists(json::member(result, "capabilities"));
                    line = edited(&line, |it| {
                        it.edit("result", |it| it.set("capabilities", capabilities))
                    });
                }
                if self.is_bridging {
                    line =
                        edited(&line, |it| it.edit("result", |result| modernize(result, &request)));
                }
                self.remember(&request);
            }
        }
        self.actions.push_back(Action::ToHost(line));
        let opens = request.method == method::INITIALIZE
            || (request.method == method::DISCOVER
                && self.state == State::Starting
                && self.own.is_empty());
        if opens && outcome.is_ok() && self.state != State::Holding {
            // A host that has probed may still go on to `initialize`, and the lists are then read anew.
            (self.own, self.listing) = Default::default();
            self.resume();
        }
    }

    fn take_own_response(&mut self, purpose: Own, outcome: Result<&str, &RpcError>) {
        match (purpose, outcome) {
            _ if self.state == State::Holding => {}
            (Own::Greeting, Err(_)) if self.has_no_host && self.is_initializing => {
                let version = Era::Modern.newest().as_str();
                let meta =
                    json!({ meta::PROTOCOL_VERSION: version, meta::CLIENT_CAPABILITIES: {} });
                (self.opening, self.is_initializing) = (Some(Opening::Modern(meta)), false);
                self.greet();
            }
            (Own::Greeting, Err(_))
                if self.was_stood_in_for && !self.is_initializing && !self.has_no_host =>
            {
                self.note("warning: the server speaks an older revision than the host was told, so it cannot ask questions until you connect the host again".into());
                (self.is_bridging, self.is_initializing) = (true, true);
                self.ask(Own::Greeting, method::INITIALIZE, &own_handshake());
            }
            (Own::Greeting, outcome) => {
                if let Err(error) = outcome {
                    self.note(format!(
                        "warning: the server refuses the session that the host has opened, so connect the host again: {}",
                        json::quote(&error.message)
                    ));
                }
                self.resume();
            }
            (Own::Subscription(uri), Err(error)) => self.note(format!(
                "warning: the host's subscription to {} is not restored: {}",
                json::quote(&uri),
                json::quote(&error.message)
            )),
            (Own::Page(list), Ok(page)) => {
                if let Some(cursor) = self.listing.add(list, &json::parse(page).unwrap_or_default())
                {
                    self.ask(
                        Own::Page(list),
                        LISTS[list].0,
                        &json!({ "cursor": cursor }).to_string(),
                    );
                }
            }
            _ => {}
        }
        if self.state == State::Listing && self.own.is_empty() {
            self.begin_serving();
        }
    }
}

fn modern_opening(request: &Request) -> Option<Opening> {
    let given: Value = json::parse(json::member(request.params.get(), "_meta")?).ok()?;
    given.get(meta::PROTOCOL_VERSION)?;
    let keys = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES, meta::CLIENT_INFO];
    Some(Opening::Modern(
        keys.into_iter().filter_map(|key| Some((key, given.get(key)?.clone()))).collect(),
    ))
}
