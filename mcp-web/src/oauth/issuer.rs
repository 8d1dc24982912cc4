//! An authorization server's metadata (RFC 8414, OpenID Connect Discovery).

use mcplane_core::json;
use serde::Deserialize;
use url::Url;

use super::{Fetcher, well_known};

/// What an authorization server says of itself.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[expect(missing_docs, reason = "each is named after its member")]
pub struct Issuer {
    pub issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: Option<String>,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub introspection_endpoint: Option<String>,
    pub jwks_uri: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub code_challenge_methods_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
    pub client_id_metadata_document_supported: Option<bool>,
}

impl Issuer {
    /// The metadata at the first well-known address of `issuer` that has any, whoever it names.
    pub async fn look_up(fetcher: &Fetcher, issuer: &Url) -> Result<Option<Self>, String> {
        let path = issuer.path().trim_end_matches('/');
        let mut addresses = vec![
            well_known(issuer, "oauth-authorization-server"),
            well_known(issuer, "openid-configuration"),
        ];
        if !path.is_empty() {
            let mut appended = issuer.clone();
            appended.set_path(&format!("{path}/.well-known/openid-configuration"));
            addresses.push(appended);
        }
        for address in addresses {
            let reply = fetcher.get(&address).await?;
            if !reply.is_absent() {
                return reply.parse("the authorization server's metadata").map(Some);
            }
        }
        Ok(None)
    }

    /// The metadata of `issuer`, which must name that very issuer.
    pub async fn discover(fetcher: &Fetcher, issuer: &str) -> Result<Self, String> {
        let (url, quoted) = (fetcher.admit(issuer)?, json::quote(issuer));
        let found = Self::look_up(fetcher, &url)
            .await?
            .ok_or(format!("the issuer {quoted} publishes no metadata"))?;
        // A bare host and the same with `/` are one URL, and SDKs write either.
        let is_same = found.issuer == issuer
            || (url.path() == "/"
                && found.issuer.trim_end_matches('/') == issuer.trim_end_matches('/'));
        if !is_same {
            return Err(format!(
                "the metadata of the issuer {quoted} names another, {}",
                json::quote(&found.issuer)
            ));
        }
        Ok(found)
    }

    /// An endpoint that the caller cannot do without.
    pub fn needs(fetcher: &Fetcher, endpoint: &Option<String>, name: &str) -> Result<Url, String> {
        fetcher.admit(endpoint.as_ref().ok_or(format!("the authorization server has no `{name}`"))?)
    }
}
