//! Decimal numbers as text, which no float has rounded.

use std::{cmp::Ordering, fmt};

/// A number as it was written, without the zeros that do not count.
#[derive(Debug, PartialEq, Eq)]
pub struct Digits {
    is_negative: bool,
    /// It neither begins nor ends with a zero, and so is empty for the number 0.
    digits: String,
    /// How many of the digits come before the point. It may be below zero, or above their number.
    point: i64,
}

impl Digits {
    /// How many digits `rust_decimal` keeps of any number. It rounds a longer one in silence.
    pub const OF_A_DECIMAL: usize = 28;

    /// Reads a number such as `-012.50` or `1e-7`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let unsigned = mantissa.strip_prefix('-').unwrap_or(mantissa);
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, "0"));
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
        let exponent = exponent.parse::<i16>().ok()?;
        if !is_digits(whole) || !is_digits(fraction) {
            return None;
        }
        let all = [whole, fraction].concat();
        let digits = all.trim_matches('0').to_owned();
        if digits.is_empty() {
            return Some(Self { is_negative: false, digits, point: 0 });
        }
        let leading_zeros = all.len() - all.trim_start_matches('0').len();
        let point = whole.len() as i64 - leading_zeros as i64 + i64::from(exponent);
        Some(Self { is_negative: unsigned.len() < mantissa.len(), digits, point })
    }

    /// Whether `rust_decimal` holds it.
    pub fn fits_a_decimal(&self) -> bool {
        let places = (self.digits.len() as i64 - self.point).max(0);
        self.point.max(0) + places <= Self::OF_A_DECIMAL as i64
    }

    fn size(&self) -> (bool, i64, &str) {
        (!self.digits.is_empty(), self.point, &self.digits)
    }
}

impl Ord for Digits {
    fn cmp(&self, other: &Self) -> Ordering {
        match (self.is_negative, other.is_negative) {
            (false, false) => self.size().cmp(&other.size()),
            (true, true) => other.size().cmp(&self.size()),
            (own, others) => others.cmp(&own),
        }
    }
}

impl PartialOrd for Digits {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Its shortest form that has no exponent.
impl fmt::Display for Digits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.is_negative { "-" } else { "" };
        let zeros = |count: i64| "0".repeat(count.max(0) as usize);
        let length = self.digits.len() as i64;
        let (whole, fraction) = self.digits.split_at(self.point.clamp(0, length) as usize);
        let whole = if whole.is_empty() { "0" } else { whole };
        write!(f, "{sign}{whole}{}", zeros(self.point - length))?;
        if fraction.is_empty() { Ok(()) } else { write!(f, ".{}{fraction}", zeros(-self.point)) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const NUMBER: &str = r"-?[0-2]{1,4}(\.[0-2]{1,4})?(e-?[0-4])?";

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn short_numbers_compare_as_floats_do(left in NUMBER, right in NUMBER) {
            let by_floats = left.parse::<f64>().unwrap().partial_cmp(&right.parse().unwrap());
            prop_assert_eq!(Digits::parse(&left).partial_cmp(&Digits::parse(&right)), by_floats);
        }

        #[test]
        fn a_short_number_is_written_as_a_float_is(text in NUMBER) {
            let float = text.parse::<f64>().unwrap() + 0.0;
            prop_assert_eq!(Digits::parse(&text).unwrap().to_string(), float.to_string());
        }
    }
}
