//! The settings of an API, and how they and its document become tools.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use mcplane_core::{
    json::{printable, quote},
    suggest::nearest,
    types::JsonObject,
};
use mcplane_server::source::Definition;
use mcplane_support::{
    ConfigError,
    secrets::{Secrets, is_secret_name},
};
use mcplane_web::{Network, TokenSource};
use reqwest::header::{
    AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderName, HeaderValue,
    TRANSFER_ENCODING,
};
use tokio::task::spawn_blocking;
use url::Url;

use crate::{
    document::{self, Document, items, members, text},
    endpoint::{Credentials, Endpoint, Settings, shown},
    entry,
    files::{self, Files, Home},
    login::{ClientCredentials, Login},
    names,
    operation::Operation,
    parameter::Reserved,
    routes::Route,
    schema::{MAY_OVERLAP, Schemas},
    selection::{Operations, Traits},
    servers::{Servers, web_url},
    syntax,
};

const MOST_OPERATIONS: usize = 50_000;
/// Limits the warnings about one document. Past the limit, the rest are not shown.
const MOST_WARNINGS: usize = 1000;
/// A little less than most hosts wait for a call.
const TIMEOUT: Duration = Duration::from_secs(55);
const LONGEST_WARNING: usize = 2000;
const NAMES_IN_A_WARNING: usize = 50;

pub(crate) enum Location {
    File(PathBuf),
    Url(String),
    Text(String),
}

/// The settings of an [`OpenApi`](crate::OpenApi). End with [`load`](Self::load).
#[must_use]
pub struct OpenApiBuilder {
    location: Location,
    base_url: Option<String>,
    servers: BTreeMap<String, String>,
    headers: Vec<(String, String)>,
    query: Vec<(String, String)>,
    client: Option<ClientCredentials>,
    expects_tokens: bool,
    included: Vec<Operations>,
    excluded: Vec<Operations>,
    names: BTreeMap<String, String>,
    descriptions: BTreeMap<String, String>,
    timeout: Duration,
    network: Network,
}

/// An operation that has become a tool.
pub(crate) struct Offered {
    pub definition: Definition,
    pub operation: Operation,
    /// Its place among the routes.
    pub route: usize,
    /// Those of the client's login, for this operation's scopes.
    pub tokens: Option<Arc<dyn TokenSource>>,
}

pub(crate) struct Loaded {
    pub title: String,
    pub tools: Vec<Offered>,
    pub routes: Vec<Route>,
    pub warnings: Vec<String>,
}

impl OpenApiBuilder {
    pub(crate) fn new(location: Location) -> Self {
        Self {
            location,
            base_url: None,
            servers: BTreeMap::new(),
            headers: Vec::new(),
            query: Vec::new(),
            client: None,
            expects_tokens: false,
            included: Vec::new(),
            excluded: Vec::new(),
            names: BTreeMap::new(),
            descriptions: BTreeMap::new(),
            // A client that waits for its usual minute is then told why there is no reply.
            timeout: TIMEOUT,
            network: Network::default(),
        }
    }

    /// Where the API is, in place of the document's first server. Each operation's path is added to it.
    pub fn base_url(mut self, url: impl Into<String>) -> Self {
        self.base_url = Some(url.into());
        self
    }

    /// Where the server is that some operations name as their own. `stated` is its URL in the document, or the start
    /// of that. It gets the credentials, as the base URL does.
    pub fn server(mut self, stated: impl Into<String>, url: impl Into<String>) -> Self {
        self.servers.insert(stated.into(), url.into());
        self
    }

    /// Sends a header with each request, such as `Authorization`. No argument can set it.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Adds a parameter to the query of each request, such as an API key. No argument can set it.
    pub fn query(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.query.push((name.into(), value.into()));
        self
    }

    /// Logs in to the API as a client, and sends the token with each request.
    pub fn client_credentials(mut self, credentials: ClientCredentials) -> Self {
        self.client = Some(credentials);
        self
    }

    /// Says that each call will have a token, by [`with_tokens`](crate::OpenApi::with_tokens).
    #[doc(hidden)]
    pub fn expect_tokens(self) -> Self {
        Self { expects_tokens: true, ..self }
    }

    /// Offers only these operations, and those of other calls of this method.
    pub fn include(mut self, operations: Operations) -> Self {
        self.included.push(operations);
        self
    }

    /// Leaves these operations out, even if they are included.
    pub fn exclude(mut self, operations: Operations) -> Self {
        self.excluded.push(operations);
        self
    }

    /// Gives a tool another name. `operation` is its `operationId`, or the name that it would have had.
    pub fn rename(mut self, operation: impl Into<String>, name: impl Into<String>) -> Self {
        self.names.insert(operation.into(), name.into());
        self
    }

