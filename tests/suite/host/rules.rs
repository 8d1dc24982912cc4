//! Rules with conditions, rules for resources and prompts, rate limits and redaction.

use mcplane::{
    Caller, Server,
    client::Client,
    host::{Config, Decision, Host, HostBuilder},
    middleware::Next,
};
use mcplane_tests::puppet::{Puppet, SECRET, audited};
use serde_json::{Value, json};

use super::{PUPPET, Person, host};
use crate::{assert_says, client, join};

fn parse(text: impl ToString) -> Result<Config, String> {
    Config::parse(text.to_string().as_bytes(), "mcp.json").map_err(|error| error.to_string())
}

/// A host that has `puppet` as `s`.
fn ruled(puppet: &Puppet, policy: Value) -> HostBuilder {
    let config = parse(json!({ "mcpServers": {}, "policy": policy })).unwrap();
    host().config(config).server(puppet.config("s", PUPPET))
}

/// The error's text, or `sent`.
async fn call(host: &Host, tool: &str, arguments: Value) -> String {
    let result = host.call_tool(&format!("mcp__s__{tool}"), arguments).await;
    result.map_or_else(|error| error.to_string(), |_| "sent".into())
}

/// A gateway's client, whose requests say whose they are as credentials would.
struct Office(Client, Host);

impl Office {
    async fn open(builder: HostBuilder) -> Self {
        let identify = async |mut request: mcplane::Request, next: Next| {
            if let Some(Value::String(name)) = request.meta("caller") {
                let scopes = (name == "lead").then_some("admin");
                request.insert(Caller::new(name).with_scopes(scopes));
            }
            next.run(request).await
        };
        let front = Server::builder("gateway", "1").middleware(identify);
        let (host, server) = builder.gateway(front).await.unwrap();
        Self(join(client(), &server).await, host)
    }

    /// The result or the error, as text.
    async fn ask(&self, caller: &str, method: &str, mut params: Value) -> String {
        params["_meta"] = json!({ "caller": caller });
        let result = self.0.request::<Value>(method, params).await;
        result.map_or_else(|error| error.to_string(), |it| it.to_string())
    }

    async fn call(&self, caller: &str, tool: &str) -> String {
        self.ask(caller, "tools/call", json!({ "name": tool })).await
    }
}

#[tokio::test]
async fn a_condition_sees_the_arguments_as_they_will_be_sent() {
    let mut puppet = Puppet::with_tools(&[]);
    let schema = json!({ "type": "object", "properties": { "force": { "type": "boolean" } } });
    puppet.result("tools/list", json!({ "tools": [{ "name": "push", "inputSchema": schema }] }));
    let forced = json!({ "tool": "s/push", "when": "has(args.force) && args.force" });
    let host = ruled(&puppet, json!({ "allow": ["*"], "deny": [forced] })).start().await.unwrap();
    for arguments in [json!({ "force": true }), json!({ "force": "true" })] {
        assert_says(call(&host, "push", arguments).await, &["policy", "with these arguments"]);
    }
    // Go's decoder would take this for `force`.
    assert_says(call(&host, "push", json!({ "Force": true })).await, &["cannot be checked"]);
    assert_eq!(puppet.received("tools/call").len(), 0);
    for arguments in [json!({}), json!({ "force": false })] {
        assert_eq!(call(&host, "push", arguments).await, "sent");
    }
}

#[tokio::test]
async fn a_condition_that_cannot_be_evaluated_is_strict() {
    let (puppet, person) = (Puppet::with_tools(&["a", "b", "c", "d"]), Person::saying(true));
    let rule = |tool| json!({ "tool": tool, "when": "args.n > 3" });
    let costly = json!({ "tool": "d", "when": "args.n.exists(a, args.n.exists(b, a + b < 0))" });
    let policy = json!({ "allow": [rule("a"), "b", "c", "d"], "ask": [rule("b")], "deny": [rule("c"), costly], "default": "deny" });
    let host = ruled(&puppet, policy).user(person.clone()).start().await.unwrap();
    assert_eq!(call(&host, "a", json!({ "n": 4 })).await, "sent");
    assert_eq!(call(&host, "c", json!({ "n": 3.0 })).await, "sent");
    assert_eq!(call(&host, "d", json!({ "n": [1, 2] })).await, "sent");
    for arguments in [json!({}), json!({ "n": "many" })] {
        assert_says(call(&host, "a", arguments.clone()).await, &["policy"]);
        assert_eq!(call(&host, "b", arguments.clone()).await, "sent");
        assert_says(call(&host, "c", arguments).await, &["cannot be checked"]);
    }
    assert_eq!(person.asked().len(), 2);
    assert_says(call(&host, "d", json!({ "n": vec![1; 5000] })).await, &["cannot be checked"]);
}

