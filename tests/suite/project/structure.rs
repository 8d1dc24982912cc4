//! Dependencies between modules point one way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::visit::{self, Visit};

use super::{files, root};

/// A module or item, from the root of its crate.
type Name = Vec<String>;
type Graph = BTreeMap<Name, BTreeSet<Name>>;

/// What one file refers to, as it is written there.
#[derive(Default)]
struct Mentions {
    /// What each `use` brings in, by its name here. A glob has none.
    imports: Vec<(Option<String>, Name)>,
    paths: Vec<Name>,
    items: BTreeSet<String>,
}

impl Mentions {
    fn import(&mut self, mut path: Name, tree: &syn::UseTree) {
        let mut named = |item: &syn::Ident, name: &syn::Ident| {
            path.extend((item != "self").then(|| item.to_string()));
            let name = if name == "self" { path.last().cloned() } else { Some(name.to_string()) };
            (name, path.clone())
        };
        match tree {
            syn::UseTree::Name(it) => self.imports.push(named(&it.ident, &it.ident)),
            syn::UseTree::Rename(it) => self.imports.push(named(&it.ident, &it.rename)),
            syn::UseTree::Glob(_) => self.imports.push((None, path)),
            syn::UseTree::Path(it) => self.import(named(&it.ident, &it.ident).1, &it.tree),
            syn::UseTree::Group(it) => it.items.iter().for_each(|it| self.import(path.clone(), it)),
        }
    }

    /// Macros hold paths too, and declare the protocol's types.
    fn tokens(&mut self, stream: proc_macro2::TokenStream) {
        let (mut path, mut continues) = (Name::new(), false);
        for token in stream {
            match token {
                proc_macro2::TokenTree::Punct(it) if it.as_char() == ':' => {
                    continues |= it.spacing() == proc_macro2::Spacing::Joint;
                }
                proc_macro2::TokenTree::Ident(it) if std::mem::take(&mut continues) => {
                    path.push(it.to_string());
                }
                proc_macro2::TokenTree::Ident(it) => {
                    self.items.extend((path == ["struct"]).then(|| it.to_string()));
                    self.paths.push(std::mem::replace(&mut path, vec![it.to_string()]));
                }
                proc_macro2::TokenTree::Group(it) => self.tokens(it.stream()),
                _ => continues = false,
            }
        }
        self.paths.push(path);
    }
}

