//! Expands `#[tool]`, `#[resource]` and `#[prompt]` to calls of the public builder.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Ident, ItemFn, ReturnType, ext::IdentExt, spanned::Spanned};

use crate::{
    docs,
    errors::Errors,
    facade,
    options::{Kind, Options},
    params::{self, Argument, Param},
    template,
};

struct Route {
    kind: Kind,
    options: Options,
    function: ItemFn,
    params: Vec<Param>,
    /// The path of `mcplane::__private`.
    private: TokenStream,
}

pub fn route(kind: Kind, options: TokenStream, item: TokenStream) -> TokenStream {
    let mut errors = Errors::default();
    let mut function = match syn::parse2::<ItemFn>(item.clone()) {
        Ok(function) => function,
        // A function that is being typed: the compiler says what is wrong with it.
        Err(_) if syn::parse2::<syn::Item>(item.clone()).is_err() => return item,
        Err(_) => {
            let message = format!("`#[{}]` goes on a function", kind.noun());
            let error = syn::Error::new(Span::call_site(), message).to_compile_error();
            return quote!(#error #item);
        }
    };
    let options = Options::parse(kind.noun(), &kind.options(), options, &mut errors);
    let params = params::sort(kind, &mut function.sig, options.text("rename_all"), &mut errors);
    let private = facade::private(options.facade().as_ref());
    let route = Route { kind, options, function, params, private };
    route.check(&mut errors);

    let Route { function, private, .. } = &route;
    if function.sig.receiver().is_some() {
        return quote!(#errors #function);
    }
    let (visibility, ident) = (&function.vis, &function.sig.ident);
    let (arguments, body) = match errors.is_empty() {
        true => (route.arguments_struct(), route.body()),
        false => (quote!(), quote!(::core::unreachable!())),
    };
    // The struct has braces so that it takes only the type namespace, and leaves the name free for
    // the function and for a parameter.
    quote! {
        #errors
        #function

        #[doc(hidden)]
        #[derive(Clone, Copy, Debug)]
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #ident {}

        const _: () = {
            #arguments

            impl #private::Routed for #ident {
                fn route() -> #private::Route {
                    #body
                }
            }
        };
    }
}

