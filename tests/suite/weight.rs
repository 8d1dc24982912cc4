//! What a stdio server has to compile.

use std::{collections::BTreeSet, process::Command};

/// The third-party crates that building `package` alone compiles.
fn dependencies(package: &str) -> BTreeSet<String> {
    let tree = Command::new(env!("CARGO"))
        .args([
            "tree",
            "--offline",
            "--edges",
            "normal,build",
            "--prefix",
            "none",
            "--package",
            package,
        ])
        .output()
        .unwrap();
    assert!(tree.status.success(), "{}", String::from_utf8_lossy(&tree.stderr));
    let lines = String::from_utf8(tree.stdout).unwrap();
    let crates =
        lines.lines().filter(|line| !line.starts_with("mcplane") && !line.starts_with(package));
    crates.map(|line| line.split(' ').take(2).collect::<Vec<_>>().join(" ")).collect()
}

#[test]
fn a_stdio_server_needs_at_most_sixty_crates() {
    let crates = dependencies("hello");
    assert!(crates.iter().any(|name| name.starts_with("tokio ")));
    assert!(crates.len() <= 60, "{} crates: {crates:?}", crates.len());
}

#[test]
fn the_core_has_no_tokio() {
    let crates = dependencies("mcplane-core");
    assert!(crates.iter().any(|name| name.starts_with("serde ")));
    assert!(!crates.iter().any(|name| name.starts_with("tokio")), "{crates:?}");
}
