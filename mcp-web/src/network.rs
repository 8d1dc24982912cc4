//! How requests leave this process.

use std::{sync::Arc, time::Duration};

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{ClientBuilder, Proxy, redirect};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use url::{Host, Url};

/// The proxy and the certificate authorities to use.
#[derive(Clone, Default)]
pub struct Network {
    /// `None` leaves it to the environment, and `Some(None)` is no proxy.
    pub proxy: Option<Option<String>>,
    /// PEM files that are trusted beside the system's roots.
    pub authorities: Vec<Vec<u8>>,
}

/// Whether `url` names this machine.
pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

impl Network {
    /// A client for the origin of `url`. It follows no redirect and repeats no request.
    pub fn client(&self, url: &Url) -> Result<ClientBuilder, String> {
        if !cfg!(feature = "proxies") && self.uses_socks(url) {
            return Err("a SOCKS proxy needs mcplane's `proxies` feature".into());
        }
        let inherited =
            ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"].map(|it| std::env::var(it).ok());
        let mut proxies = inherited.iter().chain(&self.proxy).flatten();
        let needs_tls = url.scheme() == "https" || proxies.any(|it| it.starts_with("https:"));
        let builder = reqwest::Client::builder()
            .use_preconfigured_tls(self.tls(needs_tls)?)
            .redirect(redirect::Policy::none())
            // Firewalls refuse a request with none.
            .user_agent(concat!("mcplane/", env!("CARGO_PKG_VERSION")))
            .referer(false)
            .retry(reqwest::retry::never())
            .connect_timeout(Duration::from_secs(30))
            // Shorter than most servers', so that a request is not sent as its connection is closed.
            .pool_idle_timeout(Duration::from_secs(4));
        Ok(match &self.proxy {
            Some(Some(proxy)) => {
                builder.proxy(Proxy::all(proxy).map_err(|_| "the proxy's URL is not a valid one")?)
            }
            Some(None) => builder.no_proxy(),
            // A proxy's loopback is not ours, and it would see credentials in the clear.
            None if is_loopback(url) => builder.no_proxy(),
            None => builder,
        })
    }

    fn uses_socks(&self, url: &Url) -> bool {
        let inherited =
            || Some(Matcher::from_env().intercept(&url.as_str().parse().ok()?)?.uri().to_string());
        let proxy = match &self.proxy {
            Some(chosen) => chosen.clone(),
            None if is_loopback(url) => None,
            None => inherited(),
        };
        proxy.is_some_and(|proxy| proxy.starts_with("socks"))
    }

    /// Names its provider, and so neither needs nor sets the process's default one.
    fn tls(&self, is_needed: bool) -> Result<rustls::ClientConfig, String> {
        let mut extra = Vec::new();
        for pem in &self.authorities {
            let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
            let certificates = certificates.ok().filter(|certificates| !certificates.is_empty());
            extra.extend(certificates.ok_or("`trust` takes certificates in PEM form")?);
        }
        let unusable = |error| format!("TLS cannot be set up: {error}");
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
}
