//! The questions that one handler waits for. This is bookkeeping, with no I/O.
//!
//! An entry begins as `Unsent`, and is `Sent` once it has gone out in a round. The answers of that
//! round settle it, or make it `Unsent` again if they leave it out. It is removed when the handler
//! stops waiting for it, whether it has been settled or not.

use std::{
    collections::BTreeMap,
    sync::Arc,
    task::{Poll, Waker},
};

use mcplane_core::{
    answers::is_yes,
    json::{self, RawObject},
    types::InputRequest,
};

/// What the handler waits for with one `await`.
pub(super) enum Asked {
    /// A question of its own. Its answer is that question's member of the answers.
    Own { key: String, digest: String, question: Arc<PackedQuestion> },
    /// The questions of another handler or server. Its answer is an object with their answers.
    Relayed(BTreeMap<String, InputRequest>),
}

/// A question as JSON text, which takes a fifth of the room.
pub(crate) struct PackedQuestion(Box<str>);

impl PackedQuestion {
    pub fn new(question: &InputRequest) -> Arc<Self> {
        Arc::new(Self(json::text(question).into()))
    }

    /// It fails only for a question whose `extra` has a member of the protocol's own.
    pub fn unpack(&self) -> serde_json::Result<InputRequest> {
        json::decode(&self.0)
    }
}

impl Asked {
    fn questions(&self) -> BTreeMap<String, InputRequest> {
        match self {
            Self::Own { key, question, .. } => {
                question.unpack().into_iter().map(|question| (key.clone(), question)).collect()
            }
            Self::Relayed(questions) => questions.clone(),
        }
    }
}

/// An answer as JSON text, or why none will come.
pub(super) type Reply = Result<String, String>;

