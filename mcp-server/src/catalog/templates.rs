//! Finds the few templates that a URI could match, however many there are.

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use mcplane_core::uri_template::{Part, UriTemplate};

use crate::route::Entry;

/// A tree of templates, branching at each `/`.
#[derive(Default)]
pub(super) struct TemplateIndex {
    /// The segments that are all literal.
    literal: HashMap<String, TemplateIndex>,
    /// Any segment that holds a variable.
    variable: Option<Box<TemplateIndex>>,
    /// The templates that can be followed no further than here.
    entries: Vec<Arc<Entry>>,
}

/// The segments of a template up to its first `{+x}` or `?`; `None` is one with a variable.
fn segments(template: &UriTemplate) -> Vec<Option<String>> {
    let (mut segments, mut current) = (Vec::new(), Some(String::new()));
    for part in template.parts() {
        match part {
            Part::Simple(_) => current = None,
            Part::Reserved(_) => return segments,
            Part::Literal(text) => {
                for c in text.chars() {
                    match c {
                        '?' => return segments,
                        '/' => segments.push(current.replace(String::new())),
                        _ => current.iter_mut().for_each(|segment| segment.push(c)),
                    }
                }
            }
        }
    }
    segments.push(current);
    segments
}

impl TemplateIndex {
    pub fn insert(&mut self, entry: &Arc<Entry>) {
        let Some(template) = &entry.template else { return };
        let node = segments(template).into_iter().fold(self, |node, segment| match segment {
            Some(literal) => node.literal.entry(literal).or_default(),
            None => node.variable.get_or_insert_default(),
        });
        node.entries.push(entry.clone());
    }

    pub fn remove(&mut self, entry: &Entry) {
        if let Some(template) = &entry.template {
            self.prune(&segments(template), entry.serial);
        }
    }

    /// Removes an entry, and says whether this node is left empty.
    fn prune(&mut self, path: &[Option<String>], serial: u64) -> bool {
        match path.split_first() {
            None => self.entries.retain(|entry| entry.serial != serial),
            Some((None, rest)) => drop(self.variable.take_if(|next| next.prune(rest, serial))),
            Some((Some(literal), rest)) => {
                if self.literal.get_mut(literal).is_some_and(|next| next.prune(rest, serial)) {
                    self.literal.remove(literal);
                }
            }
        }
        self.entries.is_empty() && self.literal.is_empty() && self.variable.is_none()
    }

    pub fn candidates(&self, uri: &str) -> Vec<Arc<Entry>> {
        let (mut found, mut level) = (self.entries.clone(), vec![self]);
        for segment in uri.split('?').next().unwrap_or_default().split('/') {
            let next =
                level.iter().flat_map(|node| [node.literal.get(segment), node.variable.as_deref()]);
            level = next.flatten().collect();
            found.extend(level.iter().flat_map(|node| &node.entries).cloned());
        }
        found.sort_by_cached_key(|entry| {
            (Reverse(entry.template.as_ref().map(UriTemplate::literal_length)), entry.serial)
        });
        found
    }
}
