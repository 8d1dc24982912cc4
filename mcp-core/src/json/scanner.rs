//! Checks JSON and finds the parts of it in one pass.
//!
//! With `serde_json` each level of raw values is read again for the level inside it.
//! `docs/performance.md` says what this saves.
//!
//! The name of a member may not begin with `$serde_json::private::`, because `serde_json` would read JSON of
//! any depth under that name. Such a message gets -32600, or the request that it answers fails.

use std::{borrow::Cow, ops::Range};

/// Why a text is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// It is not JSON, or not the kind of value that was expected.
    Syntax,
    /// It nests deeper than is allowed.
    TooDeep,
    /// A member has a name for which `serde_json` would parse its string as more JSON, at any depth.
    Reserved,
}

/// How such names begin.
pub(super) const RESERVED: &str = "$serde_json::private::";

pub(super) type Result<T = ()> = std::result::Result<T, Fault>;

/// How many bytes at the start of `bytes` may stand in a string as they are.
#[inline(always)]
pub(crate) fn plain_run(bytes: &[u8]) -> usize {
    const ONES: u64 = u64::MAX / 255;
    const SHORT: usize = 64;
    let mut at = 0;
    for word in
        bytes[..bytes.len().min(SHORT)].as_chunks().0.iter().copied().map(u64::from_le_bytes)
    {
        // The top bit is set in the first byte that is below `limit`, and in none before it.
        let below = |word: u64, limit: u8| word.wrapping_sub(ONES * u64::from(limit)) & !word;
        // With this bit flipped, a quote lies just above the control characters, and nothing else does.
        let is_quote_or_control = below(word ^ (ONES * 2), b' ' + 1);
        let hits = (is_quote_or_control | below(word ^ (ONES * u64::from(b'\\')), 1)) & (ONES << 7);
        if hits != 0 {
            return at + hits.trailing_zeros() as usize / 8;
        }
        at += 8;
    }
    at + rest_of_run(&bytes[at..])
}

/// The same for a long string, which is worth a loop that the compiler vectorises, or for a few last bytes.
fn rest_of_run(bytes: &[u8]) -> usize {
    let is_special = |byte: &u8| (*byte < b' ') | (*byte == b'"') | (*byte == b'\\');
    let is_plain =
        |block: &&[u8; 64]| !block.iter().fold(false, |any, byte| any | is_special(byte));
    let at = 64 * bytes.as_chunks().0.iter().take_while(is_plain).count();
    at + bytes[at..].iter().take_while(|byte| !is_special(byte)).count()
}

/// The names that one object has had so far, as a Bloom filter. It may take a new name for an old one, but never an
/// old one for a new one.
#[derive(Default)]
struct SeenNames([u64; 2]);

impl SeenNames {
    /// Adds a name, and tells whether it may have been there.
    #[inline(always)]
    fn insert(&mut self, name: &[u8]) -> bool {
        let (first, last) = match *name {
            [first, .., next_to_last, last] => (first, u16::from_le_bytes([next_to_last, last])),
            [first, last] => (first, last.into()),
            [only] => (only, 0),
            [] => (0, 0),
        };
        let key = u32::from(first) | u32::from(last) << 8 | (name.len() as u32) << 24;
        let hash = key.wrapping_mul(0x9E37_79B1);
        let bits = [1 << (hash >> 26), 1 << (hash >> 20 & 63)];
        let was_there = (self.0[0] & bits[0] != 0) & (self.0[1] & bits[1] != 0);
        self.0 = [self.0[0] | bits[0], self.0[1] | bits[1]];
        was_there
    }
}

/// A position in a JSON text.
pub struct Scanner<'a> {
    text: &'a str,
    at: usize,
    /// How many more levels may be entered.
    room: usize,
    may_have_repeats: bool,
}

impl<'a> Scanner<'a> {
    /// Starts at the beginning of `text`, which may nest `depth` deep.
    pub fn new(text: &'a str, depth: usize) -> Self {
        /// Each level takes a frame of the stack.
        const DEEPEST: usize = 512;
        Self { text, at: 0, room: depth.min(DEEPEST), may_have_repeats: false }
    }

    /// Whether an object that has been consumed may have a name twice. [`ambiguity`](super::ambiguity) tells for
    /// certain, in a pass of its own.
    pub fn may_have_repeats(&self) -> bool {
        self.may_have_repeats
    }

