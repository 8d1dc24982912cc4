//! Checks the HTTP headers that repeat a request against its body.

use http::{HeaderMap, header::AsHeaderName};
use mcplane_core::{
    header::{self, Mirror},
    json,
    types::RpcError,
};
use serde_json::Value;

/// Checks that a header stands once and `agrees` with the body, or is absent if it must be.
pub(crate) fn check(
    headers: &HeaderMap,
    name: impl AsHeaderName + AsRef<str> + Copy,
    agrees: Option<&dyn Fn(&str) -> bool>,
) -> Result<(), Box<RpcError>> {
    let mut values = headers.get_all(name).into_iter();
    let fault = match (values.next(), agrees) {
        (None, None) => return Ok(()),
        (None, Some(_)) => "is missing",
        (Some(_), None) => "has no value in the body",
        (Some(_), _) if values.next().is_some() => "is repeated",
        (Some(value), Some(agrees)) => match header::decode(value.as_bytes()) {
            Some(text) if agrees(&text) => return Ok(()),
            Some(_) => "differs from the body",
            None => "is malformed",
        },
    };
    Err(Box::new(RpcError::new(
        RpcError::HEADER_MISMATCH,
        format!("The header {} {fault}", json::quote(name.as_ref())),
    )))
}

/// Checks the header that repeats one of a tool's arguments.
pub(crate) fn check_mirror(
    headers: &HeaderMap,
    mirror: &Mirror,
    argument: Option<&Value>,
) -> Result<(), Box<RpcError>> {
    let agrees = argument.map(|argument| {
        let (expected, is_number) = (Mirror::text(argument), argument.is_number());
        let integer = |text: &str| text.trim_end_matches(".0").parse::<i128>().ok();
        move |text: &str| {
            text == expected
                || (is_number && integer(text).is_some_and(|n| Some(n) == integer(&expected)))
        }
    });
    check(headers, &mirror.header, agrees.as_ref().map(|agrees| agrees as _))
}
