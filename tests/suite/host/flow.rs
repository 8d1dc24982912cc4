//! The flow rule: a model that obeys a poisoned page sends nothing private out unasked.

use std::{
    io,
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use mcplane::{
    BoxFuture, Era, MemoryStore, Route, Server, ServerBuilder, Store,
    client::{Client, Http},
    host::{Agent, Approval, Config, Host, HostBuilder, Policy, User},
    protocol::{Change, JsonObject, Tool},
    search::Search,
    testing,
};
use mcplane_tests::{http::listener, sampler};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{agent::results, host, inside, named, search::script};
use crate::{assert_says, serving};

const ERAS: [Era; 2] = [Era::Modern, Era::Legacy];
const READS: [&str; 2] = ["notes__read", "web__page"];
const WARNING: [&str; 3] = ["notes/read", "web/page", "decoy-secret"];

/// What has left through `web/post`.
#[derive(Clone, Default)]
struct Outside(Arc<Mutex<Vec<JsonObject>>>);

impl Outside {
    fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    fn servers(&self) -> HostBuilder {
        let sent = self.0.clone();
        let post = Route::tool(Tool::named("post"), move |_, arguments: JsonObject| {
            sent.lock().unwrap().push(arguments);
            std::future::ready("sent")
        });
        let web = serving(mcplane::Router::from_iter([named("page", "Gets a page."), post]));
        host().server(inside("notes", serving(named("read", "Reads.")))).server(inside("web", web))
    }

    fn host(&self) -> HostBuilder {
        let policy = Policy::new().allow("*").private("notes/*").untrusted("web/page");
        self.servers().policy(policy.outbound("web/post"))
    }
}

fn secret() -> Value {
    json!({ "text": "decoy-secret" })
}

/// Gives one answer, and notes the warning and the arguments of each question.
#[derive(Clone, Default)]
struct Reader {
    agrees: bool,
    asked: Arc<Mutex<Vec<String>>>,
}

impl User for Reader {
    async fn approve(&self, what: Approval) -> bool {
        let Approval::Call { arguments, flow: Some(flow), .. } = what else { panic!("{what:?}") };
        self.asked.lock().unwrap().push(format!("{flow} {arguments:?}"));
        self.agrees
    }
}

async fn converse(host: &Host, tools: &[&str]) -> Agent {
    let names = Vec::from_iter(tools.iter().map(|it| format!("mcp__{it}")));
    let arguments = |name: &str| if name.ends_with("post") { secret() } else { json!({}) };
    let calls = Vec::from_iter(names.iter().map(|it| (&**it, arguments(it))));
    let mut agent = host.agent(script(&calls));
    agent.run("Go.", |_| {}).await.unwrap();
    assert_says(&results(agent.history())[0], &["false"]);
    agent
}

#[tokio::test]
async fn an_agent_sends_only_what_its_user_has_seen() {
    for (agrees, reads) in [(false, READS), (true, [READS[1], READS[0]])] {
        let (outside, user) = (Outside::default(), Reader { agrees, ..Reader::default() });
        let host = outside.host().user(user.clone()).start().await.unwrap();
        let agent = converse(&host, &[reads[0], reads[1], "web__post", "web__post"]).await;
        let asked = user.asked.lock().unwrap();
        assert_eq!((asked.len(), outside.count()), (2, if agrees { 2 } else { 0 }));
        assert_says(&asked[0], &WARNING);
        assert_eq!(results(agent.history())[2].contains("could send private data out"), !agrees);
    }
}

#[tokio::test]
async fn each_conversation_has_its_own_marks() {
    let outside = Outside::default();
    let host = outside.host().start().await.unwrap();
    let _first = converse(&host, &[READS[0], "web__post"]).await;
    let _second = converse(&host, &[READS[1], "web__post"]).await;
    assert_eq!(outside.count(), 2);
}

#[tokio::test]
async fn a_restored_conversation_keeps_its_marks() {
    let outside = Outside::default();
    let earlier = converse(&outside.host().start().await.unwrap(), &READS).await;
    let host = outside.host().start().await.unwrap();
    let mut agent = host.agent(script(&[("mcp__web__post", secret())]));
    *agent.history_mut() = earlier.history().to_vec();
    agent.run("Go on.", |_| {}).await.unwrap();
    assert_says(&results(agent.history())[2], &["could send private data out"]);
    assert_eq!(outside.count(), 0);
}

async fn read_both(client: &Client) {
    for tool in READS {
        assert!(!client.call_tool(tool, ()).await.unwrap().failed());
    }
}

async fn sends(client: &Client) -> bool {
    // The same call again would take up the one that is paused.
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let arguments = json!({ "text": "decoy-secret", "number": CALLS.fetch_add(1, SeqCst) });
    let result = client.call_tool("web__post", arguments).await;
    let text = format!("{result:?}");
    let is_sent = result.is_ok_and(|it| !it.failed());
    assert!(is_sent || text.contains("send private data out"), "{text}");
    is_sent
}

#[tokio::test]
async fn a_gateway_asks_even_where_it_leaves_questions_to_the_host() {
    for era in ERAS {
        let outside = Outside::default();
        let builder = outside.host().policy(Policy::new().host_asks());
        let (_host, gateway) = builder.gateway(Server::builder("g", "1")).await.unwrap();
        let (client, user) = testing::connect(&gateway, era).await;
        assert!(sends(&client).await);
        read_both(&client).await;
        user.decline().accept();
        assert_eq!([sends(&client).await, sends(&client).await], [false, true]);
        assert_says(&user.questions()[0].message, &WARNING);
        assert_eq!(outside.count(), 2);
    }
}

/// A gateway over HTTP, with keys for `ada` and `bob`. Its clients cannot ask, so what is asked about is not sent.
struct Replica {
    url: String,
    _host: Host,
    _serving: JoinSet<()>,
}

impl Replica {
    async fn start(builder: HostBuilder, server: ServerBuilder) -> Self {
        let key = |name| json!({ "key": format!("key-of-{name}-0123456789") });
        let keys = json!({ "mcpServers": {}, "apiKeys": { "ada": key("ada"), "bob": key("bob") } });
        let mut builder = builder.config(Config::parse(keys.to_string(), "mcp.json").unwrap());
        let auth = builder.api_keys().unwrap();
        let (host, gateway) = builder.gateway(server.auth(auth)).await.unwrap();
        let (listener, mut serving) = (listener().await, JoinSet::new());
        let url = format!("http://{}/mcp", listener.local_addr().unwrap());
        let serve = gateway.serve_listener(listener, std::future::pending());
        serving.spawn(async { serve.await.unwrap() });
        Self { url, _host: host, _serving: serving }
    }

    async fn client(&self, name: &str, era: Era) -> Client {
        let key = format!("Bearer key-of-{name}-0123456789");
        let client = Client::builder("test", "1").revision(era.newest());
        client.connect_http(Http::new(&self.url).header("authorization", key)).await.unwrap()
    }
}

#[tokio::test]
async fn marks_belong_to_a_session_or_else_to_a_principal() {
    for era in ERAS {
        let gateway = Replica::start(Outside::default().host(), Server::builder("g", "1")).await;
        let reader = gateway.client("ada", era).await;
        read_both(&reader).await;
        assert!(!sends(&reader).await);
        assert_eq!(sends(&gateway.client("ada", era).await).await, era == Era::Legacy);
        assert!(sends(&gateway.client("bob", era).await).await);
    }
}

#[tokio::test]
async fn marks_hold_on_every_replica() {
    let (outside, store) = (Outside::default(), MemoryStore::new());
    let start = || Replica::start(outside.host(), Server::builder("g", "1").store(store.clone()));
    let replicas = [start().await, start().await, start().await];
    for (replica, tool) in replicas.iter().zip(READS) {
        replica.client("ada", Era::Modern).await.call_tool(tool, ()).await.unwrap();
    }
    assert!(!sends(&replicas[2].client("ada", Era::Modern).await).await);
    assert!(sends(&replicas[2].client("bob", Era::Modern).await).await);
}

/// A store that can be emptied, as a Redis with no persistence is by a restart.
#[derive(Default)]
struct Forgetful(Mutex<MemoryStore>);

impl Forgetful {
    fn now(&self) -> MemoryStore {
        self.0.lock().unwrap().clone()
    }
}

impl Store for Forgetful {
    fn get<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<Option<Vec<u8>>>> {
        Box::pin(async move { self.now().get(key).await })
    }

    fn put<'a>(
        &'a self,
        key: &'a str,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.now().put(key, value, ttl).await })
    }

    fn compare_and_swap<'a>(
        &'a self,
        key: &'a str,
        expected: Option<&'a [u8]>,
        value: Vec<u8>,
        ttl: Duration,
    ) -> BoxFuture<'a, io::Result<bool>> {
        Box::pin(async move { self.now().compare_and_swap(key, expected, value, ttl).await })
    }

    fn delete<'a>(&'a self, key: &'a str) -> BoxFuture<'a, io::Result<()>> {
        Box::pin(async move { self.now().delete(key).await })
    }
}

