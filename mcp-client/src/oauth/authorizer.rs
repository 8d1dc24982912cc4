//! Sends requests with a token, and gets a better one when the server refuses it.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use mcplane_runtime::task::lock;
use mcplane_web::{
    Network,
    oauth::{Fetcher, Issuer, RESOURCE_METADATA, Reach, well_known},
};
use reqwest::{
    Request, Response, StatusCode, Url,
    header::{self, HeaderValue},
};

use super::{
    Challenge, Login, OAuth, binding,
    credentials::is_same_issuer,
    discovery::{self, Realm},
    dpop::Prover,
    failure,
    grant::{Account, unstored},
    login::Tokens,
    token::TokenEndpoint,
};
use crate::{
    ClientError,
    connection::Routing,
    error::{Result, unreachable},
};

/// How often one request is sent. A refused one has not run.
const MOST_SENDS: usize = 8;
const MOST_LOGINS: usize = 3;
const PROBE_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Authorizer {
    oauth: OAuth,
    server: Url,
    network: Network,
    client_name: String,
    routing: Arc<Routing>,
    prover: Prover,
    state: Mutex<LoginState>,
    /// Holding this is the right to change the state.
    turn: tokio::sync::Mutex<()>,
}

#[derive(Clone, Default)]
struct LoginState {
    held: Option<Arc<(Account, Tokens)>>,
    /// Counts the changes of `held`.
    generation: u64,
    /// Counts failed turns, and keeps the last for those who waited behind it.
    failures: (u64, Option<ClientError>),
}

/// What has been tried for one request.
#[derive(Default)]
struct Tried {
    refreshes: usize,
    logins: usize,
    scopes: Vec<String>,
}

fn sensitive(text: &str) -> Result<HeaderValue> {
    let mut value = HeaderValue::try_from(text)
        .map_err(|_| failure("the stored token is damaged; log out, and in again"))?;
    value.set_sensitive(true);
    Ok(value)
}

impl Authorizer {
    pub fn new(
        oauth: OAuth,
        server: Url,
        network: Network,
        client_name: String,
        routing: Arc<Routing>,
    ) -> Self {
        let (prover, state, turn) = Default::default();
        Self { oauth, server, network, client_name, routing, prover, state, turn }
    }

    fn hold(&self, account: Account, tokens: Tokens) {
        let mut state = lock(&self.state);
        (state.held, state.generation) = (Some(Arc::new((account, tokens))), state.generation + 1);
    }

    /// Does `work`, unless another request has done its like since the state was `seen`.
    async fn in_turn(
        &self,
        seen: &LoginState,
        work: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let _pause = self.routing.inbox().map(|inbox| inbox.pauses.begin());
        let _turn = self.turn.lock().await;
        match lock(&self.state).clone() {
            now if now.generation != seen.generation => return Ok(()),
            LoginState { failures: (count, Some(error)), .. } if count != seen.failures.0 => {
                return Err(error);
            }
            _ => {}
        }
        work.await.inspect_err(|error| {
            let failures = &mut lock(&self.state).failures;
            *failures = (failures.0 + 1, Some(error.clone()));
        })
    }

    /// The state, with a stale token replaced if that takes nobody's help.
    async fn current(&self) -> LoginState {
        let seen = lock(&self.state).clone();
        let Some((account, old)) = seen.held.as_deref().filter(|(_, tokens)| tokens.is_stale())
        else {
            return seen;
        };
        let renewal = async {
            let new = match account.refresh(Some(old.access.clone())).await {
                Ok(None) if !account.is_interactive() => account.authorize(&old.scopes).await.ok(),
                new => new.ok().flatten(),
            };
            // If that failed, the old one serves until the server refuses it.
            self.hold(
                account.clone(),
                new.unwrap_or_else(|| Tokens { stale_at: None, ..old.clone() }),
            );
            Ok(())
        };
        let _ = self.in_turn(&seen, renewal).await;
        lock(&self.state).clone()
    }

