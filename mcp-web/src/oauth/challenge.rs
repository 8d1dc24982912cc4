//! Reads `WWW-Authenticate`, as loosely as servers write it.

use reqwest::header::{HeaderMap, WWW_AUTHENTICATE};

/// What a server's `Bearer` and `DPoP` challenges say.
#[derive(Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "each is named after its parameter")]
pub struct Challenge {
    pub error: Option<String>,
    pub scope: Option<String>,
    pub resource_metadata: Option<String>,
    takes_bearer: bool,
    takes_dpop: bool,
}

/// A quoted or bare value, and what follows it.
fn value(text: &str) -> (String, &str) {
    let Some(quoted) = text.strip_prefix('"') else {
        let (bare, rest) = text.split_at(text.find([',', ' ', '\t']).unwrap_or(text.len()));
        return (bare.to_owned(), rest);
    };
    let (mut value, mut chars) = (String::new(), quoted.chars());
    while let Some(c) = chars.next().filter(|c| *c != '"') {
        value.extend(if c == '\\' { chars.next() } else { Some(c) });
    }
    (value, chars.as_str())
}

impl Challenge {
    /// Reads all the challenges of a response.
    pub fn of(headers: &HeaderMap) -> Self {
        let mut challenge = Self::default();
        for it in headers.get_all(WWW_AUTHENTICATE).iter() {
            challenge.read(&String::from_utf8_lossy(it.as_bytes()));
        }
        challenge
    }

    fn read(&mut self, mut text: &str) {
        let mut is_ours = false;
        loop {
            text = text.trim_start_matches([',', ' ', '\t']);
            if text.is_empty() {
                return;
            }
            let (word, rest) =
                text.split_at(text.find(['=', ',', ' ', '\t']).unwrap_or(text.len()));
            let word = word.to_ascii_lowercase();
            let Some(rest) = rest.trim_start().strip_prefix('=') else {
                self.takes_bearer |= word == "bearer";
                self.takes_dpop |= word == "dpop";
                (is_ours, text) = (word == "bearer" || word == "dpop", rest);
                continue;
            };
            let found;
            (found, text) = value(rest.trim_start());
            let slot = match word.as_str() {
                "error" if is_ours => &mut self.error,
                "scope" if is_ours => &mut self.scope,
                "resource_metadata" if is_ours => &mut self.resource_metadata,
                _ => continue,
            };
            slot.get_or_insert(found);
        }
    }

    /// Whether it names this error.
    pub fn is(&self, error: &str) -> bool {
        self.error.as_deref() == Some(error)
    }

    /// Whether the server takes only tokens that are bound to a key.
    pub fn demands_dpop(&self) -> bool {
        self.takes_dpop && !self.takes_bearer
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read(text: &str) -> Challenge {
        let mut challenge = Challenge::default();
        challenge.read(text);
        challenge
    }

    #[test]
    fn only_the_parameters_of_our_schemes_count() {
        let challenge = read(
            r#"Basic scope="no", Negotiate YWJj==, bearer realm="a, scope=x" ,Scope = "a b",resource_metadata=https://x/y"#,
        );
        assert_eq!(
            (challenge.scope.as_deref(), challenge.resource_metadata.as_deref()),
            (Some("a b"), Some("https://x/y"))
        );
        assert!(read("DPoP algs=\"ES256\"").demands_dpop() && !read("DPoP, Bearer").demands_dpop());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_quoted_value_comes_back_whatever_follows(scope in r#"[a-z =,"\\é]{0,12}"#, rest in r#"[a-zB =,"\\\té\u{a0}]{0,24}"#) {
            let quoted = scope.replace('\\', r"\\").replace('"', r#"\""#);
            prop_assert_eq!(read(&format!("Bearer scope=\"{quoted}\"{rest}")).scope, Some(scope));
        }
    }
}