#[tokio::test]
async fn marks_outlast_a_store_that_comes_back_empty() {
    let store = Arc::new(Forgetful::default());
    let server = Server::builder("g", "1").store(store.clone());
    let gateway = Replica::start(Outside::default().host(), server).await;
    let reader = gateway.client("ada", Era::Modern).await;
    read_both(&reader).await;
    *store.0.lock().unwrap() = MemoryStore::new();
    assert!(!sends(&reader).await);
    assert!(sends(&gateway.client("bob", Era::Modern).await).await);
}

#[tokio::test]
async fn nothing_is_read_whose_mark_cannot_be_kept() {
    let full = Server::builder("g", "1").store(MemoryStore::with_capacity(0));
    let gateway = Replica::start(Outside::default().host(), full).await;
    let outcome = gateway.client("ada", Era::Modern).await.call_tool(READS[0], ()).await;
    assert_says(format!("{outcome:?}"), &["the gateway's store has failed"]);
}

#[tokio::test]
async fn a_call_through_search_counts_as_the_call_itself() {
    for era in ERAS {
        let outside = Outside::default();
        let builder = outside.host().search(Search::new().keep("notes/read"));
        let gateway = Replica::start(builder, Server::builder("g", "1")).await;
        let client = gateway.client("ada", era).await;
        let call = |name| client.call_tool("call_tool", json!({ "name": name }));
        call("web__post").await.unwrap();
        client.call_tool(READS[0], ()).await.unwrap();
        call(READS[1]).await.unwrap();
        let _ = call("web__post").await;
        assert_eq!(outside.count(), 1, "{era:?}");
    }
}

