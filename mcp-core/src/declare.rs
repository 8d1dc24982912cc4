//! The macros that declare protocol objects and vocabularies.

/// Declares a JSON object of the protocol.
///
/// Required fields become the parameters of `new`, and each optional field gets a setter. Members
/// that the declaration does not name are kept in `extra`, so they survive a round trip.
macro_rules! object {
    ($(
        $(#[$attr:meta])*
        pub struct $name:ident {
            $(required { $($(#[$req_attr:meta])* $req:ident: $req_ty:ty,)* })?
            $(optional { $($(#[$opt_attr:meta])* $opt:ident: $opt_ty:ty,)* })?
        }
    )*) => {$(
        #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
        $(#[$attr])*
        #[serde(rename_all = "camelCase")]
        #[non_exhaustive]
        pub struct $name {
            $($($(#[$req_attr])* pub $req: $req_ty,)*)?
            $($(
                $(#[$opt_attr])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $opt: Option<$opt_ty>,
            )*)?
            /// Members that this version of mcplane does not know.
            #[serde(flatten)]
            pub extra: $crate::types::JsonObject,
        }

        impl $name {
            /// Creates one with no optional field set.
            pub fn new($($($req: impl Into<$req_ty>),*)?) -> Self {
                Self {
                    $($($req: $req.into(),)*)?
                    $($($opt: None,)*)?
                    extra: $crate::types::JsonObject::new(),
                }
            }

            $($(
                #[doc = concat!("Sets `", stringify!($opt), "`.")]
                #[must_use]
                pub fn $opt(mut self, $opt: impl Into<$opt_ty>) -> Self {
                    self.$opt = Some($opt.into());
                    self
                }
            )*)?
        }
    )*};
}

/// Declares an open set of strings, with constants for the known ones.
macro_rules! vocabulary {
    (
        $(#[$attr:meta])*
        pub struct $name:ident { $($(#[$word_attr:meta])* $word:ident = $text:literal,)* }
    ) => {
        $(#[$attr])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $name(std::borrow::Cow<'static, str>);

        impl $name {
            $($(#[$word_attr])* pub const $word: Self = Self(std::borrow::Cow::Borrowed($text));)*

            /// The word as it is sent.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(word: &str) -> Self {
                Self(word.to_owned().into())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}
