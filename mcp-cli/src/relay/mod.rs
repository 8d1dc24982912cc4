//! Keeps one host's session alive over many runs of a server, for `dev` and for `gateway --daemon`. The
//! [`Relay`] does no I/O.
//!
//! Messages pass as they were written, so that an author sees their own server. The relay remembers what
//! the host has set up, and repeats it to each new server before any call gets through.
//!
//! If the first build under `dev` fails, it must greet the host without knowing which era the server speaks.
//! That is the only case in which it translates: a host that it has greeted as modern can then use a server
//! that turns out to be legacy, without questions.

mod from_host;
mod from_server;
mod host;
mod lines;
mod lists;
mod message;
mod request_states;

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    time::Duration,
};

use mcplane::protocol::Change;
use mcplane_core::{
    jsonrpc::{Request, RequestId, encode},
    method, wire,
};
use serde_json::{Value, json};

pub use self::{
    host::Host,
    lines::{read_lines, write_lines},
};
use self::{
    lists::{List, Lists},
    message::{edited, is_greeting, list_of, own_handshake, text},
    request_states::RequestStates,
};

/// The largest message that is passed on, in either direction.
/// Past the limit, it is refused.
pub const MESSAGE_BYTES: usize = 64 << 20;
/// How many messages may wait on their way to or from a host or a server.
pub const QUEUED: usize = 64;
/// How long running calls get to finish before their server is left.
pub const DRAIN: Duration = Duration::from_secs(5);
/// How many requests may be running or waiting, and how many subscriptions may be open.
/// Past the limit, requests are refused, and notifications dropped.
const MOST_REQUESTS: usize = 1024;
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
    Page(List),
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
    /// Whether any list is taken to have changed at a restart, so that none is read or kept.
    skips_lists: bool,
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
    request_states: RequestStates,
    last_id: u64,
    listing: Lists,
    /// What the last server that started has listed.
    lists: Option<Lists>,
    /// Whether the host may have been given lists that are not the next server's.
    was_stood_in_for: bool,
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

    /// One that says nothing of what has changed.
    #[cfg(unix)]
    pub fn without_lists() -> Self {
        Self { skips_lists: true, ..Self::default() }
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
        for (request, _) in std::mem::take(&mut self.held).iter() {
            self.stand_in(request, cause);
        }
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
        self.request_states.end_run();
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
        for id in Vec::from_iter(self.listeners.keys().cloned()).iter() {
            self.subscribe_server(id);
        }
        if !self.skips_lists {
            for list in List::ALL {
                self.ask(Own::Page(list), list.method(), "{}");
            }
        }
        if self.own.is_empty() {
            self.begin_serving();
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
        if !self.skips_lists {
            self.note(format!("The server is ready, with {}.", now.summary()));
        }
        for change in old.iter().flat_map(|old| now.describe_since(old)) {
            self.note(change);
        }
        if old.is_some() || self.was_stood_in_for {
            let mut changes = now.changed_since(&old.unwrap_or_default());
            if self.skips_lists {
                changes = vec![Change::Tools, Change::Prompts, Change::Resources];
            }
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
        for message in messages {
            self.tell_host(message);
        }
    }

    /// Offers each waiting request to the state that there is now.
    fn release(&mut self) {
        for asked in std::mem::take(&mut self.held) {
            self.route(asked);
        }
    }
}
