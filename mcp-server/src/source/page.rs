//! One page of a long list, and the place where it starts.

use std::str::FromStr;

use mcplane_core::types::RpcError;

use crate::{Error, Result};

/// Says which page of a list is wanted: where it starts, and how many items it has room for.
///
/// The position is whatever text the last [`Page`] gave as its [`next`](Page::next). Give the key
/// of the last row, and not a count of rows, so that none is skipped when another is deleted.
/// The position has been in the client's hands, so treat it as you would an argument.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    position: Option<String>,
    limit: usize,
}

impl Cursor {
    /// Asks for at most `limit` items from `position` on, or from the start.
    pub fn new(position: Option<String>, limit: usize) -> Self {
        Self { position, limit: limit.max(1) }
    }

    /// Where the last page ended, or `None` for the first page.
    pub fn position(&self) -> Option<&str> {
        self.position.as_deref()
    }

    /// Parses the position as a `T`, such as the id of a row. It is `None` for the first page. If
    /// the position does not parse, the error gives the client the code -32602.
    pub fn parse<T: FromStr>(&self) -> Result<Option<T>> {
        self.position().map(|text| text.parse().map_err(|_| Self::refusal())).transpose()
    }

    /// How many items the page has room for. It is at least 1.
    pub fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn refusal() -> Error {
        RpcError::invalid_params("The cursor is not one that this server gave. List from the start")
            .into()
    }
}

/// One page of a list, which a [`Source`](super::Source) or the lister of a resource template
/// returns.
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> mcplane::Result<()> {
/// use mcplane::source::{Cursor, Page};
/// use mcplane::{Era, Limits, prelude::*, protocol::Resource, testing};
///
/// /// The log of one day.
/// #[resource("log://{day}", list = days)]
/// async fn log(day: u32) -> String {
///     format!("Nothing happened on day {day}.")
/// }
///
/// async fn days(cursor: Cursor) -> Result<Page<Resource>> {
///     let after: u32 = cursor.parse()?.unwrap_or(0);
///     // In SQL: WHERE day > ? ORDER BY day LIMIT ?
///     let rows = (1..=31).filter(|day| *day > after).take(cursor.limit()).collect();
///     let page = Page::of_rows(rows, &cursor, |day| *day);
///     Ok(page.map(|day| Resource::new(format!("log://{day}"), format!("Day {day}"))))
/// }
///
/// let limits = Limits::default().page_size(10);
/// let server = Server::builder("logs", "1.0.0").mount(routes![log]).limits(limits).build()?;
///
/// // The client follows the list to its last page.
/// let (client, _) = testing::connect(&server, Era::Modern).await;
/// assert_eq!(client.list_resources().await?.len(), 31);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Page<T> {
    /// The items, in order.
    pub items: Vec<T>,
    /// The position from which the list goes on, or `None` if this is its last page.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// The last page of a list, unless you set [`next`](Self::next).
    pub fn new(items: impl IntoIterator<Item = T>) -> Self {
        Self { items: items.into_iter().collect(), next: None }
    }

    /// The page of `rows`, which a query gave for `cursor`. If they fill it, the list goes on from
    /// the `key` of the last row.
    pub fn of_rows<K: ToString>(rows: Vec<T>, cursor: &Cursor, key: impl FnOnce(&T) -> K) -> Self {
        let last = rows.last().filter(|_| rows.len() >= cursor.limit);
        Self { next: last.map(|row| key(row).to_string()), items: rows }
    }

    /// Says from which position the list goes on.
    #[must_use]
    pub fn next(self, position: impl ToString) -> Self {
        Self { next: Some(position.to_string()), ..self }
    }

    /// The same page, with each item converted.
    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }

    /// Like [`map`](Self::map), for a conversion that can fail.
    pub fn try_map<U>(self, convert: impl FnMut(T) -> Result<U>) -> Result<Page<U>> {
        let items = self.items.into_iter().map(convert).collect::<Result<_>>()?;
        Ok(Page { items, next: self.next })
    }
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self::new([])
    }
}
