//! Expands `#[derive(Form)]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Attribute, Data, DataEnum, DeriveInput, Fields, FieldsNamed, Meta, spanned::Spanned};

use crate::{
    errors::Errors,
    facade,
    options::{CRATE, Options},
    params,
};

pub fn derive(input: &DeriveInput) -> TokenStream {
    let mut errors = Errors::default();
    let own = input.attrs.iter().filter(|attribute| attribute.path().is_ident("form"));
    let own: Vec<_> =
        own.filter_map(|own| Some(&errors.keep(own.meta.require_list())?.tokens)).collect();
    let options = Options::parse("form", &[CRATE], quote!(#(#own),*), &mut errors);
    let private = facade::private(options.facade().as_ref());
    let body = match &input.data {
        _ if !input.generics.params.is_empty() => {
            errors.at(
                &input.generics,
                "a form has one schema, so it cannot be generic; name the types",
            );
            quote!()
        }
        Data::Struct(syn::DataStruct { fields: Fields::Named(fields), .. }) => {
            form(input, fields, &private, &mut errors)
        }
        Data::Enum(choices) => choice(input, choices, &private, &mut errors),
        _ => {
            errors.at(
                &input.ident,
                "a form's fields need names: write `struct Name { field: String }`",
            );
            quote!()
        }
    };
    quote!(#errors const _: () = { #body };)
}

fn choice(
    input: &DeriveInput,
    choices: &DataEnum,
    private: &TokenStream,
    errors: &mut Errors,
) -> TokenStream {
    for variant in choices.variants.iter().filter(|variant| !matches!(variant.fields, Fields::Unit))
    {
        errors.at(
            &variant.fields,
            "a choice in a form is only a name; remove this data, or make it a field of the form",
        );
    }
    let name = &input.ident;
    quote! {
        const _: fn() = #private::is_choice::<#name>;
        #[diagnostic::do_not_recommend]
        impl #private::FormField for #name {}
        #[diagnostic::do_not_recommend]
        impl #private::Choice for #name {}
    }
}

/// Reads the form through a twin struct, so that it needs no other derive and may have any.
fn form(
    input: &DeriveInput,
    fields: &FieldsNamed,
    private: &TokenStream,
    errors: &mut Errors,
) -> TokenStream {
    let (name, mut assertions, mut twins) = (&input.ident, Vec::new(), Vec::new());
    for field in &fields.named {
        let (ident, ty) = (&field.ident, &field.ty);
        if params::has_setting(&field.attrs, &["flatten"]) {
            errors.at(ident, "a form cannot flatten; write the fields out");
        } else if !params::has_setting(&field.attrs, params::INDIRECT) {
            let ty = params::inside(ty, "Option").unwrap_or(ty);
            assertions
                .push(quote_spanned!(ty.span()=> const _: fn() = <#private::Field<#ty>>::check;));
        }
        let attributes = field
            .attrs
            .iter()
            .filter(|a| ["doc", "serde", "schemars"].iter().any(|n| a.path().is_ident(n)));
        twins.push(quote!(#(#attributes)* #ident: #ty));
    }
    let idents: Vec<_> = fields.named.iter().map(|field| &field.ident).collect();
    let case = setting(&input.attrs, "rename_all").map(|case| quote!(#[serde(#case)]));
    let default = setting(&input.attrs, "default").map(|default| match default {
        Meta::NameValue(function) => {
            let path =
                syn::parse2::<syn::LitStr>(quote::ToTokens::into_token_stream(function.value));
            let path = errors.keep(path.and_then(|path| path.parse::<syn::Path>()));
            quote!(#path())
        }
        _ => quote!(<#name as ::core::default::Default>::default()),
    });
    let uses_default = default.as_ref().map(|_| quote!(#[serde(default)]));
    let default = default.map(|make| {
        quote! {
            impl ::core::default::Default for __Fields {
                fn default() -> Self {
                    let form = #make;
                    Self { #(#idents: form.#idents,)* }
                }
            }
        }
    });
    let (derives, visibility) = (facade::derives(private), &input.vis);
    quote! {
        #[allow(unused_imports)]
        use #private::OtherField as _;
        #(#assertions)*
        #derives
        #case
        #uses_default
        #visibility struct __Fields { #(#twins,)* }
        #default
        impl #private::Form for #name {
            type Fields = __Fields;
            fn from_fields(fields: __Fields) -> Self {
                Self { #(#idents: fields.#idents,)* }
            }
        }
    }
}

fn setting(attributes: &[Attribute], name: &str) -> Option<Meta> {
    params::settings(attributes).find(|setting| setting.path().is_ident(name))
}
