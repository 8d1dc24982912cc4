//! `gateway`.
//!
//! It exports spans and metrics if an OTLP endpoint is set, or if `OTEL_TRACES_EXPORTER` or
//! `OTEL_METRICS_EXPORTER` is `otlp`.

#[cfg(unix)]
mod daemon;
mod store;
mod store_key;

use std::{path::Path, time::Duration};

use mcplane::{
    Caller, Server,
    auth::{Auth, Introspection, Jwt},
    host::{Config, Host, Policy},
    middleware::Trace,
};
use mcplane_host::{Pool, Workplace};
use tokio::sync::watch;

use crate::{
    args::{Gateway, Options},
    failure::{Failure, Result},
    output, signals, telemetry, trust,
};

const TOKEN: &str = "MCPLANE_GATEWAY_TOKEN";
/// Tells a process that `--daemon` has started what it is for.
const ROLE: &str = "MCPLANE_DAEMON_ROLE";
const STORE: &str = "MCPLANE_GATEWAY_STORE";
/// How often the gateway looks whether a file that it has refused is trusted by now.
const TRUST_LOOK: Duration = Duration::from_millis(250);

fn oauth(gateway: &Gateway, issuer: &str, address: &str) -> Auth {
    let resource = gateway.resource.clone().unwrap_or(format!("http://{address}/mcp"));
    let audiences = gateway.audience.iter();
    let auth = match &gateway.token_info {
        Some(url) => Auth::new(
            resource,
            audiences.fold(Introspection::token_info(issuer, url), Introspection::audience),
        ),
        None => {
            let jwt = audiences.fold(Jwt::new(issuer), Jwt::audience);
            let jwt = gateway.client_id.iter().fold(jwt, Jwt::client_id);
            Auth::new(resource, gateway.scope_prefix.iter().fold(jwt, Jwt::scope_prefix))
        }
    };
    auth.required_scopes(&gateway.scope)
}

fn named_store(gateway: &Gateway) -> Option<String> {
    gateway.store.clone().or_else(|| std::env::var(STORE).ok().filter(|url| !url.is_empty()))
}

/// Applies the command line to each reading of the file. The token in the environment counts as one more key.
fn adjusted(config: Config, gateway: &Gateway) -> Config {
    let mut config = if gateway.host_asks {
        config.inside_its_host(gateway.context.lists_all_tools())
    } else {
        config
    };
    for file in named_store(gateway).iter().flat_map(|url| store::files(url)) {
        config.servers = config.servers.into_iter().map(|it| it.secret_file(&file)).collect();
    }
    let token = std::env::var(TOKEN).ok().filter(|_| gateway.http.is_some());
    match token {
        Some(token) => config.api_key(token, Caller::new(TOKEN)),
        None => config,
    }
}

/// `session` is present in a daemon.
async fn start(
    options: &Options,
    gateway: &Gateway,
    is_traced: bool,
    session: Option<(&Pool, &Workplace)>,
) -> Result<(Host, Server)> {
    let mut server = Server::builder("mcplane-gateway", env!("CARGO_PKG_VERSION"))
        .allow_hosts(&gateway.allow_host)
        .ask_in_browser();
    let (pool, workplace) = session.unzip();
    let mut project = options.project_in(workplace).await?;
    let has_own_keys = project.config.has_api_keys();
    project.config = adjusted(project.config, gateway);
    let has_keys = project.config.has_api_keys();
    let (has_login, has_accounts) = (project.config.has_login(), project.config.has_accounts());
    let has_flow = project.config.has_flow();
    let mut host = options.host(project);
    if let Some(path) = &gateway.audit {
        host = host.audit_file(path);
    }
    if let Some(address) = &gateway.http {
        let has_other_door = gateway.no_auth || gateway.issuer.is_some();
        if has_other_door && (has_login || has_accounts) {
            return Err(Failure::usage(
                "with --issuer or --no-auth nobody logs in to the gateway, so the configuration cannot have `login` or `\"account\": \"person\"`",
            ));
        }
        if has_own_keys && has_other_door {
            output::note(
                "warning: with --issuer or --no-auth, the configuration's `apiKeys` are not used",
            );
        }
        if let Some(url) = named_store(gateway) {
            server = store::given(server, &url).await?;
        } else if has_login || has_flow || (has_accounts && has_keys) {
            let config = options.config.as_deref().or(trust::find());
            server = store::in_home(server, config.filter(|_| !has_login))?;
        }
        server = match &gateway.issuer {
            _ if gateway.no_auth => server.allow_anonymous(),
            Some(issuer) => server.auth(oauth(gateway, issuer, address)),
            None if has_login => server.auth(host.login()?),
            None if has_keys => server.auth(host.api_keys()?),
            None => {
                return Err(Failure::usage(format!(
                    "over HTTP the gateway lends out its servers' credentials, so it needs a bearer token in {TOKEN}, `apiKeys` or `login` in its configuration, or --issuer. --no-auth lets anyone in"
                )));
            }
        };
    }
    if is_traced {
        server = server.middleware(Trace::new());
    }
    if gateway.lazy {
        host = host.lazy(Duration::from_secs(gateway.idle));
    }
    if let Some(most) = gateway.max_connections {
        host = host.max_connections(most as usize);
    }
    if gateway.host_asks {
        host = host.policy(Policy::new().host_asks());
    }
    if gateway.pinned_only {
        host = host.pinned_only();
    }
    if let Some(pool) = pool {
        host = host.pool(pool);
    }
    Ok(gateway.context.apply(host).gateway(server).await?)
}

