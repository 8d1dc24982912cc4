//! A JSON Schema that keeps its properties in order.
//!
//! Models and forms follow that order. A `serde_json::Map` sorts its members unless the program turns on
//! `preserve_order`, which is its author's choice, so the order is kept beside the map.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    ops::{Deref, DerefMut},
};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
};
use serde_json::Value;

use super::JsonObject;

const PROPERTIES: &str = "properties";

/// A JSON Schema, which dereferences to its keywords.
///
/// One that mcplane has derived, or that was read from JSON text, is written with its properties in the
/// same order. One that is made from a map has the order of that map.
///
/// ```
/// # use mcplane_core::types::SchemaObject;
/// let text = r#"{"properties":{"street":{},"city":{}}}"#;
/// let schema: SchemaObject = serde_json::from_str(text)?;
/// assert!(schema["properties"]["city"].is_object());
/// assert_eq!(serde_json::to_string(&schema)?, text);
/// # Ok::<_, serde_json::Error>(())
/// ```
#[derive(Clone, Default)]
pub struct SchemaObject {
    keywords: JsonObject,
    order: Order,
}

/// Where the order of the properties in a value is not that of their map.
#[derive(Clone, Default)]
struct Order {
    /// The names of the value's own members.
    names: Vec<String>,
    /// The same for the values inside it, by their name or index.
    inside: BTreeMap<String, Order>,
}

static AS_IN_THE_MAP: Order = Order { names: Vec::new(), inside: BTreeMap::new() };

impl Order {
    fn of(&self, step: &str) -> &Self {
        self.inside.get(step).unwrap_or(&AS_IN_THE_MAP)
    }

    fn is_empty(&self) -> bool {
        self.names.is_empty() && self.inside.is_empty()
    }

    fn set(&mut self, step: impl ToString, inner: Self) {
        if !inner.is_empty() {
            self.inside.insert(step.to_string(), inner);
        }
    }

    /// The members that it names, and then any others.
    fn members<'a>(&'a self, all: &'a JsonObject) -> Vec<(&'a String, &'a Value)> {
        let mut seen = HashSet::new();
        let named = self.names.iter().filter_map(|name| all.get_key_value(name));
        named.chain(all).filter(|(name, _)| self.names.is_empty() || seen.insert(*name)).collect()
    }

    /// Takes each list of names under `keyword` out of `value`.
    fn take(value: &mut Value, keyword: &str) -> Self {
        let mut order = Self::default();
        match value {
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    order.set(index, Self::take(item, keyword));
                }
            }
            Value::Object(members) => {
                let names = crate::json::remove(members, keyword);
                for (name, member) in members {
                    order.set(name, Self::take(member, keyword));
                }
                if let Some(Ok(names)) = names.map(serde_json::from_value) {
                    order.inside.entry(PROPERTIES.to_owned()).or_default().names = names;
                }
            }
            _ => {}
        }
        order
    }
}

impl SchemaObject {
    /// The name and the schema of each of its properties, in order.
    pub fn properties(&self) -> impl Iterator<Item = (&String, &Value)> {
        let properties = self.keywords.get(PROPERTIES).and_then(Value::as_object);
        properties.into_iter().flat_map(|all| self.order.of(PROPERTIES).members(all))
    }

    /// A schema in which `keyword` lists the properties beside it in their order. It loses that keyword.
    #[doc(hidden)]
    pub fn ordered_by(mut schema: Value, keyword: &str) -> Self {
        let order = Order::take(&mut schema, keyword);
        match schema {
            Value::Object(keywords) => Self { keywords, order },
            _ => Self::default(),
        }
    }

    /// Makes it the property `name` of `outer`.
    pub(crate) fn nest(self, mut outer: JsonObject, name: &str) -> Self {
        outer.insert(PROPERTIES.to_owned(), Value::from_iter([(name, self.keywords)]));
        let (mut order, mut properties) = (Order::default(), Order::default());
        properties.set(name, self.order);
        order.set(PROPERTIES, properties);
        Self { keywords: outer, order }
    }
}

