//! Several people use one gateway, and nothing of one reaches another.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures_util::future::join_all;
use mcplane::{
    Era, Limits, Server,
    client::{Client, Direction, Handler, Http},
    host::{Config, Host, HostBuilder},
    protocol::{Change, ClientCapabilities, ElicitParams, ElicitResult, LogLevel, Root, RpcError},
};
use mcplane_tests::{http::listener, wire::bounded};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::host;

const GOSSIP: &str = env!("CARGO_BIN_EXE_gossip");
const DIARY: &str = "diary://all";
/// The owner may do all, the editor is asked before `confide`, and the guest may neither do that nor read.
const PEOPLE: [&str; 3] = ["owner", "editor", "guest"];

fn key(name: &str) -> String {
    format!("key-of-{name}-0123456789")
}

fn tag(name: &str) -> String {
    format!("tag-of-{name}")
}

fn config(servers: Value, people: &[&str]) -> Config {
    let entry = |name: &&str| (name.to_string(), json!({ "key": key(name), "scopes": [name] }));
    let staff = "!('guest' in caller.scopes)";
    let file = json!({
        "mcpServers": servers,
        "apiKeys": BTreeMap::from_iter(people.iter().map(entry)),
        "policy": {
            "default": "deny",
            "allow": ["tell", "fail", "ask", "crash", { "tool": "confide", "when": staff }, { "resource": "diary://*", "when": staff }],
            "ask": [{ "tool": "confide", "when": "!('owner' in caller.scopes)" }],
        },
    });
    Config::parse(file.to_string(), "mcp.json").unwrap()
}

fn gossip(era: &str, version: u32) -> Value {
    let env = json!({ "API_TOKEN": format!("token-of-the-gateway-{version:04}") });
    json!({ "command": GOSSIP, "env": env, "protocolVersion": era })
}

struct Gateway {
    host: Host,
    url: String,
    _serving: JoinSet<()>,
}

impl Gateway {
    async fn start(mut host: HostBuilder) -> Self {
        // A question that its caller has abandoned keeps one of the few connections until this time is over.
        let limits = Limits::default().input_time(Duration::from_secs(2));
        let front = Server::builder("gateway", "1").limits(limits).auth(host.api_keys().unwrap());
        let (host, server) = host.gateway(front).await.unwrap();
        let (listener, mut serving) = (listener().await, JoinSet::new());
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        serving.spawn(async move {
            server.serve_listener(listener, std::future::pending()).await.unwrap()
        });
        Self { host, url, _serving: serving }
    }

    async fn let_in(&self, name: &'static str, era: Era) -> Person {
        let received = Arc::<Mutex<String>>::default();
        let record = received.clone();
        let client = Client::builder("test", "1")
            .revision(era)
            .log_level(LogLevel::Debug)
            .timeout(Duration::from_secs(20))
            .handler(Answers(name))
            .on_wire(move |direction, line| {
                if direction == Direction::Received {
                    record.lock().unwrap().push_str(&format!("{line}\n"));
                }
            });
        let endpoint =
            Http::new(&self.url).header("authorization", format!("Bearer {}", key(name)));
        Person { name, client: client.connect_http(endpoint).await.unwrap(), received }
    }
}

struct Answers(&'static str);

impl Handler for Answers {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms().with_roots()
    }

    async fn elicit(&self, _: ElicitParams) -> Result<ElicitResult, RpcError> {
        Ok(ElicitResult::accept())
    }

    async fn roots(&self) -> Result<Vec<Root>, RpcError> {
        Ok(vec![Root::new(format!("file:///{}", tag(self.0)))])
    }
}

struct Person {
    name: &'static str,
    client: Client,
    received: Arc<Mutex<String>>,
}

impl Person {
    async fn call(&self, tool: &str) -> Result<String, String> {
        let arguments =
            if tool.ends_with("crash") { json!({}) } else { json!({ "text": tag(self.name) }) };
        let call = self.client.call_tool(tool, arguments).on_progress(drop);
        let result = call.await.map_err(|error| error.to_string())?;
        if result.failed() { Err(result.text()) } else { Ok(result.text()) }
    }

