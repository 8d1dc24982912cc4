//! The keywords by which a derived schema says what only its Rust type knows. They are never published.

/// Gives the real name of each alias of a member or a variant.
pub const ALIASES: &str = "x-mcplane-aliases";
/// Marks a member whose null is passed on to its type. If it is true, null is known to differ from
/// absent there, so the published schema mentions it.
pub const KEEPS_NULL: &str = "x-mcplane-keeps-null";
/// Marks an object whose unknown members are left out. Its type might otherwise take one for an alias
/// that no rule has checked.
pub const DROPS_UNKNOWN: &str = "x-mcplane-drops-unknown";
/// Marks a decimal whose type keeps any number of digits.
pub const ANY_PRECISION: &str = "x-mcplane-any-precision";
/// Lists the properties beside it, in the order in which they were declared.
pub const ORDER: &str = "x-mcplane-order";
