//! Puts the definitions that a tool uses into its schema.

use std::{
    collections::{HashMap, VecDeque},
    rc::Rc,
};

use mcplane_core::types::JsonObject;
use mcplane_schema::children;
use serde_json::Value;

use super::{Converted, Definition, Schemas};
use crate::names::Names;

/// Below this depth a definition is not put in its place, but is referred to.
const DEEPEST_INLINE: usize = 16;
/// How many bytes of definitions one tool carries. Their shapes come before their descriptions.
/// Past the limit, the most distant definitions lose their descriptions, and then accept any value of their
/// type. There is a warning.
const ROOM: usize = 64 << 10;
/// How many bytes of descriptions it carries in any case.
const LEAST_ROOM_FOR_DESCRIPTIONS: usize = 16 << 10;
/// A definition of this many bytes is repeated wherever it is used.
const SMALL: usize = 300;

/// Calls `visit` for each schema directly inside `schema`.
fn inside(schema: &mut JsonObject, visit: &mut dyn FnMut(&mut JsonObject)) {
    children(schema, &mut |_, _, inner| {
        if let Value::Object(inner) = inner {
            visit(inner);
        }
    });
    if let Some(Value::Object(inner)) = schema.get_mut("contentSchema") {
        visit(inner);
    }
}

/// How many bytes of `schema` are descriptions.
pub(super) fn description_bytes(schema: &mut JsonObject) -> usize {
    let own = schema.get("description").and_then(Value::as_str);
    let mut bytes = own.map_or(0, |text| text.len() + r#""description":"","#.len());
    inside(schema, &mut |inner| bytes += description_bytes(inner));
    bytes
}

fn remove_descriptions(schema: &mut JsonObject) {
    schema.shift_remove("description");
    inside(schema, &mut remove_descriptions);
}

impl Schemas<'_> {
    /// Gives a tool's schema the definitions that it uses, the nearest first. One that has no room takes any
    /// value of its type.
    pub fn finish(&mut self, schema: &mut JsonObject) -> Result<(), String> {
        let (mut layout, mut order, mut room) = (Layout::default(), Vec::new(), ROOM);
        let mut open = VecDeque::from(std::mem::take(&mut self.uses));
        while let Some(number) = open.pop_front() {
            if let Some((_, count)) = layout.used.get_mut(&number) {
                *count += 1;
                continue;
            }
            let mut converted = self.converted(number)?;
            if let Some(rest) = room.checked_sub(converted.shape_bytes) {
                room = rest;
            } else {
                let kind = converted.schema.get_key_value("type");
                let schema = kind.map(|(key, it)| (key.clone(), it.clone())).into_iter().collect();
                converted = Rc::new(Converted { schema, ..Converted::default() });
                self.note(format!(
                    "its schemas have over {ROOM} bytes, so the farthest take any value"
                ));
            }
            self.notes.extend(converted.notes.iter().cloned());
            open.extend(&converted.uses);
            layout.used.insert(number, (converted, 1));
            order.push(number);
        }

        room = room.max(LEAST_ROOM_FOR_DESCRIPTIONS);
        for number in order {
            let Some((converted, _)) = layout.used.get_mut(&number) else { continue };
            if let Some(rest) = room.checked_sub(converted.description_bytes) {
                room = rest;
            } else {
                let bare = Rc::make_mut(converted);
                remove_descriptions(&mut bare.schema);
                bare.description_bytes = 0;
                self.note(format!(
                    "its schemas have over {ROOM} bytes, so the farthest have no descriptions"
                ));
            }
        }

        layout.place(schema, 0, &self.definitions);
        let mut definitions = JsonObject::new();
        while let Some(number) = layout.unwritten.pop_front() {
            let mut definition = layout.used[&number].0.schema.clone();
            layout.place(&mut definition, 1, &self.definitions);
            definitions.insert(layout.names[&number].clone(), definition.into());
        }
        if !definitions.is_empty() {
            schema.insert("$defs".into(), definitions.into());
        }
        self.work += serde_json::to_string(schema).map_or(0, |text| text.len());
        Ok(())
    }
}

/// Where the definitions of one tool go.
#[derive(Default)]
struct Layout {
    /// Each with the number of references to it.
    used: HashMap<usize, (Rc<Converted>, usize)>,
    /// The names in `$defs`.
    names: HashMap<usize, String>,
    taken: Names,
    unwritten: VecDeque<usize>,
}

impl Layout {
    /// Replaces each number in `schema` by the definition, or by a reference if it is shared or recursive.
    fn place(&mut self, schema: &mut JsonObject, depth: usize, definitions: &[Definition<'_>]) {
        if let Some(number) = schema.get("$ref").and_then(Value::as_u64).map(|it| it as usize) {
            let (converted, count) = &self.used[&number];
            let size = converted.shape_bytes + converted.description_bytes;
            let is_small = converted.uses.is_empty() && size <= SMALL;
            if !is_small && (*count > 1 || depth > DEEPEST_INLINE) {
                let name = self.names.entry(number).or_insert_with(|| {
                    self.unwritten.push_back(number);
                    self.taken.take(definitions[number].name, "schema")
                });
                schema["$ref"] = format!("#/$defs/{name}").into();
                return;
            }
            let own = std::mem::replace(schema, converted.schema.clone());
            schema.extend(own.into_iter().filter(|(keyword, _)| keyword != "$ref"));
        }
        inside(schema, &mut |inner| self.place(inner, depth + 1, definitions));
    }
}
