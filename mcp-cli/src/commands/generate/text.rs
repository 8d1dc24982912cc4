//! Turns a server's text into names and doc comments, which can be nothing else.

use std::collections::{HashMap, HashSet};

use heck::{ToPascalCase, ToSnakeCase};
use mcplane_core::json::is_invisible;
use proc_macro2::TokenStream;
use quote::quote;

const LONGEST_NAME: usize = 100;
const WIDEST_LINE: usize = 92;

/// The letters and digits of `text`, in words that begin with a letter.
fn words(text: &str) -> String {
    let words: String =
        text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { ' ' }).collect();
    let words = format!("{:.LONGEST_NAME$}", words.trim());
    if words.starts_with(|c: char| c.is_ascii_alphabetic()) { words } else { format!("x{words}") }
}

pub fn snake(text: &str) -> String {
    let name = words(text).to_snake_case();
    if typify::accept_as_ident(&name) { name } else { name + "_" }
}

/// The name of a type or variant, in a form that typify leaves as it is.
pub fn pascal(text: &str) -> String {
    // The words `a b` give `AB`, which is then one word.
    let name = words(text).to_pascal_case().to_pascal_case();
    if typify::accept_as_ident(&name) { name } else { name + "Type" }
}

/// Hands out names that differ from each other.
#[derive(Default)]
pub struct Names {
    taken: HashSet<String>,
    last_numbers: HashMap<String, usize>,
}

impl Names {
    pub fn without(reserved: &[&str]) -> Self {
        Self { taken: reserved.iter().map(|it| (*it).to_owned()).collect(), ..Self::default() }
    }

    pub fn is_free(&self, name: &str) -> bool {
        !self.taken.contains(name)
    }

    /// `wish`, with a number after it if it is taken.
    pub fn take(&mut self, wish: &str) -> String {
        let is_snake = wish.starts_with(|c: char| c.is_lowercase());
        let (mut name, joint) = (wish.to_owned(), if is_snake { "_" } else { "" });
        while !self.taken.insert(name.clone()) {
            let number = self.last_numbers.entry(wish.to_owned()).or_insert(1);
            *number += 1;
            name = format!("{}{joint}{number}", wish.trim_end_matches('_'));
        }
        name
    }

    /// A name for each of `texts`. One that is a Rust name already keeps it, whatever the others are.
    pub fn snake_all(&mut self, texts: &[&str]) -> Vec<String> {
        let own: Vec<_> = texts
            .iter()
            .map(|it| (snake(it) == *it && self.is_free(it)).then(|| self.take(it)))
            .collect();
        own.into_iter()
            .zip(texts)
            .map(|(own, text)| own.unwrap_or_else(|| self.take(&snake(text))))
            .collect()
    }
}

/// One line as Markdown that has no code block, link, heading or HTML.
fn markdown(line: &str) -> String {
    let has_spans = line.matches('`').count().is_multiple_of(2) && !line.contains("``");
    let (mut out, mut is_code) = (String::new(), false);
    for c in line.chars() {
        match c {
            _ if is_invisible(c) => out.extend(c.escape_unicode()),
            '`' if has_spans => {
                is_code = !is_code;
                out.push(c);
            }
            '`' | '\\' | '[' | ']' | '<' | '>' | '~' | '|' | '#' if !is_code => {
                out.extend(['\\', c])
            }
            _ => out.push(c),
        }
    }
    out
}

/// Doc comments. No line is indented, since rustdoc would run it as a test.
pub fn docs(text: &str) -> TokenStream {
    let mut lines = Vec::new();
    for paragraph in text.trim().lines() {
        let mut line = String::new();
        for word in paragraph.split_whitespace() {
            if line.len() + word.len() >= WIDEST_LINE && !line.is_empty() {
                lines.push(std::mem::take(&mut line));
            }
            line.extend([" ", word]);
        }
        lines.push(line);
    }
    lines.dedup_by(|a, b| a.is_empty() && b.is_empty());
    let lines = lines.iter().map(|line| markdown(line));
    quote!(#(#[doc = #lines])*)
}
