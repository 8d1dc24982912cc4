//! Streaming and TLS behind a real nginx, with its default buffering.

use std::time::Duration;

use mcplane::{Era, Limits, client::Http};
use mcplane_tests::{http::Site, replicas, sampler};
use serde_json::json;

use super::client::use_the_sampler;
use crate::{assert_says, client};

#[tokio::test]
#[ignore = "needs nginx and openssl"]
async fn streams_flow_through_nginx_and_outlast_its_idle_limit() {
    let site = Site::new(
        sampler::server().limits(Limits::default().keep_alive_time(Duration::from_millis(300))),
    )
    .await;
    let folder = tempfile::tempdir().unwrap();
    replicas::certify(folder.path());
    let nginx = replicas::nginx(folder.path(), |port| format!("server {{ listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.key;
                location / {{ proxy_pass http://{}; proxy_read_timeout 1s; }} }}", site.address)).await;
    let endpoint = Http::new(format!("https://{}/mcp", nginx.address)).no_proxy();
    assert_says(client().connect_http(endpoint.clone()).await.unwrap_err(), &["certificate"]);

    let endpoint = endpoint.trust(std::fs::read(folder.path().join("ca.pem")).unwrap());
    for era in [Era::Modern, Era::Legacy] {
        use_the_sampler(endpoint.clone(), era.into()).await;
        let client = client().revision(era).connect_http(endpoint.clone()).await.unwrap();
        assert_eq!(client.call::<String>("sleep", json!({ "ms": 3000 })).await.unwrap(), "slept");
    }
}