impl Deref for SchemaObject {
    type Target = JsonObject;

    fn deref(&self) -> &JsonObject {
        &self.keywords
    }
}

impl DerefMut for SchemaObject {
    fn deref_mut(&mut self) -> &mut JsonObject {
        &mut self.keywords
    }
}

impl From<JsonObject> for SchemaObject {
    fn from(keywords: JsonObject) -> Self {
        Self { keywords, order: Order::default() }
    }
}

impl From<SchemaObject> for JsonObject {
    fn from(schema: SchemaObject) -> Self {
        schema.keywords
    }
}

impl From<SchemaObject> for Value {
    fn from(schema: SchemaObject) -> Self {
        Self::Object(schema.keywords)
    }
}

/// Schemas that differ only in their order are equal.
impl PartialEq for SchemaObject {
    fn eq(&self, other: &Self) -> bool {
        self.keywords == other.keywords
    }
}

impl fmt::Debug for SchemaObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.keywords.fmt(f)
    }
}

struct InOrder<'a, T>(&'a T, &'a Order);

impl Serialize for InOrder<'_, JsonObject> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(members, order) = *self;
        if order.is_empty() {
            return members.serialize(serializer);
        }
        let members = order.members(members).into_iter();
        serializer.collect_map(members.map(|(name, value)| (name, InOrder(value, order.of(name)))))
    }
}

impl Serialize for InOrder<'_, Value> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self(Value::Object(members), order) => InOrder(members, order).serialize(serializer),
            Self(Value::Array(items), order) if !order.is_empty() => {
                let items = items.iter().enumerate();
                serializer.collect_seq(items.map(|(at, it)| InOrder(it, order.of(&at.to_string()))))
            }
            Self(value, _) => value.serialize(serializer),
        }
    }
}

impl Serialize for SchemaObject {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        InOrder(&self.keywords, &self.order).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for SchemaObject {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match (NotingOrder { is_properties: false }).deserialize(deserializer)? {
            (Value::Object(keywords), order) => Ok(Self { keywords, order }),
            _ => Err(de::Error::custom("expected a JSON object")),
        }
    }
}

/// Reads any value, with the order of the properties in it.
struct NotingOrder {
    is_properties: bool,
}

impl<'de> DeserializeSeed<'de> for NotingOrder {
    type Value = (Value, Order);

    fn deserialize<D: Deserializer<'de>>(self, value: D) -> Result<Self::Value, D::Error> {
        value.deserialize_any(self)
    }
}

macro_rules! plain_values {
    ($($method:ident($ty:ty),)*) => {$(
        fn $method<E>(self, value: $ty) -> Result<Self::Value, E> {
            Ok((value.into(), Order::default()))
        }
    )*};
}

impl<'de> Visitor<'de> for NotingOrder {
    type Value = (Value, Order);

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    plain_values! {
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str),
        visit_string(String),
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok((Value::Null, Order::default()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut seq: A) -> Result<Self::Value, A::Error> {
        let (mut items, mut order) = (Vec::new(), Order::default());
        while let Some((item, inner)) = seq.next_element_seed(Self { is_properties: false })? {
            order.set(items.len(), inner);
            items.push(item);
        }
        Ok((items.into(), order))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let (mut members, mut order) = (JsonObject::new(), Order::default());
        while let Some(name) = map.next_key::<String>()? {
            // With its feature `arbitrary_precision`, this is how `serde_json` gives a number.
            if name == "$serde_json::private::Number" {
                let number = map.next_value::<String>()?.parse().map_err(de::Error::custom)?;
                return Ok((Value::Number(number), order));
            }
            let (member, inner) =
                map.next_value_seed(Self { is_properties: name == PROPERTIES })?;
            order.set(&name, inner);
            if self.is_properties {
                order.names.push(name.clone());
            }
            members.insert(name, member);
        }
        if members.keys().eq(&order.names) {
            order.names = Vec::new();
        }
        Ok((members.into(), order))
    }
}
