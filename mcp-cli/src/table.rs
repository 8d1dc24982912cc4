//! Tables. A terminal gets them fitted to its width and in colour, and a pipe gets a plain line for each row.

use std::io;

use comfy_table::{
    Attribute, Color, ColumnConstraint, ContentArrangement, Width, presets::NOTHING,
};
use unicode_width::UnicodeWidthStr;

use crate::output::{self, Stream, Tone, flat};

/// How many characters of a cell are shown.
const LONGEST: usize = 400;
/// The width that the last column needs to be read. Other columns are left out to make room for it.
const READABLE: usize = 30;
const GAP: usize = 2;

pub struct Cell {
    /// Each begins on a line of its own at a terminal.
    paragraphs: Vec<String>,
    tone: Tone,
}

impl Cell {
    pub fn new(tone: Tone, text: &str) -> Self {
        Self { paragraphs: vec![flat(&format!("{text:.LONGEST$}"))], tone }
    }

    pub fn and(mut self, text: &str) -> Self {
        self.paragraphs.extend(Self::from(text).paragraphs);
        self.paragraphs.retain(|it| !it.is_empty());
        self
    }

    fn width(&self) -> usize {
        self.paragraphs.iter().map(|it| it.width()).max().unwrap_or_default()
    }

    fn styled(&self, text: String) -> comfy_table::Cell {
        let cell = comfy_table::Cell::new(text);
        match self.tone {
            Tone::Plain => cell,
            Tone::Heading => cell.add_attribute(Attribute::Bold),
            Tone::Name => cell.fg(Color::DarkCyan),
            Tone::Good => cell.fg(Color::DarkGreen),
            Tone::Warning => cell.fg(Color::DarkYellow),
            Tone::Bad => cell.fg(Color::DarkRed),
        }
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::new(Tone::Plain, text.as_ref())
    }
}

/// The first `most` lines of `text`, broken between words, with a mark if there is more.
fn shortened(text: &str, width: usize, most: usize) -> String {
    let options = textwrap::Options::new(width.saturating_sub(1).max(1))
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    let lines = textwrap::wrap(text, options);
    lines[..most.min(lines.len())].join("\n") + if lines.len() > most { "…" } else { "" }
}

pub struct Table {
    headings: Vec<&'static str>,
    rows: Vec<Vec<Cell>>,
    droppable: &'static [&'static str],
    lines: usize,
}

impl Table {
    /// The first column names each row, and the last is shortened to fit.
    pub fn new<const N: usize>(
        headings: [&'static str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        let rows = rows.into_iter().map(Vec::from).collect();
        Self { headings: headings.into(), rows, droppable: &[], lines: 2 }
    }

    /// The columns that a narrow terminal does without, in the order in which they go.
    pub fn droppable(self, droppable: &'static [&'static str]) -> Self {
        Self { droppable, ..self }
    }

    /// How many paragraphs the last column shows, and how many lines of each.
    pub fn lines(self, lines: usize) -> Self {
        Self { lines, ..self }
    }

    /// Keeps the first `most` rows, and says how many are gone.
    pub fn truncate(&mut self, most: usize) -> usize {
        self.rows.split_off(most.min(self.rows.len())).len()
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    fn remove_column(&mut self, at: usize) {
        self.headings.remove(at);
        for row in self.rows.iter_mut() {
            drop(row.remove(at));
        }
    }

    fn width_of(&self, at: usize) -> usize {
        self.rows.iter().map(|row| row[at].width()).max().unwrap_or_default()
    }

    /// Leaves out what does not fit in `total` columns, and gives the width of each column that stays.
    fn fit(&mut self, total: usize) -> Vec<usize> {
        for at in (1..self.headings.len()).rev() {
            if self.width_of(at) == 0 {
                self.remove_column(at);
            }
        }
        let mut droppable = self.droppable.iter();
        loop {
            let last = self.headings.len() - 1;
            let natural = |at: usize| self.width_of(at).max(self.headings[at].len());
            let mut widths = Vec::from_iter((0..last).map(|at| natural(at).min(total * 3 / 4)));
            let used: usize = widths.iter().map(|it| it + GAP).sum();
            let left = total.saturating_sub(used);
            match droppable.next() {
                Some(heading) if left < READABLE.min(natural(last)) => {
                    let at = self.headings.iter().position(|it| it == heading);
                    if let Some(at) = at {
                        self.remove_column(at);
                    }
                }
                _ => {
                    // As a last resort, the names give way to the last column's heading.
                    let least = self.headings[last].len() + 1;
                    if let Some(first) = widths.first_mut() {
                        *first =
                            first.saturating_sub((used + least).saturating_sub(total)).max(GAP);
                    }
                    widths.push(left.max(least));
                    return widths;
                }
            }
        }
    }

    pub fn print(mut self) -> io::Result<()> {
        let total = Stream::Out.is_terminal().then(|| Stream::Out.width().unwrap_or(80));
        let widths = total.map(|total| self.fit(total));
        let last = self.headings.len() - 1;
        let text = |(at, cell): (usize, &Cell)| {
            let paragraphs = cell.paragraphs.iter().take(self.lines);
            cell.styled(match &widths {
                Some(widths) if at == last && at > 0 => {
                    Vec::from_iter(paragraphs.map(|it| shortened(it, widths[at], self.lines)))
                        .join("\n")
                }
                _ => cell.paragraphs.join(" "),
            })
        };
        let mut table = comfy_table::Table::new();
        table
            .load_style(NOTHING)
            .set_content_arrangement(ContentArrangement::Disabled)
            .force_no_tty();
        if Stream::Out.has_colour() {
            table.enforce_styling().style_text_only();
        }
        let headings = Vec::from_iter(self.headings.iter().map(|it| Cell::new(Tone::Heading, it)));
        for row in [&headings].into_iter().chain(&self.rows) {
            table.add_row(row.iter().enumerate().map(text));
        }
        for (at, column) in table.column_iter_mut().enumerate() {
            let gap = if at == last { 0 } else { GAP };
            column.set_padding((0, gap as u16));
            if let Some(widths) = &widths {
                let most = Width::Fixed((widths[at] + gap) as u16);
                column.set_constraint(ColumnConstraint::UpperBoundary(most));
            }
        }
        output::write(&(table.trim_fmt() + "\n"))
    }
}
