//! What a login leaves in its store and in the log.

use std::{
    fs, io,
    path::Path,
    sync::{Arc, Mutex},
};

use mcplane::{Sqlite, login::Login};
use mcplane_tests::{
    http::{Site, listener},
    login::{Application, Browser, Directory, SECRET, link_in},
};
use tokio::net::TcpListener;

use super::{Forge, tools};

fn serve(listener: TcpListener, file: &Path, directory: &Directory) -> (Site, String) {
    let origin = format!("http://{}", listener.local_addr().unwrap());
    let login = Login::new(&origin, directory.provider()).allow(["*"]);
    let login = login.service::<Forge>("forge", directory.provider());
    let server = tools(&Default::default()).store(Sqlite::open(file).unwrap()).auth(login);
    (Site::on(listener, server), origin)
}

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

#[tokio::test]
async fn no_token_reaches_the_store_or_the_log_as_text() {
    let log = Log::default();
    let writer = log.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::TRACE);
    let _guard = crate::log_to(subscriber.with_writer(move || writer.clone()).finish());
    let (folder, directory) = (tempfile::tempdir().unwrap(), Directory::start().await);
    let (_site, origin) = serve(listener().await, &folder.path().join("state.db"), &directory);
    let (app, browser) = (Application::register(&origin).await, Browser::of("first"));
    let (unused_code, tokens) = (app.code(&browser).await, app.log_in(&browser).await);
    browser.accept_all(&link_in(&app.call(&tokens.access, "at_forge").await.unwrap())).await;
    let (_, next) = app.refresh(&tokens.refresh).await;
    directory.revoke("first", "");
    app.call(&tokens.access, "renewed_at_forge").await.unwrap();

    let files =
        fs::read_dir(folder.path()).unwrap().map(|file| fs::read(file.unwrap().path()).unwrap());
    let all: Vec<u8> = files.flatten().chain(log.0.lock().unwrap().clone()).collect();
    let all = String::from_utf8_lossy(&all);
    assert!(all.contains("first@example.com") && all.contains("has been revoked"));
    let mut secrets = vec![unused_code, tokens.access, tokens.refresh, SECRET.to_owned()];
    secrets.extend(
        ["access_token", "refresh_token"].map(|name| next[name].as_str().unwrap().to_owned()),
    );
    secrets.extend(directory.books().issued.clone());
    for secret in secrets {
        assert!(!all.contains(&secret), "{secret}");
    }
}

#[tokio::test]
async fn logins_and_accounts_outlast_a_restart() {
    let (folder, directory) = (tempfile::tempdir().unwrap(), Directory::start().await);
    let (file, address) =
        (folder.path().join("state.db"), mcplane_tests::http::free_address().await);
    let start = async || serve(TcpListener::bind(address).await.unwrap(), &file, &directory);
    let (site, origin) = start().await;
    let (app, browser) = (Application::register(&origin).await, Browser::of("first"));
    let tokens = app.log_in(&browser).await;
    browser.accept_all(&link_in(&app.call(&tokens.access, "at_forge").await.unwrap())).await;
    site.stop().await;

    let _again = start().await;
    assert_eq!(
        directory.holder(&app.call(&tokens.access, "at_forge").await.unwrap()).unwrap(),
        "first"
    );
    assert_eq!(app.refresh(&tokens.refresh).await.0, 200);
}
