//! Remembers a script's calls, so that after a failure its writer knows what not to do again.

use std::{collections::BTreeMap, fmt::Write};

use mcplane_core::json::one_line;
use mcplane_server::source::FailedCall;

use crate::Tools;

/// How many calls are listed one by one. The rest are counted.
const MOST_LISTED: usize = 200;
/// How much is kept of a name, of arguments and of an error.
const MOST_CHARACTERS: usize = 200;

struct Entry {
    tool: String,
    arguments: String,
    error: Option<String>,
    was_refused: bool,
}

/// The calls in the order in which they began.
#[derive(Default)]
pub(crate) struct Ledger(Vec<Entry>);

fn shortened(text: &str) -> String {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn counted(counts: &BTreeMap<&str, usize>) -> String {
    let each = counts.iter().map(|(tool, count)| format!("{count} of {}", one_line(tool)));
    Vec::from_iter(each).join(", ")
}

impl Ledger {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    /// Gives the call's place.
    pub fn begin(&mut self, tool: &str, arguments: &str) -> usize {
        let (tool, arguments) = (shortened(tool), shortened(arguments));
        self.0.push(Entry { tool, arguments, error: None, was_refused: false });
        self.0.len() - 1
    }

    pub fn fail(&mut self, place: usize, error: &FailedCall) {
        self.0[place].error = Some(shortened(&error.message));
        self.0[place].was_refused = error.was_refused;
    }

    /// Says which calls have acted, or may have. All of them must have ended.
    pub async fn report(&self, tools: &impl Tools) -> String {
        let (mut acts, mut reads) = (Vec::new(), BTreeMap::new());
        let mut may_act = BTreeMap::new();
        let (refused, made): (Vec<_>, Vec<_>) = self.0.iter().partition(|it| it.was_refused);
        for entry in made {
            if !may_act.contains_key(&entry.tool) {
                may_act.insert(&entry.tool, tools.may_act(&entry.tool).await);
            }
            if may_act[&entry.tool] {
                acts.push(entry);
            } else {
                *reads.entry(&*entry.tool).or_default() += 1;
            }
        }
        let mut report = String::new();
        let (done, failed): (Vec<_>, Vec<_>) = acts.into_iter().partition(|it| it.error.is_none());
        if done.is_empty() && failed.is_empty() {
            report += "\nNo call has changed anything.";
        }
        list(&mut report, "These calls have already acted, so do not repeat them:", &done);
        list(&mut report, "These calls have failed, but may still have acted:", &failed);
        list(&mut report, "These calls were refused, and did nothing:", &refused);
        if !reads.is_empty() {
            let _ = write!(report, "\nCalls that only read: {}.", counted(&reads));
        }
        report
    }
}

fn list(report: &mut String, heading: &str, entries: &[&Entry]) {
    if entries.is_empty() {
        return;
    }
    let _ = write!(report, "\n{heading}");
    let (listed, rest) = entries.split_at(entries.len().min(MOST_LISTED));
    for Entry { tool, arguments, error, .. } in listed {
        let _ = write!(report, "\n- {} {}", one_line(tool), one_line(arguments));
        if let Some(error) = error {
            let _ = write!(report, ": {}", one_line(error));
        }
    }
    let mut counts = BTreeMap::new();
    for entry in rest {
        *counts.entry(&*entry.tool).or_default() += 1;
    }
    if !counts.is_empty() {
        let _ = write!(report, "\n- and the next {}", counted(&counts));
    }
}