    /// Gives a tool another description. `operation` is as for [`rename`](Self::rename).
    pub fn describe(
        mut self,
        operation: impl Into<String>,
        description: impl Into<String>,
    ) -> Self {
        self.descriptions.insert(operation.into(), description.into());
        self
    }

    /// How long a request and its whole reply may take. The default is 55 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Trusts the certificate authorities in a PEM file, beside the system's.
    pub fn trust(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.network.authorities.push(pem.into());
        self
    }

    fn has_header(&self, name: &HeaderName) -> bool {
        self.headers.iter().any(|(own, _)| own.eq_ignore_ascii_case(name.as_str()))
    }

    fn credentials(&self) -> Result<Credentials, ConfigError> {
        let has_token = self.client.is_some() || self.expects_tokens;
        let mut credentials =
            Credentials { query: self.query.clone(), has_token, ..Credentials::default() };
        for (name, value) in &self.headers {
            let header =
                HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value.trim()).ok());
            let (header, mut value) = header.ok_or_else(|| {
                ConfigError::new(format!(
                    "the header {} has a character that HTTP forbids",
                    quote(name)
                ))
            })?;
            if [CONTENT_LENGTH, CONTENT_ENCODING, TRANSFER_ENCODING].contains(&header) {
                let cause = "cannot be configured, since it depends on each request's body";
                return Err(ConfigError::new(format!("the header {} {cause}", quote(name))));
            }
            value.set_sensitive(true);
            credentials.headers.insert(header, value);
        }
        if has_token && credentials.headers.contains_key(AUTHORIZATION) {
            let cause = "an API takes only one of a login and a header `Authorization`";
            return Err(ConfigError::new(cause));
        }
        Ok(credentials)
    }

    /// The values of the headers and query parameters whose names `count`, and the passwords in `urls`.
    fn secrets(&self, urls: &[&Url], counts: fn(&str) -> bool) -> Secrets {
        let urls = || urls.iter().copied();
        let in_urls = urls().flat_map(|url| url.query_pairs().into_owned());
        let settings = self.headers.iter().chain(&self.query).cloned().chain(in_urls);
        let values: Vec<_> =
            settings.filter(|(name, _)| counts(&name.to_lowercase())).map(|(_, it)| it).collect();
        let words = values.iter().flat_map(|value| value.split(';')).map(str::trim);
        let tokens = words.map(|word| word.split_once(' ').map_or(word, |(_, token)| token));
        // Anything shorter would be found in innocent words.
        let all = tokens
            .chain(urls().filter_map(Url::password))
            .chain(self.client.iter().map(|it| &*it.secret))
            .filter(|it| it.len() >= 6);
        Secrets::new(&all.map(str::to_owned).collect::<Vec<_>>())
    }

    pub(crate) async fn read(mut self) -> Result<Loaded, ConfigError> {
        let url = |what: &str, text: &str| {
            web_url(text, None).ok_or_else(|| {
                ConfigError::new(format!(
                    "{what} must begin with https:// or http://, and be a whole URL"
                ))
            })
        };
        let base = self.base_url.as_deref().map(|it| url("the base URL", it)).transpose()?;
        let mut home = match &self.location {
            Location::Url(text) => Some(url("the URL of an OpenAPI document", text)?),
            _ => None,
        };
        let mut others = Vec::new();
        for (stated, own) in &self.servers {
            others.push((stated.clone(), url(&format!("the address of {}", quote(stated)), own)?));
        }
        let urls = &Vec::from_iter(base.iter().chain(&home).chain(others.iter().map(|it| &it.1)));
        let settings = Arc::new(Settings {
            network: self.network.clone(),
            timeout: self.timeout,
            secrets: self
                .secrets(urls, |name| !["accept", "content-type", "user-agent"].contains(&name)),
            keys: self.secrets(urls, |name| is_secret_name(name) || name.ends_with("key")),
        });
        let credentials = Arc::new(self.credentials()?);

        let (mut name, mut bytes, mut place) =
            (PathBuf::from("the document"), Vec::new(), Home::Nowhere);
        if let Some(url) = &mut home {
            name = shown(url).into();
            let is_of_api = base.as_ref().is_none_or(|base| base.origin() == url.origin());
            let credentials = if is_of_api { credentials.clone() } else { Arc::default() };
            let mut endpoint = Endpoint::new(url.clone(), credentials, settings.clone());
            (*url, bytes) = endpoint.fetch(url.clone()).await.map_err(|cause| {
                ConfigError::at(&name, None, format!("it cannot be fetched: {cause}"))
            })?;
            endpoint.base = url.clone();
            place = Home::Web(endpoint);
        }
        let mut file = None;
        match &mut self.location {
            Location::File(path) => {
                (name, place, file) = (path.clone(), Home::File(path.clone()), Some(path.clone()));
            }
            Location::Text(text) => bytes = std::mem::take(text).into_bytes(),
            Location::Url(_) => {}
        }
        let own_name = name.clone();
        let main = in_background(move || {
            let unread =
                |error| ConfigError::at(&own_name, None, format!("it cannot be read: {error}"));
            let bytes = file.map_or(Ok(bytes), |it| files::read_file(&it)).map_err(unread)?;
            syntax::main_tree(bytes, &own_name)
        });
        let files = Files::read(main.await?, place, &name).await?;

        in_background(move || {
            let document = Document::new(&files);
            let servers = Servers::new(&document, base, others, home, credentials, settings);
            let loaded = servers.and_then(|servers| self.convert(&document, servers));
            let mut loaded = loaded.map_err(|cause| ConfigError::at(&name, None, cause))?;
            let name = name.file_name().unwrap_or_default().display();
            for warning in &mut loaded.warnings {
                *warning = printable(&format!("{name}: {warning}"));
            }
            Ok(loaded)
        })
        .await
    }

    /// Refuses a setting that names nothing in the document, since it would do nothing in silence.
    fn check_names(&self, all: &[Traits<'_>]) -> Result<(), String> {
        let hint = |value: &str, known: &mut dyn Iterator<Item = &str>| {
            nearest(value, known)
                .map(|it| format!(". Did you mean {}?", quote(it)))
                .unwrap_or_default()
        };
        let names = || all.iter().flat_map(|it| it.names.iter().copied());
        let mut strays = self.included.iter().chain(&self.excluded).flat_map(|it| it.strays(all));
        if let Some((noun, value)) = strays.next() {
            let known = match noun {
                "method" => Vec::from_iter(all.iter().map(|it| it.method)),
                _ => all.iter().flat_map(|it| &it.tags).copied().chain(names()).collect(),
            };
            return Err(format!(
                "no operation has the {noun} {}{}",
                quote(value),
                hint(value, &mut known.into_iter())
            ));
        }
        if self.included.iter().chain(&self.excluded).any(|it| it.is_contradictory(all)) {
            return Err(
                "no operation fits every part of one filter; to mean any of them, list a filter for each".into(),
            );
        }
        let mut edited = self.names.keys().chain(self.descriptions.keys());
        if let Some(name) = edited.find(|name| !names().any(|it| it == *name)) {
            return Err(format!(
                "no operation has the name {}{}",
                quote(name),
                hint(name, &mut names())
            ));
        }
        match self.names.values().find(|name| !names::is_tool_name(name)) {
            Some(name) => Err(format!(
                "{} cannot be a tool's name, which has up to 64 letters, digits, `_` and `-`",
                quote(name)
            )),
            None => Ok(()),
        }
    }

    /// The parameters that carry credentials, or that are configured.
    fn reserved(&self, document: &Document<'_>, servers: &Servers) -> Reserved {
        let mut reserved = Reserved::default();
        reserved.is_authorized =
            self.client.is_some() || self.expects_tokens || self.has_header(&AUTHORIZATION);
        for (place, name) in document.api_keys() {
            reserved.add(place, name);
        }
        for (name, _) in &self.query {
            reserved.add_configured("query", name);
        }
        for (name, _) in servers.bases().flat_map(Url::query_pairs) {
            reserved.add_configured("query", &name);
        }
        for (name, value) in &self.headers {
            reserved.add_configured("header", name);
            let cookies = value.split(';').filter(|_| name.eq_ignore_ascii_case("cookie"));
            for (name, _) in cookies.filter_map(|it| it.split_once('=')) {
                reserved.add_configured("cookie", name.trim());
            }
        }
        reserved
    }

    fn convert<'a>(
        &self,
        document: &'a Document<'a>,
        mut servers: Servers,
    ) -> Result<Loaded, String> {
        let mut warnings = Vec::new();
        if self.has_header(&CONTENT_TYPE) {
            warnings.push(
                "the header `Content-Type` is not sent, since each operation has its own".into(),
            );
        }
        let log_in = |client| {
            let urls = (servers.main.as_ref(), servers.home.as_ref());
            Login::new(client, document, urls, self.network.clone())
        };
        let mut login = self.client.clone().map(log_in).transpose()?;
        let entries = entry::entries(document, &mut warnings)?;
        if ["webhooks", "x-webhooks"]
            .iter()
            .any(|key| members(&document.root[key]).next().is_some())
        {
            warnings.push("its webhooks do not reach the caller".into());
        }
        if entries.len() > MOST_OPERATIONS {
            return Err(format!("it has more than {MOST_OPERATIONS} operations"));
        }
        // All are named before any is chosen, so that a choice changes no name.
        let names =
            names::tools(&Vec::from_iter(entries.iter().map(|it| (it.id(), it.method, it.path))));
        let traits = entries.iter().zip(&names).map(|(entry, name)| Traits {
            tags: items(entry.node.get("tags")).iter().filter_map(text).collect(),
            path: entry.path,
            method: entry.method,
            names: [&**name].into_iter().chain(entry.id()).collect(),
        });
        let traits: Vec<_> = traits.collect();
        self.check_names(&traits)?;
        servers.check_others(document, &entries)?;

        let (reserved, mut schemas) = (self.reserved(document, &servers), Schemas::new(document));
        let (mut tools, mut owners) = (Vec::new(), HashMap::new());
        // Large documents have many of these, so they share their warnings.
        let mut overlapping = Vec::new();
        let mut routes = Vec::from_iter(entries.iter().map(|it| Route::new(it.method, it.path)));
        for (route, (entry, traits)) in entries.iter().zip(&traits).enumerate() {
            let is_in = |choices: &[Operations]| choices.iter().any(|it| it.has(traits));
            if is_in(&self.excluded) || !(self.included.is_empty() || is_in(&self.included)) {
                continue;
            }
            let edit = |edits: &BTreeMap<String, String>| {
                traits.names.iter().find_map(|it| edits.get(*it)).cloned()
            };
            let name = edit(&self.names).unwrap_or_else(|| traits.names[0].to_owned());
            if let Some(other) = owners.insert(name.clone(), entry) {
                return Err(format!(
                    "{} and {} would both be called {}",
                    other.label(),
                    entry.label(),
                    quote(&name)
                ));
            }
            let read = servers.of(document, entry).and_then(|endpoint| {
                let address = servers.address(entry, endpoint.as_deref());
                let loss = endpoint.as_deref().and_then(|it| servers.loss_at(it));
                let read = Operation::read(entry, (&name, endpoint), &reserved, &mut schemas)?;
                schemas.notes.extend(loss);
                Ok((address, read))
            });
            match read {
                Ok((address, (mut tool, operation))) => {
                    tool.description = edit(&self.descriptions).or(tool.description);
                    // So a pin covers where a tool's request goes, and where the secret of its login does.
                    let mut meta = JsonObject::from_iter([("mcplane/http".into(), address.into())]);
                    meta.extend(
                        login.as_ref().map(|it| ("mcplane/login".into(), shown(it.url()).into())),
                    );
                    tool.meta = Some(meta);
                    let security = entry.own_or_documents("security", document);
                    tools.push(Offered {
                        definition: tool.into(),
                        operation,
                        route,
                        tokens: login.as_mut().map(|it| it.tokens(security)),
                    });
                    routes[route].is_offered = true;
                    if schemas.notes.remove(MAY_OVERLAP) {
                        overlapping.push(quote(&name));
                    }
                    if !schemas.notes.is_empty() {
                        let notes = Vec::from_iter(std::mem::take(&mut schemas.notes)).join("; ");
                        let notes = document::shortened(&notes, LONGEST_WARNING);
                        warnings.push(format!("the operation {}: {notes}", entry.label()));
                    }
                }
                Err(cause) => {
                    warnings.push(format!("the operation {} is left out: {cause}", entry.label()))
                }
            }
            warnings.truncate(MOST_WARNINGS + 1);
            if schemas.is_exhausted() {
                return Err("its tools would be too large together; choose fewer operations".into());
            }
        }
        for names in overlapping.chunks(NAMES_IN_A_WARNING) {
            warnings.push(format!("{MAY_OVERLAP} in {}", names.join(", ")));
        }
        if warnings.len() > MOST_WARNINGS {
            warnings.truncate(MOST_WARNINGS + 1);
            warnings[MOST_WARNINGS] =
                format!("the warnings after the first {MOST_WARNINGS} are not shown");
        }
        if tools.is_empty() {
            warnings.push("there is no operation to offer".into());
        } else if servers.main.is_none() {
            warnings.push(
                "it does not say where the API is, so calls fail until a base URL is given".into(),
            );
        }
        let title =
            document::shortened(text(&document.root["info"]["title"]).unwrap_or("OpenAPI"), 80);
        Ok(Loaded { title: printable(&title), tools, routes, warnings })
    }
}

/// Does work that may take seconds, without holding up the runtime.
async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ConfigError> + Send + 'static,
) -> Result<T, ConfigError> {
    let outcome = spawn_blocking(work).await;
    outcome.map_err(|error| ConfigError::new(format!("the document was not read: {error}")))?
}

/// Leaves out all that may hold a secret.
impl fmt::Debug for OpenApiBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenApiBuilder").finish_non_exhaustive()
    }
}
