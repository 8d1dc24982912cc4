//! Expands `#[tool]` and its kin to calls of the public builder.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Attribute, Expr, Ident, ItemFn, ReturnType, Signature, ext::IdentExt, spanned::Spanned};

use crate::{
    docs,
    errors::Errors,
    facade,
    options::{Kind, Options},
    params::{self, Argument, Param},
    surroundings, template,
};

/// A function with one of the attributes.
pub struct Route {
    kind: Kind,
    options: Options,
    signature: Signature,
    description: Option<TokenStream>,
    /// The note of its `#[deprecated]`.
    deprecation: Option<String>,
    params: Vec<Param>,
    /// The path of `mcplane::__private`.
    private: TokenStream,
    /// Whether it is a function of a `#[router]`, whose value is then `self`, an `&Arc<Self>`.
    is_in_router: bool,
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
    let route = Route::parse(kind, options, &function.attrs, &mut function.sig, None, &mut errors);
    let (private, visibility, ident) = (&route.private, &function.vis, &function.sig.ident);
    if function.sig.receiver().is_some() || surroundings::is_in_impl() {
        let noun = kind.noun();
        errors.at(ident, format!(
            "a {noun} in an `impl` block needs `#[mcplane::router]` on that block; add it, and mount \
             `value.into_router()`. Or move the function out, and take the value as state: `app: &App`"
        ));
        surroundings::note_misplaced(ident);
        return quote!(#errors #function);
    }
    let body = if errors.is_empty() { route.expression() } else { quote!(::core::unreachable!()) };
    // The struct has braces so that it takes only the type namespace, and leaves the name free for
    // the function and for a parameter.
    quote! {
        #errors
        #function

        #[doc(hidden)]
        #[derive(Clone, Copy, Debug)]
        #[allow(non_camel_case_types, dead_code)]
        #visibility struct #ident {}

        impl #private::Routed for #ident {
            fn route() -> #private::Route {
                #body
            }
        }
    }
}

/// A local of the expansion, which no name of the user's can collide with.
pub fn local(name: &str) -> Ident {
    Ident::new(&format!("__{name}"), Span::mixed_site())
}