enum Stage {
    Unsent,
    Sent,
    Settled(Reply),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EntryId(u64);

struct Entry {
    id: EntryId,
    asked: Asked,
    stage: Stage,
    waker: Option<Waker>,
}

impl Entry {
    fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Settled(_))
    }

    fn is_sent(&self) -> bool {
        matches!(self.stage, Stage::Sent)
    }

    fn is_relayed(&self) -> bool {
        matches!(self.asked, Asked::Relayed(_))
    }

    fn settle(&mut self, reply: Reply) {
        self.stage = Stage::Settled(reply);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

#[derive(Default)]
pub(super) struct OpenQuestions {
    /// In the order of their ids.
    entries: Vec<Entry>,
    added: u64,
}

impl OpenQuestions {
    pub fn add(&mut self, asked: Asked) -> EntryId {
        self.added += 1;
        let id = EntryId(self.added);
        if self.entries.is_empty() {
            // Most handlers have one question, and many thousands of them may be paused.
            self.entries.reserve_exact(1);
        }
        self.entries.push(Entry { id, asked, stage: Stage::Unsent, waker: None });
        id
    }

    fn place(&self, id: EntryId) -> Option<usize> {
        self.entries.binary_search_by_key(&id, |entry| entry.id).ok()
    }

    pub fn remove(&mut self, id: EntryId) {
        if let Some(place) = self.place(id) {
            self.entries.remove(place);
        }
    }

    /// Takes the reply to an entry. If there is none yet, `waker` is woken when there is.
    pub fn poll(&mut self, id: EntryId, waker: &Waker) -> Poll<Reply> {
        let Some(place) = self.place(id) else { return Poll::Pending };
        let entry = &mut self.entries[place];
        if let Stage::Settled(reply) = &mut entry.stage {
            return Poll::Ready(std::mem::replace(reply, Ok(String::new())));
        }
        entry.waker = Some(waker.clone());
        Poll::Pending
    }

    fn open(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| entry.is_open())
    }

    pub fn any_open(&self) -> bool {
        self.open().next().is_some()
    }

    pub fn any_sent(&self) -> bool {
        self.entries.iter().any(Entry::is_sent)
    }

    pub fn any_relayed(&self) -> bool {
        self.open().any(Entry::is_relayed)
    }

    pub fn all_relayed(&self) -> bool {
        self.open().all(Entry::is_relayed)
    }

    /// How many clones of `waker` the open entries hold.
    pub fn clones_of(&self, waker: &Waker) -> usize {
        let wakers = self.open().filter_map(|entry| entry.waker.as_ref());
        wakers.filter(|held| held.data() == waker.data()).count()
    }

    /// The digest of each open question of the handler's own, by key.
    pub fn digests(&self) -> BTreeMap<String, String> {
        let mut digests = BTreeMap::new();
        for entry in self.open() {
            if let Asked::Own { key, digest, .. } = &entry.asked {
                digests.insert(key.clone(), digest.clone());
            }
        }
        digests
    }

    /// Marks the open questions as sent, and gives them by key. An entry with a key that is taken
    /// waits for a later round.
    pub fn send(&mut self) -> BTreeMap<String, InputRequest> {
        let mut sent = BTreeMap::new();
        for entry in self.entries.iter_mut().filter(|entry| entry.is_open()) {
            let questions = entry.asked.questions();
            if questions.keys().any(|key| sent.contains_key(key)) {
                continue;
            }
            sent.extend(questions);
            entry.stage = Stage::Sent;
        }
        sent
    }

    /// The questions that have been sent, by key.
    pub fn sent(&self) -> BTreeMap<String, InputRequest> {
        let sent = self.entries.iter().filter(|entry| entry.is_sent());
        sent.flat_map(|entry| entry.asked.questions()).collect()
    }

    /// Takes the answers of a round, which are the JSON text of an object. It says whether one of
    /// them is a user's yes.
    pub fn answer(&mut self, answers: &str) -> bool {
        let mut by_key = BTreeMap::new();
        let _ = json::members(answers, &mut |key, answer| {
            by_key.insert(key.to_owned(), answer);
        });
        let is_accepted = |(key, question): (&String, &InputRequest)| {
            let answer = by_key.get(key).and_then(|answer| json::decode(answer).ok());
            matches!(question, InputRequest::Elicit(_)) && answer.as_ref().is_some_and(is_yes)
        };
        let is_alone = self.entries.iter().filter(|entry| entry.is_sent()).count() == 1;
        let mut has_yes = false;
        for entry in self.entries.iter_mut().filter(|entry| entry.is_sent()) {
            has_yes |= entry.asked.questions().iter().any(is_accepted);
            let answer = match &entry.asked {
                Asked::Own { key, .. } => by_key.get(key).map(ToString::to_string),
                Asked::Relayed(_) if is_alone => Some(answers.to_owned()),
                // One server must not get what the user has told another.
                Asked::Relayed(questions) => {
                    let mut own = RawObject::default();
                    for (key, answer) in
                        by_key.iter().filter(|(key, _)| questions.contains_key(*key))
                    {
                        own.set(key, answer);
                    }
                    Some(own.to_string())
                }
            };
            match answer {
                Some(answer) => entry.settle(Ok(answer)),
                None => entry.stage = Stage::Unsent,
            }
        }
        has_yes
    }

    /// Tells whoever relays questions that no answer will come.
    pub fn fail_relayed(&mut self, cause: &str) {
        for entry in self.entries.iter_mut().filter(|entry| entry.is_open() && entry.is_relayed()) {
            entry.settle(Err(cause.to_owned()));
        }
    }

    pub fn fail_all(&mut self, cause: &str) {
        for entry in self.entries.iter_mut().filter(|entry| entry.is_open()) {
            entry.settle(Err(cause.to_owned()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use mcplane_core::types::ElicitParams;
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    #[derive(Clone, Debug)]
    enum Event {
        Ask,
        Withdraw(usize),
        Send,
        /// The client says yes to the questions with these numbers, which need not exist yet.
        Answer(Vec<usize>),
    }

    fn events() -> impl Strategy<Value = Vec<Event>> {
        let event = prop_oneof![
            Just(Event::Ask),
            (0..8usize).prop_map(Event::Withdraw),
            Just(Event::Send),
            vec(0..8usize, 0..6).prop_map(Event::Answer),
        ];
        vec(event, 0..40)
    }

    fn own(key: usize) -> Asked {
        let question = PackedQuestion::new(&ElicitParams::confirmation("Go?").into());
        Asked::Own { key: key.to_string(), digest: String::new(), question }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn an_answer_counts_only_for_a_question_that_was_sent(events in events()) {
            let mut open = OpenQuestions::default();
            let mut ids = Vec::new();
            let mut waiting = BTreeSet::new();
            let mut sent = BTreeSet::new();
            for event in events {
                match event {
                    Event::Ask => {
                        waiting.insert(ids.len());
                        ids.push(open.add(own(ids.len())));
                    }
                    Event::Withdraw(number) => {
                        if waiting.remove(&number) {
                            open.remove(ids[number]);
                            sent.remove(&number);
                        }
                    }
                    Event::Send => {
                        sent = open.send().keys().map(|key| key.parse().unwrap()).collect();
                        prop_assert_eq!(&sent, &waiting);
                    }
                    Event::Answer(numbers) => {
                        let yes = |number: &usize| (number.to_string(), json!({ "action": "accept" }));
                        let has_yes = open.answer(&Value::from_iter(numbers.iter().map(yes)).to_string());
                        let expected: BTreeSet<_> = numbers.into_iter().filter(|it| sent.contains(it)).collect();
                        let is_settled = |number: &usize| open.poll(ids[*number], Waker::noop()).is_ready();
                        let settled: BTreeSet<_> = waiting.iter().copied().filter(is_settled).collect();
                        prop_assert_eq!(has_yes, !expected.is_empty());
                        prop_assert_eq!(&settled, &expected);
                        for number in settled {
                            waiting.remove(&number);
                            open.remove(ids[number]);
                        }
                        sent.clear();
                    }
                }
                prop_assert_eq!(open.any_open(), !waiting.is_empty());
                prop_assert_eq!(open.any_sent(), !sent.is_empty());
            }
        }
    }

    #[test]
    fn a_relay_gets_only_the_answers_to_its_own_questions() {
        let mut open = OpenQuestions::default();
        open.add(own(1));
        let relayed = [("2".to_owned(), ElicitParams::confirmation("Other?").into())];
        let relay = open.add(Asked::Relayed(relayed.into()));
        open.send();
        open.answer(r#"{"1":"private","2":"wanted"}"#);
        assert_eq!(open.poll(relay, Waker::noop()), Poll::Ready(Ok(r#"{"2":"wanted"}"#.into())));
    }

    #[test]
    fn a_relayed_question_never_shares_a_key_with_another() {
        let mut open = OpenQuestions::default();
        let first = open.add(own(1));
        let relayed = [("1".to_owned(), ElicitParams::confirmation("Other?").into())];
        let second = open.add(Asked::Relayed(relayed.into()));
        assert_eq!(json!(open.send())["1"]["params"]["message"], "Go?");

        open.answer(r#"{"1":{"action":"accept"}}"#);
        assert!(open.poll(first, Waker::noop()).is_ready());
        assert!(open.poll(second, Waker::noop()).is_pending());
        assert_eq!(json!(open.send())["1"]["params"]["message"], "Other?");
    }
}
