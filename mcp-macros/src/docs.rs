//! Turns doc comments into descriptions.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Attribute, Expr, ExprLit, Lit, LitStr, Meta};

/// An expression for the text of the doc comments, without their common indentation.
pub fn description(attributes: &[Attribute]) -> Option<TokenStream> {
    let docs = attributes.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let docs: Vec<_> =
        docs.filter_map(|doc| Some(&doc.meta.require_name_value().ok()?.value)).collect();
    let literal = |doc: &&Expr| match doc {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
        _ => None,
    };
    let Some(parts) = docs.iter().map(literal).collect::<Option<Vec<_>>>() else {
        // Such as `#[doc = include_str!(…)]`.
        return Some(quote!(::core::concat!(#(#docs, "\n"),*).trim()));
    };
    let text = parts.join("\n");
    let indent = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let common = text.lines().filter(|line| !line.trim().is_empty()).map(indent).min()?;
    let lines: Vec<_> =
        text.lines().map(|line| line.get(common..).unwrap_or("").trim_end()).collect();
    let text = lines.join("\n").trim().to_owned();
    Some(quote!(#text))
}

/// The note of a `#[deprecated]`, which is empty if it has none.
pub fn deprecation(attributes: &[Attribute]) -> Option<String> {
    let attribute = attributes.iter().find(|attribute| attribute.path().is_ident("deprecated"))?;
    let mut note = String::new();
    if let Meta::NameValue(pair) = &attribute.meta
        && let Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) = &pair.value
    {
        note = text.value();
    }
    // The compiler reports an attribute that is malformed.
    let _ = attribute.parse_nested_meta(|setting| {
        let text: LitStr = setting.value()?.parse()?;
        if setting.path.is_ident("note") {
            note = text.value();
        }
        Ok(())
    });
    Some(note)
}

/// The description that schemars would give a field, if its attributes are only plain doc comments.
pub fn of_field(attributes: &[Attribute]) -> Option<String> {
    let line = |attribute: &Attribute| match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if attribute.path().is_ident("doc") => {
            let text = text.value();
            Some(text.strip_prefix(' ').unwrap_or(&text).to_owned())
        }
        _ => None,
    };
    let text = attributes.iter().map(line).collect::<Option<Vec<_>>>()?.join("\n");
    // A heading would be its title.
    Some(text.trim_ascii().to_owned()).filter(|text| !text.starts_with('#'))
}
