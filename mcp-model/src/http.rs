//! A model behind one of the APIs.
//!
//! If the provider answers with status 429 or 5xx, or says that it is overloaded, `HttpModel` tries again up
//! to three times, and waits as long as `Retry-After` says. It gives up if that wait is over a minute, or if
//! it has already shown some of the reply. If the response has the header `x-should-retry`, that header
//! decides instead of the status.

use std::{
    collections::HashSet,
    fmt,
    str::FromStr,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use mcplane_core::{
    json::{one_line, quote},
    sse,
    types::JsonObject,
};
use mcplane_runtime::task::BoxFuture;
use mcplane_support::{
    ConfigError,
    secrets::{Secrets, is_secret_name},
};
use mcplane_web::Network;
use reqwest::{
    Response, Url,
    header::{HeaderMap, HeaderName, HeaderValue},
};
use serde_json::{Value, json};

use super::{
    Api, Delta, Dialect, Model, ModelError, Reply, Request, Translation,
    concessions::{Concessions, TOKEN_LIMITS},
    environment::Environment,
    reading,
};

const LARGEST_RESPONSE: usize = 64 << 20;
/// How long a model may think without a byte.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
/// A longer `Retry-After` is the caller's to wait for.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often one request is changed to meet a refusal, and sent again.
const MOST_CONCESSIONS: usize = 8;

/// A model that is reached over HTTP.
///
/// It parses from `PROVIDER:NAME`, where the provider is `anthropic`, `openai` (Responses),
/// `openai-chat` or `ollama`. The address, the key and further headers then come from the
/// environment variables that the provider's own SDK reads, such as `ANTHROPIC_BASE_URL` and
/// `ANTHROPIC_API_KEY`.
///
/// ```no_run
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::host::model::{HttpModel, Message, Model, Request};
///
/// let model = "ollama:qwen3".parse::<HttpModel>()?.max_tokens(200);
/// let request = Request::new([Message::user("Name a prime number.")]);
/// let reply = model.complete(&request, &|_delta| {}).await?;
/// println!("{}", reply.text);
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use]
pub struct HttpModel {
    api: Api,
    name: String,
    base_url: String,
    key: Option<String>,
    headers: Vec<(String, String)>,
    /// A header that the program sets replaces the one of these that has its name.
    environment_headers: Vec<(String, String)>,
    max_tokens: Option<u32>,
    max_tools: Option<usize>,
    /// What this model has refused before. Clones share it until one is set up differently.
    learned: Arc<Mutex<Concessions>>,
    streams: bool,
    defers_tools: bool,
    dialect: Dialect,
    retries: u32,
    options: JsonObject,
    network: Network,
    client: OnceLock<reqwest::Client>,
}

fn busy(error: reqwest::Error) -> ModelError {
    ModelError::Busy { message: mcplane_web::cause(error), retry_after: None }
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = |name| headers.get(name)?.to_str().ok();
    let number =
        |name, unit: f64| Duration::try_from_secs_f64(text(name)?.parse::<f64>().ok()? * unit).ok();
    let date = || {
        Some(
            httpdate::parse_http_date(text("retry-after")?)
                .ok()?
                .duration_since(SystemTime::now())
                .unwrap_or_default(),
        )
    };
    number("retry-after-ms", 0.001).or_else(|| number("retry-after", 1.0)).or_else(date)
}

/// Why one attempt gave no reply.
struct Failure {
    error: ModelError,
    /// Whether the provider has said that the same request would fail again.
    is_final: bool,
}

impl From<ModelError> for Failure {
    fn from(error: ModelError) -> Self {
        Self { error, is_final: false }
    }
}

