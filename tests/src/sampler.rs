//! A server with a little of everything.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use mcplane::{
    ServerBuilder,
    prelude::*,
    protocol::{
        CacheHint, CreateMessageParams, Resource, ResourceContents, Role, SamplingMessage, Tool,
    },
};
use tokio::sync::{Notify, Semaphore};

/// What the handlers have done, and a gate that holds some of them up.
#[derive(Debug)]
pub struct Probe {
    pub acted: AtomicUsize,
    arrived: AtomicUsize,
    pub started: Notify,
    pub ended: Notify,
    pub gate: Semaphore,
}

impl Probe {
    pub fn new() -> Arc<Self> {
        let (acted, arrived, started, ended) = Default::default();
        Arc::new(Self { acted, arrived, started, ended, gate: Semaphore::new(0) })
    }

    pub fn actions(&self) -> usize {
        self.acted.load(SeqCst)
    }

    /// How many handlers have come to the gate.
    pub fn arrivals(&self) -> usize {
        self.arrived.load(SeqCst)
    }

    /// Waits at the gate, then acts. However it ends, it says so.
    pub async fn pass(&self) {
        struct Ending<'a>(&'a Notify);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.notify_one();
            }
        }
        let _ending = Ending(&self.ended);
        self.arrived.fetch_add(1, SeqCst);
        self.started.notify_one();
        self.gate.acquire().await.unwrap().forget();
        self.acted.fetch_add(1, SeqCst);
    }
}

/// The server, with a probe that nobody looks at.
pub fn server() -> ServerBuilder {
    with_probe(&Probe::new())
}

pub fn with_probe(probe: &Arc<Probe>) -> ServerBuilder {
    Server::builder("sampler", "1.2.3")
        .instructions("Try everything.")
        .state(probe.clone())
        .mount(routes![add, echo, sleep, boom, noisy, wait, commit_and_wait, refund, count])
        .mount(routes![media, primes, survey, hobbies, visit, summarise, delegate, folders, touch])
        .mount(routes![locate, header, released, job, required_job, asking_job, approved_job])
        .mount(routes![readme, logo, note, review])
}

/// Add two integers.
#[tool(read_only)]
async fn add(a: i64, b: i64) -> i64 {
    a.wrapping_add(b)
}

/// Return the text.
#[tool]
async fn echo(text: String) -> String {
    text
}

#[tool]
async fn sleep(ms: u64) -> &'static str {
    tokio::time::sleep(Duration::from_millis(ms)).await;
    "slept"
}

#[tool]
async fn boom(secret: Option<String>) -> String {
    secret.expect("the hidden detail")
}

/// Print, and start a child that prints and reads.
#[tool]
fn noisy() -> Result<&'static str> {
    println!("printed by a tool");
    tracing::info!("logged by a tool");
    #[cfg(unix)]
    std::process::Command::new("sh").args(["-c", "echo printed by a child; cat"]).status()?;
    #[cfg(windows)]
    std::process::Command::new("cmd")
        .args(["/c", "echo printed by a child& set /p line="])
        .status()?;
    Ok("quiet")
}

#[tool]
async fn wait(probe: &Probe) -> &'static str {
    probe.pass().await;
    "passed"
}

#[tool]
async fn commit_and_wait(ctx: Context, probe: &Probe) -> Result<&'static str> {
    let ctx = ctx.commit().await?;
    probe.pass().await;
    ctx.progress(1, 1).await;
    Ok("passed")
}

#[tool(destructive)]
async fn refund(ctx: Context, probe: &Probe, dollars: u32, note: Option<String>) -> Result<String> {
    if !ctx.confirm(format!("Refund ${dollars}{}?", note.unwrap_or_default())).await? {
        return Err(Error::tool("Declined."));
    }
    let ctx = ctx.commit().await?;
    probe.acted.fetch_add(1, SeqCst);
    Ok(ctx.idempotency_key().to_owned())
}

#[tool]
async fn count(ctx: Context, to: u32, #[serde(default)] pause_ms: u64) {
    for step in 1..=to {
        tokio::time::sleep(Duration::from_millis(pause_ms)).await;
        ctx.progress_with(step, to, format!("step {step}")).await;
        ctx.log(LogLevel::Info, format!("counted {step}")).await;
    }
}

#[tool(title = "Media", icon = "https://example.com/media.png")]
async fn media() -> Vec<Content> {
    vec![
        Content::image(b"image", "image/png"),
        Content::audio(b"audio", "audio/wav"),
        Resource::new("doc://readme", "readme").into(),
        ResourceContents::new("doc://readme").text("Read me.").into(),
    ]
}

#[tool]
async fn primes() -> Json<Vec<u32>> {
    Json(vec![2, 3, 5])
}

