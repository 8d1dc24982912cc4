//! A desktop whose opener only notes what it is given, and a person who answers its pages.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use reqwest::{Method, RequestBuilder, StatusCode, Url};

use crate::wire::bounded;

pub struct Desktop(tempfile::TempDir);

impl Desktop {
    /// Its `xdg-open` writes a line with the address and `DISPLAY`, and exits with `status`.
    pub fn new(status: u8) -> Self {
        let desktop = Self(tempfile::tempdir().unwrap());
        let (log, draft) = (desktop.file("opened"), desktop.file("draft"));
        let script = format!("#!/bin/sh\necho \"$1 $DISPLAY\" >>{log:?}\nexit {status}\n");
        fs::write(&draft, script).unwrap();
        fs::set_permissions(&draft, fs::Permissions::from_mode(0o755)).unwrap();
        // A file that this process has written cannot be run while a child that it forks holds it open.
        let mut copy = std::process::Command::new("cp");
        assert!(copy.arg(draft).arg(desktop.file("xdg-open")).status().unwrap().success());
        desktop
    }

    /// The `PATH` in which the opener is found.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.path().join(name)
    }

    /// The address and the `DISPLAY` of each page that has been opened.
    pub fn opened(&self) -> Vec<(Page, String)> {
        let lines = fs::read_to_string(self.file("opened")).unwrap_or_default();
        let split = lines.lines().filter_map(|line| line.split_once(' '));
        split.map(|(url, display)| (Page(url.parse().unwrap()), display.to_owned())).collect()
    }

    /// Waits for the page that is opened after `earlier` others.
    pub async fn page(&self, earlier: usize) -> Page {
        bounded(async {
            loop {
                if let Some((page, _)) = self.opened().into_iter().nth(earlier) {
                    return page;
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        })
        .await
    }
}

pub struct Page(pub Url);

impl Page {
    pub fn request(&self, method: Method) -> RequestBuilder {
        reqwest::Client::builder().no_proxy().build().unwrap().request(method, self.0.clone())
    }

    pub async fn html(&self) -> String {
        self.request(Method::GET).send().await.unwrap().text().await.unwrap()
    }

    /// Posts a form, as the page itself would.
    pub async fn post(&self, form: &str) -> (StatusCode, String) {
        let request =
            self.request(Method::POST).header("origin", self.0.origin().ascii_serialization());
        let response = request.body(form.to_owned()).send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    }

    pub async fn accept(&self) {
        assert_eq!(self.post("action=accept").await.0, StatusCode::OK);
    }
}
