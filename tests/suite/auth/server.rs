//! Whom a server admits, and to what.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use jsonwebtoken::{EncodingKey, Header};
use mcplane::{
    Caller, Era,
    auth::{ApiKeys, Auth, Jwt},
    client::Http,
    testing,
};
use mcplane_tests::{
    auth,
    http::{self, Events, Session, Site, send},
    wire::{self, bounded},
};
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use super::issuer::{self, Issuer, now};
use crate::{assert_says, client};

fn whoami(site: &Site) -> RequestBuilder {
    site.post(&wire::call(1, "whoami", json!({})))
}

async fn challenge(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (
        response.status().as_u16(),
        response.headers().get("www-authenticate").map_or("", |it| it.to_str().unwrap()).to_owned(),
    )
}

async fn session(site: &Site, token: &str) -> Session {
    let response =
        site.post(&wire::initialize("2025-11-25")).bearer_auth(token).send().await.unwrap();
    Session {
        url: site.url.clone(),
        id: response.headers()["mcp-session-id"].to_str().unwrap().to_owned(),
    }
}

#[tokio::test]
async fn a_request_without_a_token_is_led_to_the_metadata() {
    let (issuer, site) = Issuer::with_site().await;
    let address = format!("http://{}/.well-known/oauth-protected-resource/mcp", site.address);
    let expected = (401, format!("Bearer resource_metadata=\"{address}\", scope=\"read\""));
    let in_query = format!("{}?access_token={}", site.url, issuer.token(&site, "alice", "read"));
    for request in [
        whoami(&site),
        whoami(&site).basic_auth("alice", Some("x")),
        http::post(&in_query, &wire::call(1, "whoami", json!({}))),
        http::request(Method::GET, &site.url),
        http::request(Method::DELETE, &site.url),
    ] {
        assert_eq!(challenge(request).await, expected);
    }
    let metadata = json!({ "resource": site.url, "authorization_servers": [issuer.url()], "bearer_methods_supported": ["header"], "scopes_supported": ["read"] });
    assert_eq!(
        send(http::request(Method::GET, &address).header("origin", "https://app.example.com"))
            .await,
        (200, metadata)
    );
}

#[tokio::test]
async fn only_a_live_token_of_this_issuer_for_this_server_is_taken() {
    let (issuer, site) = Issuer::with_site().await;
    let good = issuer.claims(&site, "alice", "read");
    let but = |name: &str, value: Value| {
        let mut claims = good.clone();
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        issuer.sign(&claims)
    };
    let keyed = |secret: &[u8]| {
        let header = Header { kid: Some("one".into()), ..Header::default() };
        jsonwebtoken::encode(&header, &good, &EncodingKey::from_secret(secret).unwrap()).unwrap()
    };
    let public = issuer::public(&issuer.books().key).to_string();
    let unsigned = [json!({ "alg": "none" }), good.clone()]
        .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    for (token, reason) in [
        (but("exp", json!(now() - 1)), "expired"),
        (but("exp", Value::Null), "lacks"),
        (but("exp", json!("never")), "not a number"),
        (but("nbf", json!(now() + 600)), "not valid yet"),
        (but("aud", json!(format!("{}2", site.url))), "audience"),
        (but("aud", Value::Null), "audience"),
        (but("iss", json!("https://other.example.com")), "another issuer"),
        (but("iss", Value::Null), "lacks"),
        (but("sub", json!("")), "no subject"),
        (but("cnf", json!({ "jkt": "x" })), "bound to a key"),
        (format!("{unsigned}."), "public-key signature"),
        (keyed(public.as_bytes()), "public-key signature"),
        (keyed(b"secret"), "public-key signature"),
        (issuer::sign(&issuer::new_key(), "one", &good), "has not signed"),
    ] {
        let (status, body) = send(whoami(&site).bearer_auth(&token)).await;
        assert_eq!(status, 401, "{reason}");
        assert_says(&body["error"]["message"], &[reason]);
        assert_says(
            challenge(whoami(&site).bearer_auth(token)).await.1,
            &["error=\"invalid_token\"", "resource_metadata"],
        );
    }
    for token in [issuer.sign(&good), but("aud", json!(["x", site.url]))] {
        assert_eq!(wire::text(&send(whoami(&site).bearer_auth(token)).await.1), "alice read");
    }
    assert_eq!(issuer.count("keys"), 1);
}

