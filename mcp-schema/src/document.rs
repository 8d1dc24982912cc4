//! Finds what a `$ref` points to. No other document is ever fetched.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::OnceLock,
};

use serde_json::Value;

use crate::{Keywords, keywords::applied};

/// A whole schema, or another document that has schemas in it.
pub struct Document<'a> {
    root: &'a Value,
    /// The schemas with an id or an anchor, once a reference has needed them.
    named: OnceLock<HashMap<String, &'a Value>>,
}

/// What a reference points to.
pub(crate) struct Target<'a> {
    pub schema: &'a Value,
    /// The schema that the references inside it start from.
    pub base: &'a Value,
}

pub(crate) fn id_of(schema: &Value) -> Option<&str> {
    schema.get("$id").or_else(|| schema.get("id"))?.as_str()
}

/// The last part of an address. No document is fetched, so that is enough to find one in the schema.
fn file_name(uri: &str) -> &str {
    uri.trim_end_matches('#').rsplit('/').next().unwrap_or_default()
}

/// The schemas that have an id or an anchor, by each name that they go by. The outermost wins.
fn names_in(root: &Value) -> HashMap<String, &Value> {
    let (mut named, mut open) = (HashMap::new(), VecDeque::from([root]));
    while let Some(value) = open.pop_front() {
        let ids = id_of(value).into_iter().flat_map(|id| [id.trim_end_matches('#'), file_name(id)]);
        let anchors =
            ["$anchor", "$dynamicAnchor"].into_iter().filter_map(|it| value.get(it)?.as_str());
        for name in ids.map(str::to_owned).chain(anchors.map(|anchor| format!("#{anchor}"))) {
            named.entry(name).or_insert(value);
        }
        open.extend(value.as_array().into_iter().flatten());
        open.extend(value.as_object().into_iter().flat_map(|members| members.values()));
    }
    named
}

impl<'a> Document<'a> {
    /// The document whose root is `root`.
    pub fn new(root: &'a Value) -> Self {
        Self { root, named: OnceLock::new() }
    }

    /// Its root.
    pub fn root(&self) -> &'a Value {
        self.root
    }

    /// What `reference` points to: by a JSON Pointer, an anchor or the id of a schema in the document.
    pub fn resolve(&self, reference: &str) -> Option<&'a Value> {
        Some(self.resolve_from(self.root, reference)?.schema)
    }

    /// What the `$ref` of `schema` points to.
    pub fn target(&self, schema: &(impl Keywords + ?Sized)) -> Option<&'a Value> {
        self.resolve(schema.reference()?)
    }

    /// Resolves a reference that stands in `base`, which is the root or a schema with an id of its own.
    pub(crate) fn resolve_from(&self, base: &'a Value, reference: &str) -> Option<Target<'a>> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let fragment = percent_encoding::percent_decode_str(fragment).decode_utf8().ok()?;
        let named = |name: &str| self.named.get_or_init(|| names_in(self.root)).get(name).copied();
        let base = match address {
            "" => base,
            _ if is_draft(address) => named(address)?,
            _ => named(address).or_else(|| named(file_name(address)))?,
        };
        let schema = if fragment.is_empty() || fragment.starts_with('/') {
            // Generators that nest ids still write their pointers from the root.
            let from_root = || self.root.pointer(&fragment).filter(|_| address.is_empty());
            base.pointer(&fragment).or_else(from_root)?
        } else {
            named(&format!("#{fragment}"))?
        };
        Some(Target { schema, base })
    }

    /// The references that no inlining could remove, because they lead into a cycle.
    pub fn endless_references(&self) -> HashSet<&'a str> {
        // Each reference counts the references in its target that are not yet known to end.
        let mut unended = HashMap::<&str, usize>::new();
        let mut users = HashMap::<&str, Vec<&str>>::new();
        let mut open = references_in(self.root);
        while let Some(reference) = open.pop() {
            if unended.contains_key(reference) {
                continue;
            }
            let inner = self.resolve(reference).map(references_in).unwrap_or_default();
            unended.insert(reference, inner.len());
            for other in inner {
                users.entry(other).or_default().push(reference);
                open.push(other);
            }
        }
        let ends = |(reference, count): (&&'a str, &usize)| (*count == 0).then_some(*reference);
        let mut ended = Vec::from_iter(unended.iter().filter_map(ends));
        while let Some(reference) = ended.pop() {
            unended.remove(reference);
            for user in users.remove(reference).unwrap_or_default() {
                if let Some(count) = unended.get_mut(user) {
                    *count -= 1;
                    if *count == 0 {
                        ended.push(user);
                    }
                }
            }
        }
        unended.into_keys().collect()
    }
}

/// Whether `address` is that of a draft's own schema.
pub(crate) fn is_draft(address: &str) -> bool {
    address.contains("://json-schema.org/")
}

/// The references that stand in `schema`, at any depth.
fn references_in(schema: &Value) -> Vec<&str> {
    let (mut references, mut open) = (Vec::new(), vec![schema]);
    while let Some(schema) = open.pop() {
        references.extend(schema.reference());
        open.extend(applied(schema));
    }
    references
}
