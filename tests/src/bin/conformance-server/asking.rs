//! The tools and the prompt that ask their client.

use mcplane::{
    prelude::*,
    protocol::{CreateMessageParams, ElicitParams, InputRequiredResult, JsonObject},
};
use serde_json::{Value, json};

pub fn routes() -> Router {
    routes![test_sampling, test_missing_capability, test_elicitation, test_streaming_elicitation]
        .merge(routes![test_elicitation_sep1034_defaults, test_elicitation_sep1330_enums])
        .merge(routes![by_hand, sampling, list_roots, request_state, multiple_inputs, multi_round])
        .merge(routes![tampered_state, capabilities, with_context])
}

#[derive(Debug, Form)]
pub struct Name {
    pub name: String,
}

fn object(value: Value) -> JsonObject {
    value.as_object().cloned().unwrap_or_default()
}

fn outcome<T: Serialize>(answer: Answer<T>) -> String {
    match answer {
        Answer::Accepted(content) => format!("action=accept, content={}", json!(content)),
        Answer::Declined => "action=decline".into(),
        Answer::Cancelled => "action=cancel".into(),
    }
}

/// Asks the model.
#[tool]
async fn test_sampling(ctx: Context, prompt: String) -> Result<String> {
    Ok(format!(
        "LLM response: {}",
        ctx.sample(CreateMessageParams::prompt(prompt, 100)).await?.text()
    ))
}

/// Cannot do without sampling.
#[tool]
async fn test_missing_capability(ctx: Context) -> Result<String> {
    test_sampling(ctx, "Say hello.".into()).await
}

#[derive(Form, Serialize)]
struct Account {
    /// User's response
    username: String,
    /// User's email address
    email: String,
}

/// Asks the user.
#[tool]
async fn test_elicitation(ctx: Context, message: String) -> Result<String> {
    Ok(format!("User response: {}", outcome(ctx.elicit::<Account>(message).await?)))
}

/// Asks the user, with no arguments.
#[tool]
async fn test_streaming_elicitation(ctx: Context) -> Result<String> {
    test_elicitation(ctx, "Who are you?".into()).await
}

#[derive(Form, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Active,
    Inactive,
    Pending,
}

#[derive(Form, Serialize)]
#[serde(default)]
struct Profile {
    name: String,
    age: u8,
    score: f64,
    status: Status,
    verified: bool,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            name: "John Doe".into(),
            age: 30,
            score: 95.5,
            status: Status::Active,
            verified: true,
        }
    }
}

/// Shows a form with defaults.
#[tool]
async fn test_elicitation_sep1034_defaults(ctx: Context) -> Result<String> {
    Ok(format!(
        "Elicitation completed: {}",
        outcome(ctx.elicit::<Profile>("Check your profile.").await?)
    ))
}

/// Shows every kind of choice. The derive has no reason to make the deprecated one.
#[tool]
async fn test_elicitation_sep1330_enums(ctx: Context) -> Result<String> {
    let plain = json!({ "type": "string", "enum": ["option1", "option2", "option3"] });
    let titled =
        [1, 2, 3].map(|n| json!({ "const": format!("value{n}"), "title": format!("Value {n}") }));
    let fields = json!({
        "untitledSingle": plain,
        "titledSingle": { "type": "string", "oneOf": titled },
        "legacyEnum": { "type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"] },
        "untitledMulti": { "type": "array", "items": plain },
        "titledMulti": { "type": "array", "items": { "anyOf": titled } },
    });
    let answer = ctx
        .elicit_with_schema("Choose.", object(json!({ "type": "object", "properties": fields })));
    Ok(format!("Elicitation completed: {}", outcome(answer.await?)))
}

/// Asks by hand, since its scenarios send answers without state.
#[tool(name = "test_input_required_result_elicitation")]
async fn by_hand(ctx: Context) -> Result<String> {
    if let Some(name) = Value::from(ctx.input_responses())["user_name"]["content"]["name"].as_str()
    {
        return Ok(format!("Hello, {name}!"));
    }
    let form = json!({ "type": "object", "properties": { "name": { "type": "string" } }, "required": ["name"] });
    let question = ElicitParams::new("What is your name?").requested_schema(object(form));
    Err(Error::input_required(InputRequiredResult::new().ask("user_name", question)))
}

/// Asks the model.
#[tool(name = "test_input_required_result_sampling")]
async fn sampling(ctx: Context) -> Result<String> {
    let question = CreateMessageParams::prompt("What is the capital of France?", 100);
    Ok(ctx.sample(question).key("capital_question").await?.text())
}

/// Asks for the roots.
#[tool(name = "test_input_required_result_list_roots")]
async fn list_roots(ctx: Context) -> Result<String> {
    Ok(json!(ctx.roots().key("client_roots").await?).to_string())
}

#[derive(Form)]
struct Agreement {
    ok: bool,
}

/// Gets its state back.
#[tool(name = "test_input_required_result_request_state")]
async fn request_state(ctx: Context) -> Result<String> {
    let answer = ctx.elicit::<Agreement>("Please confirm").key("confirm").await?;
    Ok(format!("state-ok: {:?}", answer.accepted().map(|it| it.ok)))
}

/// Refuses state that was altered, as every tool does.
#[tool(name = "test_input_required_result_tampered_state")]
async fn tampered_state(ctx: Context) -> Result<String> {
    request_state(ctx).await
}

/// Asks three things in one round.
#[tool(name = "test_input_required_result_multiple_inputs")]
async fn multiple_inputs(ctx: Context) -> Result<String> {
    let (name, greeting, roots) = tokio::try_join!(
        ctx.elicit::<Name>("What is your name?").key("user_name"),
        ctx.sample(CreateMessageParams::prompt("Generate a greeting", 50)).key("greeting"),
        ctx.roots().key("client_roots"),
    )?;
    Ok(format!("{} {name:?}, with {} roots", greeting.text(), roots.len()))
}

#[derive(Form)]
struct Colour {
    color: String,
}

/// Asks in two rounds.
#[tool(name = "test_input_required_result_multi_round")]
async fn multi_round(ctx: Context) -> Result<String> {
    let name = ctx.elicit::<Name>("Step 1: What is your name?").key("step1").await?;
    let colour = ctx.elicit::<Colour>("Step 2: What is your favorite color?").key("step2").await?;
    Ok(format!("{name:?} likes {:?}", colour.accepted().map(|it| it.color)))
}

/// Asks whoever the client can ask.
#[tool(name = "test_input_required_result_capabilities")]
async fn capabilities(ctx: Context) -> Result<String> {
    if ctx.request().client_capabilities().has_forms() {
        multi_round(ctx).await
    } else {
        sampling(ctx).await
    }
}

#[derive(Form)]
struct Background {
    context: String,
}

/// Asks for its context.
#[prompt(name = "test_input_required_result_prompt")]
async fn with_context(ctx: Context) -> Result<String> {
    let answer =
        ctx.elicit::<Background>("What context should the prompt use?").key("user_context").await?;
    Ok(answer.accepted().map(|it| it.context).unwrap_or_default())
}
