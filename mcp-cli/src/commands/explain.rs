//! `explain`.

use std::time::Duration;

use mcplane::{
    Caller,
    host::{Config, Decision, Explanation, Host},
};
use serde_json::json;

use super::servers;
use crate::{
    args::{Explain, Options},
    failure::{Failure, Result},
    output,
    values::{Given, NamedParams},
};

fn caller(explain: &Explain, config: &Config) -> Result<Caller> {
    let subject = explain.caller.as_deref().unwrap_or_default();
    let claims = explain.claims.as_deref().map(serde_json::from_str).transpose();
    let claims =
        claims.map_err(|error| Failure::usage(format!("--claims takes a JSON object: {error}")))?;
    let known = config.callers().find(|it| it.subject() == subject).cloned();
    if known.is_none() && explain.caller.is_some() && config.has_api_keys() {
        output::note(format!("warning: `apiKeys` has no {subject:?}"));
    }
    Ok(known
        .unwrap_or_else(|| Caller::new(subject))
        .with_scopes(&explain.scope)
        .with_claims(claims.unwrap_or_default()))
}

async fn ask(
    host: &Host,
    explain: &Explain,
    (server, name): (&str, &str),
    caller: Caller,
) -> Result<Explanation> {
    let catalog = host.catalog();
    catalog.server(server).and_then(|it| it.error()).map_or(Ok(()), Err)?;
    let tool = catalog.tools().iter().find(|it| it.server == server && it.tool().name == name);
    let schema = match tool {
        _ if explain.prompt => json!({ "additionalProperties": { "type": "string" } }),
        tool => tool.map_or(json!({}), |it| json!(it.tool().input_schema)),
    };
    let arguments = Given::read(&explain.arguments).await?.typed_by(&schema)?;
    if explain.resource {
        let params = json!({ "uri": name });
        return Ok(host.explain(server, "resources/read", params, Some(caller)).await?);
    }
    let method = if explain.prompt { "prompts/get" } else { "tools/call" };
    Ok(host.explain(server, method, NamedParams { name, arguments }, Some(caller)).await?)
}

/// A call that would be refused is a finding.
pub async fn run(options: &Options, explain: Explain) -> Result {
    let project = options.project().await?;
    let names = explain
        .server
        .as_deref()
        .map(|server| (server, &*explain.name))
        .or_else(|| explain.name.split_once('/').filter(|(server, _)| !server.ends_with(':')));
    let names = names.ok_or_else(|| {
        Failure::usage("write the name as SERVER/TOOL or SERVER/URI, or give --server")
    })?;
    let is_tool = !explain.prompt && !explain.resource;
    let renamed =
        project.server(names.0)?.renamed_tool(names.1).filter(|_| is_tool).map(str::to_owned);
    let names = (names.0, renamed.as_deref().unwrap_or(names.1));
    let caller = caller(&explain, &project.config)?;
    // A pinned server need not run for this.
    let host = options.host(project).only(names.0).lazy(Duration::MAX).start().await?;
    servers::warn(&host.catalog());
    let outcome = ask(&host, &explain, names, caller).await;
    host.close().await;
    let explanation = outcome?;
    let Explanation { decision, rule, reason, .. } = &explanation;
    if explain.json {
        output::json(
            &json!({ "decision": decision.to_string(), "rule": rule.as_ref().map(ToString::to_string), "reason": reason }),
        )?
    } else {
        output::line(&explanation)?
    }
    if *decision == Decision::Deny { Err(Failure::found("")) } else { Ok(()) }
}
