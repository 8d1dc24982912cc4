//! Types that a user can fill in.

use std::collections::{BTreeSet, HashSet};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;

/// A struct that [`Context::elicit`](crate::Context::elicit) can ask the user for. Derive it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a form",
    note = "ask for a struct with `#[derive(Form)]`"
)]
pub trait Form: Sized + Send + 'static {
    /// The same fields, with the impls that describe and read them.
    #[doc(hidden)]
    type Fields: DeserializeOwned + JsonSchema;

    #[doc(hidden)]
    fn from_fields(fields: Self::Fields) -> Self;
}

/// A type that one field of a form can hold.
#[diagnostic::on_unimplemented(
    message = "a form cannot carry a field of type `{Self}`",
    label = "forms are flat",
    note = "use `String`, a number, `bool`, a unit enum with `#[derive(Form)]`, a `Vec` of such an \
            enum, or an `Option` of those"
)]
pub trait FormField {}

/// A unit enum that a form can offer.
#[diagnostic::on_unimplemented(
    message = "a form cannot carry a list of `{Self}`",
    label = "a list in a form is a multiple choice",
    note = "use a `Vec` of a unit enum with `#[derive(Form)]`"
)]
pub trait Choice {}

macro_rules! fields {
    ($($plain:ty),*) => {$(#[diagnostic::do_not_recommend] impl FormField for $plain {})*};
}

fields!(String, char, bool, f32, f64, i8, i16, i32, i64, isize, u8, u16, u32, u64, usize);

impl<T: FormField> FormField for Option<T> {}
impl<T: Choice> FormField for Vec<T> {}
impl<T: Choice> FormField for BTreeSet<T> {}
impl<T: Choice> FormField for HashSet<T> {}
