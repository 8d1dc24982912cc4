//! The manual's tables of limits, options and keys are made from the code.
//!
//! Each stands between two marker comments in its page. With `MCPLANE_UPDATE_DOCS=1`, these tests
//! write the tables in place of comparing them.

use std::{env, fs};

use super::{files, root};

fn read(path: &str) -> String {
    fs::read_to_string(root().join(path)).unwrap().replace("\r\n", "\n")
}

/// The text from the first `start` to the next `end`, without those two.
fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let (_, rest) = text.split_once(start).unwrap_or_else(|| panic!("{start:?} is missing"));
    rest.split_once(end).unwrap_or_else(|| panic!("no {end:?} follows {start:?}")).0
}

/// The parts of `text` that stand between two of `mark`.
fn enclosed(text: &str, mark: char) -> impl Iterator<Item = &str> {
    text.split(mark).skip(1).step_by(2)
}

/// Each line of code, with the lines of the comment above it joined into one.
fn commented_lines(source: &str) -> Vec<(String, &str)> {
    let mut comment = Vec::new();
    let mut found = Vec::new();
    for line in source.lines().map(str::trim).filter(|line| !line.is_empty()) {
        if line.starts_with("//") {
            comment.extend(line.trim_start_matches('/').split_whitespace());
        } else {
            found.push((comment.join(" "), line));
            comment.clear();
        }
    }
    found
}

fn row(cells: &[&str]) -> String {
    let cells: Vec<_> = cells.iter().map(|cell| cell.trim().trim_end_matches('.')).collect();
    format!("| {} |\n", cells.join(" | "))
}

fn head(titles: &[&str]) -> String {
    row(titles) + &"|---".repeat(titles.len()) + "|\n"
}

/// Compares `table` with the one that `page` has from `source`, or puts it there.
fn check_page(page: &str, source: &str, table: &str) {
    let text = read(page);
    let start = format!("<!-- Generated from {source} -->\n");
    let old = format!("{start}{}", between(&text, &start, "<!-- End -->"));
    let new = format!("{start}\n{table}\n");
    if env::var_os("MCPLANE_UPDATE_DOCS").is_some() {
        fs::write(root().join(page), text.replace(&old, &new)).unwrap();
    } else {
        assert_eq!(old, new, "{page} is out of date; run this test with MCPLANE_UPDATE_DOCS=1");
    }
}

/// The value of an expression such as `16 * MIB` or `16 << 20`.
fn product(expression: &str) -> u64 {
    if let Some((factor, shift)) = expression.split_once("<<") {
        return product(factor) << product(shift);
    }
    let value = |factor: &str| match factor.trim() {
        "KIB" => 1 << 10,
        "MIB" => 1 << 20,
        digits => digits.replace('_', "").parse::<u64>().expect("a number, KIB or MIB"),
    };
    expression.split('*').map(value).product()
}

const TIMES: [(u64, &str); 4] = [(24 * 3600, "days"), (3600, "h"), (60, "min"), (1, "s")];
const SIZES: [(u64, &str); 4] =
    [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "bytes")];

/// `amount` in the first of `units` that divides it.
fn in_units(amount: u64, units: [(u64, &str); 4]) -> String {
    let (size, unit) = units.into_iter().find(|(size, _)| amount.is_multiple_of(*size)).unwrap();
    format!("{} {unit}", amount / size)
}

fn with_commas(count: u64) -> String {
    if count < 1000 {
        count.to_string()
    } else {
        format!("{},{:03}", with_commas(count / 1000), count % 1000)
    }
}

fn default_in_words(name: &str, expression: &str) -> String {
    match expression {
        "Duration::ZERO" => "0 s".to_owned(),
        "Duration::MAX" => "None".to_owned(),
        _ if expression.contains("from_millis") => format!("{} ms", between(expression, "(", ")")),
        _ if expression.starts_with("Duration") => {
            in_units(product(between(expression, "from_secs(", ")")), TIMES)
        }
        _ if name.ends_with("_bytes") || expression.contains("<<") => {
            in_units(product(expression), SIZES)
        }
        _ => with_commas(product(expression)),
    }
}

#[test]
fn the_table_of_limits_follows_the_code() {
    let path = "mcp-runtime/src/limits.rs";
    let source = read(path);
    let mut table = head(&["Setting", "Default", "What it limits", "When it is exceeded"]);
    for (comment, line) in commented_lines(between(&source, "\nlimits! {", "\n}")) {
        let (name, _) = line.split_once(':').unwrap();
        let default = default_in_words(name, between(line, " = ", ","));
        let Some((what, exceeded)) = comment.split_once("When it is exceeded:") else {
            panic!("the comment of `{name}` lacks \"When it is exceeded:\"");
        };
        table += &row(&[&format!("`{name}`"), &default, what, exceeded]);
    }
    check_page("docs/limits.md", path, &table);
}

