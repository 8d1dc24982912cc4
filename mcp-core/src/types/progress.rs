//! Reports on a request that is under way.

use super::{JsonObject, RequestId};

object! {
    /// The parameters of `notifications/progress`.
    pub struct Progress {
        required {
            /// The token that the request gave.
            progress_token: RequestId,
            /// How much is done. It grows with each report.
            progress: f64,
        }
        optional {
            /// How much there is to do.
            total: f64,
            /// What is happening.
            message: String,
            /// Metadata.
            #[serde(rename = "_meta")]
            meta: JsonObject,
        }
    }
}
