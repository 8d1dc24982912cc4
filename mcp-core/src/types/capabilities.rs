//! What each side can do.

use serde_json::{Value, json};

use super::JsonObject;
use crate::jsonrpc::RpcError;

object! {
    /// What a client can do for a server.
    #[derive(Default)]
    pub struct ClientCapabilities {
        optional {
            /// It can ask its user.
            elicitation: ElicitationCapability,
            /// It can ask its model.
            sampling: SamplingCapability,
            /// It can name its working folders.
            roots: ListCapability,
            /// Settings by extension identifier.
            extensions: JsonObject,
            /// Settings of features outside the specification.
            experimental: JsonObject,
        }
    }

    /// The ways in which a client can ask its user. With neither set, it shows forms.
    #[derive(Default)]
    pub struct ElicitationCapability {
        optional {
            /// It shows forms.
            form: JsonObject,
            /// It opens URLs.
            url: JsonObject,
        }
    }

    /// What a client's sampling accepts beyond messages.
    #[derive(Default)]
    pub struct SamplingCapability {
        optional {
            /// It accepts `includeContext`.
            context: JsonObject,
            /// It accepts tools.
            tools: JsonObject,
        }
    }

    /// A list that is on offer.
    #[derive(Default)]
    pub struct ListCapability {
        optional {
            /// Changes to the list are announced.
            list_changed: bool,
        }
    }

    /// Resources are on offer.
    #[derive(Default)]
    pub struct ResourcesCapability {
        optional {
            /// Single resources can be watched.
            subscribe: bool,
            /// Changes to the list are announced.
            list_changed: bool,
        }
    }

    /// What a server offers.
    #[derive(Default)]
    pub struct ServerCapabilities {
        optional {
            /// It has tools.
            tools: ListCapability,
            /// It has resources.
            resources: ResourcesCapability,
            /// It has prompts.
            prompts: ListCapability,
            /// It completes arguments.
            completions: JsonObject,
            /// It sends logs.
            logging: JsonObject,
            /// Settings by extension identifier.
            extensions: JsonObject,
            /// Settings of features outside the specification.
            experimental: JsonObject,
        }
    }
}

impl ClientCapabilities {
    /// Adds forms, which `confirm` needs too.
    #[must_use]
    pub fn with_forms(mut self) -> Self {
        self.elicitation.get_or_insert_default().form.get_or_insert_default();
        self
    }

    /// Adds sending the user to a URL.
    #[must_use]
    pub fn with_urls(mut self) -> Self {
        self.elicitation.get_or_insert_default().url.get_or_insert_default();
        self
    }

    /// Adds sampling.
    #[must_use]
    pub fn with_sampling(mut self) -> Self {
        self.sampling.get_or_insert_default();
        self
    }

    /// Adds sampling with tools.
    #[must_use]
    pub fn with_sampling_tools(mut self) -> Self {
        self.sampling.get_or_insert_default().tools.get_or_insert_default();
        self
    }

    /// Adds roots.
    #[must_use]
    pub fn with_roots(mut self) -> Self {
        self.roots.get_or_insert_default();
        self
    }

    /// Adds an extension, with its settings as a JSON object.
    #[must_use]
    pub fn with_extension(mut self, id: impl Into<String>, settings: impl Into<Value>) -> Self {
        self.extensions.get_or_insert_default().insert(id.into(), settings.into());
        self
    }

    /// The settings of the extension `id`, if the client has it.
    pub fn extension(&self, id: &str) -> Option<&Value> {
        self.extensions.as_ref()?.get(id)
    }

    /// Whether the client shows forms.
    pub fn has_forms(&self) -> bool {
        self.elicitation.as_ref().is_some_and(|modes| modes.form.is_some() || modes.url.is_none())
    }

    /// Whether the client sends its user to URLs.
    pub fn has_urls(&self) -> bool {
        self.elicitation.as_ref().is_some_and(|modes| modes.url.is_some())
    }
}

impl ServerCapabilities {
    /// The settings of the extension `id`, if the server has it.
    pub fn extension(&self, id: &str) -> Option<&Value> {
        self.extensions.as_ref()?.get(id)
    }
}

impl RpcError {
    /// A [`MISSING_CAPABILITY`](Self::MISSING_CAPABILITY) error.
    pub fn missing_capability(message: impl Into<String>, required: &ClientCapabilities) -> Self {
        Self::new(Self::MISSING_CAPABILITY, message)
            .data(json!({ "requiredCapabilities": required }))
    }
}
