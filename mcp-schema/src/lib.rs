//! The one way in which mcplane reads a JSON Schema.
//!
//! [`Keywords`] and [`Document`] read a schema as it is written. A [`Checker`] compiles one, converts
//! values that were sent in the wrong form, and says what is wrong with a value.
//!
//! This crate is a part of `mcplane`, which re-exports what programs may rely on.

mod check;
mod checker;
mod coerce;
mod compile;
mod decimal;
mod document;
mod explain;
mod format;
mod graph;
mod keywords;
pub mod marks;
mod number;
mod pattern;
pub mod pointer;
mod schema;
#[cfg(test)]
mod tests;

pub use self::{
    checker::Checker,
    compile::Origin,
    document::Document,
    explain::{MOST_PROBLEMS, Problem, report},
    format::DECIMAL,
    keywords::{Keywords, children, subschemas},
    number::{canonical, is_rust_format},
    schema::Schema,
};
