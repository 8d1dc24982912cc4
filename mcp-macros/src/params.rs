//! Sorts a function's parameters by where their values come from.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::{Attribute, FnArg, Ident, LitStr, Meta, Pat, PatType, Signature, Type, ext::IdentExt};

use crate::{
    errors::Errors,
    options::{Kind, Options, Takes},
};

pub enum Param {
    /// `Context`, or a reference to it.
    Context { ty: Type, by_reference: bool },
    /// `#[from_request]`, or a caller.
    FromRequest(Type),
    /// `&T`; this is the `T`.
    State(Type),
    /// `#[args]`: all the arguments in one struct.
    All(Type),
    /// One argument.
    Argument(Box<Argument>),
}

pub struct Argument {
    pub ident: Ident,
    pub ty: Type,
    /// Its name on the wire.
    pub name: String,
    /// Its docs, and its `serde` and `schemars` attributes.
    pub attributes: Vec<Attribute>,
    pub options: Options,
}

const CASES: [&str; 6] = [
    "camelCase",
    "PascalCase",
    "snake_case",
    "kebab-case",
    "SCREAMING_SNAKE_CASE",
    "SCREAMING-KEBAB-CASE",
];

/// Sorts the parameters, and takes from them the attributes that a plain function may not have.
pub fn sort(
    kind: Kind,
    signature: &mut Signature,
    case: Option<&LitStr>,
    errors: &mut Errors,
) -> Vec<Param> {
    if let Some(case) = case.filter(|case| !CASES.contains(&case.value().as_str())) {
        errors.at(case, format!("`rename_all` takes one of \"{}\"", CASES.join("\", \"")));
    }
    let mut params = Vec::new();
    for input in &mut signature.inputs {
        let FnArg::Typed(input) = input else { continue };
        let Some(param) = one(kind, input, case, errors) else { continue };
        match conflict(&params, &param) {
            Some(problem) => errors.at(&input, problem),
            None => params.push(param),
        }
    }
    params
}

fn conflict(earlier: &[Param], param: &Param) -> Option<String> {
    earlier.iter().find_map(|earlier| match (earlier, param) {
        (Param::Context { .. }, Param::Context { .. }) => Some("take `Context` only once".into()),
        (Param::All(_), Param::All(_) | Param::Argument(_))
        | (Param::Argument(_), Param::All(_)) => {
            Some("`#[args]` takes all the arguments; move the others into its struct".into())
        }
        (Param::Argument(first), Param::Argument(second)) if first.name == second.name => {
            Some(format!("two arguments are called `{}`; rename one", first.name))
        }
        _ => None,
    })
}

fn take(attributes: &mut Vec<Attribute>, names: &[&str]) -> Vec<Attribute> {
    let named =
        |attribute: &mut Attribute| names.iter().any(|name| attribute.path().is_ident(name));
    attributes.extract_if(.., named).collect()
}

