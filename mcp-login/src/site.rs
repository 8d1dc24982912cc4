//! A login as it runs: what its parts share, and which of them takes a request.

use std::sync::{Arc, Mutex, Weak};

use http::{Method, StatusCode, header, request::Parts};
use mcplane_runtime::task::{BoxFuture, lock};
use mcplane_server::{
    Caller, Request, Server,
    auth::{
        OnRefusedLogin, VerifyError,
        site::{self, QUESTIONS},
    },
};

use crate::{
    Admission,
    address::{Address, FOLDER, METADATA},
    clients::Documents,
    digest, oauth, pages,
    person::{ACCESS, Identity, Lifetimes, Person},
    problem::{Problem, Result},
    provider::{CALLBACK, Service},
    records::Records,
    trip,
    verifier::Checked,
    visit::{self, Reply, Visit},
};

pub(crate) type KeyCheck =
    Box<dyn Fn(String) -> BoxFuture<'static, Result<Caller, VerifyError>> + Send + Sync>;

pub(crate) struct Site {
    pub this: Weak<Self>,
    /// The server's name for people.
    pub name: String,
    /// With none, each request's `Host` gives it.
    pub address: Option<Address>,
    pub paths: Vec<String>,
    pub provider: Option<Arc<Service>>,
    pub keys: Option<KeyCheck>,
    pub admission: Mutex<Admission>,
    pub services: Mutex<Vec<Arc<Service>>>,
    /// Whether its store and its keys outlast the process.
    pub is_durable: bool,
    pub records: Records,
    pub lifetimes: Lifetimes,
    /// Present unless clients must register.
    pub documents: Option<Documents>,
    pub checked: Checked,
    pub on_refusal: OnRefusedLogin,
}

pub(crate) fn paths(address: Option<&Address>) -> Vec<String> {
    let prefix = address.map_or("", |address| &address.prefix);
    vec![format!("{prefix}{FOLDER}/"), format!("{METADATA}{prefix}")]
}

impl Site {
    pub fn provider(&self) -> Result<&Arc<Service>> {
        let none = || {
            Problem::request("This server takes keys, and logs nobody in.")
                .with_status(StatusCode::NOT_FOUND)
        };
        self.provider.as_ref().ok_or_else(none)
    }

    /// The provider or the further service that `is_meant`.
    pub fn service(&self, is_meant: impl Fn(&Service) -> bool) -> Option<Arc<Service>> {
        self.provider.iter().chain(&*lock(&self.services)).find(|it| is_meant(it)).cloned()
    }

    pub fn takes_keys(&self) -> bool {
        self.keys.is_some()
    }

    pub async fn holder_of(&self, key: &str) -> Result<Caller, VerifyError> {
        match &self.keys {
            Some(check) => check(key.to_owned()).await,
            None => Err(VerifyError::Invalid("this server has not issued it".into())),
        }
    }

    /// The name of a principal's records.
    pub fn id_of(&self, principal: &str) -> String {
        digest::short(&[&self.records.realm, principal])
    }

    /// The caller that someone is, if they may log in now.
    pub fn admitted(&self, identity: &Identity) -> Option<Caller> {
        let Identity { issuer, tenant, subject, emails, claims, scopes } = identity;
        // The same subject at an earlier provider is someone else.
        if *issuer != self.provider.as_ref()?.issuer {
            return None;
        }
        let admission = lock(&self.admission);
        if !admission.admits(subject, emails) {
            return None;
        }
        let mut claims = claims.clone();
        if let Some(email) = admission.main_email(emails) {
            claims.insert("email".into(), email.as_str().into());
            claims.insert("email_verified".into(), true.into());
        }
        let caller = Caller::new(subject).with_issuer(issuer).with_claims(claims);
        let caller = caller.with_scopes(scopes).with_scopes(admission.scopes_of(subject, emails));
        Some(match tenant {
            Some(tenant) => caller.with_tenant(tenant),
            None => caller,
        })
    }

    /// Ends every grant and browser session of a person. Their accounts stay connected.
    pub async fn log_out(&self, id: &str) -> std::io::Result<bool> {
        self.revoke(id, |person: &mut Person| std::mem::take(person).is_logged_in()).await
    }