    fn rest(&self) -> &'a [u8] {
        &self.text.as_bytes()[self.at..]
    }

    /// The next byte that is not white space.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            match self.text.as_bytes().get(self.at) {
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                next => return next.copied(),
            }
        }
    }

    fn eat(&mut self, byte: u8) -> bool {
        let is_next = self.peek() == Some(byte);
        self.at += usize::from(is_next);
        is_next
    }

    pub(super) fn expect(&mut self, byte: u8) -> Result {
        if self.eat(byte) { Ok(()) } else { Err(Fault::Syntax) }
    }

    /// Checks that nothing but white space is left.
    pub fn end(&mut self) -> Result {
        self.peek().map_or(Ok(()), |_| Err(Fault::Syntax))
    }

    /// Where the value lies that `read` consumes.
    pub fn span(&mut self, read: impl FnOnce(&mut Self) -> Result) -> Result<Range<usize>> {
        self.peek();
        let start = self.at;
        read(self).map(|()| start..self.at)
    }

    /// Consumes a value, and gives its text.
    pub fn raw(&mut self) -> Result<&'a str> {
        self.span(Self::skip).map(|span| &self.text[span])
    }

    /// Consumes a value.
    pub fn skip(&mut self) -> Result {
        match self.peek() {
            Some(b'"') => self.string().map(drop),
            Some(b'{') => {
                let mut seen = SeenNames::default();
                self.list(b'{', b'}', |it| {
                    it.name(&mut seen)?;
                    it.expect(b':')?;
                    it.skip()
                })
            }
            Some(b'[') => self.array(Self::skip),
            Some(b'-' | b'0'..=b'9') => self.number(),
            _ => {
                let word = ["true", "false", "null"]
                    .into_iter()
                    .find(|word| self.rest().starts_with(word.as_bytes()));
                word.map(|word| self.at += word.len()).ok_or(Fault::Syntax)
            }
        }
    }

    /// Consumes an array. `item` consumes each value in it.
    pub fn array(&mut self, item: impl FnMut(&mut Self) -> Result) -> Result {
        self.list(b'[', b']', item)
    }

    /// Consumes an object. `member` gets each name, and consumes its value.
    pub fn object(&mut self, mut member: impl FnMut(&mut Self, &str) -> Result) -> Result {
        self.named_members(|it, name| member(it, &name))
    }

    /// The same, with names that outlast the reading.
    pub(super) fn named_members(
        &mut self,
        mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Result,
    ) -> Result {
        let mut seen = SeenNames::default();
        self.list(b'{', b'}', |it| {
            let (start, has_escapes) = it.name(&mut seen)?;
            let (text, end) = (it.text, it.at);
            it.expect(b':')?;
            if has_escapes {
                member(it, string(&text[start..end]).ok_or(Fault::Syntax)?)
            } else {
                member(it, Cow::Borrowed(&text[start + 1..end - 1]))
            }
        })
    }

    fn list(&mut self, open: u8, close: u8, mut entry: impl FnMut(&mut Self) -> Result) -> Result {
        self.enter(open)?;
        if self.peek() != Some(close) {
            entry(self)?;
            while self.eat(b',') {
                entry(self)?;
            }
        }
        self.leave(close)
    }

    /// Consumes the bracket that opens an object or array.
    pub(super) fn enter(&mut self, open: u8) -> Result {
        self.expect(open)?;
        self.room = self.room.checked_sub(1).ok_or(Fault::TooDeep)?;
        Ok(())
    }

    /// Consumes the bracket that closes it.
    pub(super) fn leave(&mut self, close: u8) -> Result {
        self.room += 1;
        self.expect(close)
    }

    /// Consumes a string, and gives the text that it spells.
    pub(super) fn text(&mut self) -> Result<Cow<'a, str>> {
        self.expect(b'"')?;
        let start = self.at;
        self.at += plain_run(self.rest());
        if self.rest().first() == Some(&b'"') {
            self.at += 1;
            return Ok(Cow::Borrowed(&self.text[start..self.at - 1]));
        }
        let mut values = serde_json::Deserializer::from_str(&self.text[start - 1..]).into_iter();
        let text = values.next().and_then(serde_json::Result::ok).ok_or(Fault::Syntax)?;
        self.at = start - 1 + values.byte_offset();
        Ok(Cow::Owned(text))
    }

    /// Consumes a member's name, as [`string`](Self::string) does.
    fn name(&mut self, seen: &mut SeenNames) -> Result<(usize, bool)> {
        let (start, has_escapes) = self.string()?;
        let name = &self.text.as_bytes()[start + 1..self.at - 1];
        // With escapes, one name has many spellings.
        if has_escapes || seen.insert(name) {
            self.may_have_repeats = true;
        }
        let is_reserved = matches!(name, [b'$' | b'\\', ..])
            && string(&self.text[start..self.at]).is_some_and(|name| name.starts_with(RESERVED));
        if is_reserved { Err(Fault::Reserved) } else { Ok((start, has_escapes)) }
    }

    /// Consumes a string. Gives where it began, and whether it has escapes.
    #[inline(always)]
    fn string(&mut self) -> Result<(usize, bool)> {
        self.expect(b'"')?;
        let (start, mut has_escapes) = (self.at - 1, false);
        loop {
            self.at += plain_run(self.rest());
            self.at += match self.rest() {
                [b'"', ..] => break,
                [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => 2,
                [b'\\', b'u', a, b, c, d, ..]
                    if [a, b, c, d].iter().all(|it| it.is_ascii_hexdigit()) =>
                {
                    6
                }
                _ => return Err(Fault::Syntax),
            };
            has_escapes = true;
        }
        self.at += 1;
        Ok((start, has_escapes))
    }

    fn number(&mut self) -> Result {
        let one_of = |it: &mut Self, bytes: &[u8]| {
            it.rest().first().filter(|next| bytes.contains(next)).map(|_| it.at += 1).is_some()
        };
        let digits =
            |it: &mut Self| match it.rest().iter().take_while(|byte| byte.is_ascii_digit()).count()
            {
                0 => Err(Fault::Syntax),
                count => {
                    it.at += count;
                    Ok(())
                }
            };
        one_of(self, b"-");
        if !one_of(self, b"0") {
            digits(self)?;
        }
        if one_of(self, b".") {
            digits(self)?;
        }
        if one_of(self, b"eE") {
            one_of(self, b"+-");
            digits(self)?;
        }
        Ok(())
    }
}

/// The string that the raw value `raw` spells, if it is a string.
pub fn string(raw: &str) -> Option<Cow<'_, str>> {
    let inner = raw.strip_prefix('"')?.strip_suffix('"')?;
    if plain_run(inner.as_bytes()) < inner.len() {
        serde_json::from_str(raw).ok().map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(inner))
    }
}
