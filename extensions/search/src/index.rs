//! Knows which tools have which words, and scores the tools of one caller for a query.
//!
//! A source does not say what has changed, and each caller may see other tools. So every search brings
//! the caller's whole list, and the index recognises the tools that it has read before.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use mcplane_core::types::Tool;
use mcplane_server::{Item, source::Definition};
use tokio::sync::OwnedMutexGuard;

#[cfg(feature = "embeddings")]
use crate::embeddings::Meaning;
use crate::words::{self, Word};

/// How many definitions of one name are recognised, since callers may each be shown their own.
/// A dropped definition is indexed again when it is next seen.
const MOST_VARIANTS: usize = 8;
/// When the index has doubled, it forgets the tools that no search has brought for this long.
const UNUSED_FOR: Duration = Duration::from_secs(600);
/// With more documents than this, it forgets every tool that the present search has not brought.
const MOST_DOCUMENTS: usize = 200_000;

/// One definition of a tool.
struct Document {
    definition: Definition,
    words: Vec<(Word, f32)>,
    last_used: Instant,
    #[cfg(feature = "embeddings")]
    meaning: std::sync::Arc<Meaning>,
}

#[derive(Default)]
pub(crate) struct Index {
    documents: Vec<Document>,
    by_name: HashMap<String, Vec<usize>>,
    /// The documents by their names, with and without the name of their server.
    by_short_name: HashMap<String, Vec<usize>>,
    /// The documents that have each word, and its weight in each.
    by_word: HashMap<Word, Vec<(u32, f32)>>,
    /// The documents of the last search, which the next one most likely brings in the same order.
    last: Vec<usize>,
    count_after_sweep: usize,
}

fn tool_of(definition: &Definition) -> Option<&Tool> {
    if let Item::Tool(tool) = definition.item() { Some(tool) } else { None }
}

impl Index {
    /// The document of each of `tools`. Reading new ones can take long, so it gets a thread.
    pub async fn take_in(
        mut index: OwnedMutexGuard<Self>,
        tools: &[Definition],
    ) -> (OwnedMutexGuard<Self>, Vec<usize>) {
        let now = Instant::now();
        if let Some(documents) = index.recognise_all(tools, now) {
            return (index, documents);
        }
        let tools = tools.to_vec();
        let reading = tokio::task::spawn_blocking(move || {
            let documents = index.read_new(&tools, now);
            (index, documents)
        });
        match reading.await {
            Ok(read) => read,
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            // The runtime is shutting down.
            Err(_) => std::future::pending().await,
        }
    }

    fn recognise_all(&mut self, tools: &[Definition], now: Instant) -> Option<Vec<usize>> {
        let known = tools.iter().enumerate().map(|(place, tool)| self.recognise(place, tool, now));
        self.last = known.collect::<Option<_>>()?;
        Some(self.last.clone())
    }

    fn recognise(&mut self, place: usize, definition: &Definition, now: Instant) -> Option<usize> {
        let (tool, known) =
            (tool_of(definition), |at: &usize| tool_of(&self.documents[*at].definition));
        let is_shared =
            |at: &&usize| known(at).map(std::ptr::from_ref) == tool.map(std::ptr::from_ref);
        let at = match self.last.get(place).filter(is_shared) {
            Some(at) => *at,
            None => {
                let variants = self.by_name.get(definition.id())?;
                let equal = || variants.iter().find(|at| known(at) == tool);
                let at = *variants.iter().find(is_shared).or_else(equal)?;
                self.documents[at].definition = definition.clone();
                at
            }
        };
        self.documents[at].last_used = now;
        Some(at)
    }

    fn read_new(&mut self, tools: &[Definition], now: Instant) -> Vec<usize> {
        if self.documents.len() > 2 * self.count_after_sweep {
            for (place, tool) in tools.iter().enumerate() {
                let _ = self.recognise(place, tool, now);
            }
            self.sweep(now);
        }
        let mut document_of = |(place, definition): (usize, &Definition)| {
            self.recognise(place, definition, now).unwrap_or_else(|| {
                self.add(Document {
                    definition: definition.clone(),
                    words: tool_of(definition).map(words::of_tool).unwrap_or_default(),
                    last_used: now,
                    #[cfg(feature = "embeddings")]
                    meaning: tool_of(definition).map(Meaning::of).unwrap_or_default().into(),
                })
            })
        };
        self.last = tools.iter().enumerate().map(&mut document_of).collect();
        self.count_after_sweep = self.count_after_sweep.max(tools.len());
        self.last.clone()
    }