/// A local of the expansion, which no name of the user's can collide with.
fn local(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

impl Route {
    fn check(&self, errors: &mut Errors) {
        let (signature, options, noun) = (&self.function.sig, &self.options, self.kind.noun());
        if signature.generics.type_params().next().is_some()
            || signature.generics.const_params().next().is_some()
        {
            errors.at(
                &signature.generics,
                format!("a {noun} has one schema, so it cannot be generic; name the types"),
            );
        }
        if let syn::Safety::Unsafe(keyword) = &signature.safety {
            errors.at(
                keyword,
                format!(
                    "any client can call a {noun}, so it must be safe; move `unsafe` into its body"
                ),
            );
        }
        if options.flag("read_only") == Some(true) && options.flag("destructive") == Some(true) {
            errors.at(
                options.token("destructive"),
                "a tool that is `read_only` cannot be `destructive`; remove one",
            );
        }
        let (name, allowed) =
            (self.name(), |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c));
        if self.kind == Kind::Tool
            && !((1..=128).contains(&name.len()) && name.chars().all(allowed))
        {
            let message = "a tool's name is 1 to 128 ASCII letters, digits, `_`, `.` or `-`, as in `name = \"get_weather\"`";
            match options.text("name") {
                Some(given) => errors.at(given, message),
                None => errors.at(&signature.ident, message),
            }
        }
        match (self.kind, &options.leading) {
            (Kind::Resource, Some(uri)) if errors.is_empty() => {
                template::check(uri, &self.params, errors)
            }
            (Kind::Resource, None) if errors.is_empty() => {
                errors
                    .at(quote!(), r#"a resource needs a URI: `#[resource("scheme://path/{id}")]`"#);
            }
            (Kind::Tool | Kind::Prompt, Some(text)) => {
                errors.at(text, format!("to name the {noun}, write `name = {:?}`", text.value()));
            }
            _ => {}
        }
        if let Some(first) = options
            .token("ask_first")
            .filter(|_| errors.is_empty() && options.token("task").is_none())
        {
            errors.at(first, "`ask_first` says when a task starts; add `task`");
        }
        if let Some(scope) = options.text("scopes") {
            errors.at(scope, format!("`scopes` takes a list: `scopes = [{:?}]`", scope.value()));
        }
        if let Some(list) = options.token("list").filter(|_| !self.is_template()) {
            errors.at(list, "`list` gives the instances of a template, and this URI has no variables; remove it");
        }
        if let Some(case) = options.token("rename_all").filter(|_| self.all_arguments().is_some()) {
            errors.at(case, "with `#[args]`, put `#[serde(rename_all = …)]` on the struct");
        }
    }

    fn name(&self) -> String {
        let own = || self.function.sig.ident.unraw().to_string();
        self.options.text("name").map_or_else(own, syn::LitStr::value)
    }

    fn is_template(&self) -> bool {
        self.options.leading.as_ref().is_some_and(|uri| uri.value().contains('{'))
    }

    fn arguments(&self) -> impl Iterator<Item = &Argument> {
        self.params
            .iter()
            .filter_map(|p| if let Param::Argument(it) = p { Some(&**it) } else { None })
    }

    fn all_arguments(&self) -> Option<&syn::Type> {
        self.params
            .iter()
            .find_map(|param| if let Param::All(ty) = param { Some(ty) } else { None })
    }

    /// The struct of the arguments, after one assertion for each, which puts an error on its type.
    fn arguments_struct(&self) -> TokenStream {
        let private = &self.private;
        let direct =
            self.arguments().filter(|it| !params::has_setting(&it.attributes, params::INDIRECT));
        let assertions = direct.map(|argument| &argument.ty).chain(self.all_arguments());
        let assertions = assertions.map(|ty| quote!(const _: fn() = #private::is_argument::<#ty>;));
        if self.arguments().next().is_none() {
            return quote!(#(#assertions)*);
        }
        let fields = self.arguments().map(|Argument { ident, ty, attributes, options, .. }| {
            let header = options
                .text("header")
                .map(|name| quote!(#[schemars(extend("x-mcp-header" = #name))]));
            quote!(#(#attributes)* #header #ident: #ty)
        });
        let case = self.options.text("rename_all").map(|case| quote!(#[serde(rename_all = #case)]));
        let derives = facade::derives(private);
        quote! {
            #(#assertions)*
            #derives
            #case
            #[allow(non_snake_case)]
            struct __Arguments { #(#fields,)* }
        }
    }

    fn definition(&self) -> TokenStream {
        let (private, options, name) = (&self.private, &self.options, self.name());
        let uri = &options.leading;
        let mut definition = match self.kind {
            Kind::Tool => quote!(#private::Tool::named(#name)),
            Kind::Prompt => quote!(#private::Prompt::new(#name)),
            Kind::Resource if self.is_template() => {
                quote!(#private::ResourceTemplate::new(#uri, #name))
            }
            Kind::Resource => quote!(#private::Resource::new(#uri, #name)),
        };
        let description = options.value("description").map(|given| quote!(#given));
        let description = description.or_else(|| docs::description(&self.function.attrs));
        definition.extend(description.map(|text| quote!(.description(#text))));
        for (option, setter) in [
            ("title", "title"),
            ("mime", "mime_type"),
            ("annotations", "annotations"),
            ("meta", "meta"),
        ] {
            let setter = format_ident!("{setter}");
            definition.extend(options.value(option).map(|value| quote!(.#setter(#value))));
        }
        definition.extend(
            options.value("icon").map(|icon| quote!(.icons([#private::Icon::from(#icon)]))),
        );
        let hints = ["read_only", "destructive", "idempotent", "open_world"]
            .into_iter()
            .filter_map(|hint| {
                let (value, setter) = (options.flag(hint)?, format_ident!("{hint}_hint"));
                Some(quote!(.#setter(#value)))
            });
        let hints: TokenStream = hints.collect();
        if !hints.is_empty() {
            definition.extend(quote!(.annotations(#private::ToolAnnotations::new() #hints)));
        }
        definition
    }

    fn handler(&self) -> TokenStream {
        let (private, signature) = (&self.private, &self.function.sig);
        let (context, arguments) = (local("context"), local("arguments"));
        let (mut states, mut values) = (Vec::new(), Vec::new());
        for (index, param) in self.params.iter().enumerate() {
            values.push(match param {
                Param::All(_) => quote!(#arguments),
                Param::Argument(argument) => {
                    let ident = &argument.ident;
                    quote!(#arguments.#ident)
                }
                Param::Context { ty, by_reference } => {
                    let borrow = by_reference.then(|| quote!(&));
                    quote!(#borrow <#ty as #private::FromContext>::from_context(#context))
                }
                Param::State(ty) => {
                    let state = local(&format!("state{index}"));
                    states.push(quote!(let #state = #context.state::<#ty>()?;));
                    quote!(&*#state)
                }
            });
        }
        let function = &signature.ident;
        let call = match signature.asyncness {
            Some(_) => quote!(#function(#(#values),*).await),
            None => quote!(#private::blocking(move || #function(#(#values),*)).await?),
        };
        let returns = match &signature.output {
            ReturnType::Type(_, ty) => ty.span(),
            ReturnType::Default => function.span(),
        };
        let output = Ident::new("__output", returns);
        let checked = format_ident!("{}_output", self.kind.noun(), span = returns);
        let checked = quote_spanned!(returns=> #checked(#output));
        let ty = match (self.all_arguments(), self.arguments().next()) {
            (Some(ty), _) => quote!(#ty),
            (None, Some(_)) => quote!(__Arguments),
            (None, None) => quote!(()),
        };
        quote! {
            |#context: #private::Context, #arguments: #ty| async move {
                #(#states)*
                #[allow(clippy::let_unit_value)]
                let #output = #call;
                ::core::result::Result::Ok::<_, #private::Error>(#private::#checked)
            }
        }
    }

    fn body(&self) -> TokenStream {
        let (private, options) = (&self.private, &self.options);
        let constructor =
            format_ident!("{}", if self.is_template() { "template" } else { self.kind.noun() });
        let (definition, handler) = (self.definition(), self.handler());
        let mut route = quote!(#private::Route::#constructor(#definition, #handler));
        for param in &self.params {
            match param {
                Param::State(ty) => route.extend(quote!(.needs::<#ty>())),
                Param::Argument(argument) => {
                    let (name, completer) = (&argument.name, argument.options.value("complete"));
                    route.extend(completer.map(|completer| quote!(.complete(#name, #completer))));
                }
                Param::Context { .. } | Param::All(_) => {}
            }
        }
        route.extend(
            (options.flag("allow_unknown") == Some(true)).then(|| quote!(.allow_unknown())),
        );
        route.extend(options.token("task").map(|_| match options.value("task") {
            Some(_) => quote!(.task_required()),
            None => quote!(.task()),
        }));
        route.extend((options.flag("ask_first") == Some(true)).then(|| quote!(.ask_first())));
        route.extend(options.value("scopes").map(|scopes| quote!(.scopes(#scopes))));
        route.extend(options.value("list").map(|lister| quote!(.list(#lister))));
        route.extend(options.value("cache").map(|hint| quote!(.cache(#hint))));
        route
    }
}