fn one(
    kind: Kind,
    input: &mut PatType,
    case: Option<&LitStr>,
    errors: &mut Errors,
) -> Option<Param> {
    let takes_all = !take(&mut input.attrs, &["args"]).is_empty();
    let is_from_request = !take(&mut input.attrs, &["from_request"]).is_empty();
    let own = take(&mut input.attrs, &["param"]);
    let attributes = take(&mut input.attrs, &["doc", "serde", "schemars"]);
    let ty = bare(&input.ty).clone();
    let supplied = match &ty {
        _ if takes_all => Some(Param::All(ty.clone())),
        _ if is_from_request || is_caller(inside(&ty, "Option").unwrap_or(&ty)) => {
            Some(Param::FromRequest(ty.clone()))
        }
        Type::Reference(reference) => Some(borrowed(reference, errors)?),
        _ if last_name(&ty).is_some_and(|name| name == "Context") => {
            Some(Param::Context { ty: ty.clone(), by_reference: false })
        }
        _ => None,
    };
    if let Some(param) = supplied {
        for attribute in own.iter().chain(&attributes).filter(|a| !a.path().is_ident("doc")) {
            errors.at(attribute, "this parameter is not a single argument; remove the attribute, or take an owned value");
        }
        return Some(param);
    }
    if mentions(
        ty.to_token_stream(),
        &|token| matches!(token, TokenTree::Ident(word) if word == "impl"),
    ) {
        errors.at(&ty, "an argument needs a schema, so name its type, such as `String`");
        return None;
    }
    if mentions(
        ty.to_token_stream(),
        &|token| matches!(token, TokenTree::Punct(p) if p.as_char() == '&'),
    ) {
        errors.at(&ty, "an argument cannot borrow; write an owned type, such as `Option<String>`");
        return None;
    }
    let Pat::Ident(pattern) = &*input.pat else {
        errors.at(&input.pat, "an argument needs a name: write `name: Type`, or put `#[args]` before a struct that holds all the arguments");
        return None;
    };
    let complete = ("complete", Takes::Value("my_completer"));
    let known: &[_] = match kind {
        Kind::Tool => &[("header", Takes::Text("Region"))],
        Kind::Resource => &[complete, ("any_path", Takes::Flag)],
        Kind::Prompt => &[complete],
        Kind::Method | Kind::Notification => &[],
    };
    for attribute in own.iter().filter(|_| kind.is_method()) {
        errors.at(
            attribute,
            format!("the parameters of a {} have no options; remove this", kind.noun()),
        );
    }
    let lists = own
        .iter()
        .filter(|_| !kind.is_method())
        .filter_map(|attribute| errors.keep(attribute.meta.require_list()));
    let lists: Vec<_> = lists.map(|list| &list.tokens).collect();
    let options = Options::parse("param", known, quote!(#(#lists),*), errors);
    let ident = pattern.ident.clone();
    let name = renamed(&attributes).unwrap_or_else(|| in_case(&ident.unraw().to_string(), case));
    Some(Param::Argument(Box::new(Argument { ident, ty, name, attributes, options })))
}

fn is_caller(ty: &Type) -> bool {
    last_name(bare(ty)).is_some_and(|name| name == "Caller")
}

fn borrowed(reference: &syn::TypeReference, errors: &mut Errors) -> Option<Param> {
    let target = bare(&reference.elem);
    let owned = match (target, last_name(target).map(Ident::to_string).as_deref()) {
        (Type::Slice(slice), _) => Some(format!("Vec<{}>", slice.elem.to_token_stream())),
        (_, Some("str")) => Some("String".to_owned()),
        (_, Some("Path")) => Some("PathBuf".to_owned()),
        _ => None,
    };
    if let Some(owned) = owned {
        errors.at(reference, format!("an argument from the caller is owned: write `{owned}`. A reference is the server's state"));
    } else if is_caller(target) {
        errors.at(
            reference,
            "take the caller by value: write `Caller`. A reference is the server's state",
        );
    } else if reference.mutability.is_some() {
        errors.at(reference, "requests share state, so it cannot be `&mut`: take `&T`, and keep what changes in a `Mutex`");
    } else if last_name(target).is_some_and(|name| name == "Context") {
        return Some(Param::Context { ty: target.clone(), by_reference: true });
    } else {
        return Some(Param::State(target.clone()));
    }
    None
}

/// A type without the invisible group that a `macro_rules!` puts around it.
fn bare(ty: &Type) -> &Type {
    if let Type::Group(group) = ty { bare(&group.elem) } else { ty }
}

/// The `T` of `Wrapper<T>`, if that is how `ty` is written.
pub fn inside<'a>(ty: &'a Type, wrapper: &str) -> Option<&'a Type> {
    let Type::Path(path) = bare(ty) else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == wrapper)?;
    let syn::PathArguments::AngleBracketed(arguments) = &last.arguments else { return None };
    match arguments.args.first() {
        Some(syn::GenericArgument::Type(inner)) if arguments.args.len() == 1 => Some(inner),
        _ => None,
    }
}

fn last_name(ty: &Type) -> Option<&Ident> {
    if let Type::Path(path) = ty { path.path.segments.last().map(|last| &last.ident) } else { None }
}

fn mentions(tokens: TokenStream, is_it: &dyn Fn(&TokenTree) -> bool) -> bool {
    tokens.into_iter().any(|token| match &token {
        TokenTree::Group(group) => mentions(group.stream(), is_it),
        _ => is_it(&token),
    })
}

/// The items of every `#[serde(…)]` and `#[schemars(…)]`.
pub fn settings(attributes: &[Attribute]) -> impl Iterator<Item = Meta> {
    let list = syn::punctuated::Punctuated::<Meta, syn::Token![,]>::parse_terminated;
    let ours = |a: &&Attribute| a.path().is_ident("serde") || a.path().is_ident("schemars");
    attributes.iter().filter(ours).filter_map(move |a| a.parse_args_with(list).ok()).flatten()
}

pub fn has_setting(attributes: &[Attribute], names: &[&str]) -> bool {
    settings(attributes).any(|setting| names.iter().any(|name| setting.path().is_ident(name)))
}

/// The settings under which a field is not read or described by its own type.
pub const INDIRECT: &[&str] =
    &["with", "deserialize_with", "schema_with", "skip", "skip_deserializing"];

fn renamed(attributes: &[Attribute]) -> Option<String> {
    let rename = settings(attributes).find(|setting| setting.path().is_ident("rename"))?;
    let name: LitStr =
        syn::parse2(rename.require_name_value().ok()?.value.to_token_stream()).ok()?;
    Some(name.value())
}

/// A name as serde's `rename_all` gives it.
fn in_case(name: &str, case: Option<&LitStr>) -> String {
    let first = |word: &str, change: fn(&char) -> char| -> String {
        word.chars().enumerate().map(|(at, c)| if at == 0 { change(&c) } else { c }).collect()
    };
    let pascal: String =
        name.split('_').map(|word| first(word, char::to_ascii_uppercase)).collect();
    match case.map(LitStr::value).as_deref() {
        Some("camelCase") => first(&pascal, char::to_ascii_lowercase),
        Some("PascalCase") => pascal,
        Some("kebab-case") => name.replace('_', "-"),
        Some("SCREAMING_SNAKE_CASE") => name.to_ascii_uppercase(),
        Some("SCREAMING-KEBAB-CASE") => name.to_ascii_uppercase().replace('_', "-"),
        _ => name.to_owned(),
    }
}

impl Argument {
    pub fn is_optional(&self) -> bool {
        last_name(&self.ty).is_some_and(|name| name == "Option")
            || has_setting(&self.attributes, &["default"])
    }
}
