//! `lock`.

use futures_util::future::join_all;
use mcplane::{
    client::Handler,
    host::{LockFile, Review, ServerConfig},
    protocol::ClientCapabilities,
};

use crate::{
    args::{Lock, Options},
    failure::{Failure, Result},
    output, person,
};

/// Some servers list more tools for a client that can do more, and all of them are to be pinned.
struct Capable;

impl Handler for Capable {
    fn capabilities(&self) -> ClientCapabilities {
        ClientCapabilities::new().with_forms().with_urls().with_sampling_tools().with_roots()
    }
}

pub fn show(review: &Review) -> Result {
    let state = match (review.is_pinned, review.differences.is_empty()) {
        (false, _) => "is not pinned",
        (true, true) => "is as it was pinned",
        (true, false) => "differs from its pin",
    };
    output::line(format!("The server {:?} {state}.", review.server))?;
    Ok(review.differences.iter().try_for_each(output::line)?)
}

/// What the person at the terminal approves of a review that they have been shown.
pub async fn approved(review: Review) -> Option<Review> {
    let flagged = review.differences.iter().filter(|it| !it.findings.is_empty()).count();
    person::agrees(&format!("Pin {:?}?", review.server)).await.then_some(())?;
    let takes_all = flagged == 0
        || person::agrees(&format!(
            "{flagged} of its definitions show signs of poisoning. Pin those too?"
        ))
        .await;
    Some(if takes_all { review } else { review.without_flagged() })
}

async fn settle(file: &LockFile, review: Review, lock: &Lock) -> Result {
    show(&review)?;
    let (name, count) = (review.server.clone(), review.differences.len());
    let approved = match lock {
        _ if count == 0 => return Ok(()),
        Lock { check: true, .. } => {
            return Err(Failure::found(format!("{name:?} has drifted from the lock file")));
        }
        Lock { yes: true, .. } => review.without_flagged(),
        _ if !person::is_there() => {
            return Err(Failure::usage(
                "there is no terminal to ask at; --yes pins without asking",
            ));
        }
        _ => approved(review)
            .await
            .ok_or_else(|| Failure::found(format!("{name:?} was not pinned")))?,
    };
    file.pin(&approved)?;
    output::note(format!("Pinned {name:?}."));
    match count - approved.differences.len() {
        0 => Ok(()),
        left => Err(Failure::found(format!(
            "{left} definitions of {name:?} show signs of poisoning and stay withheld; only a person at a terminal can pin them"
        ))),
    }
}

pub async fn run(options: &Options, lock: Lock) -> Result {
    let project = options.project().await?;
    let file = LockFile::new(&project.lock_path);
    let (pinned, configured) = (file.servers()?, &project.config.servers);
    let servers: Vec<_> = match &lock.server {
        Some(name) => vec![project.server(name)?],
        None => configured.iter().filter(|server| !server.is_disabled()).collect(),
    };
    let review = async |server: &ServerConfig| {
        let aim = options.aim(server.clone());
        let review = aim
            .with(aim.client.clone().handler(Capable), async |client| {
                Ok(file.review(server, client).await?)
            })
            .await;
        review.map_err(|failure| Failure {
            message: format!("the server {:?}: {}", server.name(), failure.message),
            ..failure
        })
    };
    let mut failures = Vec::new();
    for review in join_all(servers.into_iter().map(review)).await {
        failures.extend(async { settle(&file, review?, &lock).await }.await.err());
    }
    for gone in pinned
        .iter()
        .filter(|name| lock.server.is_none() && configured.iter().all(|it| it.name() != *name))
    {
        output::line(format!("The server {gone:?} is pinned, and no longer configured."))?;
        match !lock.check && (lock.yes || person::agrees("Forget it?").await) {
            true => file.unpin(gone)?,
            false => failures.push(Failure::found(format!("{gone:?} is gone"))),
        }
    }
    // One server's failure has not kept the others from being looked at. The gravest decides.
    failures.sort_by_key(|failure| failure.status);
    let gravest = failures.pop();
    failures.into_iter().for_each(|failure| _ = failure.report());
    gravest.map_or(Ok(()), Err)
}
