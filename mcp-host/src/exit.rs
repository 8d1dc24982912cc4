//! The one exit for all that leaves for a caller, a model, a log or a file. It hides the configuration's secrets.
//!
//! Whoever hides anything holds an [`Exit`], and no copy of the secrets. So a secret that a reload or an
//! `envFile` brings later is hidden on every connection at once.

use std::{
    borrow::Cow,
    collections::{HashSet, VecDeque},
    io,
    path::Path,
    sync::{Arc, Mutex},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use mcplane_client::ClientError;
use mcplane_core::json;
use mcplane_runtime::task::lock;
use mcplane_support::secrets::Secrets;

use crate::HostError;

/// How many secrets are hidden beside those of the present configuration.
const MOST_OTHERS: usize = 1000;
/// A longer run of Base64 is a file, in which the shape of a credential would be chance.
const LONGEST_KEY: usize = 512;

/// A clone is the same exit.
#[derive(Clone, Default)]
pub(crate) struct Exit(Arc<Mutex<Known>>);

#[derive(Default)]
struct Known {
    configured: HashSet<String>,
    /// Those of earlier configurations, and those that a server was started with. The newest is first.
    others: VecDeque<String>,
    in_messages: Secrets,
    in_data: Secrets,
}

/// Whether hiding `secret` would spoil the data that it stands in, and protect nothing. That is so for a
/// password such as `postgres`, and for the path of a file of credentials.
fn is_commonplace(secret: &str) -> bool {
    let is_word = secret.len() <= 8 && secret.bytes().all(|it| it.is_ascii_lowercase());
    is_word || (Path::new(secret).is_absolute() && Path::new(secret).exists())
}

impl Known {
    fn compile(&mut self) {
        self.others.truncate(MOST_OTHERS);
        let mut all = Vec::from_iter(self.configured.iter().chain(&self.others).cloned());
        self.in_messages = Secrets::new(&all);
        all.retain(|secret| !is_commonplace(secret));
        self.in_data = Secrets::whole(&all);
    }
}

impl Exit {
    pub fn hiding(secrets: Vec<String>) -> Self {
        let exit = Self::default();
        exit.configure(secrets);
        exit
    }

    /// Takes the secrets of a new configuration. Those of the last one stay hidden.
    pub fn configure(&self, secrets: Vec<String>) {
        let mut known = lock(&self.0);
        let Known { configured, others, .. } = &mut *known;
        let earlier = std::mem::replace(configured, secrets.into_iter().collect());
        others.retain(|secret| !configured.contains(secret));
        for secret in earlier.into_iter().filter(|secret| !configured.contains(secret)) {
            others.push_front(secret);
        }
        known.compile();
    }

    /// Adds the secrets that a server is about to be started with.
    pub fn learn(&self, mut secrets: Vec<String>) {
        let mut known = lock(&self.0);
        secrets.retain(|it| !known.configured.contains(it) && !known.others.contains(it));
        if !secrets.is_empty() {
            for secret in secrets {
                known.others.push_front(secret);
            }
            known.compile();
        }
    }

    /// What hides secrets in errors, logs and questions, where one may have been cut short.
    pub fn messages(&self) -> Secrets {
        lock(&self.0).in_messages.clone()
    }

    pub fn has_secrets(&self) -> bool {
        !lock(&self.0).in_messages.is_empty()
    }

    /// A message without the secrets, nor anything that is shaped like a credential.
    pub fn redact(&self, message: &str) -> String {
        self.messages().redact_text(message)
    }

    /// A text of a server's that is no error, without the whole secrets.
    pub fn text(&self, text: &str) -> String {
        let secrets = lock(&self.0).in_data.clone();
        secrets.hide(text).into_owned()
    }

    /// The same for the JSON of a result or a definition, and for each file of text that it has as Base64.
    pub fn data<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let secrets = lock(&self.0).in_data.clone();
        let may_disguise = || ["\\u", "\\/", "\\\\", "\"blob\""].iter().any(|it| text.contains(it));
        if secrets.is_empty() || !(secrets.is_in(text) || may_disguise()) {
            return text.into();
        }
        let hide = |text: &str| secrets.hide(text).into_owned();
        json::map_strings(text, |text| replace_within(text, &hide, &hide))
    }

    /// Like [`data`](Self::data), but it also hides whatever is shaped like a credential.
    pub fn redacted_data<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let secrets = self.messages();
        let redact = |text: &str| secrets.redact_text(text);
        let hide = |text: &str| secrets.hide(text).into_owned();
        json::map_strings(text, |text| replace_within(text, &redact, &hide))
    }

    /// A server often quotes its settings when it fails.
    pub fn error(&self, error: ClientError) -> HostError {
        self.client_error(error).into()
    }

    pub fn client_error(&self, mut error: ClientError) -> ClientError {
        use ClientError::*;
        let secrets = self.messages();
        match &mut error {
            Exited { stderr: text, .. }
            | Http { message: text, .. }
            | Auth(text)
            | Protocol(text)
            | Conversion(text) => {
                *text = secrets.redact_text(text);
            }
            Rpc(error) | Input(error) => {
                error.message = secrets.redact_text(&error.message);
                for value in error.data.iter_mut().chain(error.extra.values_mut()) {
                    secrets.redact(value);
                }
            }
            Transport(cause) => {
                let hidden = secrets.redact_text(&cause.to_string());
                if hidden != cause.to_string() {
                    *cause = Arc::new(io::Error::new(cause.kind(), hidden));
                }
            }
            _ => {}
        }
        error
    }
}

/// Applies `in_text` to a string, or to the text that it is the Base64 of. Other Base64 gets `in_file`.
fn replace_within<'a>(
    string: &'a str,
    in_text: &dyn Fn(&str) -> String,
    in_file: &dyn Fn(&str) -> String,
) -> Cow<'a, str> {
    let bytes = STANDARD.decode(string).ok();
    let clean = match bytes.as_deref().map(str::from_utf8) {
        Some(Ok(inner)) if in_text(inner) != inner => STANDARD.encode(in_text(inner)),
        Some(_) if string.len() > LONGEST_KEY => in_file(string),
        _ => in_text(string),
    };
    if clean == string { string.into() } else { clean.into() }
}
