//! Streaming and TLS behind a real nginx, with its default buffering.

use std::{path::Path, time::Duration};

use mcplane::{Era, Limits, client::Http};
use mcplane_tests::{
    http::{Process, Site},
    sampler,
};
use serde_json::json;

use super::client::use_the_sampler;
use crate::{assert_says, client};

/// Makes a private authority, `ca.pem`, and `server.pem` for 127.0.0.1 under it.
fn certify(folder: &Path) {
    let leaf = "-CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    for (name, extra) in [("ca", ""), ("server", leaf)] {
        let args = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN={name} -keyout {name}.key -out {name}.pem {extra}"
        );
        let output = std::process::Command::new("openssl")
            .args(args.split_whitespace())
            .current_dir(folder)
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

#[tokio::test]
#[ignore = "needs nginx and openssl"]
async fn streams_flow_through_nginx_and_outlast_its_idle_limit() {
    let site = Site::new(
        sampler::server().limits(Limits::default().keep_alive_time(Duration::from_millis(300))),
    )
    .await;
    let folder = tempfile::tempdir().unwrap();
    certify(folder.path());
    let nginx = Process::listening(|port| {
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path .;"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
             http {{ access_log off; {temporary} server {{
               listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.key;
               location / {{ proxy_pass http://{}; proxy_read_timeout 1s; }}
             }} }}",
            site.address
        );
        std::fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let mut command = tokio::process::Command::new("nginx");
        command.arg("-p").arg(folder.path()).args(["-c", "nginx.conf", "-e", "stderr"]);
        command
    });
    let nginx = nginx.await;
    let endpoint = Http::new(format!("https://{}/mcp", nginx.address)).no_proxy();
    assert_says(client().connect_http(endpoint.clone()).await.unwrap_err(), &["certificate"]);

    let endpoint = endpoint.trust(std::fs::read(folder.path().join("ca.pem")).unwrap());
    for era in [Era::Modern, Era::Legacy] {
        use_the_sampler(endpoint.clone(), era.into()).await;
        let client = client().revision(era).connect_http(endpoint.clone()).await.unwrap();
        assert_eq!(client.call::<String>("sleep", json!({ "ms": 3000 })).await.unwrap(), "slept");
    }
}
