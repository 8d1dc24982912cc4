//! What the server under development lists, and how that differs from one start to the next.

use mcplane::protocol::Change;
use mcplane_core::{json::quote, method};
use serde_json::Value;

use crate::commands::generate::Offer;

/// How much of one list is read. Changes beyond that are announced, and not described.
const MOST_ENTRIES: usize = 10_000;
const MOST_PAGES: usize = 1000;
/// How many changes are described after one restart.
const MOST_DESCRIBED: usize = 30;

/// Each list's method, and the member of its result that holds it.
pub const LISTS: [(&str, &str); 4] = [
    (method::LIST_TOOLS, "tools"),
    (method::LIST_PROMPTS, "prompts"),
    (method::LIST_TEMPLATES, "resourceTemplates"),
    (method::LIST_RESOURCES, "resources"),
];

#[derive(Default)]
pub struct Lists {
    pub entries: [Vec<Value>; 4],
    pages: [usize; 4],
    is_partial: [bool; 4],
}

impl Lists {
    /// Takes a page of one of [`LISTS`], and gives the cursor of the next if that is to be read.
    pub fn add(&mut self, list: usize, page: &Value) -> Option<Value> {
        self.entries[list].extend(page[LISTS[list].1].as_array().into_iter().flatten().cloned());
        self.pages[list] += 1;
        let cursor = page.get("nextCursor").filter(|it| !it.is_null())?;
        self.is_partial[list] =
            self.entries[list].len() >= MOST_ENTRIES || self.pages[list] >= MOST_PAGES;
        (!self.is_partial[list]).then(|| cursor.clone())
    }

    /// The lists that a host must read again.
    pub fn changed_since(&self, old: &Self) -> Vec<Change> {
        let differs =
            |list: &usize| self.is_partial[*list] || self.entries[*list] != old.entries[*list];
        let kinds: [(_, &[usize]); 3] =
            [(Change::Tools, &[0]), (Change::Prompts, &[1]), (Change::Resources, &[2, 3])];
        kinds.into_iter().filter(|(_, lists)| lists.iter().any(differs)).map(|it| it.0).collect()
    }

    pub fn summary(&self) -> String {
        let [tools, prompts, templates, resources] = self.entries.each_ref().map(Vec::len);
        let counts = [(tools, "tool"), (resources + templates, "resource"), (prompts, "prompt")]
            .map(|(count, noun)| crate::output::count(count, noun));
        format!("{}, {} and {}", counts[0], counts[1], counts[2])
    }

    /// A paragraph for each thing that has changed, with what would break its callers.
    pub fn describe_since(&self, old: &Self) -> Vec<String> {
        let offer = |it: &Self| Offer::whole([0, 1, 2].map(|list| it.entries[list].clone()));
        let mut changes = offer(old).changes(&offer(self));
        let uris = |it: &Self| {
            std::collections::BTreeSet::from_iter(
                it.entries[3].iter().filter_map(|it| it["uri"].as_str().map(quote)),
            )
        };
        let (before, after) = (uris(old), uris(self));
        changes.extend(after.difference(&before).map(|uri| format!("The resource {uri} is new.")));
        changes.extend(
            before
                .difference(&after)
                .map(|uri| format!("The resource {uri} is gone, which breaks its readers.")),
        );
        changes.sort_by_key(|it| !it.contains(" break"));
        if changes.len() > MOST_DESCRIBED {
            let rest = changes.split_off(MOST_DESCRIBED).len();
            changes.push(format!("There are {rest} more changes."));
        }
        changes
    }
}