#[tokio::test]
async fn the_deepest_condition_can_be_evaluated() {
    let (puppet, when) =
        (Puppet::with_tools(&["t"]), format!("{}args.n{} == 1", "int(".repeat(46), ")".repeat(46)));
    let policy = json!({ "allow": [{ "tool": "t", "when": when }] });
    let host = ruled(&puppet, policy).start().await.unwrap();
    assert_eq!(call(&host, "t", json!({ "n": 1 })).await, "sent");
}

#[cfg(unix)]
#[tokio::test]
async fn under_holds_however_a_path_is_written() {
    let puppet = Puppet::with_tools(&["write", "read"]);
    let at = |name: &str| format!("{}/{name}", puppet.path("").display());
    for folder in ["drafts/deep/er", "drafts-old", "other"] {
        std::fs::create_dir_all(at(folder)).unwrap();
    }
    for (link, target) in [
        ("drafts/out", "other"),
        ("drafts/new", "other/new"),
        ("in", "drafts"),
        ("drafts/far", "drafts/deep/er"),
        ("drafts/loop", "drafts/loop"),
    ] {
        std::os::unix::fs::symlink(at(target), at(link)).unwrap();
    }
    let under = format!("under(args.path, '{}')", at("drafts"));
    let rules = json!([{ "tool": "write", "when": format!("!{under}") }, { "tool": "read", "when": under }]);
    let host = ruled(&puppet, json!({ "allow": ["*"], "deny": rules })).start().await.unwrap();
    let inside =
        ["drafts", "drafts/a", "drafts//./b/c", "other/../drafts/a", "in/a", "drafts/고객 1"];
    let outside =
        ["drafts-old/a", "drafts/../a", "drafts/out/a", "drafts/new", "drafts/none/../../a", ""];
    let unclear = [
        "drafts/%2e%2e/a",
        "drafts/..\\a",
        "drafts/far/../../a",
        "drafts/out/../a",
        "drafts/loop/a",
        "drafts/a\0",
    ];
    let unclear = unclear.map(at).into_iter().chain([
        "drafts/a".into(),
        "~/a".into(),
        format!("file://{}", at("drafts/a")),
        format!("/proc/self/root{}", at("drafts/a")),
    ]);
    let inside = inside.map(|it| (at(it), [true, false]));
    let outside = outside.map(|it| (at(it), [false, true]));
    for (path, expected) in
        inside.into_iter().chain(outside).chain(unclear.map(|it| (it, [false; 2])))
    {
        let arguments = json!({ "path": path });
        let answers =
            [call(&host, "write", arguments.clone()).await, call(&host, "read", arguments).await];
        assert_eq!(answers.each_ref().map(|it| it == "sent"), expected, "{path:?}: {answers:?}");
    }
}

#[tokio::test]
async fn each_caller_is_listed_and_let_use_only_what_is_theirs() {
    let mut puppet = Puppet::with_tools(&["look", "wipe", "push"]);
    let resources = json!([{ "uri": "hr://payroll/2026", "name": "pay" }, { "uri": "hr://holidays", "name": "days" }]);
    puppet
        .result("resources/list", json!({ "resources": resources }))
        .result("resources/read", json!({ "contents": [{ "uri": "hr://x", "text": "contents" }] }))
        .result("prompts/list", json!({ "prompts": [{ "name": "review" }, { "name": "greet" }] }))
        .result("prompts/get", json!({ "messages": [] }));
    let others = "!('admin' in caller.scopes)";
    let deny = json!([
        { "tool": "s/wipe", "when": others },
        { "tool": "s/push", "when": "has(args.force) && caller.subject != 'lead'" },
        { "resource": "s/hr://payroll*", "when": others },
        { "prompt": "s/review", "when": others },
    ]);
    let builder = ruled(&puppet, json!({ "allow": ["*"], "deny": deny }));
    let office = Office::open(builder.audit_file(puppet.path("audit"))).await;
    for (method, open, closed) in [
        ("tools/list", "s__push", "s__wipe"),
        ("resources/list", "holidays", "payroll"),
        ("prompts/list", "greet", "review"),
    ] {
        assert_says(office.ask("lead", method, json!({})).await, &[open, closed]);
        let list = office.ask("guest", method, json!({})).await;
        assert!(list.contains(open) && !list.contains(closed), "{list}");
    }

    let completion = json!({ "ref": { "type": "ref/prompt", "name": "s__review" }, "argument": { "name": "a", "value": "" } });
    let mut requests = vec![
        ("tools/call", json!({ "name": "s__wipe" })),
        ("tools/call", json!({ "name": "s__push", "arguments": { "force": true } })),
        ("prompts/get", json!({ "name": "s__review" })),
        ("completion/complete", completion),
    ];
    let spellings = [
        "hr://payroll/2026",
        "HR://Payroll/2026",
        "hr://%70ayroll/2026",
        " hr://payroll/2026",
        "hr://me@payroll/2026",
        "hr://public/../payroll/2026",
    ];
    requests.extend(spellings.map(|uri| ("resources/read", json!({ "uri": uri }))));
    for (method, params) in &requests {
        office.ask("guest", method, params.clone()).await;
        assert_eq!(puppet.received(method), [""; 0]);
    }
    for (method, params) in &requests[..5] {
        let before = puppet.received(method).len();
        office.ask("lead", method, params.clone()).await;
        assert_eq!(puppet.received(method).len(), before + 1, "{params}");
    }
    let lines = audited(puppet.path("audit"), "decision");
    assert!(lines.iter().any(|it| it["caller"] == "guest" && it["tool"] == "wipe"), "{lines:#?}");
    assert!(
        lines.iter().all(|it| (it["caller"] == "lead") == (it["decision"] == "allow")),
        "{lines:#?}"
    );
    office.1.close().await;
}

