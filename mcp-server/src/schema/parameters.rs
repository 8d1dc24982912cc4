//! The arguments of a function whose parameters have no attributes but doc comments.
//!
//! They are read and described as a struct with serde's and schemars' derives would be. Those derives are
//! most of what a server with many tools waits for at each build, and here the code is shared by all
//! functions whose parameters have the same types.

use std::{borrow::Cow, fmt, marker::PhantomData};

use mcplane_core::types::JsonObject;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};
use serde_json::Value;

type Texts = &'static [&'static str];

/// What the errors of serde and the schemas of schemars call the struct.
const NAME: &str = "__Arguments";

/// The parameters of one function.
pub trait Names: 'static {
    /// Their names on the wire.
    const NAMES: Texts;
    /// Their descriptions, which may be empty.
    const DOCS: Texts;
}

/// Their values, as a list such as `(A, (B, ()))`.
#[derive(Debug)]
pub struct Parameters<N, L>(pub L, PhantomData<N>);

/// A struct of one field, from whose derives it is learnt whether a `T` may be left out.
#[derive(Deserialize, JsonSchema)]
struct One<T> {
    value: T,
}

/// A list of the parameters' types.
pub trait List: Sized {
    /// The same list, with room for each value.
    type Slots: Default;

    /// Reads the value of the parameter that is `skipped` places on.
    fn fill<'de, M: MapAccess<'de>>(
        slots: &mut Self::Slots,
        skipped: usize,
        names: Texts,
        map: &mut M,
    ) -> Result<(), M::Error>;
    /// The error is the name of one that is missing.
    fn finish(slots: Self::Slots, names: Texts) -> Result<Self, &'static str>;
    /// Adds the schema of a [`One`] for each type.
    fn describe(generator: &mut SchemaGenerator, all: &mut Vec<Schema>);
}

impl List for () {
    type Slots = ();

    fn fill<'de, M: MapAccess<'de>>(
        (): &mut (),
        _: usize,
        _: Texts,
        map: &mut M,
    ) -> Result<(), M::Error> {
        map.next_value::<IgnoredAny>().map(drop)
    }

    fn finish((): (), _: Texts) -> Result<(), &'static str> {
        Ok(())
    }

    fn describe(_: &mut SchemaGenerator, _: &mut Vec<Schema>) {}
}

impl<T: DeserializeOwned + JsonSchema, Rest: List> List for (T, Rest) {
    type Slots = (Option<T>, Rest::Slots);

    fn fill<'de, M: MapAccess<'de>>(
        slots: &mut Self::Slots,
        skipped: usize,
        names: Texts,
        map: &mut M,
    ) -> Result<(), M::Error> {
        match skipped.checked_sub(1) {
            Some(skipped) => Rest::fill(&mut slots.1, skipped, &names[1..], map),
            None if slots.0.is_some() => Err(de::Error::duplicate_field(names[0])),
            None => map.next_value().map(|value| slots.0 = Some(value)),
        }
    }

    fn finish((first, rest): Self::Slots, names: Texts) -> Result<Self, &'static str> {
        Ok((first.or_else(when_absent).ok_or(names[0])?, Rest::finish(rest, &names[1..])?))
    }

    fn describe(generator: &mut SchemaGenerator, all: &mut Vec<Schema>) {
        all.push(One::<T>::json_schema(generator));
        Rest::describe(generator, all);
    }
}

fn when_absent<T: DeserializeOwned>() -> Option<T> {
    let nothing =
        de::value::MapDeserializer::<_, de::value::Error>::new(std::iter::empty::<((), ())>());
    One::deserialize(nothing).ok().map(|it| it.value)
}

/// Reads a member's name as its place among the parameters. An unknown one lies behind the last.
struct Place(Texts);

impl<'de> DeserializeSeed<'de> for Place {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, name: D) -> Result<usize, D::Error> {
        name.deserialize_identifier(self)
    }
}

impl Visitor<'_> for Place {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("field identifier")
    }

    fn visit_str<E>(self, name: &str) -> Result<usize, E> {
        Ok(self.0.iter().position(|it| *it == name).unwrap_or(self.0.len()))
    }
}

struct Members<L>(Texts, PhantomData<L>);

impl<'de, L: List> Visitor<'de> for Members<L> {
    type Value = L;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "struct {NAME}")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<L, M::Error> {
        let mut slots = L::Slots::default();
        while let Some(place) = map.next_key_seed(Place(self.0))? {
            L::fill(&mut slots, place, self.0, &mut map)?;
        }
        L::finish(slots, self.0).map_err(de::Error::missing_field)
    }
}

impl<'de, N: Names, L: List> Deserialize<'de> for Parameters<N, L> {
    fn deserialize<D: Deserializer<'de>>(value: D) -> Result<Self, D::Error> {
        match value.deserialize_struct(NAME, N::NAMES, Members(N::NAMES, PhantomData)) {
            Ok(list) => Ok(Self(list, PhantomData)),
            Err(error) => Err(error),
        }
    }
}

fn schema(
    names: Texts,
    docs: Texts,
    describe: fn(&mut SchemaGenerator, &mut Vec<Schema>),
    generator: &mut SchemaGenerator,
) -> Schema {
    let (mut each, mut properties, mut required) = (Vec::new(), JsonObject::new(), Vec::new());
    describe(generator, &mut each);
    for ((name, doc), one) in names.iter().zip(docs).zip(each) {
        let mut one = one.to_value();
        let mut field = Schema::try_from(one["properties"]["value"].take()).unwrap_or_default();
        if !doc.is_empty() {
            field.insert("description".into(), (*doc).into());
        }
        properties.insert((*name).into(), field.into());
        required.extend(one.get("required").map(|_| Value::from(*name)));
    }
    let mut all = JsonObject::from_iter([
        ("type".into(), "object".into()),
        ("properties".into(), properties.into()),
    ]);
    if !required.is_empty() {
        all.insert("required".into(), required.into());
    }
    all.into()
}

impl<N: Names, L: List> JsonSchema for Parameters<N, L> {
    fn schema_name() -> Cow<'static, str> {
        Cow::Borrowed(NAME)
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        schema(N::NAMES, N::DOCS, L::describe, generator)
    }
}