    fn add(&mut self, document: Document) -> usize {
        let at = self.documents.len();
        for (word, weight) in &document.words {
            self.by_word.entry(*word).or_default().push((at as u32, *weight));
        }
        let name = document.definition.id();
        for start in [0].into_iter().chain(name.match_indices("__").take(4).map(|(at, _)| at + 2)) {
            self.by_short_name.entry(name[start..].to_owned()).or_default().push(at);
        }
        let variants = self.by_name.entry(document.definition.id().to_owned()).or_default();
        variants.truncate(MOST_VARIANTS - 1);
        variants.insert(0, at);
        self.documents.push(document);
        at
    }

    /// Forgets the documents that are out of use. No text is read again.
    fn sweep(&mut self, now: Instant) {
        let Self { documents, by_name, .. } = std::mem::take(self);
        let patience = if documents.len() > MOST_DOCUMENTS { Duration::ZERO } else { UNUSED_FOR };
        for (at, document) in documents.into_iter().enumerate() {
            if now - document.last_used <= patience
                && by_name[document.definition.id()].contains(&at)
            {
                self.add(document);
            }
        }
        self.count_after_sweep = self.documents.len();
    }

    /// The BM25 score of each of `documents`, as a share of the best one. How rare a word is counts
    /// among these alone, so a ranking tells nothing of the tools that its caller cannot see.
    pub fn scores(&self, documents: &[usize], query: &str) -> Vec<f32> {
        let mut sums = vec![None; self.documents.len()];
        for at in documents.iter() {
            sums[*at] = Some(0.0_f32);
        }
        for holders in words::of_query(query).filter_map(|word| self.by_word.get(&word)) {
            let count =
                holders.iter().filter(|(at, _)| sums[*at as usize].is_some()).count() as f32;
            let rarity = ((documents.len() as f32 - count + 0.5) / (count + 0.5)).ln_1p();
            for (at, weight) in holders {
                if let Some(sum) = &mut sums[*at as usize] {
                    *sum += rarity * weight;
                }
            }
        }
        let best = sums.iter().flatten().copied().fold(f32::MIN_POSITIVE, f32::max);
        documents.iter().map(|at| sums[*at].unwrap_or_default() / best).collect()
    }

    /// The places among `documents` of the tools that are called `name`.
    pub fn named(&self, documents: &[usize], name: &str) -> Vec<usize> {
        let Some(named) = self.by_short_name.get(name) else { return Vec::new() };
        (0..documents.len())
            .filter(|place| named.binary_search(&documents[*place]).is_ok())
            .collect()
    }

    #[cfg(feature = "embeddings")]
    pub fn meanings(&self, documents: &[usize]) -> Vec<std::sync::Arc<Meaning>> {
        documents.iter().map(|at| self.documents[*at].meaning.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools(descriptions: impl IntoIterator<Item = String>) -> Vec<Definition> {
        let tool = |(at, text)| Tool::named(format!("tool{at}")).description(text).into();
        descriptions.into_iter().enumerate().map(tool).collect()
    }

    #[test]
    fn only_what_has_changed_is_read_again() {
        let (mut index, now) = (Index::default(), Instant::now());
        let list = |last: &str| tools(["Reads.", "Writes.", last].map(str::to_owned));
        assert_eq!(index.read_new(&list("Moves."), now), [0, 1, 2]);
        assert_eq!(index.recognise_all(&list("Moves."), now), Some(vec![0, 1, 2]));
        let changed = index.read_new(&list("Copies."), now);
        assert_eq!(changed, [0, 1, 3]);
        assert_eq!(index.scores(&changed, "move or copy"), [0.0, 0.0, 1.0]);
    }

    #[test]
    fn tools_that_change_without_end_do_not_fill_the_index() {
        let (mut index, start) = (Index::default(), Instant::now());
        for round in 0..200 {
            let list = tools((0..10).map(|at| format!("Round {round} of w{at}.")));
            let documents = index.read_new(&list, start + Duration::from_secs(round));
            assert_eq!(index.scores(&documents, "w3")[3], 1.0);
            assert!(index.documents.len() <= 10 * (2 * MOST_VARIANTS + 1));
        }
        let later = start + 2 * UNUSED_FOR;
        index.sweep(later);
        assert!(index.documents.is_empty() && index.by_word.is_empty());
    }
}
