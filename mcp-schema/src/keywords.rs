//! Reads the keywords of one schema, and finds the schemas directly inside it.

use mcplane_core::types::JsonObject;
use serde_json::Value;

/// The keywords of a schema. One that is absent or malformed is read as empty.
pub trait Keywords {
    /// The value of a keyword, or null.
    fn keyword(&self, name: &str) -> &Value;

    /// The items of a keyword that is a list.
    fn list(&self, keyword: &str) -> &[Value] {
        self.keyword(keyword).as_array().map_or(&[], Vec::as_slice)
    }

    /// Its `$ref`.
    fn reference(&self) -> Option<&str> {
        self.keyword("$ref").as_str()
    }

    /// The branches of its `anyOf` and `oneOf`.
    fn branches(&self) -> impl Iterator<Item = &Value> {
        self.list("anyOf").iter().chain(self.list("oneOf"))
    }

    /// Its branches, and the parts of its `allOf`.
    fn branches_and_parts(&self) -> impl Iterator<Item = &Value> {
        self.branches().chain(self.list("allOf"))
    }

    /// The types that its `type` names.
    fn type_names(&self) -> impl Iterator<Item = &str> {
        self.list("type").iter().chain([self.keyword("type")]).filter_map(Value::as_str)
    }

    /// The name and the schema of each of its properties.
    fn named_schemas(&self) -> impl Iterator<Item = (&String, &Value)> + Clone {
        self.keyword("properties").as_object().into_iter().flatten()
    }

    /// The names of the members that it requires.
    fn required(&self) -> impl Iterator<Item = &str> {
        self.list("required").iter().filter_map(Value::as_str)
    }
}

impl Keywords for Value {
    fn keyword(&self, name: &str) -> &Value {
        &self[name]
    }
}

impl Keywords for JsonObject {
    fn keyword(&self, name: &str) -> &Value {
        self.get(name).unwrap_or(&Value::Null)
    }
}

/// How the value of a keyword holds schemas.
enum Holds {
    ByName,
    InList,
    One,
    None,
}

fn holds(keyword: &str, value: &Value) -> Holds {
    match keyword {
        "properties" | "patternProperties" | "$defs" | "definitions" => Holds::ByName,
        "allOf" | "anyOf" | "oneOf" | "prefixItems" => Holds::InList,
        "items" if value.is_array() => Holds::InList,
        "items"
        | "additionalProperties"
        | "unevaluatedProperties"
        | "propertyNames"
        | "contains"
        | "not"
        | "if"
        | "then"
        | "else" => Holds::One,
        _ => Holds::None,
    }
}

/// Calls `visit` for each schema directly inside `schema`, with the keyword that it stands under
/// and, if that keyword holds them by name, its name.
pub fn children(schema: &mut JsonObject, visit: &mut dyn FnMut(&str, Option<&str>, &mut Value)) {
    for (keyword, value) in schema {
        match (holds(keyword, value), value) {
            (Holds::ByName, Value::Object(named)) => {
                for (name, child) in named {
                    visit(keyword, Some(name), child);
                }
            }
            (Holds::InList, Value::Array(list)) => {
                for child in list {
                    visit(keyword, None, child);
                }
            }
            (Holds::One, child) => visit(keyword, None, child),
            _ => {}
        }
    }
}

/// Calls `visit` with the name and value of each schema directly inside `schema`. The boolean form
/// of `additionalProperties` and its kin is not one.
pub fn subschemas(schema: &mut JsonObject, visit: &mut dyn FnMut(&str, &mut Value)) {
    children(schema, &mut |keyword, name, inner| {
        let is_member = matches!(keyword, "anyOf" | "oneOf" | "allOf" | "prefixItems" | "items");
        if name.is_some() || is_member || inner.is_object() {
            visit(name.unwrap_or(keyword), inner);
        }
    });
}

/// The schemas directly inside `schema` that apply to a value, which its definitions do not.
pub(crate) fn applied(schema: &Value) -> Vec<&Value> {
    let mut all = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match (holds(keyword, value), value) {
            _ if keyword == "$defs" || keyword == "definitions" => {}
            (Holds::ByName, Value::Object(named)) => all.extend(named.values()),
            (Holds::InList, Value::Array(list)) => all.extend(list),
            (Holds::One, child) => all.push(child),
            _ => {}
        }
    }
    all
}
