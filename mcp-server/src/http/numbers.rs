//! The numbers of a session's questions and streams, which say on which replica each lives.

use crate::{Server, random};

/// The bits below the replica's id in the id of a question, which JavaScript must hold exactly.
pub(super) const QUESTION_BITS: u32 = 28;
pub(super) const STREAM_BITS: u32 = 40;

/// The id after which a session's questions from this server are numbered.
pub(super) fn first_question(server: &Server) -> u64 {
    server.shared().replica().map_or_else(random::number, |replica| {
        replica.id << QUESTION_BITS | random::number() >> (53 - QUESTION_BITS)
    })
}

/// A number for a stream. It is random, to be unique in a session that several servers serve.
/// Its last bit says whether it is the stream of changes.
pub(super) fn stream_number(server: &Server, is_of_changes: bool) -> u64 {
    let number = server.shared().replica().map_or_else(random::number, |replica| {
        replica.id << STREAM_BITS | random::number() >> (52 - STREAM_BITS)
    });
    number & !1 | u64::from(is_of_changes)
}

/// Whether a stream is one of changes, which any replica can take over.
pub(super) fn is_of_changes(server: &Server, number: u64) -> bool {
    server.shared().replica().is_some() && number & 1 == 1
}