    fn sign(&self, request: &mut Request, tokens: &Tokens) -> Result<()> {
        let key = tokens.key.as_ref().filter(|_| tokens.is_bound);
        if let Some(key) = key {
            let proof = self.prover.proof(
                key,
                request.method().as_str(),
                request.url(),
                Some(&tokens.access),
            )?;
            request.headers_mut().insert("dpop", sensitive(&proof)?);
        }
        let scheme = if key.is_some() { "DPoP" } else { "Bearer" };
        request
            .headers_mut()
            .insert(header::AUTHORIZATION, sensitive(&format!("{scheme} {}", tokens.access))?);
        Ok(())
    }

    /// Only a request that someone waits for, one that `is_attended`, opens a browser unasked.
    pub async fn send(
        &self,
        client: &reqwest::Client,
        request: Request,
        is_attended: bool,
    ) -> Result<Response> {
        let (mut tried, mut sends) = (Tried::default(), 0);
        loop {
            let (seen, mut copy) =
                (self.current().await, request.try_clone().expect("a body is bytes"));
            if let Some((_, tokens)) = seen.held.as_deref() {
                self.sign(&mut copy, tokens)?;
            }
            let response = client.execute(copy).await.map_err(unreachable)?;
            self.prover.note(response.headers());
            let challenge = Challenge::of(response.headers());
            let steps_up =
                response.status() == StatusCode::FORBIDDEN && challenge.is("insufficient_scope");
            sends += 1;
            if sends == MOST_SENDS || !(steps_up || response.status() == StatusCode::UNAUTHORIZED) {
                return Ok(response);
            }
            if !challenge.is("use_dpop_nonce") {
                let may_ask = is_attended || (steps_up && request.method() == "POST");
                let reach = Reach::of_server(&self.server, response.remote_addr());
                self.in_turn(
                    &seen,
                    Box::pin(self.recover(&seen, &challenge, reach, may_ask, &mut tried)),
                )
                .await?;
            }
        }
    }

    async fn account(
        &self,
        challenge: &Challenge,
        reach: Reach,
        seen: &LoginState,
    ) -> Result<Account> {
        reach
            .admit(&self.server)
            .map_err(|cause| failure(format!("no token is sent to this server: {cause}")))?;
        let fetcher = Fetcher::new(self.network.clone(), reach);
        let bound = binding::bound_issuers(&self.oauth, &self.server, None).await?;
        let is_preferred = |issuer: &str| {
            self.oauth.credentials.as_ref().is_some_and(|given| {
                let is_bound = bound.iter().any(|it| is_same_issuer(it, issuer));
                given.are_for(issuer) || (is_bound && !given.is_issuer_named)
            })
        };
        let realm = match (
            Realm::discover(fetcher.clone(), &self.server, challenge, is_preferred).await,
            &seen.held,
        ) {
            (Ok(realm), _) => Arc::new(realm),
            (Err(_), Some(held)) => held.0.realm.clone(),
            (Err(cause), None) if fetcher.met_outage() => {
                return Err(super::token::unreachable(cause));
            }
            (Err(cause), None) => return Err(failure(cause)),
        };
        Ok(Account {
            oauth: self.oauth.clone(),
            server: self.server.clone(),
            realm,
            network: self.network.clone(),
            client_name: self.client_name.clone(),
        })
    }

    /// Logs in without a challenge, if the server publishes resource metadata.
    pub async fn log_in(&self) -> Result<bool> {
        let reach = reach_of(&self.server, &self.network).await;
        let fetcher = Fetcher::new(self.network.clone(), reach);
        // A server that no token may be sent to has no login.
        if reach.admit(&self.server).is_err()
            || !discovery::is_protected(&fetcher, &self.server).await.map_err(failure)?
        {
            return Ok(false);
        }
        let account = self.account(&Challenge::default(), reach, &LoginState::default()).await?;
        let held = account.load().await?.tokens.map(|tokens| tokens.scopes).unwrap_or_default();
        account.authorize(&account.scopes_to_ask(held, None)).await.map(|_| true)
    }