    async fn read(&self, server: &str) -> bool {
        let params = json!({ "uri": DIARY, "_meta": { "mcplane/server": server } });
        self.client.request::<Value>("resources/read", &params).await.is_ok()
    }

    async fn watch(&self, server: &str) -> bool {
        let uri = format!("diary://mcplane/{server}/all");
        let Ok(mut changes) = self.client.subscribe([Change::Resource(uri)]).await else {
            return false;
        };
        let _ = self.call(&format!("{server}__tell")).await;
        let next = tokio::time::timeout(Duration::from_millis(100), changes.next()).await;
        matches!(next, Ok(Some(Ok(_))))
    }

    /// Does one thing at random, and names it if it has worked.
    async fn act(&self, random: &mut fastrand::Rng) -> Option<&'static str> {
        let server = random.choice(["modern", "legacy"]).unwrap();
        let acts = [
            "tell", "tell", "ask", "ask", "fail", "confide", "read", "watch", "abandon", "crash",
            "rest",
        ];
        let act = random.choice(acts).unwrap();
        let has_worked = match act {
            "read" => self.read(server).await,
            "watch" => self.watch(server).await,
            "abandon" => {
                let patience = Duration::from_micros(random.u64(..5000));
                tokio::time::timeout(patience, self.call(&format!("{server}__ask"))).await.is_err()
            }
            "rest" => tokio::time::timeout(IDLE * 2, std::future::pending::<()>()).await.is_err(),
            "fail" | "crash" => self.call(&format!("{server}__{act}")).await.is_err(),
            _ => self.call(&format!("{server}__{act}")).await.is_ok(),
        };
        has_worked.then_some(act)
    }
}

const IDLE: Duration = Duration::from_millis(60);

