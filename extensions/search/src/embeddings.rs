//! Ranks by meaning, with vectors from an endpoint that has the form of OpenAI's `/v1/embeddings`.

use std::{
    fmt,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use heck::ToSnakeCase;
use mcplane_core::{json, types::Tool};
use reqwest::Url;
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout};

use crate::words::{cut, name_of};

/// A small model takes 512 tokens, and llama.cpp refuses a text that has more.
const MOST_TEXT_BYTES: usize = 500;
const TEXTS_PER_REQUEST: usize = 32;
const MOST_RESPONSE_BYTES: usize = 16 << 20;
/// How long a search waits for vectors. Those of the tools go on being fetched after that.
/// Past the limit, the search ranks by words alone.
const PATIENCE: Duration = Duration::from_secs(10);
/// Limits one answer of the embeddings endpoint. Past the limit, the search ranks by words alone. After any
/// failure, the endpoint is not asked for 30 s.
const REQUEST_TIME: Duration = Duration::from_secs(60);
/// How long the endpoint is left alone after a failure.
const PAUSE: Duration = Duration::from_secs(30);
/// How much meaning counts. Words count for the rest, and catch the names that a model does not know.
const SHARE: f32 = 0.8;

/// What is embedded of a tool, and its vector once that has come.
#[derive(Default)]
pub(crate) struct Meaning {
    text: String,
    vector: OnceLock<Vec<f32>>,
}

impl Meaning {
    pub fn of(tool: &Tool) -> Self {
        let name = cut(name_of(tool), MOST_TEXT_BYTES).to_snake_case().replace('_', " ");
        let text = format!("{name}: {}", tool.description.as_deref().unwrap_or_default());
        Self { text: cut(&text, MOST_TEXT_BYTES).to_owned(), vector: OnceLock::new() }
    }
}

/// An endpoint that turns texts into vectors, as OpenAI, Ollama, vLLM and llama.cpp have.
///
/// It is sent every query, and the name and description of every tool.
///
/// ```
/// use mcplane::search::{Embeddings, Search};
///
/// let embeddings = Embeddings::new("http://localhost:11434/v1", "all-minilm");
/// let search = Search::new().embeddings(embeddings);
/// ```
#[must_use]
pub struct Embeddings {
    base_url: String,
    model: String,
    key: Option<String>,
    client: OnceLock<Result<(reqwest::Client, Url), String>>,
    /// Held while the vectors of tools are fetched, so that none is fetched twice.
    fetching: Arc<tokio::sync::Mutex<()>>,
    paused_until: Mutex<Option<Instant>>,
}

#[derive(Deserialize)]
struct Vectors {
    data: Vec<Vector>,
}

#[derive(Deserialize)]
struct Vector {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

/// The sums are kept apart, so that the compiler can work on eight at once.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 8];
    for (a, b) in a.chunks(8).zip(b.chunks(8)) {
        sums.iter_mut().zip(a.iter().zip(b)).for_each(|(sum, (a, b))| *sum += a * b);
    }
    sums.iter().sum()
}

impl Embeddings {
    /// The model called `model` at `base_url`, which is like `https://host/v1`.
    pub fn new(base_url: impl Into<String>, model: impl Into<String>) -> Self {
        let (key, client, fetching, paused_until) = Default::default();
        Self { base_url: base_url.into(), model: model.into(), key, client, fetching, paused_until }
    }

    /// Sends this bearer token.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    fn connect(&self) -> Result<(reqwest::Client, Url), String> {
        let url =
            Url::parse(&self.base_url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or("its URL must be like https://host/v1")?;
        let base = url.path().trim_end_matches('/').trim_end_matches("/embeddings");
        url.set_path(&format!("{}/embeddings", if base.is_empty() { "/v1" } else { base }));
        let client = mcplane_web::Network::default().client(&url)?.timeout(REQUEST_TIME).build();
        Ok((client.map_err(mcplane_web::cause)?, url))
    }

