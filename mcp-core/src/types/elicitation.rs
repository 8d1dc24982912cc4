//! Questions for the user.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{JsonObject, SchemaObject};

vocabulary! {
    /// How the user is asked.
    pub struct ElicitMode {
        /// With a form that the client shows.
        FORM = "form",
        /// On a page outside the client.
        URL = "url",
    }
}

/// What the user did with a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ElicitAction {
    /// Agreed, or sent the form.
    Accept,
    /// Refused.
    Decline,
    /// Dismissed it without choosing.
    Cancel,
}

object! {
    /// The parameters of `elicitation/create`.
    pub struct ElicitParams {
        required {
            /// What the user is asked, and why.
            message: String,
        }
        optional {
            /// A form, unless it says otherwise.
            mode: ElicitMode,
            /// The form's fields: the JSON Schema of a flat object.
            requested_schema: SchemaObject,
            /// The page to visit.
            url: String,
            /// Names the visit (2025-11-25 only).
            elicitation_id: String,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }

    /// The result of `elicitation/create`.
    pub struct ElicitResult {
        required {
            /// What the user did.
            action: ElicitAction,
        }
        optional {
            /// The fields of an accepted form.
            content: JsonObject,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }
}

impl ElicitParams {
    /// A form with no fields, which the user accepts or declines.
    pub fn confirmation(message: impl Into<String>) -> Self {
        let no_fields = [("type", "object".into()), ("properties", JsonObject::new().into())];
        Self::new(message).requested_schema(JsonObject::from_iter(
            no_fields.map(|(key, value)| (key.to_owned(), value)),
        ))
    }

    /// Whether the user is sent to a URL.
    pub fn is_url(&self) -> bool {
        self.mode == Some(ElicitMode::URL)
    }

    /// The name and schema of each field of the form, in order.
    pub fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.requested_schema.iter().flat_map(SchemaObject::properties)
    }

    /// The value of each field that has a default.
    pub fn defaults(&self) -> JsonObject {
        self.fields()
            .filter_map(|(name, field)| Some((name.clone(), field.get("default")?.clone())))
            .collect()
    }
}

impl ElicitResult {
    /// The user agreed. For a form with fields, add [`content`](Self::content()).
    pub fn accept() -> Self {
        Self::new(ElicitAction::Accept)
    }

    /// The user refused.
    pub fn decline() -> Self {
        Self::new(ElicitAction::Decline)
    }

    /// The user dismissed the question.
    pub fn cancel() -> Self {
        Self::new(ElicitAction::Cancel)
    }
}
