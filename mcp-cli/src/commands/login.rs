//! `login` and `logout`.

use mcplane::client::{
    Client, Http,
    oauth::{Credentials, MemoryTokens, OAuth, TokenStore},
};

use crate::{
    args::{Login, Options, Target},
    failure::{Failure, Result},
    output, person,
    project::tokens,
    target::ChosenServer,
};

fn endpoint(chosen: &ChosenServer) -> Result<Http> {
    chosen.server.endpoint()?.ok_or_else(|| Failure::usage("only an HTTP server has logins"))
}

/// Whether a browser that this command starts would be seen by its user.
fn has_browser() -> bool {
    let is_set = |name| std::env::var_os(name).is_some_and(|it| !it.is_empty());
    // The remote terminals of editors set `BROWSER`, and WSL opens the browser of Windows.
    ["BROWSER", "DISPLAY", "WAYLAND_DISPLAY"].into_iter().any(is_set)
        || (!is_set("SSH_CONNECTION")
            && (cfg!(any(target_os = "macos", windows)) || is_set("WSL_DISTRO_NAME")))
}

fn on_this_machine() -> OAuth {
    OAuth::browser_with(async |url| {
        output::note(format!("To log in, visit {url}"));
        // With no browser to start, the user still has the address.
        let _ = match std::env::var("BROWSER") {
            Ok(browser) => open::with_detached(&url, browser),
            Err(_) => open::that_detached(&url),
        };
        Ok(())
    })
}

/// A login by an address that is visited anywhere. `explains` says what to do if that is on another machine.
fn by_pasting(explains: bool) -> OAuth {
    let show = move |url| async move {
        output::note(format!("To log in, visit {url}"));
        if explains {
            output::note(
                "A browser on another machine ends at a page that does not load. Paste that page's address here.",
            );
        }
        Ok(())
    };
    OAuth::browser_with(show).pasted_address(async |was_wrong| {
        if was_wrong {
            output::note(
                "That is not where this login ended. The address has `code=` and `state=` in it.",
            );
        }
        person::read_or_piped("Address:").await
    })
}

/// A login, as the options describe it and this machine allows it.
fn settings(login: &Login) -> OAuth {
    let mut oauth = if login.no_browser {
        by_pasting(person::is_there())
    } else if login.device || !has_browser() {
        by_pasting(true).device_code(|it| {
            output::note(format!("To log in, visit {} and enter the code {}", it.url, it.code));
            output::note("If codes are not allowed there, log in with --no-browser.");
        })
    } else {
        on_this_machine()
    };
    if let Some(id) = &login.client_id {
        oauth = oauth.credentials(Credentials::public(id));
    }
    if let Some(url) = &login.redirect_url {
        oauth = oauth.redirect_url(url);
    }
    oauth = login.parameter.iter().fold(oauth, |oauth, (name, value)| oauth.parameter(name, value));
    if login.assume_pkce {
        oauth = oauth.assume_pkce();
    }
    if login.multi_tenant {
        oauth = oauth.multi_tenant();
    }
    oauth.scopes(&login.scope)
}

pub async fn log_in(options: &Options, login: Login) -> Result {
    let mut chosen = options.target(&login.target).await?;
    drop(endpoint(&chosen)?);
    // The login that there is stays good unless this one succeeds.
    let fresh = MemoryTokens::new();
    chosen.server =
        chosen.server.oauth(settings(&login).store(fresh.clone()).bindings_in(tokens()?));
    chosen.run(async |client: &Client| Ok(client.list_tools().await?)).await?;
    if fresh.all().await?.is_empty() {
        // A server may list its tools to anyone, and demand a login only for a call.
        endpoint(&chosen)?.log_in("mcplane").await.map_err(|error| chosen.explain(error.into()))?;
    }
    match fresh.all().await?.pop() {
        Some(login) => {
            tokens()?.put(login.clone()).await?;
            output::note(format!("Logged in to {}.", login.resource()));
        }
        None => output::note("The server asked for no login."),
    }
    Ok(())
}

pub async fn log_out(options: &Options, target: &Target) -> Result {
    let was_in = endpoint(&options.target(target).await?)?.log_out().await?;
    output::note(if was_in { "Logged out." } else { "There was no login." });
    Ok(())
}
