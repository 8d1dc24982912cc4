//! Sends requests to one base URL, with the configuration's credentials.

use std::{
    borrow::Cow,
    sync::{Arc, OnceLock},
    time::Duration,
};

use mcplane_support::secrets::Secrets;
use mcplane_web::Network;
use reqwest::{
    Method, StatusCode,
    header::{
        ACCEPT, ACCEPT_ENCODING, AUTHORIZATION, CONTENT_TYPE, COOKIE, HeaderMap, HeaderValue,
        LOCATION,
    },
};
use url::Url;

use crate::{
    body::Payload, compression, document::shortened, media, parameter::Placed, style::Escape,
    syntax,
};

const MOST_REDIRECTS: usize = 5;

/// What the configuration adds to each request.
#[derive(Default)]
pub(crate) struct Credentials {
    pub headers: HeaderMap,
    pub query: Vec<(String, String)>,
    /// Whether each call gets a [`Token`] too.
    pub has_token: bool,
}

impl Credentials {
    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && self.query.is_empty() && !self.has_token
    }
}

/// A bearer token.
pub(crate) struct Token {
    header: HeaderValue,
    /// What hides it in a reply.
    secret: Secrets,
}

impl Token {
    pub fn new(token: &str) -> Result<Self, String> {
        let header = HeaderValue::try_from(format!("Bearer {token}"));
        let mut header = header.map_err(|_| "the token has a character that HTTP forbids")?;
        header.set_sensitive(true);
        // Anything shorter would be found in innocent words.
        let secret =
            if token.len() >= 6 { Secrets::new(&[token.into()]) } else { Secrets::default() };
        Ok(Self { header, secret })
    }

    pub fn hide<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.secret.hide_in_json(text) {
            Cow::Borrowed(text) => self.secret.hide(text),
            Cow::Owned(text) => self.secret.hide(&text).into_owned().into(),
        }
    }
}

/// What one call sends, beside its method and URL.
#[derive(Clone, Copy)]
pub(crate) struct Message<'a> {
    pub placed: &'a Placed,
    pub payload: &'a Payload,
    pub accept: &'a HeaderValue,
    pub token: Option<&'a Token>,
}

/// What all the endpoints of one document share.
pub(crate) struct Settings {
    pub network: Network,
    pub timeout: Duration,
    /// All the configured values, which an error does not show. An API may quote what it was sent.
    pub secrets: Secrets,
    /// Those that are named as credentials are, which no reply shows. The others may be a part of its data.
    pub keys: Secrets,
}

pub(crate) struct Endpoint {
    pub base: Url,
    pub credentials: Arc<Credentials>,
    pub settings: Arc<Settings>,
    /// Made at the first request, since loading the system's certificates takes time.
    client: OnceLock<Result<reqwest::Client, String>>,
}

pub(crate) struct Received {
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// The URL that answered.
    pub url: Url,
    redirects: usize,
    /// Whether a 303 has said that the request was taken, so that this is only its outcome.
    pub was_taken: bool,
    /// The body, or a little more of it than its limit.
    pub body: Vec<u8>,
}

/// `url` without what may be a secret: its user, password, query and fragment.
pub(crate) fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl Received {
    /// Where a redirect leads.
    pub fn location(&self) -> Option<Url> {
        let location = self.headers.get(LOCATION).filter(|_| self.status.is_redirection())?;
        self.url.join(&String::from_utf8_lossy(location.as_bytes())).ok()
    }
}

impl Endpoint {
    pub fn new(base: Url, credentials: Arc<Credentials>, settings: Arc<Settings>) -> Self {
        Self { base, credentials, settings, client: OnceLock::new() }
    }

