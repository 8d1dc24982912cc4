//! The revisions of the protocol and the two eras they fall into.

use std::fmt;

/// A revision of the Model Context Protocol. Newer ones compare greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Revision {
    /// 2024-11-05.
    V2024_11_05,
    /// 2025-03-26.
    V2025_03_26,
    /// 2025-06-18.
    V2025_06_18,
    /// 2025-11-25, the last with a handshake.
    V2025_11_25,
    /// 2026-07-28, the first without sessions.
    V2026_07_28,
}

/// How a revision opens a conversation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Era {
    /// `initialize` opens a session: 2025-11-25 and older.
    Legacy,
    /// Every request stands alone: 2026-07-28 and newer.
    Modern,
}

impl Revision {
    /// Every revision that mcplane speaks, oldest first.
    pub const ALL: &[Self] = &[
        Self::V2024_11_05,
        Self::V2025_03_26,
        Self::V2025_06_18,
        Self::V2025_11_25,
        Self::V2026_07_28,
    ];

    /// The revision with this date, if mcplane speaks it.
    pub fn parse(date: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|revision| revision.as_str() == date)
    }

    /// The date that names the revision.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// The era that the revision belongs to.
    pub fn era(self) -> Era {
        if self >= Self::V2026_07_28 { Era::Modern } else { Era::Legacy }
    }
}

impl Era {
    /// The newest revision of the era.
    pub const fn newest(self) -> Revision {
        match self {
            Self::Legacy => Revision::V2025_11_25,
            Self::Modern => Revision::V2026_07_28,
        }
    }
}

impl From<Era> for Revision {
    fn from(era: Era) -> Self {
        era.newest()
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}
