//! Names that every model API accepts, and URIs that say which server they are of.

use std::collections::HashMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

pub(crate) const PREFIX: &str = "mcp__";
const LONGEST: usize = 63;

fn is_allowed(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}

pub(crate) fn is_portable(name: &str) -> bool {
    name.len() <= LONGEST
        && name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(is_allowed)
}

fn whole(server: &str, tool: &str) -> String {
    if server == BUILTIN { tool.to_owned() } else { format!("{PREFIX}{server}__{tool}") }
}

/// The name of a tool, if it is short enough and no other wants it.
pub(crate) fn plain(server: &str, tool: &str) -> String {
    let name = whole(server, tool).replace(|c| !is_allowed(c), "_");
    if name.starts_with(|c: char| c.is_ascii_digit() || c == '-') {
        format!("_{name}")
    } else {
        name
    }
}

/// It ends in a digest of the real names, and gives up the server's name before the tool's.
pub(crate) fn hashed(server: &str, tool: &str) -> String {
    let digest = Sha256::digest(format!("{}:{server}{tool}", server.len()));
    let suffix: String = digest[..4].iter().map(|byte| format!("{byte:02x}")).collect();
    let room = (LONGEST - PREFIX.len() - 11).saturating_sub(tool.chars().count()).max(12);
    format!("{:.1$}_{suffix}", plain(&format!("{server:.room$}"), tool), LONGEST - 9)
}

/// A name for each server and tool. One that needs no change keeps it, whatever else there is.
pub(crate) fn assign(tools: &[(&str, &str)]) -> Vec<String> {
    let names: Vec<_> = tools.iter().map(|(server, tool)| plain(server, tool)).collect();
    let mut wanted = HashMap::<_, usize>::new();
    for name in names.iter() {
        *wanted.entry(name).or_default() += 1;
    }
    let pick = |(&(server, tool), name): (&(&str, &str), &String)| {
        let is_exact = *name == whole(server, tool)
            && !server.contains("__")
            && !server.ends_with('_')
            && !tool.starts_with(PREFIX);
        if name.len() <= LONGEST && (is_exact || wanted[name] == 1) {
            name.clone()
        } else {
            hashed(server, tool)
        }
    };
    tools.iter().zip(&names).map(pick).collect()
}

/// The name that a gateway lists for each server and tool.
pub fn gateway_names(tools: &[(&str, &str)]) -> Vec<String> {
    assign(tools).iter().map(|name| name.strip_prefix(PREFIX).unwrap_or(name).to_owned()).collect()
}

/// The places of `servers`, in groups whose tools could want the same names. Those of `a` and `a__b`
/// could, and those of `a.b` and `a_b`.
pub(crate) fn families(servers: &[&str]) -> Vec<Vec<usize>> {
    let mut starts: Vec<_> = servers.iter().map(|server| plain(server, "")).zip(0..).collect();
    starts.sort();
    let (mut families, mut shortest) = (Vec::<Vec<usize>>::new(), "");
    for (start, at) in &starts {
        match families.last_mut().filter(|_| !shortest.is_empty() && start.starts_with(shortest)) {
            Some(family) => family.push(*at),
            None => {
                families.push(vec![*at]);
                shortest = start;
            }
        }
    }
    for family in families.iter_mut() {
        family.sort();
    }
    families
}

/// The name under which built-in tools are matched by a policy, and logged.
pub(crate) const BUILTIN: &str = "builtin";

/// What follows the scheme in a URI that names its server.
const QUALIFIER: &str = "://mcplane/";

/// The scheme that stands before a URI which has no `://` of its own.
const BARE: &str = "mcplane";

/// The URI by which a gateway's caller gets `uri` from `server`, whoever else has it.
pub(crate) fn qualified(server: &str, uri: &str) -> String {
    const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
    let is_scheme = |scheme: &str| scheme != BARE && !scheme.contains(['{', '/', ':']);
    let (scheme, rest) =
        uri.split_once("://").filter(|(scheme, _)| is_scheme(scheme)).unwrap_or((BARE, uri));
    format!("{scheme}{QUALIFIER}{}/{rest}", utf8_percent_encode(server, ESCAPED))
}

/// The server and the URI that [`qualified`] was given.
pub(crate) fn unqualified(uri: &str) -> Option<(String, String)> {
    let (scheme, rest) = uri.split_at(uri.find("://")?);
    let (server, rest) = rest.strip_prefix(QUALIFIER)?.split_once('/')?;
    let own = if scheme == BARE { rest.to_owned() } else { format!("{scheme}://{rest}") };
    Some((percent_decode_str(server).decode_utf8().ok()?.into_owned(), own))
}

/// Whether `written` looks like a slip for `meant`.
///
/// People seldom get a first letter wrong, and `set_x` is as good a name as `get_x`. So is `db1` beside `db2`.
pub(crate) fn is_slip_for(written: &str, meant: &str) -> bool {
    const LONGEST: usize = 128;
    if written == meant || written.len() > LONGEST || written.len().abs_diff(meant.len()) > 4 {
        return false;
    }
    let [written, meant] =
        [written, meant].map(|it| it.to_lowercase().replace(['_', '-', ' '], ""));
    let [own_digits, digits] =
        [&written, &meant].map(|it| it.matches(char::is_numeric).collect::<String>());
    let most = match meant.chars().count() {
        ..3 => 0,
        3..8 => 1,
        _ => 2,
    };
    written.chars().next() == meant.chars().next()
        && own_digits == digits
        && strsim::osa_distance(&written, &meant) <= most
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_qualified_uri_gives_back_its_server(server in "[a/ %é]{1,4}", uri in "(a|mcplane|://|:|/|[{]){0,6}") {
            prop_assert_eq!(unqualified(&qualified(&server, &uri)), Some((server, uri)));
        }
    }

    #[test]
    fn a_slip_is_told_from_another_name() {
        for (written, meant) in
            [("fils", "files"), ("Files", "files"), ("deleteFile", "delete_file")]
        {
            assert!(is_slip_for(written, meant), "{written}");
        }
        for (written, meant) in [("set_user", "get_user"), ("db1", "db2"), ("unlock", "lock")] {
            assert!(!is_slip_for(written, meant), "{written}");
        }
    }
}
