//! Request ids.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::json;

/// The id of a request, or a progress token: a string or an integer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RequestId {
    /// An integer, wide enough for both `i64` and `u64`.
    Number(i128),
    /// A string.
    String(String),
}

impl RequestId {
    /// Reads an id from a raw JSON value.
    #[doc(hidden)]
    pub fn from_raw(raw: &str) -> Option<Self> {
        match json::string(raw) {
            Some(text) => Some(Self::String(text.into_owned())),
            // Some encoders write every number with a fraction.
            None => raw.strip_suffix(".0").unwrap_or(raw).parse().ok().map(Self::Number),
        }
    }
}

impl From<u64> for RequestId {
    fn from(number: u64) -> Self {
        Self::Number(number.into())
    }
}

impl From<&str> for RequestId {
    fn from(text: &str) -> Self {
        Self::String(text.to_owned())
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::String(text) => f.write_str(&json::quote(text)),
        }
    }
}

impl Serialize for RequestId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Number(number) => match u64::try_from(*number) {
                Ok(small) => serializer.serialize_u64(small),
                Err(_) => serializer.serialize_i128(*number),
            },
            Self::String(text) => serializer.serialize_str(text),
        }
    }
}

impl<'de> Deserialize<'de> for RequestId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = serde_json::Value::deserialize(deserializer)?.to_string();
        Self::from_raw(&raw).ok_or_else(|| de::Error::custom("expected a string or an integer"))
    }
}
