//! Remembers a script's calls, so that after a failure its writer knows what not to do again.

use std::{collections::BTreeMap, fmt::Write};

use mcplane_core::json::one_line;
use mcplane_server::source::FailedCall;

/// How many calls are listed one by one. The rest are counted.
const MOST_LISTED: usize = 200;
/// How much is kept of a name, of arguments and of an error.
const MOST_CHARACTERS: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Running,
    Done,
    Failed,
    Refused,
}

struct Entry {
    tool: String,
    arguments: String,
    stage: Stage,
    error: Option<String>,
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// In the order in which they began.
    calls: Vec<Entry>,
    /// Whether each tool that has been looked up says that it only reads.
    only_reads: BTreeMap<String, bool>,
}

pub(crate) fn shortened(text: &str, longest: usize) -> String {
    match text.char_indices().nth(longest) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

fn counted(entries: &[&Entry]) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for entry in entries {
        *counts.entry(&entry.tool).or_default() += 1;
    }
    let each = counts.iter().map(|(tool, count)| format!("{count} of {}", one_line(tool)));
    Vec::from_iter(each).join(", ")
}

impl Ledger {
    pub fn count(&self) -> usize {
        self.calls.len()
    }

    /// Gives the call's place.
    pub fn begin(&mut self, tool: &str, arguments: &str) -> usize {
        let [tool, arguments] = [tool, arguments].map(|it| shortened(it, MOST_CHARACTERS));
        self.calls.push(Entry { tool, arguments, stage: Stage::Running, error: None });
        self.calls.len() - 1
    }

    pub fn knows_tool(&self, place: usize) -> bool {
        self.only_reads.contains_key(&self.calls[place].tool)
    }

    pub fn note_tool(&mut self, place: usize, only_reads: bool) {
        self.only_reads.insert(self.calls[place].tool.clone(), only_reads);
    }

    pub fn end(&mut self, place: usize, failure: Option<&FailedCall>) {
        let entry = &mut self.calls[place];
        entry.error = failure.map(|it| shortened(&it.message, MOST_CHARACTERS));
        entry.stage = match failure {
            None => Stage::Done,
            Some(failure) if failure.was_refused => Stage::Refused,
            Some(_) => Stage::Failed,
        };
    }

    /// Says which calls have acted, or may have. Each line begins with a line end.
    pub fn report(&self) -> String {
        let only_reads = |it: &Entry| self.only_reads.get(&it.tool) == Some(&true);
        let (reads, others): (Vec<_>, Vec<_>) =
            self.calls.iter().partition(|it| only_reads(it) && it.stage != Stage::Refused);
        let mut report = String::new();
        for (stage, heading) in [
            (Stage::Done, "These calls have already acted, so do not repeat them:"),
            (Stage::Failed, "These calls have failed, but may still have acted:"),
            (Stage::Running, "These calls have not ended, and may have acted:"),
            (Stage::Refused, "These calls were refused, and did nothing:"),
        ] {
            let entries = Vec::from_iter(others.iter().copied().filter(|it| it.stage == stage));
            list(&mut report, heading, &entries);
        }
        if !reads.is_empty() {
            let _ =
                write!(report, "\nCalls of tools that say they only read: {}.", counted(&reads));
        }
        if !self.calls.is_empty() && others.iter().all(|it| it.stage == Stage::Refused) {
            report += "\nThe script has made no other call.";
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
    if !rest.is_empty() {
        let _ = write!(report, "\n- and the next {}", counted(rest));
    }
}