    fn address_of(&self, parts: &Parts) -> Option<Address> {
        let header = |name: &str| parts.headers.get(name)?.to_str().ok();
        let host = header(header::HOST.as_str()).or(parts.uri.authority().map(|it| it.as_str()));
        self.address.clone().or_else(|| Address::of_host(host?, header("x-forwarded-proto")))
    }

    /// Where the caller of `request` can log in to pages, if they can.
    pub fn address_for(&self, request: &Request) -> Option<Address> {
        let can_log_in = match request.caller()?.issuer() {
            Some(issuer) => self.provider.as_ref().is_some_and(|it| it.issuer == issuer),
            None => self.takes_keys(),
        };
        self.address_of(request.http().filter(|_| can_log_in)?)
    }

    /// The reply of an endpoint that programs call, if the request is for one.
    async fn endpoint(&self, visit: &Visit) -> Option<Result<Reply>> {
        let (page, method) = (visit.page(), &visit.parts.method);
        let is_metadata = page.starts_with(METADATA);
        if !is_metadata && !["/register", "/token", "/revoke"].contains(&page) {
            return None;
        }
        if let Err(problem) = self.provider() {
            return Some(Err(problem));
        }
        Some(match (page, method) {
            (_, &Method::OPTIONS) => Ok(visit::json(StatusCode::OK, &serde_json::json!({}))),
            (_, &Method::GET | &Method::HEAD) if is_metadata => {
                Ok(oauth::metadata(&visit.address, self.documents.is_some()))
            }
            ("/register", &Method::POST) => oauth::register::register(visit),
            ("/token", &Method::POST) => oauth::token::token(self, visit).await,
            ("/revoke", &Method::POST) => oauth::token::revoke(self, visit).await,
            _ => Err(wrong_method()),
        })
    }

    async fn page(&self, server: &Server, visit: &mut Visit) -> Result<Reply> {
        if ![Method::GET, Method::POST].contains(&visit.parts.method) {
            return Err(wrong_method());
        }
        let page = visit.page();
        if page == "/authorize" {
            self.provider()?;
            return oauth::authorize::authorize(self, visit).await;
        }
        if page == pages::OVERVIEW
            || page.starts_with(QUESTIONS)
            || page.starts_with(pages::connect::FOLDER)
        {
            return pages::show(self, server, visit).await;
        }
        let slug = page.strip_prefix(CALLBACK).map(|slug| slug.trim_start_matches('/'));
        match slug.and_then(|slug| self.service(|it| it.slug == slug && !it.is_exchanged())) {
            Some(service) => trip::finish(self, visit, &service).await,
            None => {
                Err(Problem::request("There is no such page.").with_status(StatusCode::NOT_FOUND))
            }
        }
    }
}

fn wrong_method() -> Problem {
    Problem::request("This address does not take that method.")
        .with_status(StatusCode::METHOD_NOT_ALLOWED)
}

impl site::Site for Site {
    fn verify<'a>(&'a self, token: &'a str) -> BoxFuture<'a, Result<Caller, VerifyError>> {
        Box::pin(async move {
            if self.provider.is_some() && token.starts_with(ACCESS) {
                self.caller_of(token).await
            } else {
                self.holder_of(token).await
            }
        })
    }

    fn issuer(&self) -> Option<String> {
        self.provider.as_ref().and(self.address.as_ref()).map(Address::issuer)
    }

    fn paths(&self) -> &[String] {
        &self.paths
    }

    fn respond<'a>(
        &'a self,
        server: &'a Server,
        parts: Parts,
        body: Vec<u8>,
    ) -> BoxFuture<'a, Reply> {
        Box::pin(async move {
            let Some(address) = self.address_of(&parts) else {
                return Problem::request("The request names no host.").as_page();
            };
            let mut visit = Visit::new(parts, address, body);
            if let Some(outcome) = self.endpoint(&visit).await {
                return outcome.unwrap_or_else(|problem| problem.as_json());
            }
            let mut reply = self.page(server, &mut visit).await.unwrap_or_else(|it| it.as_page());
            visit.add_cookies_to(&mut reply);
            reply
        })
    }

    fn pages_for(&self, request: &Request) -> Option<String> {
        self.address_for(request).map(|address| address.url(""))
    }
}
