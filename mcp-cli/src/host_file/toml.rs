//! Edits of a TOML file.

use serde_json::Value;
use toml_edit::{DocumentMut, Item, Table, TomlError};

use super::{Action, Edit};

fn parse(text: &str) -> Result<DocumentMut, String> {
    // The error's own display quotes the line, which may hold a secret.
    text.parse().map_err(|error: TomlError| {
        let line = 1 + text[..error.span().map_or(0, |span| span.start)].matches('\n').count();
        format!("it is not TOML: {} (line {line})", error.message())
    })
}

pub fn contents(text: &str) -> Result<Value, String> {
    Ok(from_toml(&parse(text)?.into_table().into_inline_table().into()))
}

/// What stands above a table's heading, in two parts. Only the second, after the last empty line, is about it.
fn above(table: &Table) -> (String, String) {
    let text = table.decor().prefix().and_then(|it| it.as_str()).unwrap_or_default();
    let (loose, own) = text.split_at(text.rfind("\n\n").map_or(0, |at| at + 1));
    (loose.to_owned(), own.to_owned())
}

/// Calls `visit` with each table that has a heading. The parser bounds how deep they nest.
fn each_heading(table: &mut Table, visit: &mut dyn FnMut(&mut Table)) {
    if !table.is_implicit() && table.position().is_some() {
        visit(table);
    }
    for (_, item) in table.iter_mut() {
        match item {
            Item::Table(inner) => each_heading(inner, visit),
            Item::ArrayOfTables(all) => all.iter_mut().for_each(|it| each_heading(it, visit)),
            _ => {}
        }
    }
}

/// Leaves the comments that stood above a table which is gone, and were not about it, where they were.
fn keep_loose_comments(file: &mut DocumentMut, gone: &Table) {
    let (loose, mut next) = (above(gone).0, None);
    if !loose.contains('#') {
        return;
    }
    each_heading(file, &mut |it| {
        if it.position() > gone.position() && next.is_none_or(|next| it.position() < next) {
            next = Some(it.position());
        }
    });
    let Some(next) = next else {
        return file.set_trailing(loose + file.trailing().as_str().unwrap_or_default());
    };
    each_heading(file, &mut |it| {
        if it.position() == next {
            let (others, own) = above(it);
            it.decor_mut().set_prefix([&*loose, &others, &own].concat());
        }
    });
}

fn apply_one(
    file: &mut DocumentMut,
    Edit { keys, name, action }: &Edit,
    source: &DocumentMut,
) -> Result<(), String> {
    let mut holder = file.as_item_mut();
    for key in keys {
        let mut blank = Table::new();
        blank.set_implicit(true);
        let table = holder.as_table_like_mut().ok_or(format!("its `{key}` is in no table"))?;
        holder = table.entry(key).or_insert(Item::Table(blank));
    }
    let is_inline = holder.is_inline_table();
    let table =
        holder.as_table_like_mut().ok_or(format!("its `{}` is not a table", keys.join(".")))?;
    let mut above_key = None;
    let mut item = match action {
        Action::Set { value, .. } => Item::Value(to_toml(value)),
        Action::Copy { from } => {
            let section = from.iter().try_fold(source.as_item(), |it, key| it.get(key));
            let member = section.and_then(|it| it.as_table_like()?.get_key_value(name));
            let (key, entry) = member.ok_or("an entry has gone")?;
            let mut entry = unplaced(entry.clone());
            if entry.is_value() {
                above_key = key.leaf_decor().prefix().cloned();
            }
            if let Item::Table(entry) = &mut entry {
                let (_, own) = above(entry);
                entry.decor_mut().set_prefix(own);
            }
            entry
        }
        Action::Remove => {
            if let Some(Item::Table(gone)) = table.remove(name) {
                keep_loose_comments(file, &gone);
            }
            return Ok(());
        }
        Action::AddItem | Action::RemoveItem => return Err("its lists cannot be edited".into()),
    };
    // An entry that was written on one line stays so, since only then does it keep the comments around it.
    if !is_inline && !matches!(action, Action::Copy { .. }) {
        item = item.into_table().map_or_else(|it| it, Item::Table);
    }
    match (table.get_mut(name), &mut item) {
        (Some(Item::Table(old)), Item::Table(new)) => {
            new.set_position(old.position());
            *new.decor_mut() = old.decor().clone();
            std::mem::swap(old, new);
        }
        // The key stays, with the comments above it.
        (Some(old @ Item::Value(_)), Item::Value(_)) => *old = item,
        _ => drop(table.insert(name, item)),
    }
    if let Some((mut key, comments)) = table.key_mut(name).zip(above_key).filter(|_| !is_inline) {
        key.leaf_decor_mut().set_prefix(comments);
    }
    Ok(())
}

/// `source` is the text that copies are taken from.
pub fn apply(text: &str, edits: &[Edit], source: &str) -> Result<String, String> {
    // The library writes every line with a plain line end.
    let mut file = parse(&text.replace("\r\n", "\n"))?;
    let source = parse(&source.replace("\r\n", "\n"))?;
    edits.iter().try_for_each(|edit| apply_one(&mut file, edit, &source))?;
    let new = file.to_string();
    Ok(if text.contains("\r\n") { new.replace("\r\n", "\n").replace('\n', "\r\n") } else { new })
}

/// A table remembers its place in the file that it was read from, which means nothing in another.
fn unplaced(mut item: Item) -> Item {
    if let Item::Table(table) = &mut item {
        table.set_position(None);
        for (_, inner) in table.iter_mut() {
            *inner = unplaced(std::mem::take(inner));
        }
    }
    item
}

fn to_toml(value: &Value) -> toml_edit::Value {
    match value {
        Value::Array(items) => items.iter().map(to_toml).collect(),
        Value::Object(members) => {
            members.iter().map(|(name, value)| (name, to_toml(value))).collect()
        }
        Value::Bool(flag) => (*flag).into(),
        _ if let Some(integer) = value.as_i64() => integer.into(),
        _ if let Some(number) = value.as_f64() => number.into(),
        text => text.as_str().unwrap_or_default().into(),
    }
}

fn from_toml(value: &toml_edit::Value) -> Value {
    use toml_edit::Value::*;
    match value {
        Array(items) => items.iter().map(from_toml).collect(),
        InlineTable(members) => {
            members.iter().map(|(name, value)| (name, from_toml(value))).collect()
        }
        String(text) => text.value().as_str().into(),
        Integer(number) => (*number.value()).into(),
        Float(number) => (*number.value()).into(),
        Boolean(flag) => (*flag.value()).into(),
        Datetime(time) => time.value().to_string().into(),
    }
}
