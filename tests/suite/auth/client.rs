//! How a client logs in and stays logged in, when an issuer has faults.

use std::{
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane::{
    Era,
    client::{
        Client, ClientError, Http,
        oauth::{Credentials, FileTokens, MemoryTokens, OAuth, TokenStore},
    },
    protocol::Change,
};
use mcplane_tests::{
    auth::browse,
    http::{self, Site},
    wire::bounded,
};
use serde_json::{Value, json};

use super::issuer::Issuer;
use crate::{assert_says, client};

pub async fn connect(site: &Site, oauth: OAuth) -> Result<Client, ClientError> {
    client().connect_http(Http::new(&site.url).oauth(oauth)).await
}

pub async fn whoami(client: &Client) -> String {
    client.call("whoami", ()).await.unwrap()
}

/// Replaces the stored access token with one that the server refuses.
pub async fn spoil(store: &dyn TokenStore) {
    let mut login = json!(store.all().await.unwrap()[0]);
    login["tokens"]["access"] = json!("spoilt");
    store.put(serde_json::from_value(login).unwrap()).await.unwrap();
}

#[tokio::test]
async fn it_logs_in_at_an_issuer_with_a_path_and_steps_up_in_both_eras() {
    for era in [Era::Modern, Era::Legacy] {
        let (issuer, site) = Issuer::with_site().await;
        let client = client()
            .revision(era)
            .connect_http(Http::new(&site.url).oauth(OAuth::browser_with(browse)))
            .await
            .unwrap();
        let lists_erase =
            async || client.list_tools().await.unwrap().iter().any(|tool| tool.name == "erase");
        assert_eq!((&*whoami(&client).await, lists_erase().await), ("alice read", false));
        let erase = || client.call::<String>("erase", ()).into_future();
        tokio::try_join!(erase(), erase(), erase()).unwrap();
        assert_eq!((&*whoami(&client).await, lists_erase().await), ("alice read write", true));
        assert_eq!((issuer.count("authorization"), issuer.count("registration")), (2, 2));
    }
}

#[tokio::test]
async fn metadata_that_cannot_be_trusted_opens_no_browser() {
    for (overrides, cause) in [
        (json!({ "issuer": "https://other.example.com" }), "names another"),
        (json!({ "code_challenge_methods_supported": ["plain"] }), "PKCE"),
        (json!({ "authorization_endpoint": "javascript:alert(1)" }), "not HTTPS"),
        (json!({ "registration_endpoint": null }), "give its credentials"),
    ] {
        let (issuer, site) = Issuer::with_site().await;
        issuer.books().overrides = overrides;
        let oauth = OAuth::browser_with(async |_| panic!("a browser was opened"));
        assert_says(connect(&site, oauth).await.unwrap_err(), &["cannot log in", cause]);
    }
}

#[tokio::test]
async fn credentials_go_to_no_other_issuer() {
    let (issuer, site) = Issuer::with_site().await;
    let credentials = Credentials::secret("app", "s3cret").issuer("https://id.example.com");
    assert_says(
        connect(&site, OAuth::client_credentials(credentials)).await.unwrap_err(),
        &["are for the issuer"],
    );
    assert_eq!(issuer.count("client_credentials"), 0);
}

#[tokio::test]
async fn a_slow_user_and_stray_requests_do_not_end_a_login() {
    let (_issuer, site) = Issuer::with_site().await;
    let oauth = OAuth::browser_with(async |url: String| {
        let back = reqwest::Url::parse(&url)
            .unwrap()
            .query_pairs()
            .find(|(name, _)| name == "redirect_uri")
            .unwrap()
            .1
            .into_owned();
        let stray = http::request(reqwest::Method::GET, &format!("{back}?code=theirs&state=guess"));
        assert_eq!(http::send(stray).await.0, 404);
        // The user takes longer than any timeout of the client. No request is under way meanwhile.
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(90)).await;
        tokio::time::resume();
        browse(url).await
    });
    assert_eq!(
        client().connect_http(Http::new(&site.url).oauth(oauth)).await.unwrap().revision().era(),
        Era::Modern
    );
}