async fn refusal(response: Response) -> Failure {
    let (status, retry_after) = (response.status().as_u16(), retry_after(response.headers()));
    let advice = response.headers().get("x-should-retry");
    let should_retry = advice.and_then(|it| it.to_str().ok()?.parse::<bool>().ok());
    let body = mcplane_web::body(response, 64 << 10).await.unwrap_or_default();
    let parsed = mcplane_core::json::parse::<Value>(&body).unwrap_or_default();
    // Gemini wraps its error in a list.
    let error = &parsed.get(0).unwrap_or(&parsed)["error"];
    let said =
        reading::error_message(error).unwrap_or_else(|| String::from_utf8_lossy(&body).into());
    let message = format!("HTTP status {status}: {:.1000}", said.trim());
    // Waiting does not pay a bill.
    let may_pass =
        matches!(status, 408 | 409 | 429 | 500..) && error["code"] != "insufficient_quota";
    let error = if may_pass || should_retry == Some(true) {
        ModelError::Busy { message, retry_after }
    } else {
        ModelError::Failed(message)
    };
    Failure { error, is_final: should_retry == Some(false) }
}

impl HttpModel {
    /// The model `name` at the API's own provider.
    pub fn new(api: Api, name: impl Into<String>) -> Self {
        let base_url = if api == Api::Anthropic {
            "https://api.anthropic.com"
        } else {
            "https://api.openai.com"
        }
        .to_owned();
        let (key, headers, learned, options, network, client) = Default::default();
        Self {
            api,
            name: name.into(),
            base_url,
            key,
            headers,
            environment_headers: Vec::new(),
            max_tokens: None,
            max_tools: None,
            learned,
            streams: true,
            defers_tools: false,
            dialect: Dialect::Plain,
            retries: 3,
            options,
            network,
            client,
        }
    }

    /// Talks to another server, such as `http://127.0.0.1:8080`. `/v1` at its end is optional.
    pub fn base_url(self, url: impl Into<String>) -> Self {
        Self { base_url: url.into(), client: OnceLock::new(), learned: Arc::default(), ..self }
    }

