//! `#[tool]`, `#[resource]`, `#[prompt]` and `#[derive(Form)]`.
//!
//! This crate is a part of `mcplane`, which re-exports and documents them.

mod docs;
mod errors;
mod expand;
mod facade;
mod form;
mod options;
mod params;
mod template;

use proc_macro::TokenStream;

use crate::options::Kind;

/// Makes a function a tool.
#[proc_macro_attribute]
pub fn tool(options: TokenStream, function: TokenStream) -> TokenStream {
    expand::route(Kind::Tool, options.into(), function.into()).into()
}

/// Makes a function a resource, or a family of them.
#[proc_macro_attribute]
pub fn resource(options: TokenStream, function: TokenStream) -> TokenStream {
    expand::route(Kind::Resource, options.into(), function.into()).into()
}

/// Makes a function a prompt.
#[proc_macro_attribute]
pub fn prompt(options: TokenStream, function: TokenStream) -> TokenStream {
    expand::route(Kind::Prompt, options.into(), function.into()).into()
}

/// Makes a struct a form, or a unit enum a choice in one.
#[proc_macro_derive(Form, attributes(form, serde, schemars))]
pub fn derive_form(item: TokenStream) -> TokenStream {
    form::derive(&syn::parse_macro_input!(item)).into()
}
