//! `read`, `watch` and `prompt`.

use std::path::PathBuf;

use mcplane::{
    client::Client,
    host::Kind,
    protocol::{Change, Content, Role},
};
use serde_json::{Value, json};

use crate::{
    args::{Inspect, Options},
    failure::{Failure, Result},
    output, values,
};

async fn print(client: &Client, uri: &str, json: bool) -> Result {
    if json {
        let reading = client.request::<Value>("resources/read", json!({ "uri": uri }));
        return Ok(output::json(&reading.await.map_err(Failure::of_handler)?)?);
    }
    for part in client.read_resource(uri).await.map_err(Failure::of_handler)?.contents {
        let is_blob = part.text.is_none();
        output::line(output::describe(&Content::from(part)))?;
        is_blob.then(|| output::note("`read -o FILE` saves it."));
    }
    Ok(())
}

pub async fn resource(
    options: &Options,
    uri: &str,
    file: Option<PathBuf>,
    Inspect { json, target }: Inspect,
) -> Result {
    let reading = async |client: &Client| {
        let Some(file) = file else { return print(client, uri, json).await };
        let bytes = match &client.read_resource(uri).await.map_err(Failure::of_handler)?.contents[..]
        {
            [part] => part
                .bytes()
                .ok_or_else(|| Failure::connection("the resource is neither text nor Base64"))?,
            parts => {
                return Err(Failure::found(format!(
                    "the resource has {} parts, which one file cannot hold; use --json",
                    parts.len()
                )));
            }
        };
        std::fs::write(&file, bytes)
            .map_err(|error| Failure::usage(format!("{file:?} cannot be written: {error}")))
    };
    options.target(&target).await?.run(reading).await
}

pub async fn watch(
    options: &Options,
    uri: &str,
    count: Option<usize>,
    Inspect { json, target }: Inspect,
) -> Result {
    let watching = async |client: &Client| {
        let mut changes = client.subscribe([Change::Resource(uri.into())]).await?;
        if changes.granted().is_empty() {
            return Err(Failure::found("the server does not announce changes of that resource"));
        }
        print(client, uri, json).await?;
        output::note("Watching for changes.");
        for _ in (0..count.unwrap_or(usize::MAX)).take_while(|_| !output::is_unread()) {
            changes
                .next()
                .await
                .ok_or_else(|| Failure::connection("the server ended the subscription"))??;
            output::note("It has changed.");
            print(client, uri, json).await?;
        }
        Ok(())
    };
    options.target(&target).await?.run(watching).await
}

pub async fn prompt(
    options: &Options,
    name: &str,
    pairs: &[String],
    Inspect { json, target }: Inspect,
) -> Result {
    let aim = options.target(&target).await?;
    let fetching = async |client: &Client| {
        let prompts = client.list_prompts().await?;
        let prompt = prompts.iter().find(|prompt| prompt.name == name);
        let arguments = values::prompt_arguments(
            prompt.ok_or_else(|| {
                Failure::unknown("prompt", name, prompts.iter().map(|it| &*it.name))
            })?,
            pairs,
        )?;
        aim.check_pin(client, Kind::Prompt, name).await?;
        if json {
            let getting =
                client.request("prompts/get", json!({ "name": name, "arguments": arguments }));
            return Ok(output::json(&getting.await.map_err(Failure::of_handler)?)?);
        }
        for message in
            client.get_prompt(name, arguments).await.map_err(Failure::of_handler)?.messages
        {
            let role = if message.role == Role::Assistant { "assistant" } else { "user" };
            output::line(format!("[{role}]\n{}", output::describe(&message.content)))?;
        }
        Ok(())
    };
    aim.run(fetching).await
}
