//! The schemas of Rust types: deriving them, publishing them, and reading values into those types.
//!
//! A derived schema has two forms. The *shaped* one is exact, and is what arguments are checked
//! against. The *published* one is the same rules in the plainest words, so that every host loads it.

mod annotate;
pub(crate) mod form;
pub(crate) mod parameters;
mod probe;
pub(crate) mod publish;
mod reading;
pub(crate) mod shape;

pub(crate) use self::{
    annotate::{declare_flattened, declare_member},
    reading::{Checked, Reading, Reads, Unreadable},
};
