//! Converts `anyOf`, `oneOf` and `discriminator`.
//!
//! The branches of a `oneOf` often overlap, since a discriminator or the API's own code tells them apart. So they
//! become an `anyOf`, in which each branch has its own values of the discriminator. Where a value may still fit
//! two, the operation gets a note.

use std::collections::{HashMap, HashSet};

use mcplane_core::types::JsonObject;
use mcplane_schema::Keywords;
use serde_json::{Value, json};

use super::{MAY_OVERLAP, Merged, Schemas, Variant, merged::Choices, rules::add_rule};
use crate::{
    document::{members, text},
    files::is_reference,
};

/// The named schemas, and the children that each has by `allOf`.
#[derive(Default)]
pub(super) struct Families<'a> {
    names: HashMap<*const Value, &'a str>,
    children: HashMap<*const Value, Vec<&'a Value>>,
}

struct Discriminator<'a> {
    property: &'a str,
    /// Each value, with the schema that it stands for.
    mapping: Vec<(&'a str, &'a Value)>,
    /// Whether some schema takes all other values.
    has_default: bool,
}

impl<'a> Schemas<'a> {
    fn families(&mut self) -> &Families<'a> {
        let document = self.document;
        self.families.get_or_insert_with(|| {
            let mut families = Families::default();
            for (name, schema) in document.named_schemas() {
                let Ok(schema) = document.follow(schema) else { continue };
                families.names.entry(schema).or_insert(name);
                let parents = schema.list("allOf").iter().filter(|it| it.reference().is_some());
                for parent in parents.filter_map(|it| document.follow(it).ok()) {
                    families.children.entry(parent).or_default().push(schema);
                }
            }
            families
        })
    }

    fn discriminator(&mut self, node: &'a Value) -> Option<Discriminator<'a>> {
        let (document, mut mapping) = (self.document, Vec::new());
        for (value, target) in members(&node["mapping"]) {
            self.work += 8;
            let target = target.as_str().unwrap_or_default();
            let schema = if is_reference(target) {
                document.target(target).ok()
            } else {
                document.named_schema(target)
            };
            match schema.and_then(|it| document.follow(it).ok()) {
                Some(schema) => mapping.push((value, schema)),
                None => self.note(format!(
                    "the schema for the value {value:?} of a discriminator is not in the document"
                )),
            }
        }
        // In Swagger 2.0 it is only the property's name.
        let property = text(node).or(text(&node["propertyName"]))?;
        Some(Discriminator { property, mapping, has_default: node.get("defaultMapping").is_some() })
    }

    /// The values by which a request says that it is a `branch` of `parent`. There are none if the document does
    /// not tell them, or contradicts itself.
    fn tags(
        &mut self,
        discriminator: &Discriminator<'a>,
        parent: &Merged<'a>,
        branch: &'a Value,
    ) -> Result<Vec<Value>, String> {
        let (target, own) = (self.document.follow(branch)?, self.merge(&[branch])?);
        let described = [parent, &own].map(|it| it.schemas_of(discriminator.property)).concat();
        let property = self.merge(&described)?;
        if !matches!(own.types()[..], [] | ["object"]) || property.get("readOnly") == true {
            return Ok(Vec::new());
        }
        let mapped = discriminator.mapping.iter().filter(|(_, it)| std::ptr::eq(*it, target));
        let mut names = Vec::from_iter(mapped.map(|(name, _)| *name));
        // One that has choices of its own leaves the value to those.
        if names.is_empty() && own.choices.is_empty() && !discriminator.has_default {
            let stated = ["x-discriminator-value", "x-ms-discriminator-value"];
            let stated = stated.into_iter().find_map(|it| text(&target[it]));
            names.extend(stated.or(self.families().names.get(&&raw const *target).copied()));
        }
        let is_text = matches!(property.types()[..], [] | ["string", ..]);
        let typed = |name: &str| serde_json::from_str(name).ok().filter(|_| !is_text);
        let tags = names.into_iter().map(|name| typed(name).unwrap_or_else(|| name.into()));
        let Some(allowed) = property.values() else { return Ok(tags.collect()) };
        let like = |tag: Value| {
            let differs_in_case = |it: &&&Value| {
                it.as_str().zip(tag.as_str()).is_some_and(|(a, b)| a.eq_ignore_ascii_case(b))
            };
            let same = allowed.iter().find(|it| ***it == tag);
            same.or_else(|| allowed.iter().find(differs_in_case)).map(|it| (*it).clone())
        };
        Ok(tags.filter_map(like).collect())
    }

    /// A branch for each child of a schema that has a discriminator and lists no choices.
    pub(super) fn children(
        &mut self,
        merged: &Merged<'a>,
        depth: usize,
    ) -> Result<Vec<Value>, String> {
        let Some(at) = merged.parent().filter(|_| merged.choices.is_empty()) else {
            return Ok(Vec::new());
        };
        let Some(discriminator) = self.discriminator(&merged.parts[at]["discriminator"]) else {
            return Ok(Vec::new());
        };
        // The discriminator may stand in a part of the named schema's `allOf`.
        let families = self.families();
        let mut own = merged.parts[at..].iter().copied();
        let parent = own.find(|it| families.names.contains_key(&&raw const **it));
        let parent = parent.unwrap_or(merged.parts[at]);
        let mut family = vec![parent];
        let mut seen = HashSet::from([&raw const *parent]);
        let mapped = discriminator.mapping.iter().map(|(_, it)| *it);
        family.extend(mapped.filter(|it| seen.insert(*it)));
        let mut next = 0;
        while let Some(member) = family.get(next) {
            let children = families.children.get(&&raw const **member).into_iter().flatten();
            family.extend(children.filter(|it| seen.insert(**it)));
            next += 1;
        }
        let children = &family[1..];
        // A child that adds nothing looks like its parent.
        let is_child = |part: &&Value| children.iter().any(|it| std::ptr::eq(*it, *part));
        if children.is_empty() || merged.parts[at..].iter().any(is_child) {
            return Ok(Vec::new());
        }

        let (mut branches, mut taken) = (Vec::new(), HashSet::new());
        let tagged =
            |tags| Variant { tag: Some((discriminator.property, tags)), hidden: Vec::new() };
        for child in children {
            let tags = self.tags(&discriminator, merged, child)?;
            taken.extend(tags.iter().cloned());
            let name = self.families().names.get(&&raw const **child).copied();
            branches.push(self.define(name.unwrap_or_default(), vec![parent, child], tagged(tags)));
        }
        // The parent itself stands for the values that no child has.
        let is_mapped = discriminator.mapping.iter().any(|(_, it)| std::ptr::eq(*it, parent));
        let rest = match self.merge(&merged.schemas_of(discriminator.property))?.values() {
            Some(values) => values.into_iter().filter(|it| !taken.contains(it)).cloned().collect(),
            None if is_mapped || discriminator.mapping.is_empty() => {
                self.tags(&discriminator, merged, parent)?
            }
            None => Vec::new(),
        };
        if !rest.is_empty() || discriminator.has_default {
            branches.push(self.build(&[parent], &tagged(rest), depth + 1)?.into());
        }
        Ok(branches)
    }

    /// The discriminator that all of `branches` inherit from one parent.
    fn shared_discriminator(&mut self, branches: &'a [Value]) -> Option<&'a Value> {
        let mut inherited = |branch| {
            let child = self.merge(&[branch]).ok().filter(|it| it.parent().is_none())?;
            child.all("discriminator").next_back()
        };
        let first = inherited(branches.first().filter(|_| branches.len() > 1)?)?;
        let is_shared = |branch| inherited(branch).is_some_and(|it| std::ptr::eq(it, first));
        branches[1..].iter().all(is_shared).then_some(first)
    }

    /// Adds each set of choices to `out`. `hidden` are the properties that only a reply has.
    pub(super) fn choices(
        &mut self,
        merged: &Merged<'a>,
        (hidden, is_nullable): (&[&'a str], bool),
        depth: usize,
        out: &mut JsonObject,
    ) -> Result<(), String> {
        for Choices { branches, is_one_of, owner } in &merged.choices {
            let inherited = Some(merged.get("discriminator")).filter(|_| merged.choices.len() == 1);
            let stated = owner.get("discriminator").or(inherited).filter(|it| !it.is_null());
            let discriminator = stated.or_else(|| self.shared_discriminator(branches));
            let discriminator = discriminator.and_then(|it| self.discriminator(it));
            let mut converted = Vec::new();
            let (mut taken, mut are_all_tagged) = (HashSet::new(), discriminator.is_some());
            for branch in *branches {
                let mut variant = Variant { tag: None, hidden: hidden.to_vec() };
                if let Some(discriminator) = &discriminator {
                    let tags = self.tags(discriminator, merged, branch)?;
                    are_all_tagged &=
                        !tags.is_empty() && tags.iter().all(|it| taken.insert(it.clone()));
                    variant.tag = Some((discriminator.property, tags));
                }
                converted.push(self.convert_variant(&[branch], variant, depth + 1)?);
            }
            let is_exclusive = *is_one_of && !is_nullable && exclude_each_other(&converted);
            if *is_one_of && !is_exclusive && !are_all_tagged && self.may_overlap(branches)? {
                self.note(MAY_OVERLAP);
            }
            if is_nullable {
                converted.push(json!({ "type": "null" }));
            }
            add_rule(out, if is_exclusive { "oneOf" } else { "anyOf" }, converted.into());
        }
        Ok(())
    }
}

/// Whether branches only say which members are required, and each can be met without meeting another.
fn exclude_each_other(branches: &[Value]) -> bool {
    const MOST: usize = 32;
    let only_requires = |it| members(it).all(|(key, _)| ["required", "description"].contains(&key));
    let implies = |own: &Value, other: &Value| {
        other.required().all(|name| own.required().any(|it| it == name))
    };
    (2..=MOST).contains(&branches.len())
        && branches.iter().all(only_requires)
        && branches.iter().all(|own| branches.iter().filter(|it| implies(own, it)).count() == 1)
}
