//! `check`.

mod report;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures_util::{StreamExt, stream};
use mcplane::{
    Revision,
    client::{Client, Direction},
    host::ServerConfig,
    skills::ClientExt,
};
use mcplane_core::wire;
use mcplane_host::{Code, Problem, Severity};
use mcplane_support::secrets::redact;
use serde_json::{Value, json};

use self::report::Report;
use crate::{
    args::{Check, Options},
    failure::{Failure, Result},
    output::{self, Tone},
    person::Person,
    project,
    target::ChosenServer,
};

/// How many servers are checked at a time.
const AT_ONCE: usize = 8;

/// Opens a connection in each revision that is not settled yet.
async fn revisions(chosen: &ChosenServer, found: Revision) -> Vec<&'static str> {
    let mut spoken = Vec::new();
    for &revision in Revision::ALL.iter().filter(|it| wire::has_handshake(**it) || **it == found) {
        let client =
            chosen.client.clone().revision(revision).connect_timeout(Duration::from_secs(15));
        if revision == found
            || chosen
                .with(client, async |client| Ok(client.revision()))
                .await
                .is_ok_and(|it| it == revision)
        {
            spoken.push(revision.as_str());
        }
    }
    spoken
}

impl Check {
    fn wants(&self, problem: &Problem) -> bool {
        let is_chosen = |provider: &&str| self.provider.iter().any(|it| it == provider);
        !self.ignore.iter().any(|it| it == problem.code.name())
            && (self.provider.is_empty()
                || problem.providers.is_empty()
                || problem.providers.iter().any(is_chosen))
    }

    /// Counts the findings, and fails if one is grave enough.
    fn verdict<'a>(&self, reports: impl Iterator<Item = &'a Report>) -> Result {
        let found =
            Vec::from_iter(reports.flat_map(|it| &it.problems).map(|it| it.code.severity()));
        let counts = Severity::ALL.iter().rev().filter_map(|severity| {
            let number = found.iter().filter(|it| *it == severity).count();
            (number > 0).then(|| output::count(number, severity.name()))
        });
        let counts = Vec::from_iter(counts).join(", ");
        let failing = Severity::ALL.iter().find(|it| it.name() == self.fail_on);
        if failing.is_some_and(|least| found.iter().any(|it| it >= least)) {
            return Err(Failure::found(format!("findings: {counts}")));
        }
        output::note(if found.is_empty() {
            "No findings.".into()
        } else {
            format!("Found {counts}, and nothing that fails the check.")
        });
        Ok(())
    }
}

async fn examine(chosen: &ChosenServer, check: &Check) -> Result<Report> {
    let stray = Arc::new(OnceLock::new());
    let (first, traces, secrets) = (stray.clone(), chosen.traces, chosen.server.secrets());
    let client =
        chosen.client.clone().handler(Person::default()).on_wire(move |direction, line| {
            if traces {
                project::trace(direction, line, &secrets);
            }
            if direction == Direction::Received
                && !mcplane_core::json::parse(line)
                    .is_ok_and(|it: Value| it["jsonrpc"] == "2.0" || it[0]["jsonrpc"] == "2.0")
                && mcplane_core::json::member(line, "jsonrpc").is_none()
            {
                first.get_or_init(|| {
                    let mut line = Value::from(line);
                    redact(&mut line, &secrets);
                    format!("it is not a message: {:.200}", line.to_string())
                });
            }
        });
    let inspect = async |client: &Client| {
        // A list that fails is among the findings.
        let skills = client.list_skills().await.unwrap_or_default();
        let skills: Vec<_> = skills.iter().map(|skill| skill.uri().to_owned()).collect();
        Ok((client.revision(), mcplane_host::problems(client).await?, skills))
    };
    let (found, mut problems, mut skills) = chosen.with(client, inspect).await?;
    let fix = "Write logs to standard error. Standard output is for messages alone.";
    problems.extend(
        stray
            .get()
            .map(|what| Problem::new(Code::StrayOutput, "stray output on stdout", what, fix)),
    );
    problems.retain(|it| check.wants(it));
    let texts = problems.iter_mut().flat_map(|it| {
        [&mut it.finding.place, &mut it.finding.what, &mut it.item, &mut it.pointer]
    });
    let secrets = chosen.server.secrets();
    for text in texts.chain(&mut skills) {
        for secret in secrets.iter() {
            *text = text.replace(secret, "[redacted]");
        }
    }
    Ok(Report { revisions: revisions(chosen, found).await, skills, problems })
}

/// One server's failure does not keep the others from being checked.
async fn check_all(options: &Options, check: &Check) -> Result {
    let project = options.project().await?;
    let servers = project.config.servers.iter().filter(|it| !it.is_disabled());
    let examined = async |server: &ServerConfig| {
        project.may_start(server)?;
        examine(&options.choose(server.clone()), check).await
    };
    let mut outcomes = stream::iter(servers)
        .map(async |server| (server.name(), examined(server).await))
        .buffered(AT_ONCE);
    let (mut reports, mut failures, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    while let Some((name, outcome)) = outcomes.next().await {
        let mut entry = match outcome {
            Ok(report) => {
                if !check.inspect.json {
                    let gap = if reports.is_empty() { "" } else { "\n" };
                    output::piece(gap)?;
                    output::labelled(0, (Tone::Heading, &format!("The server {name:?}")), "")?;
                    report.print(check.verbose)?;
                }
                reports.push_mut(report).json()
            }
            Err(failure) => {
                json!({ "findings": [], "error": failures.push_mut(failure.of_server(name)).message })
            }
        };
        entry["name"] = name.into();
        entries.push(entry);
    }
    if check.inspect.json {
        output::json(&json!({ "servers": entries }))?;
    }
    if !reports.is_empty() || failures.is_empty() {
        failures.extend(check.verdict(reports.iter()).err());
    }
    Failure::gravest(failures)
}

pub async fn run(options: &Options, check: Check) -> Result {
    if check.all {
        return check_all(options, &check).await;
    }
    let report = examine(&options.target(&check.inspect.target).await?, &check).await?;
    if check.inspect.json {
        output::json(&report.json())?;
    } else {
        report.print(check.verbose)?;
    }
    check.verdict([&report].into_iter())
}
