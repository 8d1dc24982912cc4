//! Says whether a float holds a number as it was written.
//!
//! Almost no decimal fraction is a binary one, so "holds" means that the float is written with the same
//! digits again: in its shortest form, or with as many digits as the writer used. The second rule is for
//! programs that print every float with 17 digits.

use std::{borrow::Cow, fmt::LowerExp};

use serde_json::Number;

use super::{Fault, Scanner};

/// No more digits than these are needed to tell one `f64` from the next.
const MOST_DIGITS: usize = 17;

/// The significant digits of a number.
fn digits(text: &str) -> String {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    mantissa.replace(['-', '+', '.'], "").trim_matches('0').to_owned()
}

/// `float` must be the one nearest to `text`, so that only their digits can differ.
fn has_digits_of(float: impl LowerExp, text: &str) -> bool {
    let written = digits(text);
    if digits(&format!("{float:e}")) == written {
        return true;
    }
    let places = written.len().saturating_sub(1);
    written.len() <= MOST_DIGITS && digits(&format!("{float:.places$e}")) == written
}

/// Whether `text` is too short to have more than `count` digits, or to be very large or small.
fn is_short(text: &str, count: u32) -> bool {
    text.len() <= count as usize && !text.contains(['e', 'E'])
}

/// The `f64` that holds the number `text`, if one does.
pub fn exact_f64(text: &str) -> Option<f64> {
    let float = text.parse::<f64>().ok().filter(|float| float.is_finite())?;
    (is_short(text, f64::DIGITS) || has_digits_of(float, text)).then_some(float)
}

/// The `f32` that holds the number `text`, if one does.
pub fn exact_f32(text: &str) -> Option<f32> {
    let float = text.parse::<f32>().ok().filter(|float| float.is_finite())?;
    let was_widened = || exact_f64(text) == Some(f64::from(float));
    (is_short(text, f32::DIGITS) || has_digits_of(float, text) || was_widened()).then_some(float)
}

/// The number `text` as a [`Value`](serde_json::Value) holds it, if one does. An integer stays an integer.
pub fn exact_number(text: &str) -> Option<Number> {
    if text.contains(['.', 'e', 'E']) || text == "-0" {
        return Number::from_f64(exact_f64(text)?);
    }
    text.parse::<u64>().map(Number::from).or_else(|_| text.parse::<i64>().map(Number::from)).ok()
}

/// One step from a value to a value inside it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// To the member of an object with this name.
    Member(String),
    /// To the item of an array at this index.
    Item(usize),
}

/// A number that a [`Value`](serde_json::Value) would round.
#[derive(Debug)]
pub struct InexactNumber<'a> {
    /// The way to it.
    pub path: Vec<Step>,
    /// The number as it was written.
    pub text: &'a str,
}

impl std::fmt::Display for InexactNumber<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cut = if self.text.len() > 60 { "…" } else { "" };
        let excess = if self.text.contains(['.', 'e', 'E']) {
            "is more than a 64-bit float can hold"
        } else {
            "has over 64 bits"
        };
        write!(f, "the number {:.60}{cut} {excess}, and would be rounded", self.text)
    }
}

/// The first `most` numbers in a JSON text that a [`Value`](serde_json::Value) would round.
pub fn inexact_numbers(text: &str, most: usize) -> Vec<InexactNumber<'_>> {
    let mut search = Search { found: Vec::new(), most };
    // A text that is not JSON is refused by whatever decodes it.
    let _ = search.value(&mut Scanner::new(text, usize::MAX));
    for number in &mut search.found {
        number.path.reverse();
    }
    search.found
}

/// `text` with quotes around each number that a [`Value`](serde_json::Value) would round. It is for errors
/// and logs, which must neither be refused for such a number nor lose its digits.
pub fn quote_inexact_numbers(text: &str) -> Cow<'_, str> {
    /// Each takes a path to remember. Any further ones are rounded.
    const MOST: usize = 10_000;
    let (mut quoted, mut copied) = (String::new(), 0);
    for number in inexact_numbers(text, MOST) {
        let start = number.text.as_ptr().addr() - text.as_ptr().addr();
        quoted.extend([&text[copied..start], "\"", number.text, "\""]);
        copied = start + number.text.len();
    }
    if copied == 0 { text.into() } else { (quoted + &text[copied..]).into() }
}

/// The paths of what it finds are built on the way out, and so are backwards.
struct Search<'a> {
    found: Vec<InexactNumber<'a>>,
    most: usize,
}

impl<'a> Search<'a> {
    fn value(&mut self, scanner: &mut Scanner<'a>) -> Result<(), Fault> {
        match scanner.peek() {
            Some(b'{') => scanner
                .object(|scanner, name| self.inside(scanner, || Step::Member(name.to_owned()))),
            Some(b'[') => {
                let mut count = 0;
                scanner.array(|scanner| {
                    count += 1;
                    self.inside(scanner, || Step::Item(count - 1))
                })
            }
            Some(b'-' | b'0'..=b'9') if self.found.len() < self.most => {
                let text = scanner.raw()?;
                if exact_number(text).is_none() {
                    self.found.push(InexactNumber { path: Vec::new(), text });
                }
                Ok(())
            }
            _ => scanner.skip(),
        }
    }

    fn inside(&mut self, scanner: &mut Scanner<'a>, step: impl Fn() -> Step) -> Result<(), Fault> {
        let earlier = self.found.len();
        let outcome = self.value(scanner);
        for number in &mut self.found[earlier..] {
            number.path.push(step());
        }
        outcome
    }
}
