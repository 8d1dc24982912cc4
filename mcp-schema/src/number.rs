//! Compares JSON numbers by value, without rounding integers.

use std::cmp::Ordering;

use mcplane_core::json;
use serde_json::{Number, Value};

/// From here on, neighbouring integers share one `f64`.
const EXACT: f64 = (1_u64 << 53) as f64;

pub(crate) fn compare(left: &Number, right: &Number) -> Ordering {
    let float = |number: &Number| number.as_f64().unwrap_or_default();
    match (left.as_i128(), right.as_i128()) {
        (Some(left), Some(right)) => left.cmp(&right),
        (Some(left), None) => against_float(left, float(right)),
        (None, Some(right)) => against_float(right, float(left)).reverse(),
        (None, None) => float(left).partial_cmp(&float(right)).unwrap_or(Ordering::Equal),
    }
}

fn against_float(integer: i128, float: f64) -> Ordering {
    let by_fraction = || 0.0.partial_cmp(&float.fract()).unwrap_or(Ordering::Equal);
    integer.cmp(&(float.trunc() as i128)).then_with(by_fraction)
}

pub(crate) fn is_whole(number: &Number) -> bool {
    !number.is_f64() || number.as_f64().is_some_and(|float| float.fract() == 0.0)
}

/// The integer that a float such as `20.0` stands for, if there can be no doubt which.
pub(crate) fn exact_integer(number: &Number) -> Option<Number> {
    let float = number.as_f64().filter(|_| number.is_f64())?;
    (float.fract() == 0.0 && float.abs() < EXACT).then(|| (float as i64).into())
}

pub(crate) fn is_multiple(number: &Number, step: &Number) -> bool {
    if let (Some(number), Some(step)) = (number.as_i128(), step.as_i128()) {
        return number.checked_rem(step) == Some(0);
    }
    let quotient = number.as_f64().unwrap_or_default() / step.as_f64().unwrap_or(1.0);
    // 0.3 / 0.1 is not quite 3 in binary.
    (quotient - quotient.round()).abs() <= quotient.abs() * f64::EPSILON * 2.0
}

/// Equality as JSON Schema has it: `1` equals `1.0`, and the order of members does not count.
pub(crate) fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => compare(left, right).is_eq(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len() && left.iter().zip(right).all(|(l, r)| equal(l, r))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left.iter().all(|(name, l)| right.get(name).is_some_and(|r| equal(l, r)))
        }
        _ => left == right,
    }
}

/// A text that is the same for `equal` values and for no others.
pub fn canonical(value: &Value) -> String {
    json::settled(value.clone()).to_string()
}

/// Whether `format` is one that schemars gives to a Rust number.
pub fn is_rust_format(format: &str) -> bool {
    let width = format.strip_prefix("uint").or_else(|| format.strip_prefix("int"));
    matches!(format, "float" | "double")
        || width.is_some_and(|width| width.bytes().all(|byte| byte.is_ascii_digit()))
}

/// The range of a Rust number, for the formats whose range schemars does not spell out.
pub(crate) fn range_of(format: &str) -> Option<(Number, Number)> {
    match format {
        "int32" => Some((i32::MIN.into(), i32::MAX.into())),
        "uint32" => Some((0.into(), u32::MAX.into())),
        "int64" | "int" => Some((i64::MIN.into(), i64::MAX.into())),
        "uint64" | "uint" => Some((0.into(), u64::MAX.into())),
        _ => None,
    }
}

/// One of Rust's floats.
#[derive(Clone, Copy)]
pub(crate) enum Float {
    Single,
    Double,
}

impl Float {
    pub fn of_format(format: &str) -> Option<Self> {
        match format {
            "float" => Some(Self::Single),
            "double" => Some(Self::Double),
            _ => None,
        }
    }

    /// Whether it holds `number` with no rounding.
    pub fn holds(self, number: &Number) -> bool {
        let is_below = |limit: f64| number.as_f64().is_some_and(|it| it.abs() < limit);
        match self {
            Self::Single => json::exact_f32(&number.to_string()).is_some(),
            Self::Double if number.is_f64() || is_below(EXACT) => true,
            Self::Double => json::exact_f64(&number.to_string()).is_some(),
        }
    }
}