/// Reloads the host as its file changes. One that was only found must have been trusted as it is now.
async fn follow(host: &Host, options: &Options, gateway: &Gateway, workplace: Option<&Workplace>) {
    let path: Option<&Path> = options.config.as_deref().or(trust::find());
    // A pipe can be read only once.
    let Some(path) = path.filter(|it| it.is_file() || !it.exists()) else {
        return std::future::pending().await;
    };
    let untrusted = watch::Sender::new(None);
    let parse = |contents: &[u8]| {
        let is_trusted = options.config.is_some() || trust::is_trusted(path, contents);
        untrusted.send_replace((!is_trusted).then(|| contents.to_vec()));
        if !is_trusted {
            return Err(format!(
                "{} has changed, and is not trusted as it is now; `mcplane servers` at a terminal asks",
                path.display()
            ));
        }
        let config =
            Config::parse_in(contents, path, workplace).map_err(|error| error.to_string())?;
        Ok(adjusted(options.complete(config), gateway))
    };
    let trusted_since = async || loop {
        let contents = untrusted.subscribe().wait_for(Option::is_some).await.map(|it| it.clone());
        if contents.is_ok_and(|it| it.is_some_and(|it| trust::is_trusted(path, &it))) {
            untrusted.send_replace(None);
            return;
        }
        tokio::time::sleep(TRUST_LOOK).await;
    };
    // Following begins with a reading, so it begins anew once the user has trusted what was refused.
    loop {
        tokio::select! { _ = host.follow_config(path, &parse) => {}, () = trusted_since() => {} }
    }
}

/// What the user is told of each server that has no pin.
fn unpinned(host: &Host, gateway: &Gateway) -> Vec<String> {
    let catalog = host.catalog();
    let servers =
        catalog.servers().iter().filter(|server| !server.is_pinned && !gateway.pinned_only);
    let note = |name| {
        format!(
            "The server {name:?} is not pinned, so its tools may change unseen. `mcplane lock` pins it."
        )
    };
    servers.map(|server| note(&server.name)).collect()
}

/// Tells of each thing that comes to be withheld. It never ends.
async fn report_withheld(host: &Host) {
    let mut reported = std::collections::HashSet::new();
    host.catalog_when(|catalog| {
        catalog.withheld().iter().filter(|it| !reported.contains(*it)).for_each(output::note);
        reported = catalog.withheld().iter().cloned().collect();
        false
    })
    .await;
}

/// Whether this process only carries messages between its host and a daemon.
pub fn only_joins_daemon(gateway: &Gateway) -> bool {
    cfg!(unix) && gateway.daemon && std::env::var_os(ROLE).is_none()
}

pub fn run_as_helper() -> Option<Result> {
    cfg_select! {
        unix => daemon::detach_if_asked(),
        _ => None,
    }
}

pub async fn run(options: &Options, gateway: Gateway) -> Result {
    // Where there are no Unix sockets, each session has a gateway of its own.
    #[cfg(unix)]
    if gateway.daemon {
        return daemon::run(options, &gateway).await;
    }
    let export = telemetry::start();
    let mut stop = std::pin::pin!(signals::stop(true, true)?);
    let (host, server) = tokio::select! {
        () = &mut stop => return Err(Failure::interrupted()),
        started = start(options, &gateway, export.is_some(), None) => started?,
    };
    unpinned(&host, &gateway).into_iter().for_each(output::note);
    let serving = async {
        match &gateway.http {
            Some(address) => server.serve_http(address).await,
            None => server.serve_stdio().await,
        }
    };
    let outcome = tokio::select! {
        biased;
        () = report_withheld(&host) => Ok(()),
        () = follow(&host, options, &gateway, None) => Ok(()),
        outcome = serving => outcome,
        // Over HTTP the server drains by itself.
        () = stop, if gateway.http.is_none() => {
            tokio::select! { () = server.finish_acts() => {}, () = signals::interrupt() => {} }
            return Err(Failure::interrupted());
        }
    };
    host.close().await;
    outcome.map_err(Failure::connection)
}