#[tokio::test]
async fn made_up_keys_cost_one_fetch_and_an_issuer_that_is_down_admits_nobody() {
    let (issuer, site) = Issuer::with_site().await;
    let good = issuer.token(&site, "alice", "read");
    issuer.books().is_down = true;
    let response = whoami(&site).bearer_auth(&good).send().await.unwrap();
    assert!(response.status() == 503 && response.headers().contains_key("retry-after"));
    issuer.books().is_down = false;
    bounded(async {
        while send(whoami(&site).bearer_auth(&good)).await.0 != 200 {
            tokio::task::yield_now().await
        }
    })
    .await;

    let (key, claims) = (issuer::new_key(), issuer.claims(&site, "alice", "read"));
    let flood = (0..50)
        .map(|id| send(whoami(&site).bearer_auth(issuer::sign(&key, &id.to_string(), &claims))));
    assert!(futures_util::future::join_all(flood).await.iter().all(|(status, _)| *status == 401));
    assert!(issuer.count("keys") <= 3, "{:?}", issuer.books().log);
}

#[tokio::test]
async fn scopes_hold_for_every_method_in_both_eras() {
    let (issuer, site) = Issuer::with_site().await;
    let (reader, admin) =
        (issuer.token(&site, "alice", "read other"), issuer.token(&site, "alice", "admin"));
    let (legacy, uri) = (session(&site, &reader).await, "ledger://true");
    let argument = json!({ "name": "open", "value": "" });
    let mut requests = vec![
        site.post(&wire::modern(
            1,
            "subscriptions/listen",
            json!({ "notifications": { "resourceSubscriptions": [uri] } }),
        )),
        legacy.post(&wire::request(1, "resources/subscribe", json!({ "uri": uri }))),
    ];
    for (method, params) in [
        ("tools/call", json!({ "name": "erase" })),
        ("resources/read", json!({ "uri": uri })),
        ("prompts/get", json!({ "name": "audit" })),
        (
            "completion/complete",
            json!({ "ref": { "type": "ref/resource", "uri": "ledger://{open}" }, "argument": argument }),
        ),
    ] {
        requests.extend([
            site.post(&wire::modern(1, method, params.clone())),
            legacy.post(&wire::request(1, method, params)),
        ]);
    }
    for request in requests {
        let (status, header) = challenge(request.try_clone().unwrap().bearer_auth(&reader)).await;
        assert_eq!(status, 403, "{request:?}");
        assert_says(
            header,
            &["error=\"insufficient_scope\"", "scope=\"write read\"", "resource_metadata"],
        );
        assert_eq!(challenge(request.bearer_auth(&admin)).await.0, 200);
    }
    for (method, name) in
        [("tools/list", "erase"), ("prompts/list", "audit"), ("resources/templates/list", "ledger")]
    {
        for (token, is_listed) in [(&reader, false), (&admin, true)] {
            let (_, page) =
                send(site.post(&wire::modern(1, method, json!({}))).bearer_auth(token)).await;
            assert_eq!(
                (page.to_string().contains(name), &page["result"]["cacheScope"]),
                (is_listed, &json!("private"))
            );
        }
    }
    let (_, read) = send(
        site.post(&wire::modern(1, "resources/read", json!({ "uri": uri }))).bearer_auth(&admin),
    )
    .await;
    assert_eq!(read["result"]["cacheScope"], "private");
    assert_eq!(
        challenge(whoami(&site).bearer_auth(issuer.token(&site, "alice", "write"))).await.0,
        403
    );
}

#[tokio::test]
async fn with_no_caller_a_scoped_tool_runs_on_a_stream_and_not_over_http() {
    testing::both_eras(auth::server, async |client, _| {
        assert_eq!(client.call::<String>("erase", ()).await.unwrap(), "erased")
    })
    .await;
    let site = Site::new(auth::server()).await;
    assert_eq!(send(site.post(&wire::call(1, "erase", json!({})))).await.0, 403);
}

#[tokio::test]
async fn sessions_tasks_and_state_belong_to_their_caller() {
    let (issuer, site) = Issuer::with_site().await;
    let [alice, bob] = ["alice", "bob"].map(|name| issuer.token(&site, name, "read"));

    let session = session(&site, &alice).await;
    let ping = || session.post(&wire::request(1, "ping", json!({})));
    for request in [ping(), session.request(Method::GET), session.request(Method::DELETE)] {
        assert_eq!(send(request.bearer_auth(&bob)).await.0, 404);
    }
    assert_eq!(send(ping().bearer_auth(&alice)).await.0, 200);

    let refund = wire::call(1, "refund", json!({ "dollars": 5 }));
    let approved = wire::retry(
        &refund,
        &send(site.post(&refund).bearer_auth(&alice)).await.1,
        json!({ "action": "accept" }),
    );
    assert_says(
        send(site.post(&approved).bearer_auth(&bob)).await.1,
        &["`requestState` is refused"],
    );
    assert_eq!(
        send(site.post(&approved).bearer_auth(&alice)).await.1["result"]["resultType"],
        "complete"
    );

    let connect = async |token| {
        client()
            .connect_http(Http::new(&site.url).header("authorization", format!("Bearer {token}")))
            .await
            .unwrap()
    };
    let mcplane::client::Started::Task(task) =
        connect(&alice).await.start("job", ()).await.unwrap()
    else {
        panic!("no task")
    };
    let theirs = connect(&bob).await.task(task.id());
    assert_says(theirs.status().await.unwrap_err(), &["no such task"]);
    assert_says(theirs.cancel().await.unwrap_err(), &["no such task"]);
    assert_eq!(task.status().await.unwrap().status.as_str(), "working");
}

