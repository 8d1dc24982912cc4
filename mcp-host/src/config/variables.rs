//! Expands the placeholders of an entry.

use mcplane_core::json::quote;

use super::ServerConfig;
use crate::{ConfigError, redact::is_secret_name};

/// As the name of a setting, a bare `KEY` means a credential too.
fn is_secret_setting(name: &str) -> bool {
    is_secret_name(name)
        || name.rsplit(['_', '-']).next().is_some_and(|last| {
            ["key", "keys", "pass", "pat"].contains(&&*last.to_ascii_lowercase())
        })
}

impl ServerConfig {
    fn look_up(&self, name: &str) -> Option<String> {
        let given =
            self.variables.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.clone());
        given.or_else(|| match name {
            "workspaceFolder" => self.origin.as_ref()?.project.to_str().map(str::to_owned),
            "userHome" => std::env::home_dir()?.to_str().map(str::to_owned),
            "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR.into()),
            _ => std::env::var(name).ok(),
        })
    }

    pub(super) fn fault(&self, cause: &str) -> ConfigError {
        let cause = format!("the server {}: {cause}", quote(self.name()));
        match &self.origin {
            Some(origin) => origin.place.beside(cause),
            None => ConfigError::new(cause),
        }
    }

    /// A value is put in as it is, and is not expanded again. `seen` gets each name and value.
    fn expand_noting(
        &self,
        mut text: &str,
        seen: &mut dyn FnMut(&str, &str),
    ) -> Result<String, ConfigError> {
        let mut out = String::new();
        while let Some((before, rest)) = text.split_once("${") {
            // A default may hold a placeholder of its own.
            let mut depth = 1;
            let end = rest.find(|c| {
                depth += i32::from(c == '{') - i32::from(c == '}');
                depth == 0
            });
            let end = end.ok_or_else(|| self.fault("a `${` has no `}`"))?;
            let (name, default) = rest[..end]
                .split_once(":-")
                .map_or((&rest[..end], None), |(name, default)| (name, Some(default)));
            let name = name.strip_prefix("env:").unwrap_or(name);
            let value = match (self.look_up(name), default) {
                (Some(value), _) if !value.is_empty() || default.is_none() => value,
                (_, Some(default)) if default.matches("${").count() < 16 => {
                    self.expand_noting(default, seen)?
                }
                _ if name.starts_with("input:") => {
                    return Err(self.fault(&format!(
                        "{} is VS Code's to ask for; use `${{env:NAME}}`",
                        quote(name)
                    )));
                }
                _ => return Err(self.fault(&format!("the variable {} is not set", quote(name)))),
            };
            seen(name, &value);
            out.extend([before, &value]);
            text = &rest[end + 1..];
        }
        Ok(out + text)
    }

    pub(super) fn expand(&self, text: &str) -> Result<String, ConfigError> {
        self.expand_noting(text, &mut |_, _| {})
    }

    /// The values that it is given under names like a secret's, for [`redact`](crate::redact).
    pub fn secrets(&self) -> Vec<String> {
        let (mut secrets, source) = (Vec::new(), self.source().to_string());
        let pairs = self.env.iter().chain(&self.headers).map(|(name, text)| (name.as_str(), text));
        let client =
            self.client.iter().filter_map(|(_, secret)| Some(("secret", secret.as_ref()?)));
        for (name, text) in pairs.chain(client).chain([("", &source)]) {
            let mut note = |name: &str, value: &str| {
                secrets.extend(
                    is_secret_setting(name).then(|| value.trim_start_matches("Bearer ").to_owned()),
                )
            };
            if let Ok(value) = self.expand_noting(text, &mut note) {
                note(name, &value);
            }
        }
        // Anything shorter would be found in innocent words.
        secrets.retain(|secret| secret.len() >= 6);
        secrets
    }
}