fn assertion(private: &TokenStream, ty: &syn::Type) -> TokenStream {
    quote!(const _: fn() = #private::is_argument::<#ty>;)
}

impl Route {
    /// Reads a function, and takes from its parameters the attributes that are ours. `router` is the
    /// path of `mcplane::__private`, if the function is in a `#[router]`.
    pub fn parse(
        kind: Kind,
        options: TokenStream,
        attributes: &[Attribute],
        signature: &mut Signature,
        router: Option<&TokenStream>,
        errors: &mut Errors,
    ) -> Self {
        let options = Options::parse(kind.noun(), &kind.options(), options, errors);
        let params = params::sort(kind, signature, options.text("rename_all"), errors);
        let private = router.cloned().unwrap_or_else(|| facade::private(options.facade().as_ref()));
        let (signature, description) = (signature.clone(), docs::description(attributes));
        let route = Self {
            kind,
            options,
            signature,
            description,
            deprecation: docs::deprecation(attributes),
            params,
            private,
            is_in_router: router.is_some(),
        };
        route.check(errors);
        route
    }

    fn check(&self, errors: &mut Errors) {
        let (signature, options, noun) = (&self.signature, &self.options, self.kind.noun());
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
            (Kind::Method | Kind::Notification, None) if errors.is_empty() => {
                errors.at(
                    quote!(),
                    format!(r#"a {noun} needs its name: `#[{noun}("counter/version")]`"#),
                );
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
        if let Some(resume) = options.token("resume").filter(|_| errors.is_empty()) {
            if options.token("task").is_none() {
                errors.at(resume, "only a task can resume; add `task`");
            } else if self.signature.asyncness.is_none() {
                errors.at(resume, "a function that resumes awaits its steps; make it `async`");
            }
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
        let own = || self.signature.ident.unraw().to_string();
        self.options.text("name").map_or_else(own, syn::LitStr::value)
    }

    fn is_template(&self) -> bool {
        self.kind == Kind::Resource
            && self.options.leading.as_ref().is_some_and(|uri| uri.value().contains('{'))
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

    /// The description of each argument, if none needs more than mcplane's own list of parameters can do.
    fn plain_docs(&self) -> Option<Vec<String>> {
        // A longer list would take the compiler to its limit of recursion.
        const MOST: usize = 24;
        let plain = |it: &Argument| {
            let is_nested = params::inside(&it.ty, "Option")
                .is_some_and(|it| params::inside(it, "Option").is_some());
            let is_special = is_nested
                || params::inside(&it.ty, "Arc").is_some()
                || it.options.text("header").is_some();
            docs::of_field(&it.attributes).filter(|_| !is_special)
        };
        if !(self.options.text("rename_all").is_none() && self.arguments().count() <= MOST) {
            return None;
        }
        self.arguments().map(plain).collect()
    }

    /// The struct of the arguments, after one assertion for each, which puts an error on its type.
    fn arguments_struct(&self) -> TokenStream {
        let private = &self.private;
        let mut assertions: Vec<_> =
            self.all_arguments().map(|ty| assertion(private, ty)).into_iter().collect();
        let fields: Vec<_> = self.arguments().map(|it| self.field(it, &mut assertions)).collect();
        if fields.is_empty() {
            return quote!(#(#assertions)*);
        }
        if let Some(docs) = self.plain_docs() {
            let names = self.arguments().map(|it| &it.name);
            let types = Vec::from_iter(self.arguments().map(|it| &it.ty));
            let list = types.iter().rfold(quote!(()), |rest, ty| quote!((#ty, #rest)));
            return quote! {
                #(let _: fn() = #private::is_argument::<#types>;)*
                struct __Names;
                impl #private::Names for __Names {
                    const NAMES: &'static [&'static str] = &[#(#names),*];
                    const DOCS: &'static [&'static str] = &[#(#docs),*];
                }
                type __Arguments = #private::Parameters<__Names, #list>;
            };
        }
        let case = self.options.text("rename_all").map(|case| quote!(#[serde(rename_all = #case)]));
        let derives = facade::derives(private);
        let is_flattened = |it: &Argument| params::has_setting(&it.attributes, &["flatten"]);
        // serde does not list the fields of a struct that flattens one of them.
        let declare = |it: &Argument| {
            let Argument { name, ty, attributes, .. } = it;
            if is_flattened(it) && !params::has_setting(attributes, params::INDIRECT) {
                quote!(#private::flattened::<#ty>)
            } else {
                quote!(#private::member(#name))
            }
        };
        let has_flattened = self.arguments().any(is_flattened);
        let declarations = self.arguments().filter(|_| has_flattened).map(declare);
        quote! {
            #(#assertions)*
            #derives
            #case
            #(#[schemars(transform = #declarations)])*
            #[allow(non_snake_case)]
            struct __Arguments { #(#fields,)* }
        }
    }

    /// The field of one argument. What it needs beside the struct goes into `items`.
    fn field(&self, argument: &Argument, items: &mut Vec<TokenStream>) -> TokenStream {
        let (private, Argument { ident, ty, attributes, options, .. }) = (&self.private, argument);
        let header =
            options.text("header").map(|name| quote!(#[schemars(extend("x-mcp-header" = #name))]));
        let mut added = quote!(#header);
        if params::has_setting(attributes, params::INDIRECT)
            || params::has_setting(attributes, &["flatten"]) && params::inside(ty, "Arc").is_some()
        {
            // It is not read by its own type.
        } else if let Some(inner) = params::inside(ty, "Arc") {
            let [shared, read, schema] =
                ["SHARED", "read", "schema"].map(|it| format_ident!("__{it}{}", items.len()));
            let (read_path, schema_path) = (read.to_string(), schema.to_string());
            items.push(quote! {
                const #shared: #private::Shared<#ty> = <#private::Shared<#ty>>::new::<#inner>();
                fn #read<'de, D: #private::serde::Deserializer<'de>>(value: D) -> ::core::result::Result<#ty, D::Error> {
                    #shared.read(value)
                }
                fn #schema(generator: &mut #private::schemars::SchemaGenerator) -> #private::schemars::Schema {
                    (#shared.schema)(generator)
                }
            });
            added.extend(quote!(#[serde(deserialize_with = #read_path)] #[schemars(schema_with = #schema_path)]));
        } else {
            items.push(assertion(private, ty));
            if params::inside(ty, "Option")
                .is_some_and(|inner| params::inside(inner, "Option").is_some())
            {
                let present = quote!(#private::present).to_string();
                if !params::has_setting(attributes, &["default"]) {
                    added.extend(quote!(#[serde(default)]));
                }
                added.extend(quote!(#[serde(deserialize_with = #present)]));
            }
        }
        quote!(#(#attributes)* #added #ident: #ty)
    }

    fn definition(&self) -> TokenStream {
        let (private, options, name) = (&self.private, &self.options, self.name());
        let uri = &options.leading;
        let mut definition = match self.kind {
            Kind::Tool => quote!(#private::Tool::named(#name)),
            Kind::Prompt => quote!(#private::Prompt::new(#name)),
            Kind::Method | Kind::Notification => return quote!(#uri),
            Kind::Resource if self.is_template() => {
                quote!(#private::ResourceTemplate::new(#uri, #name))
            }
            Kind::Resource => quote!(#private::Resource::new(#uri, #name)),
        };
        let description = options.value("description").map(|given| quote!(#given));
        let mut description = description.or_else(|| self.description.clone());
        if let Some(note) = &self.deprecation {
            let own = description.unwrap_or_else(|| quote!(""));
            description = Some(quote!(#private::deprecated(#note, #own)));
        }
        definition.extend(description.map(|text| quote!(.description(#text))));
        for (option, setter) in
            [("title", "title"), ("mime", "mime_type"), ("annotations", "annotations")]
        {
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
        let (private, signature) = (&self.private, &self.signature);
        let (context, arguments) = (local("context"), local("arguments"));
        let (mut states, mut values) = (Vec::new(), Vec::new());
        let mut rest = self.plain_docs().map(|_| quote!(#arguments.0));
        for (index, param) in self.params.iter().enumerate() {
            values.push(match param {
                Param::All(_) => quote!(#arguments),
                Param::Argument(_) if let Some(rest) = &mut rest => {
                    let first = quote!(#rest.0);
                    rest.extend(quote!(.1));
                    first
                }
                Param::Argument(argument) => {
                    let ident = &argument.ident;
                    quote!(#arguments.#ident)
                }
                Param::Context { ty, by_reference } => {
                    let borrow = by_reference.then(|| quote!(&));
                    quote!(#borrow <#ty as #private::FromContext>::from_context(#context))
                }
                Param::FromRequest(ty) => {
                    let value = local(&format!("value{index}"));
                    states.push(
                        quote!(let #value = #private::from_request::<#ty>(&#context).await?;),
                    );
                    quote!(#value)
                }
                Param::State(ty) => {
                    let state = local(&format!("state{index}"));
                    states.push(quote!(let #state = #context.state::<#ty>()?;));
                    quote!(&*#state)
                }
            });
        }
        let (function, this) = (&signature.ident, local("this"));
        let receiver = signature.receiver().map(|receiver| match &receiver.kind {
            syn::ReceiverKind::Typed(_, ty) if params::inside(ty, "Arc").is_some() => {
                quote!(#this,)
            }
            _ => quote!(&#this,),
        });
        let owner = self.is_in_router.then(|| quote!(Self::));
        let call = quote!(#owner #function(#receiver #(#values),*));
        let call = match signature.asyncness {
            Some(_) => quote!(#call.await),
            None => quote!(#private::blocking(move || #call).await?),
        };
        let returns = match &signature.output {
            ReturnType::Type(_, ty) => ty.span(),
            ReturnType::Default => function.span(),
        };
        let output = Ident::new("__output", returns);
        let noun = if self.kind.is_method() { "method" } else { self.kind.noun() };
        let checked = format_ident!("{noun}_output", span = returns);
        let checked = quote_spanned!(returns=> #checked(#output));
        let ty = match (self.all_arguments(), self.arguments().next()) {
            (Some(ty), _) => quote!(#ty),
            (None, Some(_)) => quote!(__Arguments),
            (None, None) => quote!(()),
        };
        let allowance = self.deprecation.as_ref().map(|_| quote!(#[allow(deprecated)]));
        let running = quote! {
            async move {
                #(#states)*
                #allowance
                #[allow(clippy::let_unit_value)]
                let #output = #call;
                ::core::result::Result::Ok::<_, #private::Error>(#private::#checked)
            }
        };
        let head = quote!(|#context: #private::Context, #arguments: #ty|);
        if receiver.is_none() {
            return quote!(#head #running);
        }
        quote!({
            let #this = ::std::sync::Arc::clone(self);
            move #head {
                let #this = ::std::sync::Arc::clone(&#this);
                #running
            }
        })
    }

    /// Adds a lister or completer to `route`. A function's parameters are supplied by their types, and
    /// a closure takes those that the builder gives it.
    fn with_helper(
        &self,
        route: TokenStream,
        setter: &str,
        argument: Option<&str>,
        helper: &Expr,
    ) -> TokenStream {
        let (private, argument) = (&self.private, argument.map(|name| quote!(#name,)));
        let is_paged = matches!(helper, Expr::Closure(closure) if setter == "list" && closure.inputs.len() == 2);
        let setter = format_ident!("{setter}{}", if is_paged { "_pages" } else { "" });
        let own = if self.is_in_router {
            quote!(#private::Own::new(::std::sync::Arc::clone(self)))
        } else {
            quote!(::core::default::Default::default())
        };
        match helper {
            Expr::Path(_) => quote!(#private::#setter(#route, #argument #helper, #own)),
            _ => quote!(#route.#setter(#argument #helper)),
        }
    }

    /// A block whose value is the `Route`.
    pub fn expression(&self) -> TokenStream {
        let (private, options) = (&self.private, &self.options);
        let constructor =
            format_ident!("{}", if self.is_template() { "template" } else { self.kind.noun() });
        let (definition, handler) = (self.definition(), self.handler());
        let mut route = quote!(#private::Route::#constructor(#definition, #handler));
        for param in &self.params {
            match param {
                Param::State(ty) => route.extend(quote!(.needs::<#ty>())),
                Param::Argument(argument) => {
                    if argument.options.flag("any_path") == Some(true) {
                        let name = &argument.name;
                        route.extend(quote!(.any_path(#name)));
                    }
                    if let Some(completer) = argument.options.value("complete") {
                        route =
                            self.with_helper(route, "complete", Some(&argument.name), completer);
                    }
                }
                Param::Context { .. } | Param::FromRequest(_) | Param::All(_) => {}
            }
        }
        if options.flag("allow_unknown") == Some(true) {
            route.extend(quote!(.allow_unknown()));
        }
        route.extend(options.token("task").map(|_| match options.value("task") {
            Some(_) => quote!(.task_required()),
            None => quote!(.task()),
        }));
        if options.flag("ask_first") == Some(true) {
            route.extend(quote!(.ask_first()));
        }
        if options.flag("resume") == Some(true) {
            route.extend(quote!(.resume()));
        }
        if options.flag("replay") == Some(true) {
            route.extend(quote!(.replay()));
        }
        route.extend(options.value("scopes").map(|scopes| quote!(.scopes(#scopes))));
        route.extend(options.value("cache").map(|hint| quote!(.cache(#hint))));
        if let Some(lister) = options.value("list") {
            route = self.with_helper(route, "list", None, lister);
        }
        if let Some(meta) = options.value("meta") {
            route = quote!(#private::meta(#route, #meta));
        }
        if let Some(uri) = options.value("view") {
            let apps = facade::module(private, "apps", options.token("view"));
            route = quote!(#apps::RouteExt::view(#route, #uri));
        }
        if options.flag("view_only") == Some(true) {
            let apps = facade::module(private, "apps", options.token("view_only"));
            route = quote!(#apps::RouteExt::view_only(#route));
        }
        let (arguments, function) =
            (self.arguments_struct(), self.signature.ident.unraw().to_string());
        quote!({
            #arguments
            #private::named(#route, #function)
        })
    }
}