#[derive(Debug, Form, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Hobby {
    /// Playing chess
    Chess,
    /// Rowing a boat
    Rowing,
}

#[derive(Debug, Form)]
#[serde(rename_all = "camelCase")]
struct Survey {
    /// What to call you.
    full_name: String,
    #[schemars(range(min = 18))]
    age: Option<u8>,
    hobby: Hobby,
    #[serde(default)]
    subscribe: bool,
}

#[tool]
async fn survey(ctx: Context) -> Result<String> {
    Ok(match ctx.elicit::<Survey>("About you").await? {
        Answer::Accepted(Survey { full_name, age, hobby, subscribe }) => {
            format!("{full_name} {age:?} {hobby:?} {subscribe}")
        }
        other => format!("{other:?}"),
    })
}

#[derive(Form)]
struct Hobbies {
    all: Vec<Hobby>,
}

#[tool]
async fn hobbies(ctx: Context) -> Result<String> {
    Ok(format!("{:?}", ctx.elicit::<Hobbies>("Which?").await?.accepted().map(|form| form.all)))
}

#[tool]
async fn visit(ctx: Context) -> Result<String> {
    Ok(format!("{:?}", ctx.elicit_url("Sign in", "https://example.com/login").await?))
}

#[tool]
async fn summarise(ctx: Context) -> Result<String> {
    let blocks = [Content::text("Summarise this."), Content::audio(b"audio", "audio/wav")];
    Ok(ctx
        .sample(CreateMessageParams::new([SamplingMessage::new(Role::User, blocks)], 50))
        .await?
        .text())
}

#[tool]
async fn delegate(ctx: Context) -> Result<String> {
    Ok(ctx
        .sample(CreateMessageParams::prompt("Use a tool.", 50).tools([Tool::named("look")]))
        .await?
        .text())
}

#[tool]
async fn folders(ctx: Context) -> Result<String> {
    Ok(ctx.roots().await?.into_iter().map(|root| root.uri).collect::<Vec<_>>().join(" "))
}

#[tool]
async fn touch(ctx: Context, uri: String) {
    ctx.resource_updated(uri);
}

#[tool]
async fn locate(
    #[param(header = "Region")] region: Option<String>,
    #[param(header = "Floor")] floor: Option<i64>,
) -> String {
    format!("{region:?} {floor:?}")
}

#[tool]
async fn header(ctx: Context, name: String) -> Result<String> {
    Ok(ctx
        .request()
        .http()
        .and_then(|http| http.headers.get(name))
        .ok_or("absent")?
        .to_str()?
        .into())
}

/// Hangs up between two logs.
#[tool]
async fn released(ctx: Context, probe: &Probe) -> &'static str {
    ctx.log(LogLevel::Info, "before").await;
    ctx.release_connection().await;
    probe.pass().await;
    ctx.log(LogLevel::Info, "after").await;
    "passed"
}

#[tool(task)]
async fn job(ctx: Context, probe: &Probe, #[serde(default)] commits: bool) -> Result<&'static str> {
    if commits {
        ctx.commit().await?;
    }
    probe.pass().await;
    Ok("passed")
}

#[tool(task = "required")]
async fn required_job(ending: String) -> Result<Json<Vec<u8>>> {
    match ending.as_str() {
        "panic" => panic!("the hidden detail"),
        "protocol" => Err(mcplane::protocol::RpcError::new(4711, "Custom.").into()),
        "tool" => Err(Error::tool("Out of stock.")),
        _ => Ok(Json(vec![1])),
    }
}

#[tool(task)]
async fn asking_job(ctx: Context) -> Result<String> {
    Ok(format!("{} {}", ctx.confirm("First?").key("q").await?, ctx.confirm("Second?").await?))
}

#[tool(task, ask_first)]
async fn approved_job(ctx: Context, probe: &Probe) -> Result<&'static str> {
    if !ctx.confirm("Start?").await? {
        return Ok("declined");
    }
    ctx.commit().await?;
    probe.pass().await;
    Ok("passed")
}

/// The manual.
#[resource("doc://readme", mime = "text/markdown", cache = CacheHint::public(Duration::from_secs(60)))]
async fn readme() -> &'static str {
    "Read me."
}

#[resource("doc://logo", mime = "image/png")]
async fn logo() -> Vec<u8> {
    vec![0, 159, 146, 150]
}

#[resource("note://{hobby}/{id}")]
async fn note(hobby: Hobby, id: u32) -> Option<String> {
    (id < 100).then(|| format!("{hobby:?} {id}"))
}

/// Review a hobby.
#[prompt]
async fn review(hobby: Hobby) -> Vec<Message> {
    vec![
        Message::user(format!("Review {hobby:?}.")),
        Message::resource("doc://readme"),
        Message::assistant(Content::audio(b"audio", "audio/wav")),
    ]
}
