//! Where an HTTP server is, and how to reach it.

use std::{fmt, io, sync::Arc, time::Duration};

use mcplane_runtime::Limits;
use reqwest::{
    Proxy, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::sync::Semaphore;

use super::Remote;
use crate::{ClientError, error::Result, routing::Routing};

/// The address of an HTTP server, with what it takes to reach it. A URL converts into one.
#[derive(Clone)]
#[must_use]
pub struct Http {
    url: String,
    headers: Vec<(String, String)>,
    proxy: Option<Option<String>>,
    authorities: Vec<Vec<u8>>,
}

fn invalid(message: String) -> ClientError {
    ClientError::Transport(Arc::new(io::Error::new(io::ErrorKind::InvalidInput, message)))
}

impl Http {
    /// The endpoint at `url`, such as `https://example.com/mcp`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), headers: Vec::new(), proxy: None, authorities: Vec::new() }
    }

    /// Sends a header with every request, and to no other origin.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Goes through this proxy. By default `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` decide.
    pub fn proxy(mut self, url: impl Into<String>) -> Self {
        self.proxy = Some(Some(url.into()));
        self
    }

    /// Goes through no proxy, whatever the environment says.
    pub fn no_proxy(mut self) -> Self {
        self.proxy = Some(None);
        self
    }

    /// Trusts the certificate authorities in a PEM file's contents, beside those of the system.
    pub fn trust(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.authorities.push(pem.into());
        self
    }

    fn default_headers(&self) -> Result<HeaderMap> {
        let mut headers = HeaderMap::new();
        for (name, value) in &self.headers {
            // A wrong name may be a whole header, secret and all.
            let key = HeaderName::try_from(name)
                .map_err(|_| invalid("a header's name is not a valid one".into()))?;
            let mut value = HeaderValue::try_from(value).map_err(|_| {
                invalid(format!(
                    "the value of the header {name} has a line break or a control character"
                ))
            })?;
            value.set_sensitive(true);
            headers.append(key, value);
        }
        Ok(headers)
    }

    /// Names its provider, and so neither needs nor sets the process's default one.
    fn tls(&self, is_needed: bool) -> Result<rustls::ClientConfig> {
        let mut extra = Vec::new();
        for pem in &self.authorities {
            let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
            let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
            extra.extend(
                certificates
                    .ok_or_else(|| invalid("`trust` takes certificates in PEM form".into()))?,
            );
        }
        let unusable = |error| invalid(format!("TLS cannot be set up: {error}"));
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = rustls::ClientConfig::builder_with_provider(provider.clone());
        let builder = builder.with_safe_default_protocol_versions().map_err(unusable)?;
        if !is_needed {
            // Loading the system's roots takes time, and fails where it has none.
            return Ok(builder
                .with_root_certificates(rustls::RootCertStore::empty())
                .with_no_client_auth());
        }
        let verifier = rustls_platform_verifier::Verifier::new_with_extra_roots(extra, provider)
            .map_err(unusable)?;
        Ok(builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth())
    }

    pub(crate) fn transport(self, limits: &Limits) -> Result<(Remote, Arc<Routing>)> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            invalid("the server's URL must be like http://host/mcp or https://host/mcp".into())
        })?;
        let proxies = ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"]
            .map(|name| std::env::var(name).ok());
        let mut proxies = proxies.iter().chain(&self.proxy).flatten();
        let needs_tls = url.scheme() == "https" || proxies.any(|proxy| proxy.starts_with("https:"));
        let mut builder = reqwest::Client::builder()
            .use_preconfigured_tls(self.tls(needs_tls)?)
            .default_headers(self.default_headers()?)
            .redirect(within(&url))
            .referer(false)
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(30))
            // Shorter than most servers', so that a request is not sent as its connection is closed.
            .pool_idle_timeout(Duration::from_secs(4));
        builder = match &self.proxy {
            Some(Some(proxy)) => builder.proxy(
                Proxy::all(proxy)
                    .map_err(|_| invalid("the proxy's URL is not a valid one".into()))?,
            ),
            Some(None) => builder.no_proxy(),
            None => builder,
        };
        let client = builder.build().map_err(super::response::unreachable)?;
        let (routing, offered_session, old_endpoint): (Arc<Routing>, _, _) = Default::default();
        let places = Semaphore::new(limits.running_requests.clamp(1, Semaphore::MAX_PERMITS));
        Ok((
            Remote { client, url, routing: routing.clone(), places, offered_session, old_endpoint },
            routing,
        ))
    }
}

/// Follows only redirects that keep the origin and the method, since any header may be a credential.
fn within(url: &Url) -> redirect::Policy {
    let origin = url.origin();
    redirect::Policy::custom(move |attempt| {
        let keeps_method = matches!(attempt.status().as_u16(), 307 | 308);
        if keeps_method && attempt.url().origin() == origin && attempt.previous().len() <= 5 {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}

impl<T: Into<String>> From<T> for Http {
    fn from(url: T) -> Self {
        Self::new(url)
    }
}

/// Leaves out everything, as even the URL may hold a secret.
impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}
