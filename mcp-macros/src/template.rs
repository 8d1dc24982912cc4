//! Checks a URI template's variables against a function's parameters.

use syn::LitStr;

use crate::{
    errors::{Errors, nearest},
    params::{Argument, Param},
};

struct Variable {
    name: String,
    in_query: bool,
}

fn variables(template: &str) -> Result<Vec<Variable>, String> {
    let (mut variables, mut rest) = (Vec::<Variable>::new(), template);
    while let Some((literal, inside)) = rest.split_once('{') {
        let Some((expression, next)) = inside.split_once('}').filter(|_| !literal.contains('}'))
        else {
            return Err("the braces of this template do not pair up".into());
        };
        let (names, in_query) = match expression.strip_prefix('?') {
            Some(_) if !next.is_empty() => {
                return Err("`{?…}` must come last; move it to the end".into());
            }
            Some(names) => (names.split(',').collect(), true),
            None => (vec![expression.strip_prefix('+').unwrap_or(expression)], false),
        };
        for name in names {
            if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') {
                return Err(format!(
                    "`{{{expression}}}` cannot be matched; write `{{name}}`, `{{+path}}` or `{{?a,b}}`"
                ));
            }
            if variables.iter().any(|earlier| earlier.name == name) {
                return Err(format!("`{name}` stands twice in this template; rename one"));
            }
            variables.push(Variable { name: name.to_owned(), in_query });
        }
        rest = next;
    }
    if rest.contains('}') {
        Err("the braces of this template do not pair up".into())
    } else {
        Ok(variables)
    }
}

pub fn check(uri: &LitStr, params: &[Param], errors: &mut Errors) {
    let text = uri.value();
    if !text.split_once(':').is_some_and(|(scheme, _)| !scheme.is_empty() && !scheme.contains('/'))
    {
        errors.at(
            uri,
            format!("a URI starts with a scheme, as in \"app://{}\"", text.trim_start_matches('/')),
        );
    }
    let variables = match variables(&text) {
        Ok(variables) => variables,
        Err(problem) => return errors.at(uri, problem),
    };
    let mut arguments: Vec<&Argument> = Vec::new();
    for param in params {
        match param {
            Param::Argument(argument) => arguments.push(argument),
            Param::All(ty) if variables.is_empty() => {
                return errors.at(ty, "this URI has no variables; remove the parameter");
            }
            // The struct's fields are not known here, so `build()` checks them.
            Param::All(_) => return,
            Param::Context { .. } | Param::FromRequest(_) | Param::State(_) => {}
        }
    }
    let is_bound = |name: &str| arguments.iter().any(|argument| argument.name == name);
    let mut unbound: Vec<&str> =
        variables.iter().map(|v| &*v.name).filter(|name| !is_bound(name)).collect();
    for argument in &arguments {
        let Argument { ident, ty, name, .. } = argument;
        match variables.iter().find(|variable| variable.name == *name) {
            Some(variable) if variable.in_query && !argument.is_optional() => errors.at(
                ty,
                format!("a URI may leave out `{name}`: make it an `Option`, or add `#[serde(default)]`"),
            ),
            Some(_) => {}
            None => match nearest(name, unbound.iter().copied()) {
                Some(meant) => {
                    errors.at(ident, format!("the template has no variable `{name}`; did you mean `{meant}`?"));
                    unbound.retain(|other| *other != meant);
                }
                None => errors.at(ident, format!("the template has no variable `{name}`; add `{{{name}}}` to the URI, or take state as `&T`")),
            },
        }
    }
    for name in unbound {
        errors.at(
            uri,
            format!("the variable `{name}` has no parameter; add `{name}: String` to the function"),
        );
    }
}