#[tokio::test]
async fn parallel_calls_share_one_refresh_and_a_subscription_outlives_its_token() {
    let (issuer, site) = Issuer::with_site().await;
    issuer.books().next_life = Some(4);
    let client = connect(&site, OAuth::browser_with(browse)).await.unwrap();
    let mut changes = client.subscribe([Change::Tools]).await.unwrap();
    // The stream ends as the token expires, and is opened again.
    let calling = async {
        while issuer.count("refresh_token") == 0 {
            futures_util::future::join_all([(); 5].map(|()| whoami(&client))).await;
        }
    };
    bounded(async { tokio::join!(calling, async { changes.next().await.unwrap().unwrap() }) })
        .await;
    assert_eq!((issuer.count("refresh_token"), issuer.count("authorization")), (1, 1));
}

#[tokio::test]
async fn clients_that_share_a_file_share_a_refresh() {
    let ((issuer, site), folder) = (Issuer::with_site().await, tempfile::tempdir().unwrap());
    let store = || FileTokens::new(folder.path().join("tokens.json"));
    connect(&site, OAuth::browser_with(browse).store(store())).await.unwrap();
    spoil(&store()).await;
    let clients = [(); 5].map(|()| connect(&site, OAuth::stored().store(store())));
    futures_util::future::try_join_all(clients).await.unwrap();
    assert_eq!(issuer.count("refresh_token"), 1);
}

#[tokio::test]
async fn a_refresh_token_is_kept_until_the_issuer_disowns_it() {
    let ((issuer, site), store) = (Issuer::with_site().await, MemoryTokens::new());
    let stored = || connect(&site, OAuth::stored().store(store.clone()));
    assert_says(stored().await.unwrap_err(), &["needs a login"]);
    connect(&site, OAuth::browser_with(browse).store(store.clone())).await.unwrap();
    issuer.books().keeps_refresh_token = true;
    for _ in 0..2 {
        spoil(&store).await;
        stored().await.unwrap();
    }

    spoil(&store).await;
    issuer.books().overrides =
        json!({ "token_endpoint": format!("http://{}/token", http::free_address().await) });
    assert_says(stored().await.unwrap_err(), &["authorization server failed"]);
    issuer.books().overrides = Value::Null;
    stored().await.unwrap();

    spoil(&store).await;
    issuer.books().refresh_token.clear();
    assert_says(stored().await.unwrap_err(), &["needs a login"]);
    connect(&site, OAuth::browser_with(browse).store(store.clone())).await.unwrap();
    assert_eq!((issuer.count("authorization"), issuer.count("registration")), (2, 1));
}

#[tokio::test]
async fn no_secret_reaches_logs_errors_or_debug_output() {
    #[derive(Clone, Default)]
    struct Log(Arc<Mutex<Vec<u8>>>);
    impl io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().write(bytes)
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let (log, store) = (Log::default(), MemoryTokens::new());
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_max_level(tracing::Level::TRACE)
        .with_writer(move || writer.clone());
    let _logging = crate::log_to(subscriber.finish());

    let (issuer, site) = Issuer::with_site().await;
    let oauth = OAuth::browser_with(browse)
        .credentials(Credentials::secret("app", "s3cret"))
        .store(store.clone());
    let client = connect(&site, oauth.clone()).await.unwrap();
    let tokens = json!(store.all().await.unwrap()[0])["tokens"].take();
    spoil(&store).await;
    issuer.books().refresh_token.clear();
    connect(&site, oauth.clone()).await.unwrap();
    let error = connect(
        &site,
        OAuth::jwt_bearer(Credentials::public("app"), async || Ok("w0rkload".into())),
    )
    .await
    .unwrap_err();

    let all = format!(
        "{client:?} {oauth:?} {store:?} {error} {error:?} {}",
        String::from_utf8_lossy(&log.0.lock().unwrap())
    );
    assert_says(&all, &["a refresh was refused", "… is no good"]);
    for secret in [
        tokens["access"].as_str().unwrap(),
        tokens["refresh"].as_str().unwrap(),
        "s3cret",
        "w0rkload",
        "c0de",
    ] {
        assert!(!all.contains(secret), "{secret} is in:\n{all}");
    }
}
