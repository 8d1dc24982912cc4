//! Compares the public API, as rustdoc shows it, with `tests/api.txt`.

use std::{collections::BTreeSet, fs, path::Path};

use regex_lite::Regex;

use super::{cargo, files, root};

/// A line for each declaration, method and implementation on the pages of `mcplane`.
fn public_api(docs: &Path) -> BTreeSet<String> {
    let pattern = |text| Regex::new(text).unwrap();
    let signature = pattern(
        r#"(?s)<pre class="rust item-decl">(.*?)</pre>|<section id="([^"]*)" class="([^"]*)">.*?class="code-header">(.*?)</h[34]>"#,
    );
    let (markup, noise) = (
        pattern(r"(?s)<summary.*?</summary>|<[^>]*>|ⓘ"),
        pattern(r"\b(Freeze|\w*Unpin|\w*UnwindSafe|StructuralPartialEq) for"),
    );
    let foreign = pattern(
        r#"(?s)<h2 id="deref-methods.*?<h2 id="trait-impl|<h2 id="(blanket-impl|aliased-type).*"#,
    );
    let mut lines = BTreeSet::new();
    for file in files(docs, "html") {
        let name = file
            .strip_prefix(docs)
            .unwrap()
            .with_extension("")
            .to_string_lossy()
            .replace('\\', "/");
        if name.starts_with("prelude/") {
            lines.insert(name);
            continue;
        }
        let page = fs::read_to_string(&file).unwrap();
        for found in signature.captures_iter(&foreign.replace_all(&page, "")) {
            let html = found.get(1).or(found.get(4)).unwrap().as_str().replace("<div", " <div");
            let text =
                markup.replace_all(&html, "").split_whitespace().collect::<Vec<_>>().join(" ");
            let text = text
                .replace("&lt;", "<")
                .replace("&gt;", ">")
                .replace("&#39;", "'")
                .replace("&amp;", "&");
            let is_news = found.get(3).is_none_or(|class| {
                !class.as_str().contains("trait-impl") && class.as_str() != "variant"
            });
            if is_news
                && !noise.is_match(&text)
                && (found.get(1).is_some() || text.starts_with("pub") || text.contains(" for "))
            {
                lines.insert(format!("{name}: {text}"));
            }
        }
    }
    lines
}

#[test]
#[ignore = "builds the docs, and reads them as Rust 1.95 writes them"]
fn the_public_api_is_the_one_that_is_promised() {
    cargo("doc --workspace --no-deps --all-features --lib");
    let docs = Path::new(env!("CARGO_TARGET_TMPDIR")).join("../doc/mcplane");
    let (now, snapshot) = (public_api(&docs), root().join("tests/api.txt"));
    if std::env::var("MCPLANE_API").is_ok_and(|it| it == "overwrite") {
        fs::write(&snapshot, now.iter().flat_map(|line| [line, "\n"]).collect::<String>()).unwrap();
    }
    let promised: BTreeSet<_> =
        fs::read_to_string(snapshot).unwrap().lines().map(str::to_owned).collect();
    let (gone, new): (Vec<_>, Vec<_>) =
        (promised.difference(&now).collect(), now.difference(&promised).collect());
    assert!(
        gone.is_empty() && new.is_empty(),
        "gone, which may break programs: {gone:#?}\nnew: {new:#?}"
    );
    assert!(now.iter().any(|line| line.contains("fn serve_stdio")));
}
