//! `call`.

use mcplane::{
    client::Client,
    host::{Decision, Kind},
    protocol::CallToolResult,
};
use serde_json::{Value, json};

use crate::{
    args::{Call, Options},
    failure::{Failure, Result},
    output,
    person::{self, Person},
    target::Aim,
    values,
};

/// Typing the command is approval enough, unless a rule says otherwise.
async fn check_policy(aim: &Aim, call: &Call, arguments: &Value) -> Result {
    let tool = &call.tool;
    match aim.policy.decide(aim.server.name(), tool) {
        decision if decision == Some(Decision::Deny) || aim.server.disables(tool) => {
            Err(Failure::found(format!("the policy denies {tool:?}")))
        }
        Some(Decision::Ask)
            if !call.yes && !person::agrees(&format!("Run {tool:?} with {arguments}?")).await =>
        {
            Err(Failure::found(format!(
                "the policy asks about {tool:?}, and it was not approved; --yes approves it"
            )))
        }
        _ => Ok(()),
    }
}

async fn send(aim: &Aim, client: &Client, call: &Call) -> Result<Value> {
    let tools = client.list_tools().await?;
    let unknown = || Failure::unknown("tool", &call.tool, tools.iter().map(|tool| &*tool.name));
    let schema = match tools.iter().find(|tool| tool.name == call.tool) {
        Some(tool) => json!(tool.input_schema),
        // An HTTP server does not list what takes more scopes, and says which when it is called.
        None if aim.server.source().get("url").is_some() => json!({}),
        None => return Err(unknown()),
    };
    let arguments = values::arguments(&schema, call.args.as_deref(), &call.values)?.into();
    aim.check_pin(client, Kind::Tool, &call.tool).await?;
    check_policy(aim, call, &arguments).await?;
    let request =
        client.request("tools/call", json!({ "name": call.tool, "arguments": arguments }));
    match request.on_progress(person::show_progress).await.map_err(Failure::from) {
        Err(Failure { status: 1, .. }) if schema == json!({}) => Err(unknown()),
        outcome => outcome,
    }
}

pub async fn run(options: &Options, call: Call) -> Result {
    let aim = options.target(&call.inspect.target).await?;
    let calling = async |client: &Client| {
        let received = send(&aim, client, &call).await?;
        person::clear_progress();
        if call.inspect.json {
            output::json(&received)?;
            return if received["isError"] == true { Err(Failure::found("")) } else { Ok(()) };
        }
        let result: CallToolResult = serde_json::from_value(received)
            .map_err(|error| Failure::connection(format!("the result cannot be read: {error}")))?;
        let mut blocks: Vec<_> = result.content.iter().map(output::describe).collect();
        blocks.extend(
            result
                .structured_content
                .as_ref()
                .filter(|_| result.content.is_empty())
                .map(|value| format!("{value:#}")),
        );
        if result.failed() {
            return Err(Failure::found(format!("the tool failed: {}", blocks.join("\n"))));
        }
        Ok(blocks.iter().try_for_each(output::line)?)
    };
    aim.with(aim.client.clone().handler(Person { confirms: call.yes }), calling).await
}