#[tokio::test]
async fn a_tool_cannot_hand_over_a_denied_resource() {
    let mut puppet = Puppet::with_tools(&["fetch"]);
    let resource = json!({ "uri": "hr://payroll", "text": "salaries" });
    puppet
        .result("tools/call", json!({ "content": [{ "type": "resource", "resource": resource }] }));
    let policy = json!({ "allow": ["*"], "deny": [{ "resource": "hr://payroll*" }] });
    let answer = Office::open(ruled(&puppet, policy)).await.call("guest", "s__fetch").await;
    assert!(answer.contains("policy") && !answer.contains("salaries"), "{answer}");
}

#[tokio::test]
async fn a_default_that_denies_covers_resources() {
    let mut puppet = Puppet::with_tools(&["t"]);
    puppet.result("resources/read", json!({ "contents": [] }));
    for (allow, is_public_open) in
        [(json!(["t"]), false), (json!([{ "resource": "doc://x/public/*" }]), true)]
    {
        let host =
            ruled(&puppet, json!({ "allow": allow, "default": "deny" })).start().await.unwrap();
        assert_eq!(host.read_resource("s", "doc://x/public/a").await.is_ok(), is_public_open);
        for uri in ["doc://x/private", "doc://x/public/../private", "doc://x/public/%2e%2e/private"]
        {
            assert_says(host.read_resource("s", uri).await.unwrap_err(), &["the policy denies it"]);
        }
    }
}

#[tokio::test]
async fn a_servers_claim_to_read_only_can_be_trusted_or_not() {
    let puppet = Puppet::with_tools(&["t"]);
    let claims = json!({ "tool": "*", "when": "annotations.readOnlyHint" });
    for (policy, expected) in [
        (json!({}), Decision::Allow),
        (json!({ "trustReadOnly": false }), Decision::Ask),
        (json!({ "trustReadOnly": false, "allow": [claims] }), Decision::Allow),
    ] {
        let host = ruled(&puppet, policy).lock_file(puppet.path("lock")).start().await.unwrap();
        host.pin(&host.review("s").unwrap()).unwrap();
        let explanation = host.explain("s", "tools/call", json!({ "name": "t" }), None).await;
        assert_eq!(explanation.unwrap().decision, expected);
        assert_eq!(call(&host, "t", json!({})).await == "sent", expected == Decision::Allow);
    }
    assert_eq!(puppet.received("tools/call").len(), 2);
}

#[tokio::test]
async fn a_rate_limit_counts_each_caller_and_server_apart_unless_told() {
    let (puppet, other) = (Puppet::with_tools(&["t", "no"]), Puppet::with_tools(&["t"]));
    let limits = json!([
        { "requests": 2, "seconds": 3600 },
        { "requests": 3, "seconds": 3600, "server": "s", "acrossCallers": true },
    ]);
    let builder = ruled(&puppet, json!({ "allow": ["t"], "deny": ["no"], "rateLimits": limits }));
    let builder = builder.server(other.config("o", PUPPET)).audit_file(puppet.path("audit"));
    let (office, mut limited) = (Office::open(builder).await, Vec::new());
    let calls = "a:s__no a:s__t a:s__t a:s__t b:s__t b:s__t a:o__t b:o__t b:o__t b:o__t";
    for (at, call) in calls.split(' ').enumerate() {
        let (caller, tool) = call.split_once(':').unwrap();
        if office.call(caller, tool).await.contains("the rate limit is reached; try again in") {
            limited.push(at);
        }
    }
    assert_eq!(limited, [3, 5, 9]);
    assert_eq!([&puppet, &other].map(|it| it.received("tools/call").len()), [3, 3]);
    let lines = audited(puppet.path("audit"), "decision");
    assert_eq!(lines.iter().filter(|it| it["reason"] == "rate-limit").count(), 3);
}

