//! Keeps out web pages that the server's owner has not let in.

use std::net::IpAddr;

use http::{HeaderValue, StatusCode, header, request::Parts};
use mcplane_core::json;

use crate::http::message::response::{self, Refusal, Response};

#[derive(Default)]
pub(crate) struct Access {
    pub origins: Vec<String>,
    pub hosts: Vec<String>,
    /// The host of the protected resource, which needs no entry of its own.
    pub resource_host: Option<String>,
}

/// `host` of `host:port` or `[host]:port`.
fn without_port(authority: &str) -> &str {
    match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    }
}

fn is_loopback(authority: &str) -> bool {
    let host = without_port(authority);
    let address = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
    host.eq_ignore_ascii_case("localhost")
        || address.parse::<IpAddr>().is_ok_and(|ip| ip.to_canonical().is_loopback())
}

fn forbid(what: &str, value: &str, setting: &str) -> Refusal {
    let value = json::quote(value);
    let flag =
        if what == "Host" { ", or give `mcplane gateway` the flag --allow-host" } else { "" };
    let message = format!(
        "The {what} {value} is not allowed. To allow it, add `.{setting}([{value}])` to the server's builder{flag}"
    );
    tracing::warn!("{message}");
    Refusal::new(StatusCode::FORBIDDEN, message)
}

impl Access {
    /// The entries that could never match.
    pub fn problems(&self) -> Vec<String> {
        let is_authority = |text: &str| !text.is_empty() && !text.contains(['/', '*', ' ']);
        let is_origin =
            |text: &str| text.split_once("://").is_some_and(|(_, rest)| is_authority(rest));
        let origins = self.origins.iter().filter(|origin| *origin != "*" && !is_origin(origin));
        let hosts = self.hosts.iter().filter(|host| *host != "*" && !is_authority(host));
        let origins = origins.map(|it| {
            format!(
                "`allow_origins`: write {it:?} as \"https://host[:port]\", with no path, or \"*\""
            )
        });
        origins
            .chain(
                hosts.map(|it| format!("`allow_hosts`: write {it:?} as \"host[:port]\", or \"*\"")),
            )
            .collect()
    }

    /// Refuses a request, or gives the origin that may read its response.
    pub(crate) fn check(
        &self,
        parts: &Parts,
        is_local: bool,
    ) -> Result<Option<HeaderValue>, Refusal> {
        let host = parts.headers.get(header::HOST).map(|host| host.to_str().unwrap_or("?"));
        let host = host.or_else(|| Some(parts.uri.authority()?.as_str()));
        let names = |host: &str, it: &String| {
            it.eq_ignore_ascii_case(host) || it.eq_ignore_ascii_case(without_port(host))
        };
        // A browser always sends a host, and only a browser can be rebound.
        let is_ours = host.is_none_or(|host| {
            is_loopback(host)
                || self.hosts.iter().chain(&self.resource_host).any(|it| names(host, it))
        });
        let takes_any =
            self.hosts.iter().any(|it| it == "*") || (!is_local && self.hosts.is_empty());
        if !is_ours && !takes_any {
            return Err(forbid("Host", host.unwrap_or_default(), "allow_hosts"));
        }
        let Some(value) = parts.headers.get(header::ORIGIN) else { return Ok(None) };
        let origin = value.to_str().unwrap_or("?");
        if self.origins.iter().any(|it| it == "*" || it.eq_ignore_ascii_case(origin)) {
            return Ok(Some(value.clone()));
        }
        let is_same = |((_, page), host): ((&str, &str), &str)| {
            page.eq_ignore_ascii_case(host) || (is_loopback(page) && is_loopback(host))
        };
        if is_ours && origin.split_once("://").zip(host).is_some_and(is_same) {
            return Ok(None);
        }
        Err(forbid("Origin", origin, "allow_origins"))
    }
}

pub(crate) fn preflight(parts: &Parts, is_allowed: bool) -> Response {
    let origin = parts.headers.get(header::ORIGIN);
    if let Some(origin) = origin.filter(|_| !is_allowed) {
        return forbid("Origin", origin.to_str().unwrap_or("?"), "allow_origins").into();
    }
    let mut response = response::empty(StatusCode::NO_CONTENT);
    let headers = response.headers_mut();
    headers.insert(
        header::ACCESS_CONTROL_ALLOW_METHODS,
        HeaderValue::from_static("POST, GET, DELETE"),
    );
    headers.insert(header::ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("600"));
    // The names of mirrored arguments vary, so whatever is asked for is allowed.
    let asked = parts.headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS);
    headers.extend(asked.map(|asked| (header::ACCESS_CONTROL_ALLOW_HEADERS, asked.clone())));
    response
}

pub(crate) fn share_with(origin: Option<HeaderValue>, response: &mut Response) {
    let Some(origin) = origin else { return };
    let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate, retry-after");
    response.headers_mut().extend([
        (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin),
        (header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed),
        (header::VARY, HeaderValue::from_static("origin")),
    ]);
}
