//! `chat`.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use mcplane::host::{
    Agent, Config, Event, Host,
    model::{HttpModel, Stop},
};

use super::{lock, servers};
use crate::{
    args::{Chat, Options},
    editor::Editor,
    failure::{Failure, Result},
    output,
    person::{self, Person},
    progress,
    project::Project,
    signals, trust,
    values::Given,
};

const HELP: &str = "/mcp lists the servers. /pin SERVER shows and approves its definitions. /clear forgets the conversation. /quit or Ctrl-D ends it.
@URI in a message attaches a resource. Ctrl-C stops a turn. The arrow keys and Ctrl-R bring back earlier lines. The prompts, which take KEY=VALUE, are:";

struct Conversation {
    host: Host,
    agent: Agent,
    config: Config,
}

impl Conversation {
    /// Takes one line of the user's, and stops at Ctrl-C.
    async fn take(&mut self, line: &str) -> Result {
        let work = async {
            let Some(command) = line.strip_prefix('/') else { return self.say(line).await };
            let words =
                shlex::split(command).ok_or_else(|| Failure::usage("a quotation is not closed"))?;
            self.command(
                words.first().map_or("help", String::as_str),
                words.get(1..).unwrap_or_default(),
            )
            .await
        };
        tokio::select! {
            outcome = work => outcome,
            () = signals::interrupt() => (output::note("\nStopped."), Err(Failure::interrupted())).1,
        }
    }

    async fn command(&mut self, name: &str, words: &[String]) -> Result {
        let catalog = self.host.catalog();
        let prompts = catalog.servers().iter().flat_map(|server| {
            server
                .prompts
                .iter()
                .map(move |prompt| (format!("{}__{}", server.name, prompt.name), server, prompt))
        });
        let prompts: Vec<_> = prompts.collect();
        match (name, words) {
            ("help", _) => {
                output::note(prompts.iter().fold(HELP.to_owned(), |text, (name, ..)| {
                    format!("{text}\n/{}", output::flat(name))
                }))
            }
            ("mcp", _) => servers::print(&catalog)?,
            ("clear", _) => self.agent.history_mut().clear(),
            ("pin", [server]) => {
                let review = self.host.review(server)?;
                let entry = self.config.servers.iter().find(|it| it.name() == server);
                let entry =
                    entry.ok_or_else(|| Failure::usage(format!("{server:?} is not configured")))?;
                let summary = lock::Summary::new(review, &self.config.policy, entry);
                summary.print(false)?;
                let review = summary.review;
                if !review.differences.is_empty()
                    && let Some(review) = lock::approved(review).await
                {
                    self.host.pin(&review)?;
                }
            }
            _ => {
                let found: Vec<_> = prompts
                    .iter()
                    .filter(|(full, _, prompt)| full == name || prompt.name == name)
                    .collect();
                let [(_, server, prompt)] = found[..] else {
                    let known = prompts.iter().map(|(full, ..)| full.as_str()).chain([
                        "help",
                        "mcp",
                        "pin SERVER",
                        "clear",
                        "quit",
                    ]);
                    return Err(Failure::unknown("command", name, known));
                };
                self.agent
                    .prompt(&server.name, &prompt.name, Given::of_pairs(words)?.for_prompt(prompt)?)
                    .await?;
                self.say("").await?;
            }
        }
        Ok(())
    }

    async fn say(&mut self, text: &str) -> Result {
        let uris = text
            .split_whitespace()
            .filter_map(|word| word.strip_prefix('@'))
            .filter(|uri| uri.contains(':'));
        for uri in uris.map(|uri| uri.trim_end_matches([',', '.', '?', '!'])) {
            let catalog = self.host.catalog();
            let server = catalog
                .server_of(uri)
                .ok_or_else(|| Failure::usage(format!("no server has the resource {uri:?}")))?;
            self.agent.attach(&server.name, uri).await?;
        }
        let is_mid_line = AtomicBool::new(false);
        let show = |event: Event<'_>| match event {
            Event::Text(text) if !text.is_empty() => {
                let _ = output::data(text);
                is_mid_line.store(!text.ends_with('\n'), Relaxed);
            }
            Event::Reply(_) if is_mid_line.swap(false, Relaxed) => drop(output::line("")),
            Event::Call(call) => output::note(format!(
                "Calling {:.200}",
                output::flat(&format!("{} {}", call.name, call.arguments))
            )),
            Event::Result(_, result) => output::note(format!(
                "{}: {:.200}",
                if result.failed() { "Failed" } else { "Got" },
                output::flat(&result.text())
            )),
            Event::Withheld(withheld) => {
                output::note(format!("warning: {withheld}. /pin {} shows it.", withheld.server))
            }
            Event::Warning(text) => output::note(format!("warning: {text}")),
            _ => {}
        };
        let stop = self.agent.run(text, show).await?.stop;
        let advice = if stop == Stop::MaxTokens { ". --max-tokens sets the limit." } else { "" };
        if stop != Stop::End {
            output::note(format!("The model stopped early: {stop:?}{advice}"));
        }
        Ok(())
    }

    async fn converse(&mut self) {
        output::note("/help lists the commands.");
        let mut editor = Editor::new();
        loop {
            let line = tokio::select! {
                line = editor.read() => line,
                () = signals::interrupt() => None,
            };
            match line.as_deref().map(str::trim) {
                None | Some("/quit" | "/exit") => return,
                Some("") => {}
                Some(line) => drop(self.take(line).await.map_err(Failure::report)),
            }
        }
    }
}

async fn start(options: &Options, chat: &Chat, model: &HttpModel) -> Result<(Host, Config)> {
    let project = match (&options.config, trust::find()) {
        (None, None) => {
            Project { config: Default::default(), lock_path: Some("mcplane.lock".into()) }
        }
        _ => options.project().await?,
    };
    let config = project.config.clone();
    let mut builder = chat.context.apply(options.host(project));
    if let Some(path) = &chat.audit {
        builder = builder.audit_file(path);
    }
    let builder = builder.sampling(model.clone());
    let builder = if person::is_there() { builder.user(Person::default()) } else { builder };
    Ok((progress::starting("the servers", builder.start()).await?, config))
}

pub async fn run(options: &Options, chat: Chat) -> Result {
    if chat.prompt.is_none() && !person::is_there() {
        return Err(Failure::usage("there is no terminal to chat at; -p TEXT runs one turn"));
    }
    let model = chat.configured_model()?;
    let (host, config) = tokio::select! {
        host = start(options, &chat, &model) => host?,
        () = signals::interrupt() => return Err(Failure::interrupted()),
    };
    servers::warn(&host.catalog());
    let mut conversation =
        Conversation { agent: host.agent(model).system(chat.system), host, config };
    let outcome = match &chat.prompt {
        Some(text) => conversation.take(text).await,
        None => (conversation.converse().await, Ok(())).1,
    };
    conversation.host.close().await;
    outcome
}
