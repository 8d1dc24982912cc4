//! Keeps every digit of a decimal.
//!
//! A decimal is published as a string, but models often send a number. That number must not pass through
//! a float, so it is put in quotes while the arguments are still text.

use std::{borrow::Cow, ops::Range};

use mcplane_core::json::{Fault, Scanner, Step};

use crate::graph::{Graph, Node, Types};

/// `text` with quotes around each number that can only be meant as a decimal.
pub(crate) fn quote_numbers<'a>(graph: &Graph, text: &'a str) -> Cow<'a, str> {
    let mut places = Vec::new();
    let root = graph.alternatives(vec![0]);
    if find(graph, &root, &mut Scanner::new(text, usize::MAX), &mut places).is_err() {
        return text.into();
    }
    let (mut quoted, mut copied) = (String::new(), 0);
    for place in places {
        quoted.extend([&text[copied..place.start], "\"", &text[place.clone()], "\""]);
        copied = place.end;
    }
    if copied == 0 { text.into() } else { (quoted + &text[copied..]).into() }
}

/// Consumes a value to which any of `nodes` may apply.
fn find(
    graph: &Graph,
    nodes: &[&Node],
    scanner: &mut Scanner<'_>,
    places: &mut Vec<Range<usize>>,
) -> Result<(), Fault> {
    match scanner.peek() {
        _ if nodes.is_empty() => scanner.skip(),
        Some(b'{') => scanner.object(|scanner, name| {
            find(graph, &graph.inside(nodes, &Step::Member(name.to_owned())), scanner, places)
        }),
        Some(b'[') => {
            let mut count = 0;
            scanner.array(|scanner| {
                count += 1;
                find(graph, &graph.inside(nodes, &Step::Item(count - 1)), scanner, places)
            })
        }
        Some(b'-' | b'0'..=b'9') => {
            let place = scanner.span(Scanner::skip)?;
            let takes_numbers = |node: &&Node| node.reach.has(Types::INTEGER.or(Types::FRACTION));
            if nodes.iter().any(|node| node.is_decimal()) && !nodes.iter().any(takes_numbers) {
                places.push(place);
            }
            Ok(())
        }
        _ => scanner.skip(),
    }
}