#[tokio::test]
async fn streams_end_with_their_token() {
    let (issuer, site) = Issuer::with_site().await;
    let session = session(&site, &issuer.token(&site, "alice", "read")).await;
    let mut claims = issuer.claims(&site, "alice", "read");
    claims["exp"] = json!(now() + 4);
    let open = |request: RequestBuilder| Events::open(request.bearer_auth(issuer.sign(&claims)));
    let listen = wire::modern(
        1,
        "subscriptions/listen",
        json!({ "notifications": { "toolsListChanged": true } }),
    );
    let (mut listening, mut legacy, mut call) = tokio::join!(
        open(site.post(&listen)),
        open(session.request(Method::GET)),
        open(site.post(&wire::call(1, "wait", json!({}))))
    );
    assert_eq!(
        listening.message().await.unwrap()["method"],
        "notifications/subscriptions/acknowledged"
    );
    assert_says(call.message().await.unwrap(), &["token expired"]);
    assert_eq!(
        [listening.message().await, legacy.message().await, call.message().await],
        [None, None, None]
    );
}

#[tokio::test]
async fn keys_admit_their_callers_and_handlers_never_see_them() {
    let key = "0123456789abcdef";
    let site = Site::new(
        auth::server().auth(ApiKeys::new().key(key, Caller::new("ci").with_scopes(["write"]))),
    )
    .await;
    assert_eq!(challenge(whoami(&site)).await, (401, "Bearer realm=\"mcp\"".into()));
    assert_eq!(send(whoami(&site).bearer_auth(&key[1..])).await.0, 401);
    for era in [Era::Modern, Era::Legacy] {
        let client = client()
            .revision(era)
            .connect_http(Http::new(&site.url).header("authorization", format!("bearer {key}")))
            .await
            .unwrap();
        assert_eq!(client.call::<String>("whoami", ()).await.unwrap(), "ci write");
        assert_says(
            client.call::<String>("header", json!({ "name": "authorization" })).await.unwrap_err(),
            &["absent"],
        );
    }
}

#[test]
fn unsafe_settings_fail_the_build() {
    let problem = |auth: Auth| auth::server().auth(auth).build().unwrap_err().to_string();
    assert_says(
        problem(
            Auth::new("tools.example.com", Jwt::new("http://id.example.com"))
                .required_scopes(["a b"]),
        ),
        &["https://host/mcp", "not HTTPS", "\"a b\" is not a scope"],
    );
    let short = problem(ApiKeys::new().key("hunter2", Caller::new("ci")).into());
    assert!(short.contains("at least 16") && !short.contains("hunter2"));
}

#[tokio::test]
async fn an_axum_router_has_the_endpoint_and_its_metadata() {
    let (issuer, listener) = ("https://login.example.com", http::listener().await);
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let protected = |path: &str| {
        let auth = Auth::new(format!("{origin}{path}"), Jwt::new(issuer));
        auth::server().auth(auth).build().unwrap().axum_router(path)
    };
    let open = auth::server().build().unwrap().axum_router("/open");
    tokio::spawn(
        axum::serve(listener, open.merge(protected("/mcp")).merge(protected("/team/mcp")))
            .into_future(),
    );

    let get = async |path: &str| {
        send(http::request(
            Method::GET,
            &format!("{origin}/.well-known/oauth-protected-resource{path}"),
        ))
        .await
    };
    assert_eq!(get("").await.1["resource"], format!("{origin}/mcp"));
    for path in ["/mcp", "/team/mcp"] {
        let (status, metadata) = get(path).await;
        assert_eq!(
            (status, &metadata["resource"], &metadata["authorization_servers"]),
            (200, &json!(format!("{origin}{path}")), &json!([issuer]))
        );
        let (status, header) =
            challenge(http::post(&format!("{origin}{path}"), &wire::call(1, "whoami", json!({}))))
                .await;
        assert!(
            status == 401 && header.contains(&format!("oauth-protected-resource{path}\"")),
            "{header}"
        );
    }
    for path in ["/open", "/open/"] {
        let client = client().connect_http(format!("{origin}{path}")).await.unwrap();
        assert_eq!(client.call::<i64>("add", json!({ "a": 1, "b": 2 })).await.unwrap(), 3);
    }
}
