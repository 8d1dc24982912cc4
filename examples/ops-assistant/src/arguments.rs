//! Finds a candidate's arguments in the request. What is not there is never made up.

use mcplane::{
    protocol::JsonObject,
    serde_json::{Value, json},
};

use crate::words::{Token, Wording, terms};

fn find(name: &str, field: &Value, tokens: &[Token], numeric_fields: usize) -> Option<Value> {
    let (own, is_number) = (terms(name), field["type"] == "integer" || field["type"] == "number");
    let is_about = |words: &str| !own.is_disjoint(&terms(words));
    let after = |is_cue: &dyn Fn(&str) -> bool| {
        tokens
            .windows(2)
            .find(|pair| !pair[0].is_quoted && is_cue(&pair[0].text))
            .map(|pair| &pair[1])
    };
    let labelled =
        after(&|word| word.eq_ignore_ascii_case(name) || (!own.is_empty() && terms(word) == own));
    if let Some(choices) = field["enum"].as_array() {
        let said =
            tokens.iter().flat_map(|token| token.text.split('-').chain([token.text.as_str()]));
        return said
            .into_iter()
            .find_map(|word| {
                choices
                    .iter()
                    .find(|it| it.as_str().is_some_and(|it| it.eq_ignore_ascii_case(word)))
            })
            .cloned();
    }
    let is_numeric = |token: &&Token| token.text.parse::<f64>().is_ok();
    let numbers: Vec<_> = tokens.iter().filter(is_numeric).collect();
    let token = match () {
        () if is_number => labelled
            .filter(is_numeric)
            .or(numbers.first().copied().filter(|_| numbers.len() == 1 && numeric_fields == 1)),
        () if field["format"] == "email" || name == "to" || is_about("recipient") => {
            tokens.iter().find(|it| it.is_address())
        }
        () if is_about("path file folder uri url") => tokens.iter().find(|it| it.is_path()),
        () if labelled.is_some_and(|it| it.is_quoted) => labelled,
        () if is_about("body text content message") => after(&|word| word == "saying"),
        () if is_about("query") => {
            after(&|word| ["about", "matching", "mentioning"].contains(&word))
        }
        () if is_about("id") => tokens
            .iter()
            .find(|it| it.text.contains('-') && it.text.ends_with(|c: char| c.is_ascii_digit())),
        () => None,
    };
    token.map(|token| json!(token.text))
}

/// The arguments that were given or said, and the names of the required ones that were not.
pub fn build(schema: &Value, wording: &Wording, given: &JsonObject) -> (JsonObject, Vec<String>) {
    let fields = || schema["properties"].as_object().into_iter().flatten();
    let numeric = fields()
        .filter(|(_, field)| field["type"] == "integer" || field["type"] == "number")
        .count();
    let value = |name: &String, field| {
        given.get(name).cloned().or_else(|| find(name, field, &wording.tokens, numeric))
    };
    let arguments: JsonObject =
        fields().filter_map(|(name, field)| Some((name.clone(), value(name, field)?))).collect();
    let required = schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let missing =
        required.filter(|name| !arguments.contains_key(*name)).map(str::to_owned).collect();
    (arguments, missing)
}
