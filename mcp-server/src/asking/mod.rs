//! Runs handlers, and stops them at their questions.
//!
//! A handler that asks enters its question among its [`Round`]'s open questions and waits. The
//! [`Run`](run::Run) that polls it sees that, and ends the round with a [`Suspension`]. Whoever can
//! reach the client gets the answers, and starts the next round with a [`Turn`]. That is the edge of
//! an era, the runner of a task, the page in the browser, or the handler around this one.
//!
//! By default the suspension holds the paused handler, and the next round takes it up where it is.
//! A handler that replays is dropped instead, and runs again with a [`Journal`] of the answers.
//!
//! These invariants hold:
//!
//! - A handler has one owner at a time: a round, a suspension, a turn, or the table of paused calls.
//!   An answer reaches it only by taking it from its owner, so no answer can be used twice.
//! - Each round passes the middleware, the scopes and the visibility rules as whoever has sent it,
//!   also for a handler inside another.
//! - An answer counts only for a question that was sent to the client.
//! - A paused handler is still polled. Its timers fire, and work that it has joined to its question
//!   goes on.
//! - A question that nobody answers never returns, since `unwrap_or` could turn an error into a yes.
//!   The handler is dropped at that question.
//! - A handler that has had a yes, or has committed, is dropped only where it waits for nothing but
//!   answers, or at `Limits::task_time`. The exception is a task that resumes, which another process
//!   then goes on with.
//!
//! Paused handlers are limited for each caller, and a gateway's share is divided among its callers in the
//! same way. With no authorization, a caller is a connection or session, and all modern HTTP requests count
//! as one.

mod acts;
mod apart;
mod claim;
mod journal;
mod nested;
mod open;
mod paused;
#[cfg(feature = "http")]
mod remote;
mod room;
mod round;
mod run;
mod step;
mod suspension;

#[cfg(feature = "http")]
pub(crate) use self::remote::serve_other_replica;
#[cfg(feature = "browser")]
pub(crate) use self::round::Recipient;
pub(crate) use self::{
    acts::Acts,
    apart::{Apart, apart},
    claim::ensure_unclaimed,
    journal::{Journal, Replay, digest, digest_of_text},
    nested::{nested, nested_under},
    open::PackedQuestion,
    paused::{ANOTHER_CALLERS, Handle, PausedCalls},
    round::{Round, Supervisor},
    run::{Begun, Running, cannot_ask, quietly},
    step::{Recorder, StepPermit},
    suspension::{Paused, Resume, Sequel, Suspension, Turn},
};