    async fn recover(
        &self,
        seen: &LoginState,
        challenge: &Challenge,
        reach: Reach,
        may_ask: bool,
        tried: &mut Tried,
    ) -> Result<()> {
        let account = self.account(challenge, reach, seen).await?;
        let used = seen.held.as_ref().map(|held| held.1.access.clone());
        let stored = account.load().await?.tokens;
        // A refresh adds no scope, though a login by another process may have.
        let is_newer = stored.as_ref().is_some_and(|it| Some(&it.access) != used.as_ref());
        let may_help = is_newer || (!challenge.is("insufficient_scope") && tried.logins == 0);
        if may_help
            && tried.refreshes < 2
            && let Some(tokens) = account.refresh(used).await?
        {
            tried.refreshes += 1;
            self.hold(account, tokens);
            return Ok(());
        }

        let held = stored.map(|tokens| tokens.scopes).unwrap_or_default();
        let scopes = account.scopes_to_ask(held, challenge.scope.as_deref());
        let mut needed = challenge.scope.iter().flat_map(|named| named.split_whitespace());
        if self.oauth.has_fixed_scopes
            && challenge.is("insufficient_scope")
            && let Some(other) = needed.find(|needed| !scopes.iter().any(|it| it == needed))
        {
            return Err(failure(format!(
                "the server needs the scope {}, and the settings allow only {scopes:?}",
                mcplane_core::json::quote(other)
            )));
        }
        if tried.logins == MOST_LOGINS
            || (tried.logins > 0 && scopes.iter().all(|it| tried.scopes.contains(it)))
        {
            let error =
                mcplane_core::json::quote(challenge.error.as_deref().unwrap_or("unauthorized"));
            return Err(failure(format!(
                "the server refuses a new token for the scopes {scopes:?}: {error}"
            )));
        }
        if account.is_interactive() && !may_ask {
            return Err(failure("the login has expired"));
        }
        let tokens = account.authorize(&scopes).await?;
        (tried.logins, tried.scopes) = (tried.logins + 1, scopes);
        self.hold(account, tokens);
        // What the server shows depends on who asks, and with which scopes.
        self.routing.inbox().inspect(|inbox| inbox.forget_everything());
        Ok(())
    }
}

/// The reach of a server that has not answered yet. Only a connection shows whether its name leads
/// to a private network.
async fn reach_of(server: &Url, network: &Network) -> Reach {
    let peer = async {
        server.domain()?;
        let client = network.client(server).ok()?.timeout(PROBE_TIME).build().ok()?;
        client.get(well_known(server, RESOURCE_METADATA)).send().await.ok()?.remote_addr()
    };
    Reach::of_server(server, peer.await)
}

async fn revoke(oauth: &OAuth, login: &Login, fetcher: &Fetcher) -> Result<()> {
    let (Some(client), Some(tokens)) = (&login.client, &login.tokens) else { return Ok(()) };
    let issuer = &Issuer::discover_any_tenant(fetcher, login.recipient()).await.map_err(failure)?;
    let url = Issuer::needs(fetcher, &issuer.revocation_endpoint, "revocation_endpoint")
        .map_err(failure)?;
    let endpoint = TokenEndpoint { fetcher, issuer, client: &client.credentials(oauth), key: None };
    Ok(endpoint
        .submit(&url, &[("token", tokens.refresh.as_ref().unwrap_or(&tokens.access))])
        .await
        .map(drop)?)
}

/// Forgets the logins for `server`, and says whether there were any.
pub(crate) async fn log_out(oauth: &OAuth, server: &Url, network: Network) -> Result<bool> {
    let alone = oauth.store.lock().await.map_err(unstored)?;
    let mut logins = oauth.store.all().await.map_err(unstored)?;
    logins.retain(|login| discovery::covers(login.resource(), server));
    let mut revocable = Vec::new();
    for login in &logins {
        let client_id = login.client.as_ref().map(|it| &it.id);
        let uses_given = oauth.credentials.as_ref().is_some_and(|it| Some(&it.id) == client_id);
        let may_send = if uses_given { binding::bind(oauth, server, login).await } else { Ok(()) };
        match may_send {
            Ok(()) => revocable.push(login),
            Err(error) => tracing::warn!(%error, "a token is forgotten, and could not be revoked"),
        }
        binding::forget_login(oauth, login).await?;
    }
    drop(alone);
    for login in revocable {
        let fetcher = Fetcher::new(network.clone(), reach_of(server, &network).await);
        if let Err(error) = revoke(oauth, login, &fetcher).await {
            tracing::warn!(%error, "a token is forgotten, and could not be revoked");
        }
    }
    Ok(logins.iter().any(|login| login.client.is_some() || login.tokens.is_some()))
}