    /// Sets the API key, in place of a key or token from the environment.
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.environment_headers.retain(|(name, _)| {
            !name.eq_ignore_ascii_case("authorization") && !name.eq_ignore_ascii_case("x-api-key")
        });
        Self { key: Some(key.into()), ..self }
    }

    /// Sends a header with every request, such as `anthropic-beta` or a gateway's credential. It
    /// replaces a header of that name which would be sent otherwise.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// The most tokens in a reply. A request may ask for fewer. Default: 8,192 at Anthropic, which
    /// needs a number, and the model's own limit elsewhere.
    pub fn max_tokens(self, tokens: u32) -> Self {
        Self { max_tokens: Some(tokens), ..self }
    }

    /// The most tools in a request, for a server whose limit is not that of the API's own provider.
    pub fn max_tools(self, tools: usize) -> Self {
        Self { max_tools: Some(tools), ..self }
    }

    /// Says that this model has its provider's tool search, which not every model has. An agent that
    /// searches then uses that in place of its own. It has no effect with OpenAI's chat API.
    pub fn defer_tools(self) -> Self {
        Self { defers_tools: self.api != Api::OpenAiChat, ..self }
    }

    /// Asks for each reply in one piece.
    pub fn without_streaming(self) -> Self {
        Self { streams: false, ..self }
    }

    /// Writes schemas in `dialect`. With [`Dialect::Gemini`] and [`Api::OpenAiChat`], Gemini's rules
    /// for names, counts and files hold too. Default: [`Dialect::Plain`].
    pub fn dialect(self, dialect: Dialect) -> Self {
        Self { dialect, learned: Arc::default(), ..self }
    }

    /// Has the provider enforce the schemas that it can.
    pub fn strict(self) -> Self {
        let dialect = self.api.strict_dialect();
        self.dialect(dialect)
    }

    /// How often a busy model is asked again, unless a part of its reply has been shown. Default: 3.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Sets a member of every request's body in the API's own terms, such as `temperature` or
    /// `thinking`. Null takes one out.
    pub fn option(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.insert(name.into(), value.into());
        Self { learned: Arc::default(), ..self }
    }

    /// Trusts the certificate authorities in a PEM file's contents, beside those of the system.
    pub fn trust(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.network.authorities.push(pem.into());
        Self { client: OnceLock::new(), ..self }
    }

    fn url(&self) -> Result<Url, String> {
        let url =
            Url::parse(&self.base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or("the base URL must be like https://host or http://host:port/v1")?;
        let base = url.path().trim_end_matches('/');
        // Anthropic's SDKs put `/v1` after the base, and OpenAI's have it in the base.
        let version = if base.is_empty() || (self.api == Api::Anthropic && !base.ends_with("/v1")) {
            "/v1"
        } else {
            ""
        };
        let endpoint = match self.api {
            Api::Anthropic => "messages",
            Api::OpenAiResponses => "responses",
            Api::OpenAiChat => "chat/completions",
        };
        url.set_path(&format!("{base}{version}/{endpoint}"));
        Ok(url)
    }

    /// The member that limits a reply. OpenAI's newer models refuse `max_tokens`, but Ollama and
    /// others silently ignore its successor, so the older name is tried first away from OpenAI.
    fn token_limit(&self, concessions: &Concessions) -> &'static str {
        let is_openai = || {
            self.url().is_ok_and(|url| url.domain().is_some_and(|it| it.ends_with(".openai.com")))
        };
        let is_set = self.options.get("max_completion_tokens").is_some_and(|it| !it.is_null());
        match self.api {
            Api::OpenAiResponses => "max_output_tokens",
            Api::OpenAiChat if concessions.wants_completion_tokens || is_set || is_openai() => {
                "max_completion_tokens"
            }
            Api::Anthropic | Api::OpenAiChat => "max_tokens",
        }
    }

    /// The translation of `request`, with this model's settings in its body.
    fn translate(&self, request: &Request, concessions: &Concessions) -> Translation {
        let mut translation =
            Translation::new(self.api, &self.name, request, self.dialect, concessions);
        let Value::Object(body) = &mut translation.body else { return translation };
        if self.streams {
            body.insert("stream".into(), json!(true));
        }
        if self.streams
            && self.api == Api::OpenAiChat
            && !concessions.dropped.contains("stream_options")
        {
            body.insert("stream_options".into(), json!({ "include_usage": true }));
        }
        let given = [request.max_tokens, self.max_tokens].into_iter().flatten().map(u64::from);
        // The Responses API takes no lower limit.
        let least = if self.api == Api::OpenAiResponses { 16 } else { 1 };
        let most = given.chain(concessions.most_tokens).min().map(|it| it.max(least));
        if let Some(most) = most {
            body.retain(|member, _| !TOKEN_LIMITS.contains(&member.as_str()));
            body.insert(self.token_limit(concessions).into(), json!(most));
        }
        body.extend(self.options.clone());
        body.retain(|_, value| !value.is_null());
        if let Some(most) = most.filter(|_| request.max_tokens.is_some()) {
            // No option lets a reply be longer than its request allows.
            for (_, limit) in body.iter_mut().filter(|(it, _)| TOKEN_LIMITS.contains(&it.as_str()))
            {
                *limit = json!(limit.as_u64().map_or(most, |it| it.min(most)));
            }
            // Anthropic refuses a budget for thinking that leaves no room for the answer.
            if body.get("thinking").and_then(|it| it["budget_tokens"].as_u64()) >= Some(most) {
                body.shift_remove("thinking");
            }
        }
        translation
    }

    fn headers(&self) -> Result<HeaderMap, String> {
        let mut all = vec![("content-type", "application/json".to_owned())];
        let key = self.key.as_deref().map(str::trim);
        if self.api == Api::Anthropic {
            all.push(("anthropic-version", "2023-06-01".into()));
            all.extend(key.map(|key| ("x-api-key", key.to_owned())));
        } else {
            all.extend(key.map(|key| ("authorization", format!("Bearer {key}"))));
        }
        for stronger in [&self.environment_headers, &self.headers] {
            all.retain(|(name, _)| !stronger.iter().any(|(own, _)| own.eq_ignore_ascii_case(name)));
            all.extend(stronger.iter().map(|(name, value)| (&**name, value.trim().to_owned())));
        }
        let mut headers = HeaderMap::new();
        for (name, value) in all {
            // A name that is not valid may be a value in the wrong place, so it is not shown.
            let name = HeaderName::try_from(name).map_err(|_| "a header's name is not valid")?;
            let mut value = HeaderValue::try_from(value).map_err(|_| match name.as_str() {
                "x-api-key" | "authorization" => {
                    "the API key has a character that a header cannot".into()
                }
                name => format!("the header {name} has a character that a header cannot"),
            })?;
            value.set_sensitive(true);
            headers.try_append(name, value).map_err(|_| "there are too many headers")?;
        }
        Ok(headers)
    }

    /// `error` without the key, nor a header's value that could be a credential.
    fn redacted(&self, mut error: ModelError) -> ModelError {
        const SHORTEST_CREDENTIAL: usize = 8;
        let values =
            self.headers.iter().chain(&self.environment_headers).flat_map(|(name, value)| {
                let credential = value.split_whitespace().last().unwrap_or_default();
                (is_secret_name(name) || value.len() >= SHORTEST_CREDENTIAL)
                    .then_some([value, credential])
            });
        let secrets = values.flatten().chain(self.key.as_deref()).map(|it| it.trim().to_owned());
        let (ModelError::Busy { message, .. } | ModelError::Failed(message)) = &mut error;
        *message = Secrets::new(&secrets.collect::<Vec<_>>()).redact_text(message);
        error
    }

    fn post(&self, body: &Value) -> Result<reqwest::RequestBuilder, String> {
        let url = self.url()?;
        let client = match self.client.get() {
            Some(client) => client,
            None => {
                let built = self
                    .network
                    .client(&url)?
                    .read_timeout(LONGEST_SILENCE)
                    .build()
                    .map_err(mcplane_web::cause)?;
                self.client.get_or_init(|| built)
            }
        };
        Ok(client.post(url).headers(self.headers()?).body(body.to_string()))
    }

    async fn attempt(
        &self,
        body: &Value,
        on_delta: &(dyn Fn(Delta<'_>) + Sync),
    ) -> Result<Reply, Failure> {
        let mut response =
            self.post(body).map_err(ModelError::Failed)?.send().await.map_err(busy)?;
        if !response.status().is_success() {
            return Err(refusal(response).await);
        }
        let too_large = || {
            ModelError::Failed(format!("its answer exceeds the limit of {LARGEST_RESPONSE} bytes"))
        };
        if !mcplane_web::is_events(&response) {
            let body = Some(mcplane_web::body(response, LARGEST_RESPONSE).await.map_err(busy)?)
                .filter(|it| it.len() <= LARGEST_RESPONSE);
            let reply = self.api.reply(
                &mcplane_core::json::parse(body.ok_or_else(too_large)?)
                    .map_err(|_| reading::unreadable("JSON"))?,
            )?;
            if !reply.text.is_empty() {
                on_delta(Delta::Text(&reply.text));
            }
            return Ok(reply);
        }
        let (mut reader, mut stream, mut room) =
            (sse::Reader::new(LARGEST_RESPONSE), self.api.stream(), LARGEST_RESPONSE);
        while let Some(chunk) = response.chunk().await.map_err(busy)? {
            room = room.checked_sub(chunk.len()).ok_or_else(too_large)?;
            for event in reader.feed(&chunk).map_err(|_| too_large())? {
                stream.push(&String::from_utf8_lossy(&event.data), on_delta)?;
            }
        }
        Ok(stream.finish()?)
    }

    /// Sends `body`, and sends it again while the model is busy and has shown nothing.
    async fn send_with_retries(
        &self,
        body: &Value,
        on_delta: &(dyn Fn(Delta<'_>) + Sync),
        has_spoken: &AtomicBool,
    ) -> Result<Reply, ModelError> {
        let on_delta = |delta: Delta<'_>| (has_spoken.store(true, Relaxed), on_delta(delta)).1;
        let mut tries = 0;
        loop {
            let (error, is_final) = match self.attempt(body, &on_delta).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => (self.redacted(failure.error), failure.is_final),
            };
            let ModelError::Busy { retry_after, .. } = error else { return Err(error) };
            let pause = retry_after.unwrap_or(Duration::from_millis(500 << tries.min(6)));
            if is_final
                || tries >= self.retries
                || pause > LONGEST_PAUSE
                || has_spoken.load(Relaxed)
            {
                return Err(error);
            }
            tracing::debug!(%error, ?pause, "the model will be asked again");
            tokio::time::sleep(pause).await;
            tries += 1;
        }
    }
}

impl Model for HttpModel {
    fn defers_tools(&self) -> bool {
        self.defers_tools
    }

    fn complete<'a>(
        &'a self,
        request: &'a Request,
        on_delta: &'a (dyn Fn(Delta<'_>) + Sync),
    ) -> BoxFuture<'a, Result<Reply, ModelError>> {
        Box::pin(async move {
            let learned = || self.learned.lock().unwrap_or_else(PoisonError::into_inner);
            let (mut concessions, has_spoken) = (learned().clone(), AtomicBool::new(false));
            let (mut warned, mut refusals) = (HashSet::new(), 0);
            loop {
                let mut settings = concessions.clone();
                settings.most_tools = settings.most_tools.into_iter().chain(self.max_tools).min();
                let translation = self.translate(request, &settings);
                let news = translation.warnings.iter().filter(|it| warned.insert(it.to_string()));
                for warning in news {
                    on_delta(Delta::Warning(warning));
                }
                let (body, tools) = (&translation.body, &translation.tools);
                match self.send_with_retries(body, on_delta, &has_spoken).await {
                    Ok(reply) => {
                        // Only a reply shows that the refusals were understood.
                        learned().remember(concessions);
                        return Ok(translation.restore(reply));
                    }
                    Err(ModelError::Failed(message))
                        if refusals < MOST_CONCESSIONS
                            && !has_spoken.load(Relaxed)
                            && concessions.concede(&message, body, tools, &self.options) =>
                    {
                        tracing::debug!(refusal = %one_line(&message), "the request will be changed");
                        refusals += 1;
                    }
                    Err(error) => return Err(error),
                }
            }
        })
    }
}

impl FromStr for HttpModel {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let (model, environment) = match text.split_once(':').filter(|(_, name)| !name.is_empty()) {
            Some(("anthropic", name)) => {
                (Self::new(Api::Anthropic, name), Environment::anthropic())
            }
            Some(("openai" | "openai-responses", name)) => {
                (Self::new(Api::OpenAiResponses, name), Environment::openai())
            }
            Some(("openai-chat", name)) => {
                (Self::new(Api::OpenAiChat, name), Environment::openai())
            }
            Some(("ollama", name)) => {
                (Self::new(Api::OpenAiChat, name).max_tools(usize::MAX), Environment::ollama())
            }
            _ => {
                return Err(ConfigError::new(format!(
                    "write the model {} as PROVIDER:NAME; the providers are anthropic, openai, openai-chat and ollama",
                    quote(text)
                )));
            }
        };
        let Environment { base_url, key, headers } = environment;
        let base_url = base_url.unwrap_or(model.base_url);
        Ok(Self { base_url, key, environment_headers: headers, ..model })
    }
}

impl fmt::Debug for HttpModel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpModel")
            .field("api", &self.api)
            .field("name", &self.name)
            .finish_non_exhaustive()
    }
}