impl Visit<'_> for Mentions {
    fn visit_item(&mut self, item: &syn::Item) {
        use syn::Item::*;
        let name = match item {
            Use(it) => return self.import(Name::new(), &it.tree),
            // What is written inline is a test, a seal or a list of exports.
            Mod(_) => return,
            Const(it) => Some(&it.ident),
            Enum(it) => Some(&it.ident),
            Fn(it) => Some(&it.sig.ident),
            Static(it) => Some(&it.ident),
            Struct(it) => Some(&it.ident),
            Trait(it) => Some(&it.ident),
            Type(it) => Some(&it.ident),
            _ => None,
        };
        self.items.extend(name.map(ToString::to_string));
        visit::visit_item(self, item);
    }

    fn visit_visibility(&mut self, _: &syn::Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.paths.push(path.segments.iter().map(|it| it.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.tokens(call.tokens.clone());
    }
}

struct Crate(BTreeMap<Name, Mentions>);

impl Crate {
    fn parse<'a>(files: impl IntoIterator<Item = (&'a Path, String)>) -> Self {
        let parse = |(path, text): (&Path, String)| {
            let mut mentions = Mentions::default();
            mentions.visit_file(&syn::parse_file(&text).unwrap());
            let path = path.with_extension("");
            let parts = path.iter().map(|part| part.to_string_lossy().into_owned());
            (parts.filter(|part| !["lib", "main", "mod"].contains(&&**part)).collect(), mentions)
        };
        Self(files.into_iter().map(parse).collect())
    }

    /// The module that defines `path`, as it is read in `module`, if that is in this crate.
    fn home(&self, module: &[String], path: &[String]) -> Option<Name> {
        let Some((first, rest)) = path.split_first() else { return Some(module.to_vec()) };
        let (here, child) = (self.0.get(module)?, [module, &path[..1]].concat());
        let is_module = self.0.contains_key(&child);
        let imports = here.imports.iter().filter(|(name, _)| name.as_ref() == Some(first));
        let mut sources =
            imports.map(|(_, source)| source).filter(|it| it[0] != *first || is_module);
        match &**first {
            "crate" if !rest.is_empty() => self.home(&[], rest),
            "self" if !rest.is_empty() => self.home(module, rest),
            "super" => self.home(module.split_last()?.1, rest),
            _ if is_module && !rest.is_empty() => self.home(&child, rest),
            _ if here.items.contains(first) => Some(module.to_vec()),
            _ if let Some(home) =
                sources.find_map(|it| self.home(module, &[it, rest].concat())) =>
            {
                Some(home)
            }
            _ => here.imports.iter().filter(|(name, _)| name.is_none()).find_map(|(_, glob)| {
                let source = [module, &[glob.last()?.clone()]].concat();
                self.0.get(&source)?.items.contains(first).then_some(source)
            }),
        }
    }

    /// For each file, those whose items its code names. A re-export alone is no use.
    fn uses(&self) -> Graph {
        let used = |module: &Name, mentions: &Mentions| {
            let paths = mentions.paths.iter().filter(|path| !path.is_empty());
            paths.filter_map(|path| self.home(module, path)).filter(|it| it != module).collect()
        };
        self.0.iter().map(|(module, mentions)| (module.clone(), used(module, mentions))).collect()
    }

    /// Each use that leads back to its user, among files and among the modules at the top.
    fn cycles(&self) -> BTreeSet<String> {
        let (files, mut tops) = (self.uses(), Graph::new());
        let top = |name: &Name| Name::from_iter(name.first().cloned());
        for (user, used) in &files {
            let others = used.iter().map(top).filter(|it| *it != top(user));
            tops.entry(top(user)).or_default().extend(others);
        }
        let mut found = BTreeSet::new();
        for graph in [&files, &tops] {
            for (user, used) in graph {
                let circular = used.iter().filter(|it| reaches(graph, it, user));
                found.extend(circular.map(|it| format!("{} -> {}", user.join("/"), it.join("/"))));
            }
        }
        found
    }
}

fn reaches(graph: &Graph, from: &Name, goal: &Name) -> bool {
    let (mut seen, mut open) = (BTreeSet::new(), vec![from]);
    while let Some(name) = open.pop() {
        open.extend(graph.get(name).into_iter().flatten().filter(|next| seen.insert(*next)));
    }
    seen.contains(goal)
}

#[test]
fn no_module_depends_on_itself() {
    let mut found = String::new();
    for folder in fs::read_dir(root()).unwrap().map(|entry| entry.unwrap().path()) {
        let (name, source) = (folder.file_name().unwrap().to_string_lossy(), folder.join("src"));
        if name.starts_with("mcp") {
            let mut paths = files(&source, "rs");
            paths.retain(|path| !path.ends_with("tests.rs"));
            let texts = paths.iter().map(|path| fs::read_to_string(path).unwrap());
            let paths = paths.iter().map(|path| path.strip_prefix(&source).unwrap());
            let cycles = Crate::parse(paths.zip(texts)).cycles();
            found.extend(cycles.iter().map(|edge| format!("{name}: {edge}\n")));
        }
    }
    assert!(found.is_empty(), "these uses are part of a cycle:\n{found}");
}

#[test]
fn a_cycle_is_found_through_exports_macros_and_folders() {
    let cycles = |files: &[(&str, &str)]| {
        let files = files.iter().map(|(path, text)| (Path::new(*path), text.to_string()));
        Vec::from_iter(Crate::parse(files).cycles())
    };
    let library = ("lib.rs", "pub use self::{a::A, b::*};");
    let a = ("a.rs", "use crate::B; pub struct A(B);");
    assert_eq!(cycles(&[library, a, ("b.rs", "pub struct B;")]), [""; 0]);
    let b = ("b.rs", "pub struct B; fn f() { vec![crate::A]; }");
    assert_eq!(cycles(&[library, a, b]), ["a -> b", "b -> a"]);
    let (b, inner) = (("b/mod.rs", "pub struct B;"), ("b/c.rs", "type C = super::super::A;"));
    assert_eq!(cycles(&[library, a, b, inner]), ["a -> b", "b -> a"]);
}