    /// A vector of length 1 for each of `texts`.
    async fn fetch(&self, texts: &[&str]) -> Result<Vec<Vec<f32>>, String> {
        let (client, url) = self.client.get_or_init(|| self.connect()).as_ref()?;
        let mut request = client.post(url.clone());
        if let Some(key) = &self.key {
            request = request.bearer_auth(key.trim());
        }
        let body = json!({ "model": self.model, "input": texts }).to_string();
        let request = request.header("content-type", "application/json").body(body);
        let response = request.send().await.map_err(mcplane_web::cause)?;
        // The body of a refusal is not shown, since some repeat the key.
        if !response.status().is_success() {
            return Err(format!("it answered with the HTTP status {}", response.status()));
        }
        let body =
            mcplane_web::body(response, MOST_RESPONSE_BYTES).await.map_err(mcplane_web::cause)?;
        let Vectors { mut data } =
            json::parse(body).map_err(|_| "its answer is not a list of embeddings")?;
        if data.len() != texts.len() {
            return Err(format!("it gave {} vectors for {} texts", data.len(), texts.len()));
        }
        data.sort_by_key(|vector| vector.index);
        let unit = |Vector { embedding, .. }| match dot(&embedding, &embedding).sqrt() {
            length if length.is_normal() => Ok(embedding.iter().map(|it| it / length).collect()),
            _ => Err("it gave a vector that has no direction".to_owned()),
        };
        data.into_iter().map(unit).collect()
    }

    fn pause(&self, cause: &str) {
        tracing::warn!(
            "tools are ranked by words alone, because the endpoint for embeddings failed: {}",
            json::one_line(cause)
        );
        *self.paused_until.lock().unwrap_or_else(PoisonError::into_inner) =
            Some(Instant::now() + PAUSE);
    }

    /// Fetches the vectors that `meanings` lack, in a task that outlasts a search which stops waiting.
    async fn fill(self: &Arc<Self>, meanings: &[Arc<Meaning>]) {
        let missing = || meanings.iter().filter(|it| it.vector.get().is_none());
        if missing().next().is_none() {
            return;
        }
        let turn = self.fetching.clone().lock_owned().await;
        let (this, missing): (_, Vec<_>) = (self.clone(), missing().cloned().collect());
        let fetching = tokio::spawn(async move {
            let _turn = turn;
            for batch in missing.chunks(TEXTS_PER_REQUEST) {
                match this.fetch(&Vec::from_iter(batch.iter().map(|it| &*it.text))).await {
                    Ok(all) => {
                        for (it, vector) in batch.iter().zip(all) {
                            let _ = it.vector.set(vector);
                        }
                    }
                    Err(cause) => return this.pause(&cause),
                }
            }
        });
        let _ = fetching.await;
    }

    /// How near each of `meanings` is to `query`. It is `None` unless every vector is there in time.
    async fn nearness(
        self: &Arc<Self>,
        meanings: &[Arc<Meaning>],
        query: &str,
    ) -> Option<Vec<f32>> {
        let (start, query) = (Instant::now(), [cut(query, MOST_TEXT_BYTES)]);
        let fetched = timeout(PATIENCE, self.fetch(&query)).await;
        let fetched =
            fetched.unwrap_or_else(|_| Err(format!("it did not answer within {PATIENCE:?}")));
        let wanted = fetched.inspect_err(|cause| self.pause(cause)).ok()?.pop()?;
        tokio::time::timeout_at(start + PATIENCE, self.fill(meanings)).await.ok()?;
        let near = |meaning: &Arc<Meaning>| match meaning.vector.get()? {
            vector if vector.len() == wanted.len() => Some(dot(vector, &wanted)),
            _ => (self.pause("its vectors have changed their length"), None).1,
        };
        meanings.iter().map(near).collect()
    }

    /// Mixes meaning into `scores`, which are from 0 to 1. It leaves them alone if it cannot.
    pub(crate) async fn blend(
        self: &Arc<Self>,
        scores: &mut [f32],
        meanings: Vec<Arc<Meaning>>,
        query: &str,
    ) {
        let paused_until = *self.paused_until.lock().unwrap_or_else(PoisonError::into_inner);
        if paused_until > Some(Instant::now()) {
            return;
        }
        let Some(nearness) = self.nearness(&meanings, query).await else { return };
        // Each model has a range of its own, so the farthest tool counts 0 and the nearest 1.
        let [low, high] = [f32::min, f32::max]
            .map(|pick| nearness.iter().copied().reduce(pick).unwrap_or_default());
        for (score, near) in scores.iter_mut().zip(nearness) {
            let near = (near - low + f32::EPSILON) / (high - low + f32::EPSILON);
            *score = SHARE * near + (1.0 - SHARE) * *score;
        }
    }
}

/// Leaves out the key and the URL, which may hold one.
impl fmt::Debug for Embeddings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Embeddings").field("model", &self.model).finish_non_exhaustive()
    }
}
