//! JSON Schemas: deriving them, publishing them and enforcing them.
//!
//! A derived schema has two forms. The *shaped* one is exact, and is what arguments are checked
//! against. The *published* one is the same rules in the plainest words, so that every host loads it.

mod aliases;
mod check;
mod coerce;
mod compile;
mod explain;
pub(crate) mod form;
mod graph;
mod number;
pub(crate) mod parameters;
mod pattern;
pub(crate) mod publish;
mod reading;
pub(crate) mod shape;
#[cfg(test)]
mod tests;

use serde_json::Value;

use self::{compile::Mode, graph::Graph};
pub(crate) use self::{
    explain::{Problem, report},
    number::canonical,
    reading::{Reads, Unreadable, annotate_flattened, read, reads},
};

/// The refusal of a tool's or prompt's arguments.
pub(crate) fn invalid_arguments(problems: &[Problem]) -> crate::Error {
    crate::Error::invalid_arguments(report("Invalid arguments", problems))
}

/// A compiled JSON Schema of any draft. It is for a [`Source`](crate::source::Source) that checks
/// arguments or results itself.
///
/// The schema may be a stranger's. Compiling it takes time and memory in proportion to its size, and
/// a value that would take too long to check is refused. No `$ref` is ever fetched.
///
/// ```
/// use mcplane::{serde_json::json, source::Schema};
///
/// let schema = Schema::new(&json!({ "properties": { "size": { "type": "integer" } } }))?;
/// let mut arguments = json!({ "size": "5" });
/// assert!(schema.check(&arguments).is_err());
///
/// // `admit` first converts the string, which loses nothing.
/// schema.admit(&mut arguments)?;
/// assert_eq!(arguments["size"], 5);
/// # Ok::<_, mcplane::Error>(())
/// ```
pub struct Schema(Checker);

impl Schema {
    /// Compiles `schema`, or says what in it cannot be enforced.
    pub fn new(schema: &Value) -> Result<Self, String> {
        Checker::new(schema).map(Self)
    }

    /// What [`new`](Self::new) would refuse in `schema`, apart from its patterns. It is far quicker.
    pub fn flaw(schema: &Value) -> Option<String> {
        Checker::build(schema, Mode::Survey).err()
    }

    /// Checks `value` as it is. The error has a line for each problem.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        verdict(&self.0.check(value, value.to_string().len()))
    }

    /// Whether `value` fits, or `None` if it is too complex to check.
    pub fn fits(&self, value: &Value) -> Option<bool> {
        let problems = self.0.check(value, value.to_string().len());
        problems
            .first()
            .is_none_or(|it| it.to_string() != check::TOO_COMPLEX)
            .then_some(problems.is_empty())
    }

    /// Converts what was sent in the wrong form, as a tool's arguments are converted, and then checks.
    pub fn admit(&self, value: &mut Value) -> Result<(), String> {
        verdict(&self.0.admit(value, value.to_string().len()))
    }
}

fn verdict(problems: &[Problem]) -> Result<(), String> {
    if problems.is_empty() { Ok(()) } else { Err(explain::lines(problems)) }
}

impl std::fmt::Debug for Schema {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Schema").finish_non_exhaustive()
    }
}

/// A schema that is ready to judge values.
pub(crate) struct Checker {
    graph: Graph,
    buffered: Option<Box<aliases::Buffered>>,
}

impl Checker {
    /// Prepares a hand-written schema, or says what in it cannot be enforced.
    pub fn new(schema: &Value) -> Result<Self, String> {
        Self::build(schema, Mode::HandWritten)
    }

    /// Prepares a shaped schema, in which Rust's integer formats stand for their ranges.
    pub fn derived(schema: &Value) -> Result<Self, String> {
        Self::build(schema, Mode::Derived)
    }

    /// Prepares the shaped schema of the arguments that `reads` reads.
    pub(crate) fn of_input(schema: &Value, reads: Reads, is_open: bool) -> Result<Self, String> {
        let checker = Self::derived(schema)?;
        let buffered = schema
            .get(reading::BUFFERED)
            .map(|_| Box::new(aliases::Buffered::new(&checker.graph, reads, is_open)));
        Ok(Self { buffered, ..checker })
    }

    fn build(schema: &Value, mode: Mode) -> Result<Self, String> {
        let advice = match cfg!(feature = "jsonschema") {
            true => "",
            false => ". Change that, or turn on mcplane's `jsonschema` feature",
        };
        match Graph::compile(schema, mode) {
            (graph, None) => Ok(Self { graph, buffered: None }),
            (_, Some(obstacle)) => {
                Err(format!("its schema cannot be enforced: {obstacle}{advice}"))
            }
        }
    }

    /// Everything that is wrong with `value`. `size` is the length of its JSON text.
    pub fn check(&self, value: &Value, size: usize) -> Vec<Problem> {
        check::problems(&self.graph, value, size)
    }

    /// Reads `"07"` as 7 where a number is wanted, for arguments that a person types or a URI holds.
    pub fn unpad(&self, members: &mut mcplane_core::types::JsonObject) {
        coerce::unpad(&self.graph, members);
    }

    /// Converts what can be converted without loss, and gives each alias its real name.
    #[cfg(feature = "http")]
    pub fn convert(&self, value: &mut Value, size: usize) {
        coerce::apply(&self.graph, value, size);
        if let Some(buffered) = &self.buffered {
            buffered.admit(self, value, size);
        }
    }

    /// Converts, then checks.
    pub fn admit(&self, value: &mut Value, size: usize) -> Vec<Problem> {
        coerce::apply(&self.graph, value, size);
        match &self.buffered {
            Some(buffered) => buffered.admit(self, value, size),
            None => self.check(value, size),
        }
    }
}
