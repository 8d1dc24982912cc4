//! What the boundaries between crates cannot hold by themselves.

use std::{fs, path::PathBuf};

use regex_lite::Regex;

use super::{files, root};

/// The source files of a crate but for its tests, by their paths inside `src`.
fn sources(name: &str) -> Vec<(PathBuf, String)> {
    let folder = root().join(name).join("src");
    let paths = files(&folder, "rs").into_iter().filter(|path| !path.ends_with("tests.rs"));
    let read = |path: PathBuf| {
        (path.strip_prefix(&folder).unwrap().to_owned(), fs::read_to_string(&path).unwrap())
    };
    paths.map(read).collect()
}

fn crates() -> Vec<String> {
    let names = fs::read_dir(root()).unwrap().map(|entry| entry.unwrap().file_name());
    let extensions = fs::read_dir(root().join("extensions")).unwrap();
    let extensions =
        extensions.map(|entry| format!("extensions/{}", entry.unwrap().file_name().display()));
    names
        .filter_map(|name| name.into_string().ok())
        .filter(|name| name.starts_with("mcp"))
        .chain(extensions)
        .collect()
}

/// The libraries, programs and tests of the workspace, as Cargo describes them.
fn targets() -> Vec<serde_json::Value> {
    let metadata = super::cargo("metadata --no-deps --offline --format-version 1");
    let metadata: serde_json::Value = serde_json::from_str(&metadata).unwrap();
    let packages = metadata["packages"].as_array().unwrap();
    packages.iter().flat_map(|it| it["targets"].as_array().unwrap()).cloned().collect()
}

const WITH_ERAS: [&str; 3] = ["mcp-client", "mcp-runtime", "mcp-server"];

#[test]
fn only_the_era_modules_tell_revisions_apart() {
    let branch = Regex::new(r"\bEra::|Revision::V|\.era\(\)|wire::(has|ties)_").unwrap();
    let (mut inside, mut outside) = (0, Vec::new());
    for name in WITH_ERAS {
        for (path, text) in sources(name) {
            let lines =
                text.lines().filter(|line| !line.trim().starts_with("//") && branch.is_match(line));
            match path.starts_with("era") {
                true => inside += lines.count(),
                false => outside.extend(lines.map(|line| format!("{name} {path:?}: {line}"))),
            }
        }
    }
    assert!(inside > 0 && outside.is_empty(), "{outside:#?}");
}

#[test]
fn everything_is_exported_by_name() {
    let glob = Regex::new(r"(?m)^\s*pub use [^;]*\*[^;]*;").unwrap();
    assert!(glob.is_match("    pub use a::{\n b::*,\n};"));
    for name in crates() {
        for (path, text) in sources(&name) {
            assert_eq!(glob.find(&text).map(|it| it.as_str()), None, "in {name} {path:?}");
        }
    }
}

/// A target with no tests says so in its manifest, which saves a build of it.
#[test]
fn no_test_lies_in_a_target_that_is_not_tested() {
    let targets = targets().into_iter();
    let mut checked = 0;
    for target in targets.filter(|it| it["test"] == false && it["kind"][0] != "custom-build") {
        let folder = std::path::Path::new(target["src_path"].as_str().unwrap()).parent().unwrap();
        let units = fs::read_to_string(folder.join("../tests/units.rs")).unwrap_or_default();
        let is_in_units = |file: &PathBuf| {
            units.contains(&file.strip_prefix(folder).unwrap().to_str().unwrap().replace('\\', "/"))
        };
        for file in files(folder, "rs").into_iter().filter(|it| !is_in_units(it)) {
            let text = std::fs::read_to_string(&file).unwrap();
            let is_test =
                |line: &str| line.starts_with("#[test") || line.starts_with("#[tokio::test");
            assert!(!text.lines().map(str::trim_start).any(is_test), "{file:?} would never run");
            checked += 1;
        }
    }
    assert!(checked > 0);
}

#[test]
fn no_example_lies_in_a_library_whose_docs_are_not_tested() {
    let targets = targets().into_iter();
    let libraries = targets.filter(|it| it["kind"][0] == "lib" || it["kind"][0] == "proc-macro");
    let (mut tested, mut untested) = (0, Vec::new());
    for library in libraries {
        let folder = std::path::Path::new(library["src_path"].as_str().unwrap()).parent().unwrap();
        for path in files(folder, "rs") {
            let text = fs::read_to_string(&path).unwrap();
            if !text.contains("/// ```") && !text.contains("//! ```") {
                continue;
            }
            if library["doctest"] == true {
                tested += 1;
            } else {
                untested.push(path);
            }
        }
    }
    assert!(tested > 0 && untested.is_empty(), "{untested:#?}");
}