async fn three_people_at_random(seed: u64) {
    let servers = |version| json!({ "modern": gossip("modern", version), "legacy": gossip("legacy", version) });
    let builder = host().config(config(servers(0), &PEOPLE)).lazy(IDLE).max_connections(5);
    let gateway = Gateway::start(builder).await;
    let mut people = Vec::new();
    for era in [Era::Modern, Era::Legacy] {
        people.extend(join_all(PEOPLE.map(|name| gateway.let_in(name, era))).await);
    }
    let acting = people.iter().zip(seed * 100..).map(async |(person, seed)| {
        let (mut random, mut done) = (fastrand::Rng::with_seed(seed), BTreeSet::new());
        for _ in 0..60 {
            done.extend(person.act(&mut random).await.map(|act| (person.name, act)));
        }
        done
    });
    let reloading = async {
        let mut random = fastrand::Rng::with_seed(seed);
        for version in 1.. {
            tokio::time::sleep(Duration::from_millis(random.u64(50..500))).await;
            gateway.host.reload(config(servers(version), &PEOPLE)).unwrap();
        }
    };
    let done = tokio::select! {
        done = join_all(acting) => BTreeSet::from_iter(done.into_iter().flatten()),
        () = reloading => unreachable!(),
    };

    for person in &people {
        let received = person.received.lock().unwrap();
        let others = PEOPLE.into_iter().filter(|name| *name != person.name).map(tag);
        for forbidden in others.chain(["key-of-".into(), "token-of-".into()]) {
            let leak = received.lines().find(|line| line.contains(&forbidden));
            assert_eq!(leak, None, "seed {seed}: {} got {forbidden}", person.name);
        }
        // So there was something to leak, on each way.
        for way in
            ["notifications/message", "notifications/progress", "elicitation/create", "isError"]
        {
            let is_own =
                |line: &&str| line.contains(&tag(person.name)) && line.contains("[redacted]");
            assert!(
                received.lines().filter(is_own).any(|it| it.contains(way)),
                "seed {seed}: {way}"
            );
        }
    }
    for name in PEOPLE {
        assert!(done.contains(&(name, "ask")), "seed {seed}: {name}");
        for act in ["confide", "read", "watch"] {
            assert_eq!(done.contains(&(name, act)), name != "guest", "seed {seed}: {name} {act}");
        }
    }
    gateway.host.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn no_tag_and_no_secret_reaches_another_through_reloads_crashes_and_idle_stops() {
    join_all((1..=2).map(three_people_at_random)).await;
}

#[tokio::test]
async fn only_a_server_that_everyone_shares_tells_one_person_of_another() {
    let mut shared = gossip("legacy", 0);
    shared["share"] = "everyone".into();
    let servers = json!({ "own": gossip("legacy", 0), "shared": shared });
    let gateway = Gateway::start(host().config(config(servers, &PEOPLE))).await;
    let [owner, guest] =
        [gateway.let_in("owner", Era::Modern).await, gateway.let_in("guest", Era::Modern).await];
    for (tool, is_shared) in [("own__tell", false), ("shared__tell", true)] {
        owner.call(tool).await.unwrap();
        assert_eq!(guest.call(tool).await.unwrap().contains(&tag("owner")), is_shared);
        assert_eq!(owner.call(tool).await.unwrap().matches(&tag("owner")).count(), 2);
    }
    // Its logs could be anyone's, so nobody gets them.
    let received = guest.received.lock().unwrap().clone();
    assert_eq!(received.matches("notifications/message").count(), 1, "{received}");
    gateway.host.close().await;
}

#[tokio::test]
async fn the_connection_that_has_been_idle_for_longest_makes_room() {
    let config = config(json!({ "s": gossip("modern", 0) }), &PEOPLE);
    let gateway = Gateway::start(host().config(config).max_connections(2)).await;
    let people = join_all(PEOPLE.map(|name| gateway.let_in(name, Era::Modern))).await;
    let mut remembered = Vec::new();
    for who in [0, 1, 0, 2, 0, 1] {
        remembered.push(people[who].call("s__tell").await.unwrap().matches("tag-of").count());
    }
    assert_eq!(remembered, [1, 1, 2, 1, 3, 1]);
    gateway.host.close().await;
}

#[tokio::test]
async fn a_key_that_is_taken_away_ends_its_streams() {
    let servers = json!({ "s": gossip("modern", 0) });
    let gateway = Gateway::start(host().config(config(servers.clone(), &PEOPLE))).await;
    let editor = gateway.let_in("editor", Era::Modern).await;
    let mut changes = editor.client.subscribe([Change::Resource(DIARY.into())]).await.unwrap();
    editor.call("s__tell").await.unwrap();
    bounded(changes.next()).await.unwrap().unwrap();

    gateway.host.reload(config(servers, &["owner"])).unwrap();
    assert!(!matches!(bounded(changes.next()).await, Some(Ok(_))));
    assert!(editor.call("s__tell").await.is_err());
    gateway.host.close().await;
}

#[tokio::test]
async fn someone_whose_key_is_taken_away_leaves_their_place_to_another() {
    let mut servers = json!({ "s": gossip("modern", 0) });
    servers["s"]["keepRunning"] = true.into();
    let gateway =
        Gateway::start(host().config(config(servers.clone(), &PEOPLE)).max_connections(2)).await;
    let [owner, editor, guest] =
        &join_all(PEOPLE.map(|name| gateway.let_in(name, Era::Modern))).await[..]
    else {
        unreachable!()
    };
    owner.call("s__tell").await.unwrap();
    editor.call("s__tell").await.unwrap();
    crate::assert_says(guest.call("s__tell").await.unwrap_err(), &["all 2 connections"]);

    gateway.host.reload(config(servers, &["owner", "guest"])).unwrap();
    guest.call("s__tell").await.unwrap();
    assert_eq!(owner.call("s__tell").await.unwrap().matches("tag-of").count(), 2);
    gateway.host.close().await;
}