/// The template has `{FILE CONSTANT}` in the place of each figure.
#[test]
fn the_tables_of_fixed_limits_follow_their_constants() {
    let path = "tests/suite/project/fixed-limits.txt";
    let template = read(path);
    let mut pieces = template.split('{');
    let mut tables = pieces.next().unwrap().to_owned();
    for piece in pieces {
        let (placeholder, rest) = piece.split_once('}').unwrap();
        let (file, name) = placeholder.split_once(' ').unwrap();
        let source = read(file);
        let declaration = between(&source, &format!("const {name}: "), ";");
        tables += &default_in_words(name, declaration.split_once(" = ").unwrap().1);
        tables += rest;
    }
    check_page("docs/limits.md", path, &tables);
}

/// The option that a line such as `("mime", Text("text/plain")),` declares, as a user writes it.
fn declared_option(line: &str) -> Option<String> {
    let (name, takes) = line.split_once("(\"")?.1.split_once("\", ")?;
    let example = || between(takes, "(\"", "\"))").replace("\\\"", "\"");
    match takes.trim_start_matches("Takes::").split(['(', ')']).next()? {
        "Flag" => Some(format!("`{name}`")),
        "FlagOr" => Some(format!("`{name}`, `{name} = \"{}\"`", example())),
        "Text" => Some(format!("`{name} = \"{}\"`", example())),
        "Value" => Some(format!("`{name} = {}`", example())),
        _ => None,
    }
}

#[test]
fn the_table_of_options_follows_the_macros() {
    // Where each group of options begins in the source, and what takes them.
    let groups = [
        ("pub const CRATE", "All"),
        ("Self::Tool => &[", "Tools"),
        ("Self::Resource => &[", "Resources"),
        ("Self::Prompt | Self::Method", "Prompts, methods, notifications"),
        ("let definition", "Tools, resources, prompts"),
        ("let shared", "All"),
    ];
    let path = "mcp-macros/src/options.rs";
    let source = read(path);
    let mut takers = "";
    let mut options = Vec::new();
    for (comment, line) in commented_lines(between(&source, "pub type Known", "pub struct")) {
        if let Some((_, group)) = groups.iter().find(|(start, _)| line.starts_with(start)) {
            takers = group;
        }
        if let Some(option) = declared_option(line) {
            assert!(!comment.is_empty(), "{option} needs a comment above it in {path}");
            options.push((takers, option, comment));
        }
    }
    options.sort_by_key(|(takers, ..)| *takers == "All");
    let mut table = head(&["Option", "For", "Meaning"]);
    for (takers, option, meaning) in &options {
        table += &row(&[option, takers, meaning]);
    }
    check_page("docs/tools.md", path, &table);
}

const ENTRY: &str = "mcp-host/src/config/entry.rs";

/// The items of the list in the documentation of [`ENTRY`], each as its keys and their meaning.
fn described_keys() -> Vec<(String, String)> {
    let source = read(ENTRY).replace("\n//!   ", " ");
    let items = source.lines().filter_map(|line| line.strip_prefix("//! - ")?.split_once(": "));
    items.map(|(keys, meaning)| (keys.to_owned(), meaning.to_owned())).collect()
}

#[test]
fn the_table_of_keys_follows_the_code() {
    let mut table = head(&["Key", "Meaning"]);
    for (keys, meaning) in described_keys() {
        table += &row(&[&keys, &meaning]);
    }
    check_page("docs/configuration.md", ENTRY, &table);
}

#[test]
fn each_key_of_an_entry_is_described() {
    let (entry, misspelt) = (read(ENTRY), read("mcp-host/src/config/misspelt.rs"));
    let (documentation, _) = entry.split_once("\nuse ").unwrap();
    let reader = between(&entry, "fn read(", "\n}");
    let guards = between(&misspelt, "const GUARDS_OF_AN_ENTRY", "];");
    let is_key = |text: &&str| !text.contains(' ') && !["stdio", "Authorization"].contains(text);
    for key in enclosed(reader, '"').chain(enclosed(guards, '"')).filter(is_key) {
        assert!(documentation.contains(&format!("`{key}`")), "describe `{key}` in {ENTRY}");
    }
}

#[test]
fn each_described_key_is_read() {
    let paths = files(&root().join("mcp-host/src/config"), "rs");
    let code: String = paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect();
    for (keys, _) in described_keys() {
        for key in enclosed(&keys, '`') {
            assert!(code.contains(&format!("\"{key}\"")), "nothing reads `{key}`");
        }
    }
}