#[tokio::test]
async fn results_lose_known_secrets_always_and_the_shapes_of_others_if_the_policy_says_so() {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let (mut puppet, token) = (Puppet::with_tools(&["t"]), format!("ghp_{}", "a1B2".repeat(9)));
    let text = format!("first {SECRET} then {token} last");
    let contents = json!([{ "uri": "doc://a", "text": text }, { "uri": "doc://b", "blob": STANDARD.encode(&text) }]);
    puppet
        .result("tools/call", json!({ "content": [{ "type": "text", "text": text }], "structuredContent": { "a": [text] } }))
        .result("resources/read", json!({ "contents": contents }));
    for redacts in [true, false] {
        let host = ruled(&puppet, json!({ "allow": ["*"], "redactResults": redacts }))
            .start()
            .await
            .unwrap();
        let call = json!(host.call_tool("mcp__s__t", json!({})).await.unwrap());
        let read = json!(host.read_resource("s", "doc://a").await.unwrap());
        let blob = STANDARD.decode(read["contents"][1]["blob"].as_str().unwrap()).unwrap();
        let texts = [&call["content"], &call["structuredContent"], &read["contents"][0]]
            .map(Value::to_string);
        for text in texts.into_iter().chain([String::from_utf8(blob).unwrap()]) {
            assert_says(&text, &["first ", " then ", " last"]);
            assert_eq!([SECRET, &token].map(|it| text.contains(it)), [false, !redacts], "{text}");
        }
    }
}

#[tokio::test]
async fn the_audit_log_is_reopened_once_it_is_rotated() {
    let puppet = Puppet::with_tools(&["t"]);
    let (log, old) = (puppet.path("audit"), puppet.path("audit.1"));
    let host = ruled(&puppet, json!({ "allow": ["*"] })).audit_file(&log).start().await.unwrap();
    call(&host, "t", json!({})).await;
    std::fs::rename(&log, &old).unwrap();
    call(&host, "t", json!({})).await;
    assert_eq!([&log, &old].map(|it| audited(it, "call").len()), [1, 1]);
    std::fs::write(&log, "").unwrap();
    call(&host, "t", json!({})).await;
    assert_eq!(audited(&log, "call").len(), 1);
}

#[test]
fn a_guard_that_would_guard_nothing_fails_the_file_with_its_line() {
    let deep =
        [("[", "]"), ("(", ")"), ("", "+1"), ("", ".a"), ("", "[0]"), ("1?1:", ""), ("{1:", "}")]
            .map(|(open, close)| {
                let count = 4090 / (open.len() + close.len());
                format!("{}args{}", open.repeat(count), close.repeat(count))
            });
    let conditions = [
        ("args.force &&", "is wrong"),
        ("arg.force", "did you mean `args`"),
        ("'a' in caller.scope", "did you mean `scopes`"),
        ("args.a.startWith('b')", "did you mean `startsWith`"),
        ("under(args.path)", "under(PATH, FOLDER)"),
        ("1 + 1", "neither true nor false"),
        ("", "is wrong"),
        ("under(args.path, '${HOME}/a')", "cannot hold a variable"),
        ("args.to == 'cafe\u{301}'", "accent"),
    ];
    let conditions = conditions.into_iter().chain(deep.iter().map(|it| (&**it, "is wrong")));
    let conditions = conditions.map(|(when, cause)| (json!({ "tool": "t", "when": when }), cause));
    let others = [
        (json!({ "tool": "t", "whn": "true" }), "Did you mean `when`"),
        (json!({ "tool": "t", "when": null }), "given a value"),
        (json!({ "tool": "t", "prompt": "p" }), "exactly one"),
        (json!({ "when": "true" }), "exactly one"),
        (json!([]), "a pattern"),
        (json!({ "resource": "file://${HOME}/*" }), "cannot hold a variable"),
    ];
    for (rule, cause) in conditions.chain(others) {
        let file =
            format!("{{\"mcpServers\": {{}}, \"policy\": {{\"deny\": [\n\"a\",\n{rule}\n]}}}}");
        assert_says(parse(file).unwrap_err(), &["mcp.json:3", cause]);
    }
    for (members, cause) in [
        ("\"policy\": {\n\n\"denny\": []}", "Did you mean `deny`"),
        ("\"policy\": {\"rateLimits\": [\n\n{\"requests\": 0, \"seconds\": 1}]}", "above 0"),
        (
            "\"mcpServers\": {\"s\": {\"command\": \"x\", \"sandbox\": {\n\n\"netwrk\": false}}}",
            "Did you mean `network`",
        ),
    ] {
        assert_says(parse(format!("{{{members}}}")).unwrap_err(), &["mcp.json:3", cause]);
    }
}
