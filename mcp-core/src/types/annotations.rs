//! What describes a thing to people and models: its audience, weight and icon.

use serde::{Deserialize, Serialize};

/// Who speaks, or who something is meant for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Role {
    /// The person.
    User,
    /// The model.
    Assistant,
}

object! {
    /// Hints on how to use or show something.
    #[derive(Default)]
    pub struct Annotations {
        optional {
            /// Who it is meant for.
            audience: Vec<Role>,
            /// How much it matters, from 0 to 1.
            priority: f64,
            /// When it last changed, in ISO 8601.
            last_modified: String,
        }
    }

    /// An image that stands for something in a user interface.
    pub struct Icon {
        required {
            /// An `https:` or `data:` URI.
            src: String,
        }
        optional {
            /// The image's media type.
            mime_type: String,
            /// Sizes such as `48x48` or `any`.
            sizes: Vec<String>,
            /// The background that it suits: `light` or `dark`.
            theme: String,
        }
    }
}

impl From<&str> for Icon {
    fn from(src: &str) -> Self {
        Self::new(src)
    }
}
