//! Against a real authorization server, `oidc-provider`.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane::{
    auth::{Auth, Introspection, Jwt},
    client::{
        Client, Http,
        oauth::{Credentials, MemoryTokens, OAuth, TokenStore},
    },
};
use mcplane_tests::{
    auth::{self, Provider, browse},
    http::{self, Site},
    peers,
    wire::{self, bounded},
};
use serde_json::{Value, json};

use super::issuer::{new_key, public};
use crate::{assert_says, client};

const SECRET: &str = "p@ss word:+1";

async fn site(provider: &Provider) -> Site {
    auth::site(|url| Auth::new(url, Jwt::new(&provider.url)).required_scopes(["read"])).await
}

async fn whoami(client: &Client) -> String {
    client.call("whoami", ()).await.unwrap()
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn a_user_registers_logs_in_steps_up_refreshes_and_outlasts_a_key() {
    let (provider, store) = (Provider::start("").await, MemoryTokens::new());
    let site = site(&provider).await;
    let endpoint = Http::new(&site.url).oauth(OAuth::browser_with(browse).store(store.clone()));
    let user = client().connect_http(endpoint.clone()).await.unwrap();
    assert_eq!(whoami(&user).await, "alice read");

    let unattended = client()
        .connect_http(Http::new(&site.url).oauth(OAuth::stored().store(store.clone())))
        .await
        .unwrap();
    assert_says(unattended.call::<String>("erase", ()).await.unwrap_err(), &["needs a login"]);
    provider.order("ttl/4").await;
    assert_eq!(user.call::<String>("erase", ()).await.unwrap(), "erased");
    assert_eq!(
        provider.order("ttl/600").await,
        json!(["authorization_code", "authorization_code"])
    );

    provider.order("rotate").await;
    bounded(async {
        while provider.order("grants").await[2] != "refresh_token" {
            assert_eq!(whoami(&user).await, "alice read write");
        }
    })
    .await;
    assert_eq!(unattended.call::<String>("erase", ()).await.unwrap(), "erased");

    assert!(endpoint.log_out().await.unwrap() && store.all().await.unwrap().is_empty());
    assert_eq!(
        provider.order("grants").await,
        json!(["authorization_code", "authorization_code", "refresh_token", "revoked"])
    );
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn machines_log_in_by_secret_and_by_key() {
    let key = new_key();
    let provider = Provider::start(&public(&key).to_string()).await;
    let site = site(&provider).await;
    let pem = format!(
        "-----BEGIN PRIVATE KEY-----\n{}\n-----END PRIVATE KEY-----\n",
        STANDARD.encode(&key)
    );
    let connect = |oauth| client().connect_http(Http::new(&site.url).oauth(oauth));
    for (credentials, expected) in [
        (Credentials::secret("service", SECRET), "service read"),
        (Credentials::private_key("robot", pem), "robot read"),
    ] {
        assert_eq!(
            whoami(
                &connect(OAuth::client_credentials(credentials.issuer(&provider.url)))
                    .await
                    .unwrap()
            )
            .await,
            expected
        );
    }
    assert_says(
        connect(OAuth::client_credentials(Credentials::secret("service", "wrong")))
            .await
            .unwrap_err(),
        &["invalid_client"],
    );

    // The issuer takes our proof and binds the token, which our server does not take.
    let store = MemoryTokens::new();
    connect(
        OAuth::client_credentials(Credentials::secret("service", SECRET))
            .dpop()
            .store(store.clone()),
    )
    .await
    .unwrap_err();
    assert_eq!(json!(store.all().await.unwrap())[0]["tokens"]["isBound"], true);
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn opaque_tokens_are_introspected_and_die_when_revoked() {
    let (provider, store) = (Provider::start("").await, MemoryTokens::new());
    provider.order("opaque").await;
    let serve = |secret| {
        let verifier =
            Introspection::new(&provider.url, "service", secret).cache_time(Duration::ZERO);
        auth::site(|url| Auth::new(url, verifier).required_scopes(["read"]))
    };
    let (site, other, broken) = (serve(SECRET).await, serve(SECRET).await, serve("wrong").await);
    let endpoint = Http::new(&site.url).oauth(OAuth::browser_with(browse).store(store.clone()));
    assert_eq!(whoami(&client().connect_http(endpoint.clone()).await.unwrap()).await, "alice read");

    let tokens = json!(store.all().await.unwrap())[0]["tokens"].take();
    let status = async |site: &Site, kind: &str| {
        http::send(
            site.post(&wire::call(1, "whoami", json!({})))
                .bearer_auth(tokens[kind].as_str().unwrap()),
        )
        .await
        .0
    };
    assert_eq!(
        [
            status(&site, "access").await,
            status(&site, "refresh").await,
            status(&other, "access").await,
            status(&broken, "access").await
        ],
        [200, 401, 401, 503]
    );
    endpoint.log_out().await.unwrap();
    assert_eq!(status(&site, "access").await, 401);
}

#[tokio::test]
#[ignore = "needs the npm peers"]
async fn the_official_typescript_clients_log_in_and_step_up() {
    let provider = Provider::start("").await;
    let site = site(&provider).await;
    for flavour in ["v1", "modern"] {
        let mut command = tokio::process::Command::new(peers::node());
        let output =
            bounded(command.arg(peers::path("login.mjs")).args([flavour, &site.url]).output())
                .await
                .unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        assert_eq!(
            serde_json::from_slice::<Value>(&output.stdout).unwrap(),
            json!(["alice read", "erased"])
        );
    }
}