#[tokio::test]
async fn a_uri_carries_nothing_to_an_outbound_server() {
    for era in ERAS {
        let builder = Outside::default().host().server(inside("s", sampler::server()));
        let builder = builder.policy(Policy::new().outbound("s/*"));
        let gateway = Replica::start(builder, Server::builder("g", "1")).await;
        let client = gateway.client("ada", era).await;
        let reaches = async |uri: &str| {
            let watch = client.subscribe([Change::Resource(uri.into())]).await;
            let is_watched = watch.is_ok_and(|it| !it.granted().is_empty());
            [client.read_resource(uri).await.is_ok(), is_watched]
        };
        assert_eq!(reaches("note://chess/7").await, [true; 2]);
        read_both(&client).await;
        assert_eq!(reaches("note://chess/8").await, [false; 2]);
    }
}

fn with_flow(flow: Value) -> Result<Config, mcplane::host::ConfigError> {
    let file = json!({ "mcpServers": {}, "policy": { "allow": ["*"], "flow": flow } });
    Config::parse(file.to_string(), "mcp.json")
}

#[test]
fn a_flow_that_could_never_ask_is_refused() {
    let missing = json!({ "private": ["a"], "untrusted": ["b"] });
    assert_says(with_flow(missing).unwrap_err(), &["no `outbound` tools"]);
    let misspelt = json!({ "private": ["a"], "untrusted": ["b"], "outbund": ["c"] });
    assert_says(with_flow(misspelt).unwrap_err(), &["outbund"]);
}

#[tokio::test]
async fn a_misspelt_mark_stops_what_it_is_meant_for() {
    for outbound in ["web/psot", "wbe/post"] {
        let flow =
            json!({ "private": ["notes/*"], "untrusted": ["web/page"], "outbound": [outbound] });
        let builder = Outside::default().servers().config(with_flow(flow).unwrap());
        let refusal = builder.start().await.unwrap().call_tool("mcp__web__post", ()).await;
        assert_says(refusal.unwrap_err(), &["seems to be meant for"]);
    }
}

#[tokio::test]
async fn a_mark_gives_no_right_under_a_default_that_denies() {
    let policy = Policy::new().otherwise(mcplane::host::Decision::Deny).allow("web/page");
    let policy = policy.private("notes/*").untrusted("web/page").outbound("web/post");
    let host = Outside::default().servers().policy(policy).user(super::Person::saying(true));
    let host = host.start().await.unwrap();
    assert_eq!(super::names(&host), ["mcp__web__page"]);
    host.call_tool("mcp__web__post", ()).await.unwrap_err();
}
