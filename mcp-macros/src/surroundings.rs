//! Looks at the source text around a macro, only to word an error better.
//!
//! A macro is not told what it stands in, or what a path names. Where the text cannot be read or is
//! unclear, the answers here leave the compiler to report a mistake in its own words.

use std::sync::Mutex;

use proc_macro2::Span;
use syn::{Ident, Path};

use crate::options::Kind;

/// The functions that have been reported as standing in an `impl` block. The build has failed
/// already, so `routes![]` need not report them again.
static MISPLACED: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub fn note_misplaced(function: &Ident) {
    if let Ok(mut all) = MISPLACED.lock() {
        all.push(function.to_string());
    }
}

pub fn is_misplaced(path: &Path) -> bool {
    let name = path.segments.last().map(|last| last.ident.to_string()).unwrap_or_default();
    path.segments.len() > 1 && MISPLACED.lock().is_ok_and(|all| all.contains(&name))
}

/// The text of the file that `span` is in.
pub fn file(span: Span) -> Option<String> {
    let path =
        span.unwrap().local_file().filter(|path| path.extension().is_some_and(|it| it == "rs"))?;
    std::fs::read_to_string(path).ok()
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty())
}

/// Whether the attribute that is being expanded stands directly in an `impl` block.
pub fn is_in_impl() -> bool {
    let span = Span::call_site();
    let (line, column) = (span.unwrap().line(), span.unwrap().column());
    column > 1 && file(span).is_some_and(|file| opens_impl(&file, line))
}

/// Whether the nearest line above the line `number` that is indented less opens an `impl` block.
fn opens_impl(file: &str, number: usize) -> bool {
    let lines: Vec<_> = file.lines().take(number).collect();
    let Some((own, above)) = lines.split_last().filter(|(own, _)| own.trim().starts_with("#["))
    else {
        return false;
    };
    let indent = |line: &str| line.len() - line.trim_start().len();
    let is_head = |line: &&str| {
        let first = line.trim_start();
        indent(line) < indent(own)
            && !first.is_empty()
            && !["{", "where", ">", "//"].iter().any(|it| first.starts_with(it))
    };
    above.iter().rposition(is_head).is_some_and(|head| {
        let count =
            |brace| above[head..].iter().map(|line| line.matches(brace).count()).sum::<usize>();
        let first = above[head].trim_start().split([' ', '<']).next();
        first == Some("impl") && count('{') == count('}') + 1
    })
}

/// Whether `use path` is sure to find what `path` finds. A name that a macro or a glob brings in
/// is ambiguous in an import, if a crate or an outer scope has it too.
pub fn can_import(file: &str, path: &Path) -> bool {
    let first = path.segments.first().map(|first| first.ident.to_string()).unwrap_or_default();
    path.segments.iter().all(|segment| segment.arguments.is_none()) && is_spelt_out(file, &first)
}

/// Whether the file itself imports `name` or declares it, and nowhere as a route.
fn is_spelt_out(file: &str, name: &str) -> bool {
    let (mut is_declared, mut has_attribute, mut is_import) = (false, false, false);
    for line in file.lines().map(str::trim).filter(|line| !line.starts_with("//")) {
        let words: Vec<_> = words(line).collect();
        let follows = |keyword| words.windows(2).any(|pair| pair == [keyword, name]);
        has_attribute |=
            line.contains("#[") && Kind::ALL.iter().any(|kind| words.contains(&kind.noun()));
        is_import |= line.starts_with("use ") || line.starts_with("pub use ");
        if follows("fn") && has_attribute {
            return false;
        }
        is_declared |= follows("fn")
            || follows("mod")
            || (is_import && words.contains(&name) && !line.contains(&format!("{name}::")));
        has_attribute &= !words.contains(&"fn");
        is_import &= !line.contains(';');
    }
    is_declared || ["crate", "self", "super"].contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_function_directly_in_an_impl_block_counts() {
        let is_in =
            |above: &str| opens_impl(&format!("{above}\n    #[tool]"), above.lines().count() + 1);
        assert!(
            is_in("impl A {")
                && is_in("impl<T> A<T>\nwhere\n    T: B,\n{\n    fn a() {}\n\n    /// Docs.")
        );
        assert!(
            !is_in("mod a {")
                && !is_in("impl A {}")
                && !is_in("impl A {\n  fn a() {")
                && !is_in("implode! {")
                && !is_in("fn a(\n    b: B,\n) -> impl Into<Router> {")
        );
    }

    #[test]
    fn only_a_name_that_the_file_spells_out_is_imported() {
        for file in [
            "async fn time() {}",
            "mod time;",
            "use a::{\n    b, time,\n};",
            "#[tool]\nfn a() {}\nfn time() {}",
        ] {
            assert!(is_spelt_out(file, "time"), "{file}");
        }
        for file in [
            "use a::*;",
            "use time::Date;",
            "#[tool(\n    task,\n)]\nfn time() {}\nmod a { fn time() {} }",
            "// fn time()",
        ] {
            assert!(!is_spelt_out(file, "time"), "{file}");
        }
    }
}
