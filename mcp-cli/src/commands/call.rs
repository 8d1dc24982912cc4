//! `call`.

use mcplane::{
    host::{HostError, Kind},
    protocol::CallToolResult,
};
use mcplane_core::json;
use serde_json::{json, value::RawValue};

use crate::{
    args::{Call, Options},
    failure::{Failure, Result},
    output,
    person::Person,
    progress,
    session::{Session, decode},
    values::{Given, NamedParams},
};

async fn send(session: &Session<'_>, call: &Call, given: &Given) -> Result<Box<RawValue>> {
    let (tools, _) = session.tools().await?;
    let unknown = || Failure::unknown("tool", &call.tool, tools.iter().map(|tool| &*tool.name));
    let name = session.chosen.server.renamed_tool(&call.tool).unwrap_or(&call.tool);
    let listed = tools.iter().find(|tool| tool.name == name);
    let schema = listed.map_or(json!({}), |tool| json!(tool.input_schema));
    let arguments = given.typed_by(&schema)?;
    match session.request("tools/call", NamedParams { name, arguments }).await {
        Err(HostError::Unknown(_)) => Err(unknown()),
        Err(HostError::Client(error))
            if listed.is_none() && Failure::from(error.clone()).status == 1 =>
        {
            Err(unknown())
        }
        // It is the result that the server would have given.
        Err(HostError::InvalidArguments(problems)) => {
            serde_json::value::to_raw_value(&CallToolResult::error(problems))
                .map_err(Failure::usage)
        }
        outcome => outcome.map_err(|error| session.refusal(Kind::Tool, &call.tool, error)),
    }
}

pub async fn run(options: &Options, call: Call) -> Result {
    let given = Given::read(&call.arguments).await?;
    let calling = async |session: &Session<'_>| {
        let received = send(session, &call, &given).await?;
        progress::clear();
        let member = |name| json::member(received.get(), name);
        if call.inspect.json {
            output::raw_json(received.get())?;
            return if member("isError") == Some("true") {
                Err(Failure::found(""))
            } else {
                Ok(())
            };
        }
        let mut result: CallToolResult = decode(&received)?;
        for remark in result.content.extract_if(.., |it| it.is_remark()) {
            output::note(output::describe(&remark));
        }
        let mut blocks: Vec<_> = result.content.iter().map(output::describe).collect();
        blocks.extend(
            member("structuredContent").filter(|_| result.content.is_empty()).map(output::indented),
        );
        if result.failed() {
            return Err(Failure::found(format!("the tool failed: {}", blocks.join("\n"))));
        }
        Ok(blocks.iter().try_for_each(|block| output::data_line(block))?)
    };
    options.session(&call.inspect.target, Person { confirms: call.yes }, calling).await
}
