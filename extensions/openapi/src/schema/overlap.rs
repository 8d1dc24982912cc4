//! Tells whether a value can fit two choices of a `oneOf`. If none can, an `anyOf` says the same.

use std::collections::HashSet;

use serde_json::Value;

use super::{Merged, Schemas, merged::shared_types};

/// The note of an operation whose tool takes a value that fits several choices.
pub(crate) const MAY_OVERLAP: &str =
    "the API decides whether a value fits only one choice of a `oneOf`";
/// How many choices without a discriminator are compared, and through how many members or further choices.
/// Past the limit, they count as overlapping, with a warning.
const MOST_COMPARED: usize = 64;
const DEEPEST_COMPARISON: usize = 3;

impl<'a> Schemas<'a> {
    /// Whether it is not plain that each value fits at most one of `branches`.
    pub(super) fn may_overlap(&mut self, branches: &'a [Value]) -> Result<bool, String> {
        if branches.len() > MOST_COMPARED {
            return Ok(true);
        }
        let merged: Vec<_> =
            branches.iter().map(|it| self.merge(&[it])).collect::<Result<_, _>>()?;
        for (at, first) in merged.iter().enumerate() {
            for second in &merged[..at] {
                if !self.are_apart(first, second, 0)? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    fn are_apart(
        &mut self,
        first: &Merged<'a>,
        second: &Merged<'a>,
        depth: usize,
    ) -> Result<bool, String> {
        self.work += 8;
        if first.is_nullable() && second.is_nullable() {
            return Ok(false);
        }
        if differ_in_type(first, second) || differ_in_values(first, second) {
            return Ok(true);
        }
        if depth == DEEPEST_COMPARISON || self.is_exhausted() {
            return Ok(false);
        }
        for (one, other) in [(first, second), (second, first)] {
            if self.requires_what_is_refused(one, other, depth)?
                || self.has_only_choices_apart(one, other, depth)?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether `one` requires a member that `other` forbids, or gives other values.
    fn requires_what_is_refused(
        &mut self,
        one: &Merged<'a>,
        other: &Merged<'a>,
        depth: usize,
    ) -> Result<bool, String> {
        let is_closed =
            other.get("additionalProperties") == false && other.get("patternProperties").is_null();
        for name in one.required() {
            let of_other = other.schemas_of(name);
            if of_other.is_empty() {
                if is_closed {
                    return Ok(true);
                }
                continue;
            }
            let (own, others) = (self.merge(&one.schemas_of(name))?, self.merge(&of_other)?);
            if self.are_apart(&own, &others, depth + 1)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_only_choices_apart(
        &mut self,
        one: &Merged<'a>,
        other: &Merged<'a>,
        depth: usize,
    ) -> Result<bool, String> {
        let branches = one.branches();
        for branch in &branches {
            let branch = self.merge(&[branch])?;
            if !self.are_apart(&branch, other, depth + 1)? {
                return Ok(false);
            }
        }
        Ok(!branches.is_empty())
    }
}

fn differ_in_type(first: &Merged<'_>, second: &Merged<'_>) -> bool {
    let types = |it: &Merged<'_>| match it.types() {
        stated if !stated.is_empty() || it.get("type") == "null" => Some(stated),
        _ => it.values()?.iter().all(|it| it.is_string()).then(|| vec!["string"]),
    };
    types(first)
        .zip(types(second))
        .is_some_and(|(first, second)| shared_types(&first, &second).is_empty())
}

fn differ_in_values(first: &Merged<'_>, second: &Merged<'_>) -> bool {
    first.values().zip(second.values()).is_some_and(|(first, second)| {
        HashSet::<&Value>::from_iter(first).is_disjoint(&HashSet::from_iter(second))
    })
}
