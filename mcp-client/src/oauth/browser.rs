//! Sends the user to an issuer, and takes the code with which their browser comes back.

use std::{collections::HashMap, net::Ipv4Addr, time::Duration};

use futures_util::{StreamExt, stream::FuturesUnordered};
use mcplane_core::json::quote;
use mcplane_web::oauth::Issuer;
use reqwest::Url;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{failure, settings::Opener};
use crate::error::Result;

const USER_TIME: Duration = Duration::from_secs(600);
/// Browsers open connections that they never use.
const REQUEST_TIME: Duration = Duration::from_secs(10);
const MOST_CONNECTIONS: usize = 16;
const LONGEST_REQUEST: u64 = 64 << 10;

/// The listener that a browser is sent back to.
pub(super) struct Callback {
    listener: TcpListener,
    pub url: String,
}

impl Callback {
    /// Listens at `url`, or on a free port.
    pub async fn open(url: Option<&str>) -> Result<Self> {
        let Some(text) = url else {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(failure)?;
            return Ok(Self {
                url: format!("http://{}/callback", listener.local_addr().map_err(failure)?),
                listener,
            });
        };
        let url = Url::parse(text)
            .ok()
            .filter(|url| url.scheme() == "http" && mcplane_web::is_loopback(url));
        let url = url.ok_or_else(|| {
            failure("`redirect_url` takes a URL like http://127.0.0.1:8123/callback")
        })?;
        let address = format!(
            "{}:{}",
            url.host_str().unwrap_or_default().replace("localhost", "127.0.0.1"),
            url.port().unwrap_or(80)
        );
        let listener = TcpListener::bind(&address)
            .await
            .map_err(|error| failure(format!("{address} cannot be listened on: {error}")))?;
        Ok(Self { listener, url: text.to_owned() })
    }

    /// Opens `url`, and waits for the code that comes with `state`.
    pub async fn code(
        &self,
        open: &Opener,
        url: Url,
        state: &str,
        issuer: &Issuer,
    ) -> Result<String> {
        let opening = async {
            open(url.into())
                .await
                .map_err(|error| failure(format!("the browser cannot be opened: {error}")))
        };
        let mut opening = std::pin::pin!(futures_util::FutureExt::fuse(opening));
        let (mut visits, mut patience) =
            (FuturesUnordered::new(), std::pin::pin!(tokio::time::sleep(USER_TIME)));
        loop {
            tokio::select! {
                biased;
                Some(visit) = visits.next() => if let Ok(Some(outcome)) = visit { return outcome },
                opened = &mut opening => opened?,
                accepted = self.listener.accept(), if visits.len() < MOST_CONNECTIONS => {
                    visits.push(timeout(REQUEST_TIME, visit(accepted.map_err(failure)?.0, state, issuer)));
                }
                () = &mut patience => return Err(failure(format!("nobody logged in within {USER_TIME:?}"))),
            }
        }
    }
}

/// Answers one request. Any without our `state` is from some other page, and decides nothing.
async fn visit(mut socket: TcpStream, state: &str, issuer: &Issuer) -> Option<Result<String>> {
    let mut lines = BufReader::new((&mut socket).take(LONGEST_REQUEST)).lines();
    let first = lines.next_line().await.ok()??;
    while !lines.next_line().await.ok()??.is_empty() {}
    let url = Url::parse("http://localhost").ok()?.join(first.split(' ').nth(1)?).ok()?;
    let query: HashMap<_, _> = url.query_pairs().into_owned().collect();
    let outcome = query.get("state").filter(|given| *given == state).map(|_| judge(&query, issuer));
    let (status, text) = match outcome {
        Some(Ok(_)) => ("200 OK", "The application has your login. You can close this page."),
        Some(Err(_)) => ("400 Bad Request", "The login failed. The application says why."),
        None => ("404 Not Found", "This is no part of the login."),
    };
    let head = "Content-Type: text/plain\r\nCache-Control: no-store\r\nConnection: close";
    let _ = socket
        .write_all(
            format!("HTTP/1.1 {status}\r\n{head}\r\nContent-Length: {}\r\n\r\n{text}", text.len())
                .as_bytes(),
        )
        .await;
    outcome
}

/// `iss` comes first: nothing else in another issuer's response may be believed or shown.
fn judge(query: &HashMap<String, String>, issuer: &Issuer) -> Result<String> {
    match query.get("iss") {
        Some(named) if *named != issuer.issuer => {
            return Err(failure(format!(
                "the login came back from the issuer {}, and not from {}",
                quote(named),
                quote(&issuer.issuer)
            )));
        }
        None if issuer.authorization_response_iss_parameter_supported == Some(true) => {
            return Err(failure("the login came back without the `iss` that its issuer promises"));
        }
        _ => {}
    }
    let words: Vec<_> = ["error", "error_description"]
        .iter()
        .filter_map(|name| Some(query.get(*name)?.as_str()))
        .collect();
    let code = query.get("code").filter(|_| words.is_empty());
    code.cloned()
        .ok_or_else(|| failure(format!("the login was refused: {}", quote(&words.join(": ")))))
}
