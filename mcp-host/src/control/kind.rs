//! The parts of a server that are pinned.

use std::fmt;

/// Which part of a server is withheld, or differs from its pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Kind {
    /// Its command and arguments, or its URL.
    Source,
    /// Its instructions for the model.
    Instructions,
    /// A tool.
    Tool,
    /// A prompt.
    Prompt,
}

/// The word that the audit log has for it.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Source => "source",
            Self::Instructions => "instructions",
            Self::Tool => "tool",
            Self::Prompt => "prompt",
        })
    }
}