    /// The URL of a path under the base. Whatever the path is, the origin stays.
    pub fn url(&self, path: &str, query: &[String]) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}{path}", self.base.path().trim_end_matches('/')));
        let pairs: Vec<_> =
            self.base.query().into_iter().chain(query.iter().map(|it| &**it)).collect();
        url.set_query(Some(&*pairs.join("&")).filter(|it| !it.is_empty()));
        url
    }

    async fn send_once(
        &self,
        method: &Method,
        mut url: Url,
        Message { placed, payload, accept, token }: Message<'_>,
    ) -> Result<reqwest::Response, String> {
        let client = self.client.get_or_init(|| {
            self.settings.network.client(&self.base)?.build().map_err(mcplane_web::cause)
        });
        for (name, value) in &self.credentials.query {
            // A redirect may have kept it.
            if !url.query_pairs().any(|(own, _)| own == *name) {
                let [name, value] = [name, value].map(|it| Escape::Percent.apply(it));
                let before = url.query().map(|query| format!("{query}&")).unwrap_or_default();
                url.set_query(Some(&format!("{before}{name}={value}")));
            }
        }
        let mut headers = placed.headers.clone();
        headers.insert(ACCEPT, accept.clone());
        headers.insert(ACCEPT_ENCODING, HeaderValue::from_static(compression::ACCEPTED));
        headers.extend(self.credentials.headers.clone());
        if let Some(token) = token {
            headers.insert(AUTHORIZATION, token.header.clone());
        }
        if !placed.cookies.is_empty() {
            let own = headers.get(COOKIE).map(HeaderValue::as_bytes);
            let all: Vec<_> =
                own.into_iter().chain(placed.cookies.iter().map(|it| it.as_bytes())).collect();
            let all =
                HeaderValue::from_bytes(&all.join(&b"; "[..])).map_err(|it| it.to_string())?;
            headers.insert(COOKIE, all);
        }
        let request = client.as_ref().map_err(Clone::clone)?.request(method.clone(), url);
        let is_body_expected = [Method::POST, Method::PUT, Method::PATCH].contains(method);
        let request = payload.attach(request, is_body_expected).map_err(mcplane_web::cause)?;
        // The operation says what its body is.
        headers.remove(CONTENT_TYPE);
        request.headers(headers).send().await.map_err(|error| {
            if error.is_connect() {
                format!(
                    "{} cannot be reached: {}",
                    self.base.origin().ascii_serialization(),
                    mcplane_web::cause(error)
                )
            } else {
                format!("the connection broke: {}{}", mcplane_web::cause(error), caution(method))
            }
        })
    }

    /// Sends a request and reads the reply. It follows a redirect only within the origin, and only if
    /// that repeats nothing that may have acted.
    pub async fn send(
        &self,
        method: &Method,
        url: Url,
        mut message: Message<'_>,
        limit: usize,
    ) -> Result<Received, String> {
        let exchange = async {
            let (mut next, mut redirects, mut was_taken) = ((method.clone(), url), 0, false);
            loop {
                let (sent, url) = next;
                let response = self.send_once(&sent, url.clone(), message).await;
                let response = match response {
                    Err(cause) if was_taken => {
                        return Err(format!("the request was taken, but for its outcome {cause}"));
                    }
                    other => other?,
                };
                let (status, headers) = (response.status(), response.headers().clone());
                let mut received =
                    Received { status, headers, url, redirects, was_taken, body: Vec::new() };
                let location = received.location().filter(|it| it.origin() == self.base.origin());
                next = match (status.as_u16(), location.filter(|_| redirects < MOST_REDIRECTS)) {
                    (301 | 302, Some(location)) if sent.is_safe() => (sent, location),
                    (307 | 308, Some(location)) => (sent, location),
                    (303, Some(location)) => {
                        message.payload = &Payload::Nothing;
                        was_taken |= !sent.is_safe();
                        (if sent == Method::HEAD { sent } else { Method::GET }, location)
                    }
                    _ => {
                        let limit = if status.is_success() { limit } else { limit.min(64 << 10) };
                        let unread =
                            |cause| format!("the reply had the status {status} and {cause}");
                        let body = mcplane_web::body(response, limit).await;
                        let body = body.map_err(|it| {
                            unread(format!("broke off: {}", mcplane_web::cause(it)))
                        })?;
                        received.body =
                            compression::decode(&received.headers, body, limit).map_err(unread)?;
                        return Ok(received);
                    }
                };
                redirects += 1;
            }
        };
        let timeout = self.settings.timeout;
        let outcome = tokio::time::timeout(timeout, exchange).await.unwrap_or_else(|_| {
            Err(format!("no whole reply came within {timeout:?}{}", caution(method)))
        });
        outcome.map_err(|cause| self.settings.secrets.hide(&cause).into_owned())
    }

    /// A file of a document, and its URL after any redirect.
    pub async fn fetch(&self, url: Url) -> Result<(Url, Vec<u8>), String> {
        let (placed, accept) = (&Placed::default(), &media::accept(&[], None));
        let message = Message { placed, payload: &Payload::Nothing, accept, token: None };
        let received = self.send(&Method::GET, url, message, syntax::LARGEST).await?;
        if !received.status.is_success() {
            let reason = self.unfollowed(&received).map(|it| format!(". {it}")).unwrap_or_default();
            return Err(format!("the reply has the status {}{reason}", received.status));
        }
        Ok((received.url, received.body))
    }

    /// Why a reply with a `Location` is the last one.
    pub fn unfollowed(&self, received: &Received) -> Option<String> {
        let location = received.location()?;
        let reason = match () {
            () if location.origin() != self.base.origin() => "it leads to another origin".into(),
            () if received.redirects == MOST_REDIRECTS => {
                format!("{MOST_REDIRECTS} redirects came before it")
            }
            () => "the request may have had its effect".into(),
        };
        // A link is of use only whole, and a signed one is long.
        let location = shortened(&self.settings.secrets.hide(location.as_str()), 4000);
        Some(format!("The redirect to {location} was not followed, since {reason}."))
    }
}

fn caution(method: &Method) -> &'static str {
    if method.is_safe() {
        ""
    } else {
        ". The request may have had its effect, and was not repeated"
    }
}
